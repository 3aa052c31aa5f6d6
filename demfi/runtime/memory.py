"""How much memory a frame size needs, and the tile that fits when there is less."""

import logging

from demfi.bundle.settings import SIZE_MULTIPLE, ModelSettings
from demfi.bundle.tensors import Size
from demfi.errors import DemfiError, OutOfMemory
from demfi.runtime.backend import Backend, BackendInfo
from demfi.runtime.pixels import round_up
from demfi.runtime.tiles import MIN_SIDE, choose_tile

log = logging.getLogger(__name__)

USABLE_SHARE = 0.9
"""Of the free memory. The rest is for the video's own frames, and for other programs."""


def bytes_per_pixel(settings: ModelSettings, info: BackendInfo) -> int:
    return 60 * settings.channels if settings.architecture == "paper" else 600


class MemoryPlan:
    """Settles on a tile for each frame size at first use, and changes it only when memory runs out."""

    def __init__(self, backend: Backend, *, max_memory: int | None = None, tile: Size | None = None) -> None:
        if max_memory is not None and max_memory <= 0:
            raise DemfiError(f"max_memory is {max_memory}; give a number of bytes, such as 6 * 10**9")
        if tile is not None and (len(tile) != 2 or any(side % SIZE_MULTIPLE or side <= 0 for side in tile)):
            raise DemfiError(f"tile is {tile}; give a width and a height that are multiples of {SIZE_MULTIPLE}")
        self._backend = backend
        self._max_memory = max_memory
        self._asked = tile
        self._tiles: dict[Size, Size] = {}

    @property
    def _rate(self) -> int:
        return bytes_per_pixel(self._backend.settings, self._backend.info)

    def tile_for(self, width: int, height: int) -> Size | None:
        tile = self._extent(width, height)
        return None if tile == (round_up(width), round_up(height)) else tile

    def memory_for(self, width: int, height: int) -> int:
        across, down = self._extent(width, height)
        return across * down * self._rate

    def shrink(self, width: int, height: int, cause: OutOfMemory) -> None:
        """Take a tile that needs clearly less than the one that has just failed."""
        across, down = self._extent(width, height)
        smallest = min(MIN_SIDE, round_up(width)) * min(MIN_SIDE, round_up(height))
        most = max(across * down * 2 // 3, min(smallest, across * down - 1))
        tile = choose_tile(width, height, max_pixels=most, max_size=self._backend.max_size)
        if tile is None:
            raise OutOfMemory(
                f"out of memory on {self._backend.info.device} even for {across}x{down} pixels at a time; "
                "close other programs, or use a smaller model or another --device"
            ) from cause
        log.warning("out of memory at %dx%d; trying again in tiles of %dx%d", across, down, *tile)
        self._tiles[width, height] = tile

    def _extent(self, width: int, height: int) -> Size:
        """What the backend gets at a time: a tile, or the whole padded frame."""
        if (width, height) not in self._tiles:
            whole = round_up(width), round_up(height)
            self._tiles[width, height] = self._fit(self._asked, whole) if self._asked else self._choose(width, height)
        return self._tiles[width, height]

    def _fit(self, tile: Size, whole: Size) -> Size:
        across, down = map(min, tile, whole, self._backend.max_size or whole)
        if SIZE_MULTIPLE == across < whole[0] or SIZE_MULTIPLE == down < whole[1]:
            raise DemfiError(f"tiles of {across}x{down} cannot overlap; make each side {2 * SIZE_MULTIPLE} or more")
        return across, down

    def _choose(self, width: int, height: int) -> Size:
        free = int(self._backend.free_memory() * USABLE_SHARE)
        budget = min(free, self._max_memory or free)
        limit = self._backend.max_size
        if tile := choose_tile(width, height, max_pixels=budget // self._rate, max_size=limit):
            return tile
        across, down = min(MIN_SIDE, round_up(width)), min(MIN_SIDE, round_up(height))
        if limit and (across > limit[0] or down > limit[1]):
            raise DemfiError(
                f"the bundle is fixed at {limit[0]}x{limit[1]}, too small for a {width}x{height} frame or its tiles; "
                f"export it with --size {width}x{height}, or without --size"
            )
        needed = -(-across * down * self._rate // 10**6)
        raise OutOfMemory(
            f"the network needs {needed} MB even for {across}x{down} pixels at a time, and has {budget // 10**6} MB; "
            + ("raise --max-memory" if budget < free else "close other programs, or use another --device")
        )
