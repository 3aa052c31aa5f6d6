"""FFmpeg's filter graphs."""

from collections.abc import Iterator
from typing import Any

import av
from av.filter import Graph
from av.video.frame import VideoFrame

Filter = tuple[str, dict[str, str]]


def video_graph(frame: VideoFrame, filters: list[Filter]) -> Graph:
    """A chain of filters for frames like this one."""
    graph = Graph()
    graph.threads = 1
    source = graph.add(
        "buffer",
        video_size=f"{frame.width}x{frame.height}",
        pix_fmt=frame.format.name,
        time_base="1/25",
        pixel_aspect="1/1",
        colorspace=str(frame.colorspace),
        range=str(frame.color_range),
    )
    nodes = [graph.add(name, **arguments) for name, arguments in filters]
    graph.link_nodes(source, *nodes, graph.add("buffersink")).configure()
    return graph


def filtered(frame: VideoFrame, filters: list[Filter]) -> VideoFrame:
    """One frame through filters that give one for one."""
    graph = video_graph(frame, filters)
    graph.vpush(frame)
    return graph.vpull()


def progressive(frame: VideoFrame) -> VideoFrame:
    """The same pixels, not flagged as interlaced. FFmpeg converts flagged frames by fields, if their height allows."""
    return filtered(frame, [("setparams", {"field_mode": "prog"})]) if frame.interlaced_frame else frame


def pull_all(graph: Graph) -> Iterator[Any]:
    """What a filter graph has ready."""
    while True:
        try:
            yield graph.pull()
        except (av.BlockingIOError, av.EOFError):
            return
