"""Config keys, their checks, and loading from YAML."""

from .checks import check_values
from .defaults import add_unida_config, default_config, default_device, register_config_keys
from .load import apply_overrides, load_config
from .values import flatten

__all__ = [
    "add_unida_config",
    "apply_overrides",
    "check_values",
    "default_config",
    "default_device",
    "flatten",
    "load_config",
    "register_config_keys",
]
