from pathlib import Path
from typing import Annotated

import typer


def command(
    recipe: Annotated[str, typer.Argument(help="A TOML file, or a built-in recipe: paper, lite or fine-tune.")],
    out: Annotated[Path, typer.Option(help="The run's folder. If it holds a checkpoint, the run resumes.")],
    data: Annotated[Path, typer.Option(help="The folder that the recipe's data paths start from.")] = Path(),
    init: Annotated[
        str | None, typer.Option(help="Start from these weights: ours, the authors' .pt, or `builtin`.")
    ] = None,
    overrides: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Change a setting, such as model.fac=off.")
    ] = None,
    minutes: Annotated[float | None, typer.Option(min=0, help="Save and stop after this long.")] = None,
    device: Annotated[str | None, typer.Option(help="cpu, cuda or cuda:N. Default: a GPU if there is one.")] = None,
    workers: Annotated[int, typer.Option(min=0, help="Processes that load data beside the training.")] = 0,
) -> None:
    """Train or fine-tune a model from a recipe."""
    from demfi.loading.model_files import BUILTIN_WEIGHTS
    from demfi.model.weights import load_weights
    from demfi.train.loop import train
    from demfi.train.recipe import read_recipe

    start = None if init is None else load_weights(BUILTIN_WEIGHTS if init == "builtin" else Path(init))
    settings = read_recipe(recipe, overrides or (), start.settings if start else None)
    train(settings, data=data, out=out, init=start, minutes=minutes, device=device, workers=workers)
