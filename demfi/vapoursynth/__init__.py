"""demfi as a VapourSynth filter."""

try:
    import vapoursynth  # noqa: F401
except ImportError as error:
    raise ImportError("install demfi with the `vapoursynth` extra, which needs Python 3.12 or later") from error

from demfi.vapoursynth.filter import restore

__all__ = ["restore"]
