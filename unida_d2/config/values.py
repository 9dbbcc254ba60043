"""Reads and sets config values by their dotted keys."""

import ast
import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from ..utils.errors import UserError

_STRAIGHT_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
# Their values stay text: a folder may be called 2025.
_NAME_LISTS = ("DATASETS.TRAIN", "DATASETS.TEST", "UDA.TARGETS", "UDA.TARGET_LABELS")


def flatten(node: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the values of a nested config by their dotted keys."""
    values: dict[str, Any] = {}
    for name, value in node.items():
        nested = isinstance(value, Mapping)
        values |= flatten(value, f"{prefix}{name}.") if nested else {f"{prefix}{name}": value}
    return values


def same_value(a: Any, b: Any) -> bool:
    """Compare two values. A tuple equals a list, since YAML does not tell them apart."""
    if isinstance(a, tuple | list) and isinstance(b, tuple | list):
        return len(a) == len(b) and all(map(same_value, a, b))
    return bool(a == b)


def editable_copy(cfg: CfgNode) -> CfgNode:
    cfg = cfg.clone()
    cfg.defrost()
    return cfg


def insert(cfg: CfgNode, key: str, value: Any) -> None:
    """Add a key with `value`, unless `cfg` has it already."""
    *parents, name = key.split(".")
    for parent in parents:
        cfg = cfg.setdefault(parent, CfgNode())
    cfg.setdefault(name, value)


def set_key(cfg: CfgNode, key: str, value: Any) -> None:
    """Set an existing key. `value` may be text, and is converted to the key's type."""
    *parents, name = key.split(".")
    node = cfg
    for parent in parents:
        node = node.get(parent) if isinstance(node, Mapping) else None
    if not isinstance(node, dict) or name not in node:
        nearest = difflib.get_close_matches(key.upper(), flatten(cfg), n=1)
        raise UserError(f"unknown key {key}" + (f"; did you mean {nearest[0]}?" if nearest else ""))
    if not isinstance(node[name], Mapping):
        node[name] = _convert(key, value, like=node[name])
    elif value is not None:  # None: a heading whose keys are all commented out
        raise UserError(f"{key} is a group of keys, not a value")


def _convert(key: str, value: Any, like: Any) -> Any:
    """Convert `value` to the type of `like`, if that loses nothing."""
    if isinstance(like, str) and isinstance(value, str | int | float | Path | None):
        return "" if value is None else str(value)
    if key not in _NAME_LISTS:
        value = _literal(value)
    elif isinstance(value, str) and value.lstrip()[:1] in "([\"'":
        value = _literal(value, nested=False)
    if isinstance(like, tuple | list):
        items = value if isinstance(value, tuple | list) else [] if value in (None, "") else [value]
        return type(like)(map(str, items) if key in _NAME_LISTS else items)
    numbers = (int, float)
    if type(like) in numbers and type(value) in numbers and (type(like) is float or value % 1 == 0):
        return type(like)(value)
    if like is None or type(value) is type(like):
        return value
    raise UserError(f"{key} takes a value of type {type(like).__name__}, not {value!r}")


def _literal(value: Any, nested: bool = True) -> Any:
    """Parse numbers, booleans and tuples from text."""
    if isinstance(value, list) and nested:
        return [_literal(item) for item in value]
    if not isinstance(value, str):
        return value
    text = value.strip().translate(_STRAIGHT_QUOTES)
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        if text[:1] + text[-1:] in ("()", "[]"):  # names without quotes, as a shell leaves them
            return [item.strip(" '\"") for item in text[1:-1].split(",") if item.strip()]
        return _BOOLEANS.get(text.lower(), value)
