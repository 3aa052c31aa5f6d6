"""Brings an older manifest's values to today's format."""

from typing import Any

from demfi import records

_V1_ANY_SIZE = {"smallest": [32, 32], "best": [1280, 736], "largest": [1920, 1920]}


def from_version_1(values: dict[str, Any]) -> dict[str, Any]:
    """It listed engines as file names by key. `demfi export` built them in the bundle's own size and precision."""
    names = records.parse(dict[str, str], values.get("engines", {}), what="the list of engines")
    size = values.get("size")
    shared = {
        "sizes": dict.fromkeys(_V1_ANY_SIZE, size) if size else _V1_ANY_SIZE,
        "precision": values.get("precision"),
    }
    engines = {
        name: {"stage": "encode" if name.startswith("encode") else "synthesize", "key": key, **shared}
        for key, name in names.items()
    }
    return values | {"engines": engines}
