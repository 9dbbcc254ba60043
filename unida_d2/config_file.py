"""Reads a YAML config and command-line overrides, with one-line errors."""

import ast
import difflib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from detectron2.config import CfgNode, get_cfg

from .compat import quiet_iopath
from .config import add_unida_config
from .errors import UserError, blame

_PACKAGE = Path(__file__).parent
# A wheel carries the configs inside the package; a checkout has them beside it.
SHIPPED_CONFIGS = (
    _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
)


def default_config() -> CfgNode:
    cfg = get_cfg()
    add_unida_config(cfg)
    return cfg


def load_config(file: str | Path, overrides: Sequence[Any] = ()) -> CfgNode:
    """The config in `file` (a path, or one under the shipped configs/), then `KEY VALUE` pairs."""
    shipped = SHIPPED_CONFIGS / Path(file).as_posix().removeprefix("configs/")
    path = Path(file) if Path(file).is_file() else shipped
    if not path.is_file():
        raise UserError(f"{file}: no such config file, here or among the shipped ones")
    # fvcore's loader takes the top level for a mapping, hence TypeError and AttributeError.
    with (
        blame(path, OSError, yaml.YAMLError, ValueError, TypeError, AttributeError),
        quiet_iopath(),
    ):
        values = dict(flatten(CfgNode.load_yaml_with_base(str(path), allow_unsafe=False)))
    cfg = default_config()
    with blame(path, UserError):
        for key, value in values.items():
            set_key(cfg, key, value)
    apply_overrides(cfg, overrides)
    return cfg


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
    *parents, name = key.split(".")
    node = cfg
    for parent in parents:
        node = node.get(parent) if isinstance(node, Mapping) else None
    if not isinstance(node, Mapping) or name not in node:
        nearest = difflib.get_close_matches(key.upper(), dict(flatten(cfg)), n=1)
        raise UserError(f"unknown key {key}" + (f"; did you mean {nearest[0]}?" if nearest else ""))
    if isinstance(node[name], Mapping):
        raise UserError(f"{key} is a group of keys, not a value")
    node[name] = _convert(key, value, like=node[name])


def _convert(key: str, value: Any, like: Any) -> Any:
    """`value` in the type of `like`, where that loses nothing."""
    if isinstance(like, str) and isinstance(value, str | int | float):
        return str(value)
    if isinstance(value, str):
        value = _literal(value)
    if isinstance(like, tuple | list):
        return type(like)(value if isinstance(value, tuple | list) else [value])
    numbers = (int, float)
    if type(like) in numbers and type(value) in numbers and (type(like) is float or value % 1 == 0):
        return type(like)(value)
    if like is None or type(value) is type(like):
        return value
    raise UserError(f"{key} takes a value of type {type(like).__name__}, not {value!r}")


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return {"true": True, "false": False}.get(text.lower(), text)
