"""`python -m demfi.export.builtin` exports the shipped weights again, as the shipped bundle."""

from pathlib import Path

from demfi.bundle.manifest import Bundle
from demfi.export.bundle import export_bundle
from demfi.model.weights import load_weights

FOLDER = Path(__file__).parents[1] / "builtin"


def export_builtin(out: Path = FOLDER / "lite") -> Bundle:
    """One FP32 bundle for any size. Backends derive FP16 and every other form from it."""
    return export_bundle(load_weights(FOLDER / "lite.safetensors"), out, overwrite=True)


if __name__ == "__main__":
    print(export_builtin().folder)
