"""Loads a YAML config and command-line overrides, with one-line errors."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import detectron2
from detectron2.config import CfgNode

from ..utils.errors import UserError, as_user_error, log_once
from .checks import check_values
from .defaults import default_config
from .migrate import RENAMED_KEYS, is_old_run_config, migrate_run_config
from .values import flatten, same_value, set_key
from .yaml_file import read_settings

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the configs inside the package; a checkout has them beside it.
SHIPPED_CONFIGS = (
    _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
)
_MODEL_ZOO = Path(detectron2.__file__).resolve().parent / "model_zoo" / "configs"
_INHERITED = "unida_inherited_values"  # an attribute of the config, which `clone` keeps


def load_config(file: str | Path, overrides: Sequence[Any] = ()) -> CfgNode:
    """Load `file` (a path, or the name of a shipped config), and apply `KEY VALUE` pairs."""
    cfg = default_config()
    vars(cfg)[_INHERITED] = flatten(cfg.clone())
    _merge_file(cfg, _find(file, Path()), [])
    apply_overrides(cfg, overrides)
    check_values(cfg)
    return cfg


def apply_overrides(cfg: CfgNode, overrides: Sequence[Any]) -> None:
    words = iter(overrides)
    for word in words:
        key, equals, value = word.partition("=")
        given = value if equals else next(words, None)
        if given is None:
            raise UserError(f"{key} has no value: settings are KEY VALUE pairs")
        _set(cfg, key, given)


def was_loaded(cfg: CfgNode) -> bool:
    """Return whether `load_config` made `cfg`, and so knows where each value came from."""
    return _INHERITED in vars(cfg)


def keys_left_out(cfg: CfgNode) -> set[str]:
    """Return the keys that the user did not set. A stored run may supply their values.

    Those are the keys that still have their default, or the value of a general recipe such as
    small.yaml or a model zoo config. Only defaults are known for a config that `load_config` did
    not make.
    """
    inherited = vars(cfg)[_INHERITED] if was_loaded(cfg) else flatten(default_config())
    return {k for k, v in flatten(cfg).items() if k in inherited and same_value(v, inherited[k])}


def _find(name: str | Path, beside: Path) -> Path:
    given = Path(str(name).replace("\\", "/")).expanduser()
    short = given.as_posix().removeprefix("configs/")
    for path in (beside / given, SHIPPED_CONFIGS / short, _MODEL_ZOO / short):
        if path.is_file():
            return path
    raise UserError(f"{name}: no such config file, here or among the shipped ones")


def _merge_file(cfg: CfgNode, path: Path, extended_by: list[Path]) -> None:
    with as_user_error(path, OSError, UserError):
        real = path.resolve()
        if real in extended_by:
            raise UserError("this file extends itself")
        values = read_settings(path)
        if base := values.pop("_BASE_", None):
            _merge_file(cfg, _find(str(base), path.parent), [*extended_by, real])
        if is_old_run_config(values):
            values = migrate_run_config(values)
        for key, value in values.items():
            _set(cfg, key, value)
        if real.parent == SHIPPED_CONFIGS or real.is_relative_to(_MODEL_ZOO):
            vars(cfg)[_INHERITED] |= {k: v for k, v in flatten(cfg.clone()).items() if k in values}


def _set(cfg: CfgNode, key: str, value: Any) -> None:
    if key in RENAMED_KEYS:
        log_once(f"{key} is now called {RENAMED_KEYS[key]}", logging.WARNING)
        key = RENAMED_KEYS[key]
    set_key(cfg, key, value)
    vars(cfg).get(_INHERITED, {}).pop(key, None)
