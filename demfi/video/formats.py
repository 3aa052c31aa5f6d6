"""What each kind of output can hold."""

from dataclasses import dataclass, field

from demfi.errors import DemfiError


@dataclass(frozen=True, kw_only=True)
class Format:
    name: str
    muxer: str = ""  # Empty where the output holds nothing but frames.
    codecs: tuple[str, ...] = ()  # Video codecs, the usual one first.
    audio: tuple[str, ...] | None = ()  # What is copied as it is; None for anything that the muxer takes.
    audio_encoder: str = "aac"
    subtitles: tuple[str, ...] = ()
    subtitle_encoder: str | None = None
    chapters: bool = False
    cover_art: bool = False
    attachments: bool = False
    display_matrix: bool = False  # Matroska has one, but few players obey it.
    variable_rate: bool = True
    ticks_per_second: int | None = None  # Where the muxer fixes its own time base.
    options: dict[str, str] = field(default_factory=dict)


_PCM = ("pcm_s16le", "pcm_s24le", "pcm_s16be", "pcm_s24be", "pcm_s32le", "pcm_f32le")

MP4 = Format(
    name="MP4",
    muxer="mp4",
    codecs=("h264", "hevc", "av1", "vp9"),
    audio=("aac", "mp3", "ac3", "eac3", "alac", "flac", "opus"),
    subtitles=("mov_text",),
    subtitle_encoder="mov_text",
    chapters=True,
    cover_art=True,
    display_matrix=True,
    options={"movflags": "+faststart"},
)
MOV = Format(
    name="MOV",
    muxer="mov",
    codecs=("h264", "hevc", "prores", "ffv1"),
    audio=("aac", "mp3", "ac3", "eac3", "alac", *_PCM),
    subtitles=("mov_text",),
    subtitle_encoder="mov_text",
    chapters=True,
    display_matrix=True,
    options={"movflags": "+faststart"},
)
MKV = Format(
    name="MKV",
    muxer="matroska",
    codecs=("h264", "hevc", "av1", "vp9", "prores", "ffv1"),
    audio=None,
    subtitles=("subrip", "ass", "webvtt", "dvd_subtitle", "dvb_subtitle", "hdmv_pgs_subtitle"),
    subtitle_encoder="subrip",
    chapters=True,
    cover_art=True,
    attachments=True,
    ticks_per_second=1000,
)
WEBM = Format(
    name="WebM",
    muxer="webm",
    codecs=("vp9", "av1"),
    audio=("opus", "vorbis"),
    audio_encoder="libopus",
    subtitles=("webvtt",),
    subtitle_encoder="webvtt",
    chapters=True,
    ticks_per_second=1000,
)
TS = Format(
    name="MPEG-TS",
    muxer="mpegts",
    codecs=("h264", "hevc"),
    audio=("aac", "mp2", "mp3", "ac3", "eac3", "dts", "opus"),
    subtitles=("dvb_subtitle",),
    ticks_per_second=90000,
)
Y4M = Format(name="Y4M", variable_rate=False)
IMAGES = Format(name="a folder of images")

FORMATS = {".mp4": MP4, ".m4v": MP4, ".mov": MOV, ".mkv": MKV, ".webm": WEBM, ".ts": TS, ".y4m": Y4M}


def format_of(suffix: str) -> Format:
    if suffix.lower() not in FORMATS:
        raise DemfiError(
            f"cannot write {repr(suffix) + ' files' if suffix else 'a file with no suffix'}; "
            f"end OUT in {', '.join(FORMATS)}, or in / for a folder of images"
        )
    return FORMATS[suffix.lower()]
