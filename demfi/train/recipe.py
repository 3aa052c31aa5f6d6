"""A training recipe: every choice of a run, read from TOML."""

import dataclasses
import difflib
import math
import tomllib
import typing
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from demfi.bundle.settings import PRESETS, ModelSettings
from demfi.bundle.tensors import SIZE_MULTIPLE
from demfi.errors import DemfiError

RECIPES = Path(__file__).with_name("recipes")

Count = Annotated[int, 1, math.inf]
Whole = Annotated[int, 0, math.inf]
Amount = Annotated[float, 0, math.inf]
Chance = Annotated[float, 0, 1]


@dataclass(frozen=True, kw_only=True)
class SourceSettings:
    kind: Literal["folders", "videos", "photos"]
    path: str = "."
    share: Amount = 1.0
    pool: Whole = 0
    split: Literal["train", "test"] = "train"
    stride: Count = 8
    exposures: tuple[Amount, ...] = (1.375,)
    linear_light: Chance = 0.0
    long_sides: tuple[Count, ...] = ()
    prefer_motion: bool = False
    max_speed: Annotated[float, 1, math.inf] = 32.0
    cartoons: Chance = 0.0


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    flips: bool = True
    transpose: bool = False
    colour: Chance = 0.0
    noise: Chance = 0.0
    compression: Chance = 0.0
    shot_ends: Chance = 0.0
    overlays: Chance = 0.0
    fades: Chance = 0.0


@dataclass(frozen=True, kw_only=True)
class OptimizerSettings:
    kind: Literal["adam", "muon"] = "adam"
    rate: Amount = 1e-4
    halve_at: tuple[Count, ...] = ()
    warmup_steps: Whole = 0
    cooldown: Chance = 0.0
    weight_decay: Amount = 0.0
    clip_norm: Amount = 0.0


@dataclass(frozen=True, kw_only=True)
class LossSettings:
    kind: Literal["l1", "psnr"] = "l1"
    earlier: Amount = 1.0
    flow: Amount = 0.0
    exposure: Amount = 0.0
    overlay: Amount = 0.0
    balance: Amount = 0.0
    evenness: Amount = 0.0


@dataclass(frozen=True, kw_only=True)
class TrainingRecipe:
    """docs/training.md describes each setting."""

    model: ModelSettings
    data: tuple[SourceSettings, ...]
    validation: tuple[SourceSettings, ...] = ()
    augmentation: Augmentation = field(default_factory=Augmentation)
    optimizer: OptimizerSettings = field(default_factory=OptimizerSettings)
    loss: LossSettings = field(default_factory=LossSettings)
    steps: Count
    batch: Count = 2
    crop: Count = 256
    seed: Whole = 0
    precision: Literal["fp32", "bf16", "fp16"] = "fp32"
    log_every: Count = 100
    save_every: Count = 1000
    validation_samples: Count = 32

    def __post_init__(self) -> None:
        if self.crop % SIZE_MULTIPLE:
            raise DemfiError(f"crop is {self.crop}; use a multiple of {SIZE_MULTIPLE}")
        able = self.model.description
        for name, traced in {
            "flow": able.traces_motion,
            "exposure": able.traces_motion,
            "overlay": able.finds_overlays,
        }.items():
            if getattr(self.loss, name) and not traced:
                raise DemfiError(
                    f"loss.{name} does not work with the {self.model.architecture} architecture; set it to 0"
                )
        for name, sources in (("data", self.data), ("validation", self.validation)):
            if (sources or name == "data") and not any(source.share for source in sources):
                raise DemfiError(f"the recipe needs a [[{name}]] table with a share above 0")
            if not all(source.exposures for source in sources):
                raise DemfiError(f"{name}.exposures is empty; give at least one, such as [1.375]")


def read_recipe(name: str | Path, overrides: Sequence[str] = (), model: ModelSettings | None = None) -> TrainingRecipe:
    """Read a built-in recipe or a file, then apply `overrides` such as "optimizer.rate=1e-5".

    `model` is what the starting weights were made with; it takes the place of the recipe's preset.
    """
    built_in = sorted(path.stem for path in RECIPES.glob("*.toml"))
    path = RECIPES / f"{name}.toml" if str(name) in built_in else Path(name)
    if not path.is_file():
        raise DemfiError(f"there is no recipe {name}; give a TOML file or one of {', '.join(built_in)}")
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise DemfiError(f"{path} is not TOML in UTF-8: {error}") from error
    for override in overrides:
        _override(values, override)
    if isinstance(table := values.setdefault("model", {}), dict):
        preset = _convert(Literal[tuple(PRESETS)], table.pop("preset", "paper"), "model.preset")
        start = model or PRESETS[preset]
        if type(table.get("train_boosts")) is int:
            table.setdefault("boosts", min(start.boosts, table["train_boosts"]))
        values["model"] = start.to_dict() | table
    recipe: TrainingRecipe = _convert(TrainingRecipe, values, "")
    return recipe


def _override(values: dict[str, Any], override: str) -> None:
    name, equals, text = (part.strip() for part in override.partition("="))
    if not equals:
        raise DemfiError(f"--set {override} has no value; write it as NAME=VALUE")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        value = text  # A shell has taken the quotes off a string.
    *parents, last = name.split(".")
    table: Any = values
    try:
        for key in parents:
            table = table[int(key)] if isinstance(table, list) else table.setdefault(key, {})
        table[last] = value
    except (ValueError, IndexError, TypeError, AttributeError):
        raise DemfiError(f"--set {name} names no setting; write it like optimizer.rate or data.0.path") from None


def _convert(kind: Any, value: Any, name: str) -> Any:
    """Check `value` against the annotation `kind`, and build it."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if dataclasses.is_dataclass(kind):
        return _convert_table(kind, value, name)
    if origin is tuple:
        items = value if isinstance(value, list) else [value]
        return tuple(_convert(arguments[0], item, name) for item in items)
    if origin is Literal:
        if value not in arguments:
            raise DemfiError(f"{name} is {value!r}; use one of {', '.join(arguments)}")
        return value
    if origin is Annotated:
        number, (_, least, most) = _convert(arguments[0], value, name), arguments
        if not (least <= number <= most and math.isfinite(number)):
            limits = f"at least {least}" if most == math.inf else f"from {least} to {most}"
            raise DemfiError(f"{name} is {value}; it must be {limits}")
        return number
    if type(value) in (int, float) and (kind is float or (kind is int and float(value).is_integer())):
        return kind(value)
    if type(value) is not kind:
        wanted = {int: "a whole number", float: "a number", bool: "true or false", str: "text in quotes"}[kind]
        raise DemfiError(f"{name} is {value!r}; it must be {wanted}")
    return value


def _convert_table(kind: Any, table: Any, name: str) -> Any:
    if not isinstance(table, dict):
        raise DemfiError(f"{name} is {table!r}; it must be a table of settings")
    prefix = f"{name}." if name else ""
    hints = typing.get_type_hints(kind, include_extras=True)
    for key in table:
        if key not in hints:
            close = difflib.get_close_matches(key.lower(), hints, n=1)
            remedy = f"did you mean {prefix}{close[0]}?" if close else f"the settings are {', '.join(hints)}"
            raise DemfiError(f"unknown setting {prefix}{key}; {remedy}")
    for item in dataclasses.fields(kind):
        if item.name not in table and item.default is item.default_factory is dataclasses.MISSING:
            raise DemfiError(f"the recipe lacks {prefix}{item.name}; add it")
    return kind(**{key: _convert(hints[key], value, prefix + key) for key, value in table.items()})
