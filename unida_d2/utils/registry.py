"""Detectron2's registry, with chosen names and one-line errors."""

from typing import Any

from fvcore.common.registry import Registry as BaseRegistry

from .errors import IMPORT_HINT, check_choice


class Registry(BaseRegistry):
    """Maps the values of one config key to classes or functions."""

    def __init__(self, config_key: str) -> None:
        super().__init__(config_key)
        self.config_key = config_key

    def register(self, obj: Any = None, *, name: str | None = None) -> Any:
        """Register `obj` as `name`, or as its own name. Without `obj`, return a decorator."""
        if obj is None:
            return lambda given: self.register(given, name=name)
        self._do_register(name or obj.__name__, obj)
        return obj

    def get(self, name: str) -> Any:
        check_choice(self.config_key, name, [known for known, _ in self], IMPORT_HINT)
        return super().get(name)
