"""Reads a YAML config and command-line overrides, with one-line errors."""

import ast
import difflib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import detectron2
from detectron2.config import CfgNode, get_cfg

from ..utils.errors import UserError, as_user_error
from .defaults import add_unida_config, check_values
from .migrate import RENAMED_KEYS
from .yaml_file import read_settings

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the configs inside the package; a checkout has them beside it.
SHIPPED_CONFIGS = (
    _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
)
_DETECTRON2_CONFIGS = Path(detectron2.__file__).parent / "model_zoo" / "configs"
_STRAIGHT_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")
_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NAME_LISTS = ("DATASETS.TRAIN", "DATASETS.TEST", "UDA.TARGETS")  # a folder may be called 2025


def default_config() -> CfgNode:
    cfg = get_cfg()
    add_unida_config(cfg)
    return cfg


def load_config(file: str | Path, overrides: Sequence[Any] = ()) -> CfgNode:
    """The config in `file` (a path, or one under the shipped configs/), then `KEY VALUE` pairs."""
    cfg = default_config()
    _merge_file(cfg, _find(file, Path()), [])
    apply_overrides(cfg, overrides)
    check_values(cfg)
    return cfg


def _find(name: str | Path, beside: Path) -> Path:
    given = Path(str(name).replace("\\", "/")).expanduser()
    short = given.as_posix().removeprefix("configs/")
    for path in (beside / given, SHIPPED_CONFIGS / short, _DETECTRON2_CONFIGS / short):
        if path.is_file():
            return path
    raise UserError(f"{name}: no such config file, here or among the shipped ones")


def _merge_file(cfg: CfgNode, path: Path, extended_by: list[Path]) -> None:
    with as_user_error(path, OSError, UserError):
        if path.resolve() in extended_by:
            raise UserError("this file extends itself")
        values = read_settings(path)
        if base := values.pop("_BASE_", None):
            _merge_file(cfg, _find(str(base), path.parent), [*extended_by, path.resolve()])
        for key, value in values.items():
            set_key(cfg, key, value)


def apply_overrides(cfg: CfgNode, overrides: Sequence[Any]) -> None:
    words = iter(overrides)
    for word in words:
        key, equals, value = word.partition("=")
        given = value if equals else next(words, None)
        if given is None:
            raise UserError(f"{key} has no value: settings are KEY VALUE pairs")
        set_key(cfg, key, given)


def flatten(node: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in node.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def set_key(cfg: CfgNode, key: str, value: Any) -> None:
    key = RENAMED_KEYS.get(key, key)
    *parents, name = key.split(".")
    node = cfg
    for parent in parents:
        node = node.get(parent) if isinstance(node, Mapping) else None
    if not isinstance(node, dict) or name not in node:
        nearest = difflib.get_close_matches(key.upper(), dict(flatten(cfg)), n=1)
        raise UserError(f"unknown key {key}" + (f"; did you mean {nearest[0]}?" if nearest else ""))
    if not isinstance(node[name], Mapping):
        node[name] = _convert(key, value, like=node[name])
    elif value is not None:  # None: a heading whose keys are all commented out
        raise UserError(f"{key} is a group of keys, not a value")


def _convert(key: str, value: Any, like: Any) -> Any:
    """`value` in the type of `like`, where that loses nothing."""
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
    """Numbers, truth values and tuples from their text."""
    if isinstance(value, list) and nested:
        return [_literal(item) for item in value]
    if not isinstance(value, str):
        return value
    text = value.strip().translate(_STRAIGHT_QUOTES)
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        if text[:1] + text[-1:] in ("()", "[]"):  # its quotes left out, or eaten by a shell
            return [item.strip(" '\"") for item in text[1:-1].split(",") if item.strip()]
        return _TRUTH.get(text.lower(), value)
