"""Frozen dataclasses to JSON and back, by their annotations."""

import json
from dataclasses import fields, is_dataclass
from fractions import Fraction
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, get_args, get_origin, get_type_hints

T = TypeVar("T")


def to_json(record: object) -> str:
    def plain(value: Any) -> object:
        if isinstance(value, Fraction):
            return str(value)
        return {field.name: getattr(value, field.name) for field in fields(value)}

    return json.dumps(record, default=plain)


def from_plain(kind: type[T], value: Any) -> T:
    """Build a `kind` from what `json.loads` gives."""
    hint: Any = kind
    origin, arguments = get_origin(hint), get_args(hint)
    built = value
    if value is None:
        pass
    elif origin in (Union, UnionType):
        built = from_plain(next(argument for argument in arguments if argument is not NoneType), value)
    elif origin in (list, tuple):
        built = origin(value if arguments[0] is int else (from_plain(arguments[0], item) for item in value))
    elif hint is Fraction:
        built = Fraction(value)
    elif is_dataclass(kind):
        built = kind(**{name: from_plain(inner, value[name]) for name, inner in get_type_hints(kind).items()})
    return built
