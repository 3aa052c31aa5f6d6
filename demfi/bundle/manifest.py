"""A bundle: a folder of stage graphs and engines, described by `manifest.json`."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

from demfi.bundle.form import Form, Graph, Precision, Sampling
from demfi.bundle.settings import SIZE_MULTIPLE, ModelSettings
from demfi.bundle.tensors import STAGES, Size, Stage, TensorSpec, padded_size
from demfi.errors import DemfiError
from demfi.files import atomic_path

FORMAT = "demfi-bundle"
FORMAT_VERSION = 1
MANIFEST = "manifest.json"

PIXELS = {
    "channels": "RGB",
    "range": [0, 1],
    "frames": "four frames in time order, joined on the channel axis",
    "padding": f"reflect on the right and bottom to a multiple of {SIZE_MULTIPLE}",
}
"""Written for other programs that read the graphs. It is the same in every bundle of this format."""

_PLAIN_NAME = re.compile(r"\w[\w.-]*", re.ASCII)


@dataclass(frozen=True, kw_only=True)
class StageSpec:
    """A stage's graph as stored."""

    file: str
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]


@dataclass(frozen=True, kw_only=True)
class Bundle:
    folder: Path
    settings: ModelSettings
    boosts: int
    precision: Precision
    sampling: Sampling
    size: Size | None
    """The padded size that the graphs take; None for any."""
    weights_sha256: str
    """The hash of the weights that the graphs were made from."""
    stages: Mapping[Stage, StageSpec]
    files: Mapping[str, str]
    """The SHA-256 of every file, by name."""
    engines: Mapping[str, str] = field(default_factory=dict)
    """Engine files, by the key that their builder gave them."""
    tools: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in self.files:
            if not _PLAIN_NAME.fullmatch(name):
                raise ValueError(f"{name!r} is not a plain file name")
        for name in [*(self.stages[stage].file for stage in STAGES), *self.engines.values()]:
            if name not in self.files:
                raise ValueError(f"{name!r} has no hash")
        if self.precision not in get_args(Precision) or self.sampling not in get_args(Sampling):
            raise ValueError(f"precision is {self.precision!r} and sampling is {self.sampling!r}")
        if type(self.boosts) is not int or self.boosts < 0:
            raise ValueError(f"boosts is {self.boosts!r}")
        if self.size is not None and ({*map(type, self.size)} != {int} or padded_size(self.size) != self.size):
            raise ValueError(f"size is {self.size!r}")
        if not all(isinstance(value, str) for value in (self.weights_sha256, *self.files.values())):
            raise ValueError("a hash is not text")

    @classmethod
    def open(cls, folder: str | Path) -> "Bundle":
        """Read the manifest. Each file is checked against its hash when it is read."""
        folder = Path(folder)
        if not (folder / MANIFEST).is_file():
            raise DemfiError(f"{folder} is not a bundle: it has no {MANIFEST}; make one with `demfi export`")
        try:
            values = json.loads((folder / MANIFEST).read_bytes())
            if values["format"] != FORMAT:
                raise ValueError(f"its format is {values['format']!r}")
            if values["version"] <= FORMAT_VERSION:
                return cls._from_dict(folder, values)
        except KeyError as error:
            raise _damaged(folder, f"{MANIFEST} lacks {error}") from error
        except (ValueError, TypeError, AttributeError, DemfiError) as error:
            raise _damaged(folder, f"{MANIFEST} is not valid ({error})") from error
        raise DemfiError(
            f"{folder} is a bundle of format {values['version']}, and this demfi reads up to {FORMAT_VERSION}; "
            "upgrade demfi"
        )

    @classmethod
    def _from_dict(cls, folder: Path, values: Mapping[str, Any]) -> "Bundle":
        def specs(items: list[dict[str, Any]]) -> tuple[TensorSpec, ...]:
            return tuple(TensorSpec(item["name"], item["dtype"], tuple(item["shape"])) for item in items)

        stages = {stage: values["stages"][stage] for stage in STAGES}
        return cls(
            folder=folder,
            settings=ModelSettings.from_dict(values["settings"]),
            size=None if values["size"] is None else tuple(values["size"]),
            stages={
                stage: StageSpec(file=item["file"], inputs=specs(item["inputs"]), outputs=specs(item["outputs"]))
                for stage, item in stages.items()
            },
            files=dict(values["files"]),
            engines=dict(values["engines"]),
            tools=dict(values["tools"]),
            **{name: values[name] for name in ("boosts", "precision", "sampling", "weights_sha256")},
        )

    def save(self) -> None:
        values = {"format": FORMAT, "version": FORMAT_VERSION, "pixels": PIXELS, **dataclasses.asdict(self)}
        del values["folder"]
        with atomic_path(self.folder / MANIFEST) as scratch:
            scratch.write_text(json.dumps(values, indent=1) + "\n", encoding="utf-8")

    def __str__(self) -> str:
        size = f"{self.size[0]}x{self.size[1]}" if self.size else "any size"
        boosts = f"{self.boosts} boost{'' if self.boosts == 1 else 's'}"
        return (
            f"{self.folder}: {self.settings.architecture}, {self.precision}, {boosts}, {size}, {self.sampling} sampling"
        )

    @property
    def sha256(self) -> str:
        """Identifies the stored graphs, wherever the folder is and whatever engines it holds."""
        return hashlib.sha256("".join(self.files[self.stages[stage].file] for stage in STAGES).encode()).hexdigest()

    @property
    def precisions(self) -> tuple[Precision, ...]:
        """What `graph` can give, the bundle's own first."""
        return ("fp32", "fp16") if self.precision == "fp32" else (self.precision,)

    def read(self, name: str) -> bytes:
        """The contents of one of `files`."""
        try:
            data = (self.folder / name).read_bytes()
        except FileNotFoundError:
            raise _damaged(self.folder, f"{name} is missing") from None
        if hashlib.sha256(data).hexdigest() != self.files[name]:
            raise _damaged(self.folder, f"{name} does not match its hash")
        return data

    def graph(self, stage: Stage, form: Form | None = None) -> Graph:
        """A stage as stored, or in another form. Wire stages by the result's own inputs and outputs."""
        from demfi.bundle.derive import derive

        return derive(self, stage, form or Form())

    def engine(self, key: str) -> bytes | None:
        """The engine that was added under `key`, if any."""
        return self.read(self.engines[key]) if key in self.engines else None

    def with_file(self, name: str, data: bytes) -> "Bundle":
        """Write one more file into the folder and the manifest."""
        bundle = dataclasses.replace(self, files={**self.files, name: hashlib.sha256(data).hexdigest()})
        with atomic_path(self.folder / name) as scratch:
            scratch.write_bytes(data)
        bundle.save()
        return bundle

    def with_engine(self, name: str, key: str, plan: bytes) -> "Bundle":
        """Write `plan` as the file `name`, such as "encode.engine". `key` covers everything that changes an engine."""
        others = {other: file for other, file in self.engines.items() if file != name}
        bundle = dataclasses.replace(self.with_file(name, plan), engines={**others, key: name})
        bundle.save()
        return bundle


def _damaged(folder: Path, cause: str) -> DemfiError:
    return DemfiError(f"the bundle {folder} is damaged: {cause}; copy it again, or make a new one with `demfi export`")
