import os
from pathlib import Path
from typing import Annotated

import typer

FORMER_BUILTINS = ("1f6c6af34897975d5dfbd4da5025fa23f76bb11f1669f4b8481b6e1530f89906",)
"""Hashes of the weights that `--init builtin` named in earlier releases. Runs that began from them resume."""


def command(
    recipe: Annotated[
        str, typer.Argument(help="A TOML file, or a built-in recipe: fine-tune, lite, lite-start or paper.")
    ],
    out: Annotated[Path, typer.Option(help="The run's folder. If it holds a checkpoint, the run resumes.")],
    data: Annotated[Path, typer.Option(help="The folder that the recipe's data paths start from.")] = Path(),
    init: Annotated[
        str | None,
        typer.Option(help="Start from these weights: ours, the authors' .pt, or `lite`, the built-in model."),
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
    from demfi.loading.options import BUILTIN
    from demfi.model.weights import load_weights
    from demfi.train.comparison import NEW, compare, held_out_scenes
    from demfi.train.loop import train
    from demfi.train.recipe import read_recipe
    from demfi.train.run_folder import RunFolder

    folder = RunFolder(out)
    weights = None if init is None else BUILTIN_WEIGHTS if init in ("builtin", BUILTIN) else Path(init)
    if weights:
        folder.check_spares(weights)
    saved = folder.saved()
    if saved and weights == BUILTIN_WEIGHTS and saved.origin in FORMER_BUILTINS:
        weights = None
    start = load_weights(weights) if weights else None
    model = start.settings if start else saved.recipe.model if saved and saved.origin else None
    settings = read_recipe(recipe, overrides or (), model)
    settings = saved.resumed_recipe(settings) if saved else settings
    train(settings, data=data, out=out, init=start, minutes=minutes, device=device, workers=workers)

    # Under torchrun, the first process writes and reports.
    if os.environ.get("RANK", "0") == "0" and (scenes := held_out_scenes(settings, data)):
        new = folder.best if folder.best.exists() else folder.weights
        starting = {"starting": weights} if weights and weights != BUILTIN_WEIGHTS else {}
        models = {"built-in": BUILTIN_WEIGHTS, **starting, NEW: new}
        typer.echo(compare(scenes, models, folder.comparison, device=device))
        typer.echo(f"Picture  {folder.comparison}\nWeights  {new}")
