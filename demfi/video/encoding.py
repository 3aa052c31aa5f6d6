"""Chooses a video encoder and its settings, and proves that it opens before any work is done."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction

import av
from av.video.codeccontext import VideoCodecContext
from av.video.format import VideoFormat

from demfi.errors import DemfiError
from demfi.video.colour import BT709, FULL, LIMITED, RGB, UNSPECIFIED, Colour, bit_depth, is_yuv, yuv_format
from demfi.video.formats import IMAGES, MKV, Y4M, Format
from demfi.video.picture import Picture, StaticHdr


@dataclass(frozen=True)
class _Encoder:
    codec: str
    options: dict[str, str]
    quality: tuple[str, float, int] | None = None  # The option that --crf sets, its default and its largest value.
    lossless: dict[str, str] | None = None
    params: str | None = None  # The option that takes the library's own `key=value:...` list.


_NVENC = {"preset": "p5", "tune": "hq", "rc": "vbr", "b": "0"}
# `stitchable` and `info=0` keep the headers the same in every segment, on any machine.
_X264 = _Encoder(
    "h264", {"preset": "veryfast", "x264-params": "stitchable=1"}, ("crf", 14, 51), {"qp": "0"}, "x264-params"
)
_ENCODERS = {
    "libx264": _X264,
    "libx264rgb": _X264,
    "libx265": _Encoder(
        "hevc",
        {"preset": "veryfast", "x265-params": "log-level=none:info=0"},
        ("crf", 14, 51),
        {"x265-params": "lossless=1"},
        "x265-params",
    ),
    "libsvtav1": _Encoder("av1", {"preset": "9"}, ("crf", 16, 63), None, "svtav1-params"),
    "libvpx-vp9": _Encoder("vp9", {"cpu-used": "4", "row-mt": "1", "b": "0"}, ("crf", 14, 63), {"lossless": "1"}),
    "prores_ks": _Encoder("prores", {}),
    "ffv1": _Encoder("ffv1", {"level": "3", "g": "1"}, None, {}),
    "h264_nvenc": _Encoder("h264", _NVENC, ("cq", 16, 51)),
    "hevc_nvenc": _Encoder("hevc", _NVENC, ("cq", 16, 51)),
    "av1_nvenc": _Encoder("av1", _NVENC, ("cq", 18, 63)),
}
_SOFTWARE = {
    "h264": "libx264",
    "hevc": "libx265",
    "av1": "libsvtav1",
    "vp9": "libvpx-vp9",
    "prores": "prores_ks",
    "ffv1": "ffv1",
}
_ALIASES = {"h265": "hevc", "x265": "hevc", "x264": "h264", "avc": "h264"}
_KEEP_STATIC_HDR = ("libx264", "libx265", "libsvtav1")


@dataclass(frozen=True, kw_only=True)
class Quality:
    """What the user asked for."""

    codec: str | None = None
    crf: float | None = None
    lossless: bool = False
    options: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Encoding:
    encoder: str
    pixels: str
    width: int
    height: int
    colour: Colour
    pixel_aspect: Fraction
    options: dict[str, str] = field(default_factory=dict)

    @property
    def bits(self) -> int:
        return bit_depth(VideoFormat(self.pixels))

    def configure(self, context: VideoCodecContext, rate: Fraction) -> None:
        os.environ.setdefault("SVT_LOG", "0")  # SVT-AV1 has no option to silence its banner.
        context.width, context.height, context.pix_fmt = self.width, self.height, self.pixels
        context.time_base = 1 / rate
        context.framerate = min(rate, Fraction(240)) if self.encoder == "libsvtav1" else rate
        context.sample_aspect_ratio = self.pixel_aspect
        context.thread_type, context.thread_count = av.codec.context.ThreadType.AUTO, 0
        context.options = dict(self.options)
        self.colour.tag(context)

    def __str__(self) -> str:
        shown = [f"{key}={value}" for key, value in self.options.items() if key in ("crf", "cq", "qp", "preset")]
        return " ".join([self.encoder, self.pixels, *shown])


def keeps_static_hdr(encoding: Encoding) -> bool:
    return encoding.encoder in _KEEP_STATIC_HDR


def keeps_pixel_aspect(target: Format, quality: Quality) -> bool:
    """PyAV can state it in MP4 and MOV, but elsewhere only inside H.264 and HEVC."""
    return (
        target is Y4M
        or target.display_matrix
        or (target is not IMAGES and _codecs(target, quality)[0] in ("h264", "hevc"))
    )


def choose_encoding(picture: Picture, target: Format, quality: Quality, *, prefer_nvenc: bool = False) -> Encoding:
    if not target.codecs:
        if quality.codec or quality.crf is not None or quality.options:
            raise DemfiError(f"{target.name} is not compressed by a codec; drop --codec, --crf and --encoder-option")
        if target is IMAGES:
            return _encoding("png", "rgb24" if picture.bits == 8 else "rgb48be", picture, {"compression_level": "3"})
        chroma = "444" if picture.chroma == "rgb" else picture.chroma
        bits = next(bits for bits in (8, 10, 12, 16) if bits >= min(picture.bits, 16))
        return _encoding("rawvideo", yuv_format(chroma, bits), picture, {})
    if quality.lossless and quality.crf is not None:
        raise DemfiError("--lossless and --crf contradict each other; give one of them")
    encoders = _encoders(picture, target, quality, prefer_nvenc)
    for name in encoders:
        options = _options(name, picture.hdr, quality)
        for pixels in _pixel_formats(name, picture, quality):
            if _opens(encoding := _encoding(name, pixels, picture, options)):
                return encoding
    if name.endswith("_nvenc"):
        raise DemfiError(f"{name} does not open here (no NVIDIA GPU or driver that can do it); drop --codec")
    remedy = "check --encoder-option" if quality.options else "choose another --codec or container"
    raise DemfiError(f"{name} does not open for {picture.width}x{picture.height} with these settings; {remedy}")


def _codecs(target: Format, quality: Quality) -> tuple[str, ...]:
    if quality.codec is None:
        return target.codecs
    name = _ALIASES.get(quality.codec.lower(), quality.codec.lower())
    codec = _ENCODERS[name].codec if name in _ENCODERS else name
    if codec not in target.codecs:
        raise DemfiError(f"--codec is {quality.codec!r}, but {target.name} takes {', '.join(target.codecs)}")
    return (codec,)


def _encoders(picture: Picture, target: Format, quality: Quality, prefer_nvenc: bool) -> list[str]:
    """The encoders to try, best first."""
    codecs = list(_codecs(target, quality))
    if quality.codec and quality.codec.lower() in _ENCODERS:
        return [quality.codec.lower()]
    if not quality.codec:
        codecs = codecs[:1]
        if codecs == ["h264"] and picture.bits > 8:  # Few devices play 10-bit H.264.
            codecs.insert(0, "hevc")
        if quality.lossless and target is MKV and not picture.hdr and picture.pixel_aspect == 1:
            codecs.insert(0, "ffv1")
    names = [_SOFTWARE[codec] for codec in codecs]
    if names[0] == "libx264" and quality.lossless and picture.chroma == "rgb" and picture.bits == 8:
        names.insert(0, "libx264rgb")
    plain = not (quality.lossless or quality.options or picture.hdr)
    if prefer_nvenc and plain and f"{codecs[0]}_nvenc" in _ENCODERS:
        names.insert(0, f"{codecs[0]}_nvenc")
    return names


def _pixel_formats(name: str, picture: Picture, quality: Quality) -> Iterator[str]:
    """The formats to try: the source's own sampling and depth, then larger ones, then smaller ones."""
    supported = {pixels.name for pixels in av.Codec(name, "w").video_formats or ()}
    rgb = picture.chroma == "rgb"
    if name == "libx264rgb" or (rgb and quality.lossless):
        exact = ("bgr0", "gbrp") if picture.bits == 8 else ("gbrp16le", "gbrp12le", "gbrp10le")
        yield from (pixels for pixels in exact if pixels in supported)
    order = ["420", "422", "444"]
    first = order.index(("444" if quality.lossless else "420") if rgb else picture.chroma)
    bits = picture.bits if quality.lossless else min(picture.bits, 10)
    depths = sorted((8, 10, 12, 16), key=lambda depth: (depth < bits, abs(depth - bits)))
    if name.endswith("_nvenc"):  # Better another encoder than fewer bits.
        depths = depths[:1]
    for depth in depths:
        for chroma in order[first:] + ([] if quality.lossless else order[:first][::-1]):
            if (pixels := yuv_format(chroma, depth)) in supported:
                yield pixels


