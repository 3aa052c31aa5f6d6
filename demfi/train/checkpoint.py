"""A training run's saved state."""

import dataclasses
import pickle
from pathlib import Path
from typing import Any

import torch

from demfi.errors import DemfiError
from demfi.files import atomic_path
from demfi.train.recipe import TrainingRecipe

FORMAT = "demfi-training"
FORMAT_VERSION = 1

FREE_SETTINGS = ("steps", "log_every", "save_every")
"""These may change when a run is resumed."""


def save_checkpoint(path: Path, recipe: TrainingRecipe, state: dict[str, Any]) -> None:
    header = {"format": FORMAT, "format_version": FORMAT_VERSION, "recipe": dataclasses.asdict(recipe)}
    with atomic_path(path) as scratch:
        torch.save(header | state, scratch)


def load_checkpoint(path: Path, recipe: TrainingRecipe) -> dict[str, Any]:
    """The state that `save_checkpoint` was given, provided that it was for the same recipe."""
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, OSError, EOFError, pickle.UnpicklingError) as error:
        raise DemfiError(f"{path} is damaged; restore it, or start from the run's weights with --init") from error
    if not isinstance(state, dict) or state.get("format") != FORMAT:
        raise DemfiError(f"{path} is not a demfi training checkpoint; use another --out")
    if state["format_version"] > FORMAT_VERSION:
        raise DemfiError(f"{path} has format version {state['format_version']}; upgrade demfi to resume it")
    for name, value in dataclasses.asdict(recipe).items():
        if name not in FREE_SETTINGS and state["recipe"][name] != value:
            raise DemfiError(f"{path} was trained with other `{name}` settings; restore them, or use another --out")
    return state
