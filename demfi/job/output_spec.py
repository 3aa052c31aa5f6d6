"""How input frames become output frames: the same for every segment of a job."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction

from demfi.errors import DemfiError
from demfi.job.options import Options
from demfi.limits import MAX_FACTOR
from demfi.timing import Pace
from demfi.video.encoding import Encoding, choose_encoding, keeps_pixel_aspect, keeps_static_hdr
from demfi.video.formats import Format
from demfi.video.geometry import Geometry
from demfi.video.source import Source


@dataclass(frozen=True, kw_only=True)
class OutputSpec:
    pace: Pace
    stretch: Fraction  # Output seconds for each input second.
    rate: Fraction  # Of the output; its mean, if variable.
    constant_rate: bool
    geometry: Geometry
    encoding: Encoding
    keep_originals: bool
    side_by_side: bool

    @property
    def smooths_repeats(self) -> bool:
        """Replacing a repeat is interpolation, and changes an input frame."""
        return not self.keep_originals and self.pace != Pace(factor=1)


def choose_picture(source: Source, target: Format, options: Options, *, nvenc: bool) -> tuple[Geometry, Encoding]:
    """The part of a spec that needs no scan, so that a bad option is refused at once."""
    geometry = Geometry(
        stored=source.picture,
        upright=options.side_by_side or not target.display_matrix,
        square=not keeps_pixel_aspect(target, options.quality),
    )
    picture = geometry.picture
    if options.side_by_side:
        guess = picture.colour.matrix_at(picture.width, picture.height)
        picture = replace(picture, width=2 * picture.width, colour=replace(picture.colour, matrix=guess))
    return geometry, choose_encoding(picture, target, options.quality, prefer_nvenc=nvenc)


def make_output_spec(
    geometry: Geometry,
    encoding: Encoding,
    target: Format,
    options: Options,
    *,
    input_rate: Fraction,
    constant: bool,
    deinterlace: str | None,
) -> OutputSpec:
    pace = Pace(fps=options.fps) if options.fps else Pace(factor=options.factor)
    if not constant and not target.variable_rate:
        pace = Pace(fps=pace.rate(input_rate))
    stretch = pace.rate(input_rate) / input_rate if options.slow_motion else Fraction(1)
    rate = pace.rate(input_rate) / stretch
    if pace.rate(input_rate) > MAX_FACTOR * input_rate:
        raise DemfiError(
            f"--fps {options.fps} is over the limit of {MAX_FACTOR} times the input's {float(input_rate):.5g} fps; "
            "use a lower rate"
        )
    if target.ticks_per_second and rate > target.ticks_per_second:
        raise DemfiError(
            f"{target.name} holds at most {target.ticks_per_second} frames a second, and this would be "
            f"{float(rate):.5g}; write MP4, or pass --slow-motion"
        )
    return OutputSpec(
        pace=pace,
        stretch=stretch,
        rate=rate,
        constant_rate=constant or pace.fps is not None,
        geometry=replace(geometry, deinterlace=deinterlace),
        encoding=encoding,
        keep_originals=options.keep_originals,
        side_by_side=options.side_by_side,
    )


def choose_deinterlacing(asked: bool | None, *, flagged: bool, field_order: str | None) -> str | None:
    if asked:
        return "auto" if flagged else field_order or "auto"
    return None if asked is False else "flagged" if flagged else field_order


def picture_notes(spec: OutputSpec, target: Format) -> Iterator[str]:
    """What the user should know about the picture before the work starts."""
    geometry, encoding = spec.geometry, spec.encoding
    stored = geometry.stored
    if geometry.deinterlace:
        yield "the video is interlaced, so it is deinterlaced first"
    if geometry.square and stored.pixel_aspect != 1:
        yield f"the picture is scaled to square pixels, since {target.name} cannot state their shape with this codec"
    if stored.bits > encoding.bits:
        yield f"{stored.bits}-bit input is written in {encoding.bits} bits; --lossless with .mkv keeps them all"
    lost = [*stored.lost, *(["static HDR metadata"] if stored.hdr and not keeps_static_hdr(encoding) else [])]
    if lost:
        yield f"not kept: {', '.join(lost)}"
