"""What defines a network, apart from its weights."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

from demfi.errors import DemfiError

Architecture = Literal["paper", "lite"]
Fac = Literal["guided", "released", "no-flow", "off"]

SIZE_MULTIPLE = 32
"""Frames are padded on the right and bottom to a multiple of this."""


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    """The defaults are the published network."""

    architecture: Architecture = "paper"
    channels: int = 64
    """Width of the features. Every other width is in proportion to it."""
    extraction_blocks: int = 12
    """Dense blocks in `paper`'s extractor, residual blocks in `lite`'s."""
    residual_blocks: int = 5
    """Blocks in the bolstering encoder and in each decoder."""
    fac: Fac = "guided"
    train_boosts: int = 5
    """N_trn. With 0 the network is the baseline, and has no booster and no second decoder."""
    boosts: int = 3
    """N_tst, unless the user asks for another count."""

    def __post_init__(self) -> None:
        for name, allowed in (("architecture", get_args(Architecture)), ("fac", get_args(Fac))):
            if getattr(self, name) not in allowed:
                raise DemfiError(f"{name} is {getattr(self, name)!r}; use one of {', '.join(allowed)}")
        least = {"channels": 8, "extraction_blocks": 1, "residual_blocks": 0, "train_boosts": 0, "boosts": 0}
        for name, minimum in least.items():
            value = getattr(self, name)
            if type(value) is not int or value < minimum:
                raise DemfiError(f"{name} is {value!r}; use a whole number of at least {minimum}")
        if self.channels % 4:
            raise DemfiError(f"channels is {self.channels}; use a multiple of 4")
        if self.architecture == "lite" and self.fac == "released":
            raise DemfiError("fac 'released' exists only in the paper architecture; use guided, no-flow or off")
        self.resolve_boosts(self.boosts)

    def resolve_boosts(self, boosts: int | None) -> int:
        """The number of boosts to run when the user asks for `boosts`; None is the model's own count."""
        if boosts is None:
            return self.boosts
        if boosts < 0:
            raise DemfiError(f"boosts is {boosts}; use 0 or more")
        if boosts and not self.train_boosts:
            raise DemfiError(f"boosts is {boosts}, but this is a baseline model without a booster; use 0")
        return boosts

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "ModelSettings":
        known = [field.name for field in dataclasses.fields(cls)]
        for name in values:
            if name not in known:
                raise DemfiError(f"unknown model setting {name!r}; the settings are {', '.join(known)}")
        return cls(**values)


PRESETS: Mapping[str, ModelSettings] = {
    "paper": ModelSettings(),
    "lite": ModelSettings(
        architecture="lite", channels=32, extraction_blocks=2, residual_blocks=1, train_boosts=2, boosts=2
    ),
}
