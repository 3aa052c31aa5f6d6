"""Tells a truncated file from a short one. FFmpeg reads both to the end without a word."""

from pathlib import Path

from av.container import InputContainer

_EBML, _SEGMENT = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"


class Damaged(Exception):
    """The video cannot be decoded from here on. The message says what is wrong."""


def is_y4m_truncated(size: int, read_to: int) -> bool:
    return size > read_to + len(b"FRAME\n")


def is_truncated(path: Path, container: InputContainer, read_to: int) -> bool:
    """Whether the file is shorter than its own header or index says. Its last whole packet ends at `read_to`."""
    size = path.stat().st_size
    with path.open("rb") as file:
        head = file.read(256)
    if head.startswith(b"YUV4MPEG2"):
        return is_y4m_truncated(size, read_to)
    if head.startswith(b"RIFF"):
        stated = int.from_bytes(head[4:8], "little")
        return stated != 0xFFFFFFFF and size < stated + 8
    if head.startswith(_EBML) and _SEGMENT in head:
        at = head.index(_SEGMENT) + len(_SEGMENT)
        length = 9 - head[at].bit_length()
        unknown = 2 ** (7 * length) - 1  # Written by live recorders.
        stated = int.from_bytes(head[at : at + length], "big") & unknown
        return stated != unknown and size < at + length + stated
    if "mp4" in container.format.name:
        indexes = [stream.index_entries for stream in container.streams]
        return any(index[len(index) - 1].pos + index[len(index) - 1].size > size for index in indexes if len(index))
    return False
