"""Typed dataclasses from YAML and JSON, with errors that name the file and the key."""

import dataclasses
import difflib
import json
import math
import types
import typing
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, TypeVar

import yaml
from yaml.constructor import BaseConstructor, SafeConstructor

from dmcep.core.errors import DmcepError
from dmcep.core.files import read_limited

T = TypeVar("T")
LARGEST_SETTINGS_MB, LARGEST_JSON_MB = 1, 200
_MOST_ALIASES = 24
"""Aliases of aliases multiply, and a few lines could stand for gigabytes."""


class _AliasCountingLoader(yaml.SafeLoader):
    aliases = 0

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        self.aliases += self.check_event(yaml.AliasEvent)
        if self.aliases > _MOST_ALIASES:
            raise yaml.YAMLError(f"it has over {_MOST_ALIASES} aliases")
        return super().compose_node(parent, index)


def read_yaml(path: Path, as_text: bool = False) -> dict[str, Any]:
    """With `as_text` every value stays as it was typed, so that a class may be called `no`."""
    text = read_limited(path, LARGEST_SETTINGS_MB)
    try:
        _check_keys(root := yaml.compose(text, _AliasCountingLoader), path)
        constructor = BaseConstructor() if as_text else SafeConstructor()
        content = constructor.construct_document(root) if root else None
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        if isinstance(error, yaml.reader.ReaderError):
            decoded_text(text, path)
        cause = " ".join(str(error).replace('in "<byte string>",', "at").split())
        raise DmcepError(f"{path} is not valid YAML ({cause}). Correct it there.") from error
    if not isinstance(content, dict | None):
        raise DmcepError(f"{path} holds no settings. Write one `key: value` on each line.")
    return content or {}


def decoded_text(content: bytes, path: Path, encoding: str = "UTF-8", zeros: bool = False) -> str:
    """Text in another encoding is refused, since a guess could garble a class's name.

    With `zeros` it may hold zero bytes, as a log does after a power cut.
    """
    try:
        text = content.decode(encoding)
        if not zeros and "\0" in text:  # UTF-16 without its mark passes for UTF-8.
            raise UnicodeDecodeError(encoding, content, at := content.index(0), at, "")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise DmcepError(
            f"{path}, line {line}: this is not {encoding} text. Save the file as {encoding}."
        ) from error
    return text.removeprefix("\ufeff")


def read_json(path: Path, formats: int, remedy: str) -> dict[str, Any]:
    """One of dmcep's own files, of a format from 1 to `formats`."""
    try:
        content = json.loads(read_limited(path, LARGEST_JSON_MB))
        check_format(content["format"], formats, path)
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise DmcepError(f"{path} {remedy}") from error
    return typing.cast(dict[str, Any], content)


def load_settings(kind: type[T], path: Path | None, defaults: T | None = None) -> T:
    """`defaults`, or else those of `kind`, overridden by what the YAML file states."""
    return (defaults or kind()) if path is None else parse(kind, read_yaml(path), path, defaults)


def parse(kind: type[T], value: object, source: Path, defaults: T | None = None) -> T:
    """Build the dataclass `kind` from plain data that was read from `source`."""
    try:
        return typing.cast(T, _convert(kind, value, "", defaults))
    except ValueError as error:
        raise DmcepError(f"{source}: {error}") from error


def check_range(owner: object, low: float, high: float, *names: str) -> None:
    """For `__post_init__`: each named field must lie between `low` and `high`."""
    for name in names:
        if not low <= (value := getattr(owner, name)) <= high:
            bounds = f"at least {low:g}" if math.isinf(high) else f"from {low:g} to {high:g}"
            raise ValueError(f"`{name}` is {value}. Make it {bounds}.")


def check_format(found: object, newest: int, source: Path) -> None:
    if found not in range(1, newest + 1):
        raise DmcepError(
            f"{source} has format {found}, but this dmcep reads up to format {newest}. "
            "Upgrade dmcep."
        )


def suggestion(name: str, known: Iterable[str], likeness: float = 0.6) -> str | None:
    close = difflib.get_close_matches(name.lower(), list(known), n=1, cutoff=likeness)
    return f"Did you mean `{close[0]}`?" if close else None


def _check_keys(node: yaml.Node | None, path: Path) -> None:
    """YAML would let the later of two equal keys win, in silence."""
    for item in node.value if isinstance(node, yaml.SequenceNode) else ():
        _check_keys(item, path)
    seen = set()
    for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
        if (name := str(key.value)) in seen:
            line = key.start_mark.line + 1
            raise DmcepError(f"{path}, line {line}: `{name}` is a duplicate key. Keep one.")
        seen.add(name)
        _check_keys(value, path)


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
            above, _, below = str(value).partition("/")  # YAML reads 1e-3 and 1/255 as text.
            return float(above) / float(below or 1)
        except (ValueError, ZeroDivisionError):
            pass
    elif kind is int and type(value) is str and value.isdecimal():  # A number in quotes.
        return int(value)
    elif type(value) is kind:
        return value
    wanted = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}
    shape = "a list of the right length" if origin is tuple else "a section of `key: value` lines"
    raise ValueError(f"`{key}` is {value!r:.60}. Make it {wanted.get(kind, shape)}.")


def _fill(kind: Any, given: dict[Any, Any], prefix: str, default: Any) -> Any:
    hints = typing.get_type_hints(kind)
    fields = {field.name: field for field in dataclasses.fields(kind)}
    for name in given.keys() - fields.keys():
        remedy = suggestion(str(name), fields) or f"Use one of: {', '.join(fields)}."
        raise ValueError(f"`{prefix}{name}` is not a setting. {remedy}")
    values = {
        name: _convert(hints[name], item, prefix + name, getattr(default or kind, name, None))
        for name, item in given.items()
    }
    if default is not None:  # A nested section changes only the keys that it states.
        return dataclasses.replace(default, **values)
    for name, field in fields.items():
        if name not in values and field.default is field.default_factory is dataclasses.MISSING:
            raise ValueError(f"`{prefix}{name}` is missing. Add it.")
    return kind(**values)