def _options(name: str, hdr: StaticHdr, quality: Quality) -> dict[str, str]:
    encoder = _ENCODERS[name]
    layers: list[Mapping[str, str]] = [encoder.options]
    if quality.lossless:
        if encoder.lossless is None:
            raise DemfiError(f"{name} has no lossless mode; use --codec h264, hevc, vp9 or ffv1")
        layers.append(encoder.lossless)
    elif encoder.quality:
        key, default, most = encoder.quality
        if quality.crf is not None and not 0 <= quality.crf <= most:
            raise DemfiError(f"--crf is {quality.crf:g}; {name} takes 0 to {most}, and lower is better")
        layers.append({key: f"{default if quality.crf is None else quality.crf:g}"})
    elif quality.crf is not None:
        raise DemfiError(f"{name} has no --crf; drop it, or choose another --codec")
    if hdr and encoder.params:
        layers.append({encoder.params: _hdr_params(encoder.params, hdr)})
    options: dict[str, str] = {}
    for layer in [*layers, quality.options]:
        for key, value in layer.items():
            options[key] = f"{options[key]}:{value}" if key == encoder.params and key in options else value
    return options


def _hdr_params(option: str, hdr: StaticHdr) -> str:
    display_key, light_key = {
        "x264-params": ("mastering-display", "cll"),
        "x265-params": ("master-display", "max-cll"),
        "svtav1-params": ("mastering-display", "content-light"),
    }[option]
    params = []
    if hdr.display:
        if option == "svtav1-params":
            values = [f"{float(value):.5f}" for value in hdr.display]
        else:
            values = [str(round(value * (50000 if index < 8 else 10000))) for index, value in enumerate(hdr.display)]
        params.append(display_key + "=G({2},{3})B({4},{5})R({0},{1})WP({6},{7})L({9},{8})".format(*values))
    if hdr.light:
        params.append(f"{light_key}={hdr.light[0]},{hdr.light[1]}")
    return ":".join(params)


