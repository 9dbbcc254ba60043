"""Temporary changes to a module's weights or mode that are safe when threads share the module."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from threading import RLock
from typing import Any

from torch import Tensor, nn


class Overrides:
    """Holds one network's lock, and the parameters that are replaced at the moment."""

    def __init__(self) -> None:
        self.lock = RLock()
        self._originals: dict[str, Any] = {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A lock cannot be copied or pickled, so a copy of the network gets a new one."""
        return type(self), ()

    def original_parameters(self, root: nn.Module) -> dict[str, nn.Parameter]:
        """Return `root`'s named parameters as they are outside any `weights` block."""
        with self.lock:
            return dict(root.named_parameters()) | self._originals

    @contextmanager
    def weights(self, root: nn.Module, weights: Mapping[str, Tensor]) -> Iterator[None]:
        """Replace the named parameters of `root`, and make other threads wait until the end.

        Blocks may be nested: the inner one undoes the outer one's changes while it lasts.
        """
        with self.lock:
            outer = self._originals
            replaced: list[tuple[str, dict[str, Any], str, Any]] = []
            try:
                for name, weight in (outer | dict(weights)).items():
                    owner, _, key = name.rpartition(".")
                    # `torch.func.functional_call` does the same, but only for a single call.
                    table: dict[str, Any] = root.get_submodule(owner)._parameters
                    replaced.append((name, table, key, table[key]))
                    table[key] = weight
                self._originals = {name: before for name, _, _, before in replaced} | outer
                yield
            finally:
                self._originals = outer
                for _, table, key, before in replaced:
                    table[key] = before

    @contextmanager
    def eval_mode(self, part: nn.Module) -> Iterator[None]:
        """Put `part` in eval mode, and give each of its submodules its own mode back afterwards.

        Other threads wait only if a mode had to change.
        """
        with self.lock:
            if training := [module for module in part.modules() if module.training]:
                part.eval()
                try:
                    yield
                finally:
                    for module in training:
                        module.training = True
                return
        yield
