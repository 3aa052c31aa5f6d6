"""Writes graphs into a folder as a bundle."""

import contextlib
import hashlib
from collections.abc import Iterable, Mapping
from importlib.metadata import version
from pathlib import Path

from onnx import ModelProto

from demfi.bundle.form import Precision, Sampling
from demfi.bundle.manifest import MANIFEST, Bundle, StageSpec
from demfi.bundle.rewrite.edit import declared
from demfi.bundle.settings import ModelSettings
from demfi.bundle.tensors import STAGES, Size, Stage
from demfi.errors import DemfiError
from demfi.files import atomic_path


def check_destination(out: Path, *, overwrite: bool, extras: Iterable[str] = ()) -> None:
    """Call this before the work, so that the user hears at once."""
    if out.exists() and not out.is_dir():
        raise DemfiError(f"{out} is a file, and a bundle is a folder; choose another --out")
    for name in (MANIFEST, *(f"{stage}.onnx" for stage in STAGES), *extras):
        if (out / name).exists() and not overwrite:
            raise DemfiError(f"{out / name} exists; pass --overwrite to replace it, or choose another --out")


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
    contents = {f"{stage}.onnx": models[stage].SerializeToString(deterministic=True) for stage in STAGES}
    contents.update(extras or {})
    bundle = Bundle(
        folder=out,
        settings=settings,
        boosts=boosts,
        precision=precision,
        sampling=sampling,
        size=size,
        weights_sha256=weights_sha256,
        stages={
            stage: StageSpec(
                file=f"{stage}.onnx",
                inputs=declared(models[stage].graph.input),
                outputs=declared(models[stage].graph.output),
            )
            for stage in STAGES
        },
        files={name: hashlib.sha256(data).hexdigest() for name, data in contents.items()},
        tools={**tools, "demfi": version("demfi"), "onnx": version("onnx")},
    )
    stale: set[str] = set()
    with contextlib.suppress(DemfiError):
        stale = Bundle.open(out).files.keys() - contents.keys()
    # Every file is on disk before any takes its name, so a full disk leaves the old bundle whole.
    with contextlib.ExitStack() as stack:
        for name, data in contents.items():
            stack.enter_context(atomic_path(out / name)).write_bytes(data)
    bundle.save()
    for name in stale:
        (out / name).unlink(missing_ok=True)
    return bundle
