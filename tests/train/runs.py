"""Tiny training runs."""

from demfi.train.loop import train
from demfi.train.recipe import read_recipe

TINY = ("model.channels=8", "model.extraction_blocks=1", "model.residual_blocks=1", "model.train_boosts=1")
SHORT = ("crop=32", "batch=2", "steps=4", "save_every=2", "log_every=1", "validation_samples=2")


def run(out, data, *overrides, recipe="paper", **options):
    """Trains in this process, and returns the path of the weights."""
    return train(read_recipe(recipe, [*TINY, *SHORT, *overrides]), data=data, out=out, device="cpu", **options)


def arguments(out, data, *overrides, recipe="paper"):
    """The same run, for the command line."""
    settings = [f"--set={setting}" for setting in (*TINY, *SHORT, *overrides)]
    return ["train", recipe, f"--data={data}", f"--out={out}", "--device=cpu", *settings]
