"""Many videos into one folder."""

import glob
import logging
import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from demfi.errors import DemfiError
from demfi.job.destination import Exists, names_folder
from demfi.video.container import PIPE
from demfi.video.formats import FORMATS

log = logging.getLogger(__name__)


@dataclass
class Summary:
    done: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)  # Their outputs exist, as after an interrupted batch.
    failed: dict[str, str] = field(default_factory=dict)


def is_pattern(given: str) -> bool:
    """A name with wildcards that no shell has expanded. A file that really has such a name is that file."""
    return glob.escape(given) != given and not os.path.lexists(given)


def expand(sources: Sequence[str]) -> list[str]:
    found = []
    for given in sources:
        matches = sorted(glob.glob(given, recursive=True)) if is_pattern(given) else [given]  # noqa: PTH207
        if not matches:
            raise DemfiError(f"no file is named {given}, and none matches it as a pattern; check the name")
        found += matches
    return found


def pair_outputs(sources: Sequence[str], folder: str) -> list[tuple[str, str]]:
    """Each input with its output: the same name in `folder`, in MP4 where the input's format cannot be written."""
    if not names_folder(folder):
        raise DemfiError(f"several inputs need an output folder, but the last name is {folder}; add one that ends in /")
    if PIPE in sources:
        raise DemfiError("standard input cannot be one of several inputs; run it by itself")
    paths = list({path.resolve(): path for path in map(Path, sources)}.values())

    def name(path: Path) -> str:
        if path.is_dir():
            return f"{path.resolve().name}.mp4"
        return path.name if path.suffix.lower() in FORMATS else f"{path.stem}.mp4"

    usual = Counter(name(path).lower() for path in paths)
    names = [name(p) if usual[name(p).lower()] == 1 or name(p) == p.name else f"{p.name}.mp4" for p in paths]
    clash, count = Counter(name.lower() for name in names).most_common(1)[0]
    if count > 1:
        raise DemfiError(
            f"{count} inputs would all be written to {Path(folder, clash)}; rename them, or run them apart"
        )
    pairs = [(path, Path(folder, name)) for path, name in zip(paths, names, strict=True)]
    inputs = {path.resolve() for path in paths}
    for src, dst in pairs:
        if dst.resolve() in inputs and dst.resolve() != src.resolve():
            raise DemfiError(f"{src} would be written to {dst}, which is another input; give another folder for OUT")
    return [(str(src), str(dst)) for src, dst in pairs]


def run_all(pairs: Sequence[tuple[str, str]], run: Callable[[str, str], object]) -> Summary:
    """Run every pair, whatever happens to the others."""
    summary = Summary()
    for number, (src, dst) in enumerate(pairs, start=1):
        log.info("[%d/%d] %s", number, len(pairs), src)
        try:
            run(src, dst)
        except Exists:
            summary.skipped.append(src)
        except Exception as error:
            summary.failed[src] = str(error) if isinstance(error, DemfiError) else repr(error)
            log.info("failed: %s", summary.failed[src])
        else:
            summary.done.append(src)
    return summary
