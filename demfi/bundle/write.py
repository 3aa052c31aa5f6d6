"""Writes graphs into a folder as a bundle."""

import contextlib
import dataclasses
import hashlib
from collections.abc import Iterable, Mapping
from importlib.metadata import version
from pathlib import Path

from onnx import ModelProto

from demfi.bundle.form import Precision, Sampling
from demfi.bundle.manifest import MANIFEST, Bundle, StageSpec
from demfi.bundle.rewrite.edit import declared
from demfi.bundle.rewrite.reversal import scatters
from demfi.bundle.settings import ModelSettings
from demfi.bundle.tensors import STAGES, Size, Stage
from demfi.errors import DemfiError
from demfi.files import atomic_path, cache_dir, sha256_file

_CORE_FILES = (MANIFEST, *(f"{stage}.onnx" for stage in STAGES))


def check_destination(out: Path, *, overwrite: bool, extras: Iterable[str] = ()) -> None:
    """Call this before the work, so that the user hears at once."""
    if out.exists() and not out.is_dir():
        raise DemfiError(f"{out} is a file, and a bundle is a folder; choose another --out")
    taken = [name for name in (*_CORE_FILES, *extras) if (out / name).exists()]
    if taken and not out.is_relative_to(cache_dir() / "bundles"):
        ours = _bundle_files(out)
        if foreign := [name for name in taken if name not in ours]:
            raise DemfiError(
                f"{out / foreign[0]} exists and is no part of a bundle, so --overwrite does not replace it; "
                "move it, or choose another --out"
            )
    if taken and not overwrite:
        raise DemfiError(f"{out / taken[0]} exists; pass --overwrite to replace it, or choose another --out")


def _bundle_files(folder: Path) -> set[str]:
    """The names in `folder` that belong to a bundle, even a damaged one."""
    try:
        return {MANIFEST, *Bundle.open(folder).files}
    except DemfiError:
        return set(_CORE_FILES) if all((folder / name).is_file() for name in ("encode.onnx", "align.onnx")) else set()


def write_bundle(
    out: Path,
    models: Mapping[Stage, ModelProto],
    *,
    settings: ModelSettings,
    boosts: int,
    precision: Precision,
    sampling: Sampling,
    size: Size | None,
    weights_sha256: str,
    tools: Mapping[str, str],
    extras: Mapping[str, bytes] | None = None,
) -> Bundle:
    """A bundle already in `out` is replaced, with its engines. Other files there are left alone."""
    contents = {f"{stage}.onnx": models[stage].SerializeToString(deterministic=True) for stage in models}
    contents.update(extras or {})
    bundle = Bundle(
        folder=out,
        settings=settings,
        boosts=boosts,
        precision=precision,
        sampling=sampling,
        reversal="scatter" if scatters(models["align"].graph) else "warp",
        size=size,
        weights_sha256=weights_sha256,
        stages={
            stage: StageSpec(
                file=f"{stage}.onnx",
                inputs=declared(models[stage].graph.input),
                outputs=declared(models[stage].graph.output),
            )
            for stage in models
        },
        files={name: hashlib.sha256(data).hexdigest() for name, data in contents.items()},
        tools={**tools, "demfi": version("demfi"), "onnx": version("onnx")},
    )
    return _store(bundle, contents)


def copy_bundle(bundle: Bundle, out: Path) -> Bundle:
    """Replaces what is in `out` as `write_bundle` does."""
    return _store(dataclasses.replace(bundle, folder=out), {name: bundle.read(name) for name in bundle.files})


def _store(bundle: Bundle, contents: Mapping[str, bytes]) -> Bundle:
    out = bundle.folder
    earlier: Mapping[str, str] = {}
    with contextlib.suppress(DemfiError):
        earlier = Bundle.open(out).files
    # Every file is on disk before any takes its name, so a full disk leaves the old bundle whole.
    with contextlib.ExitStack() as stack:
        for name, data in contents.items():
            stack.enter_context(atomic_path(out / name)).write_bytes(data)
    bundle.save()
    for name in earlier.keys() - contents.keys():
        if (out / name).is_file() and sha256_file(out / name) == earlier[name]:  # Otherwise the user has edited it.
            (out / name).unlink()
    return bundle
