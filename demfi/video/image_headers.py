"""The parts of image files that PyAV cannot reach: ICC profiles to write, and OpenEXR's and TIFF's own fields."""

import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import TiffImagePlugin

_ICC_TAG, _UNDEFINED = 34675, 7  # In TIFF.
# OpenEXR attributes that say how to read the colours, or whose work it is. The others describe one file or frame.
_KEPT_ATTRIBUTES = (b"chromaticities", b"whiteLuminance", b"adoptedNeutral", b"colorInteropID", b"owner", b"comments")
_TILED, _SEVERAL_PARTS = 0x200, 0x1000
_LONGEST_HEADER = 2**20


def with_header(encoder: str, image: bytes, header: bytes) -> bytes:
    return {"png": _png, "tiff": _tiff, "exr": _exr}[encoder](image, header) if header else image


def read_exr_header(path: Path) -> tuple[bytes, list[str]]:
    """The attributes to keep, as they are stored, and the channels that FFmpeg does not read."""
    with path.open("rb") as file:
        attributes = list(_attributes(file.read(_LONGEST_HEADER)))
    listed = next((value for name, value, _ in attributes if name == b"channels"), b"")
    channels = []
    while name := listed.partition(b"\0")[0]:
        channels.append(name.decode(errors="replace"))
        listed = listed[len(name) + 17 :]
    kept = b"".join(whole for name, _, whole in attributes if name in _KEPT_ATTRIBUTES)
    return kept, [name for name in channels if name.upper() not in ("R", "G", "B", "A", "Y")]


def is_exr_truncated(image: bytes) -> bool:
    """FFmpeg would fill the missing rows with black. The header is followed by the offset of each block of pixels."""
    flags = int.from_bytes(image[4:8], "little")
    if flags & _SEVERAL_PARTS:
        return False
    table = _exr_table(image)
    # The blocks begin where the table ends. An unfinished render leaves zeros in it.
    offsets, end = [], len(image)
    while table < end:
        offsets.append(int.from_bytes(image[table : table + 8], "little"))
        table, end = table + 8, min(end, offsets[-1])
    start = max(offsets, default=len(image)) + (20 if flags & _TILED else 8)
    return end != table or start + int.from_bytes(image[start - 4 : start], "little") > len(image)


def is_premultiplied_tiff(path: Path) -> bool:
    """Whether its colours are multiplied by alpha, which FFmpeg does not report."""
    with path.open("rb") as file:
        directory = TiffImagePlugin.ImageFileDirectory_v2(file.read(8))
        file.seek(directory.next)
        directory.load(file)
    return directory.get(TiffImagePlugin.EXTRASAMPLES) == (1,)


def _exr_table(image: bytes) -> int:
    return 8 + sum(len(whole) for _, _, whole in _attributes(image)) + 1


def _attributes(image: bytes) -> Iterator[tuple[bytes, bytes, bytes]]:
    """Each one's name, value, and all its bytes."""
    at = 8
    while image[at : at + 1] not in (b"\0", b"") and (start := image.find(b"\0", image.find(b"\0", at) + 1) + 5) > at:
        end = start + int.from_bytes(image[start - 4 : start], "little")
        yield image[at : image.find(b"\0", at)], image[start:end], image[at:end]
        at = end


def _exr(image: bytes, attributes: bytes) -> bytes:
    table = _exr_table(image)
    pixels = int.from_bytes(image[table : table + 8], "little")
    offsets = np.frombuffer(image[table:pixels], "<u8") + np.uint64(len(attributes))
    return image[:8] + attributes + image[8:table] + offsets.tobytes() + image[pixels:]


def _png(image: bytes, profile: bytes) -> bytes:
    chunk = b"iCCP" + b"ICC profile\0\0" + zlib.compress(profile)
    after_header = 33
    return (
        image[:after_header]
        + (len(chunk) - 4).to_bytes(4)
        + chunk
        + zlib.crc32(chunk).to_bytes(4)
        + image[after_header:]
    )


def _tiff(image: bytes, profile: bytes) -> bytes:
    """Appends the profile, and a copy of the directory that lists it too. FFmpeg writes little-endian files."""
    (directory,) = struct.unpack_from("<I", image, 4)
    (count,) = struct.unpack_from("<H", image, directory)
    entries = image[directory + 2 : directory + 2 + 12 * count]
    image += bytes(len(image) % 2)
    entry = struct.pack("<HHII", _ICC_TAG, _UNDEFINED, len(profile), len(image))
    image += profile + bytes(len(profile) % 2)
    return (
        image[:4]
        + struct.pack("<I", len(image))
        + image[8:]
        + struct.pack("<H", count + 1)
        + entries
        + entry
        + bytes(4)
    )