def _encoding(name: str, pixels: str, picture: Picture, options: dict[str, str]) -> Encoding:
    colour = picture.colour
    if not is_yuv(VideoFormat(pixels)):
        colour = replace(colour, matrix=RGB, range=FULL)
        if name == "png" and colour.transfer not in (16, 18):  # Viewers darken an SDR image that is tagged as video.
            colour = replace(colour, primaries=UNSPECIFIED, transfer=UNSPECIFIED)
    elif picture.chroma == "rgb":
        # Y4M cannot state a matrix, so it gets the one that players guess.
        matrix = UNSPECIFIED if name == "rawvideo" else 9 if colour.primaries == 9 else BT709
        colour = replace(colour, matrix=matrix, range=LIMITED)
    return Encoding(
        encoder=name,
        pixels=pixels,
        width=picture.width,
        height=picture.height,
        colour=colour,
        pixel_aspect=picture.pixel_aspect,
        options=options,
    )


def _opens(encoding: Encoding) -> bool:
    context = av.CodecContext.create(encoding.encoder, "w")
    assert isinstance(context, VideoCodecContext)
    encoding.configure(context, Fraction(60))
    try:
        context.open()
    except av.FFmpegError:
        return False
    if context.options:
        raise DemfiError(f"{encoding.encoder} has no option {next(iter(context.options))!r}; check --encoder-option")
    return True
