"""Typed dataclasses from YAML and JSON, with errors that name the file and the key."""

import dataclasses
import difflib
import math
import types
import typing
from pathlib import Path
from typing import Any, Literal, TypeVar

import yaml

from dmcep.core.errors import DmcepError

T = TypeVar("T")


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        content = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        cause = " ".join(str(error).replace('in "<byte string>",', "at").split())
        raise DmcepError(f"{path} is not valid YAML ({cause}). Correct it there.") from error
    if not isinstance(content, dict | None):
        raise DmcepError(f"{path} holds no settings. Write one `key: value` on each line.")
    return content or {}


def load_settings(kind: type[T], path: Path | None) -> T:
    """The defaults of `kind`, overridden by what the YAML file states."""
    return kind() if path is None else parse(kind, read_yaml(path), path)


def parse(kind: type[T], value: object, source: Path) -> T:
    """Build the dataclass `kind` from plain data that was read from `source`."""
    try:
        return typing.cast(T, _convert(kind, value, ""))
    except ValueError as error:
        raise DmcepError(f"{source}: {error}") from error


def check_range(owner: object, low: float, high: float, *names: str) -> None:
    """For `__post_init__`: each named field must lie between `low` and `high`."""
    for name in names:
        if not low <= (value := getattr(owner, name)) <= high:
            bounds = f"at least {low:g}" if math.isinf(high) else f"from {low:g} to {high:g}"
            raise ValueError(f"`{name}` is {value}. Make it {bounds}.")


def check_format(found: object, supported: int, source: Path) -> None:
    if found != supported:
        raise DmcepError(
            f"{source} has format {found}, but this dmcep reads format {supported}. Upgrade dmcep."
        )


def _convert(kind: Any, value: Any, key: str, default: Any = None) -> Any:
    origin, args = typing.get_origin(kind), typing.get_args(kind)
    if kind is Any:
        return value
    if origin in (types.UnionType, typing.Union):  # Only `X | None` is used.
        return None if value is None else _convert(args[0], value, key, default)
    if dataclasses.is_dataclass(kind) and isinstance(value, dict):
        return _fill(kind, value, f"{key}." if key else "", default)
    if origin is dict and isinstance(value, dict):
        return {str(k): _convert(args[1], item, f"{key}.{k}") for k, item in value.items()}
    if origin is tuple and isinstance(value, list | tuple):
        kinds = args[:1] * len(value) if args[-1] is Ellipsis else args
        if len(kinds) == len(value):
            return tuple(_convert(k, item, key) for k, item in zip(kinds, value, strict=True))
    if origin is Literal:
        if value in args:
            return value
        raise ValueError(f"`{key}` is {value!r}. Use one of: {', '.join(map(str, args))}.")
    if kind is float and type(value) in (int, float, str):
        try:
            return float(value)  # YAML reads 1e-3 as text.
        except ValueError:
            pass
    elif type(value) is kind:
        return value
    wanted = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}
    shape = "a list of the right length" if origin is tuple else "a section of `key: value` lines"
    raise ValueError(f"`{key}` is {value!r:.60}. Make it {wanted.get(kind, shape)}.")


def _fill(kind: Any, given: dict[Any, Any], prefix: str, default: Any) -> Any:
    hints = typing.get_type_hints(kind)
    fields = {field.name: field for field in dataclasses.fields(kind)}
    for name in given.keys() - fields.keys():
        close = difflib.get_close_matches(str(name), fields, n=1)
        remedy = f"Did you mean `{close[0]}`?" if close else f"Use one of: {', '.join(fields)}."
        raise ValueError(f"`{prefix}{name}` is not a setting. {remedy}")
    values = {
        name: _convert(hints[name], item, prefix + name, getattr(default or kind, name, None))
        for name, item in given.items()
    }
    if default is not None:  # A nested section changes only the keys that it states.
        return dataclasses.replace(default, **values)
    try:
        return kind(**values)
    except TypeError as error:
        raise ValueError(f"a required key is missing ({error}). Write the file again.") from error
