"""The domains that a network has met, with each one's memory."""

import json
from collections.abc import Callable, Iterable
from dataclasses import asdict

import torch
from torch import Tensor, nn

from ..utils.errors import UserError
from .memory import Memory, MemorySpec
from .router import Router

SOURCE = "source"


class Domains(nn.Module):
    """It has no state until a target is met. Its state then says what shape it has.

    The names are no part of the state, so that weights do not depend on what a folder is called.
    """

    contents: Tensor  # JSON, as bytes: each domain's `MemorySpec`, or null

    def __init__(self) -> None:
        super().__init__()
        self.names: list[str] = []  # the source, then the targets in order
        self.memories = nn.ModuleDict()  # by a name's position
        self.router: Router | None = None
        self.register_buffer("contents", None)

    @property
    def targets(self) -> list[str]:
        return self.names[1:]

    def memory(self, name: str | None) -> Memory | None:
        """None for the source, and for a target that was learnt in the shared weights."""
        key = str(self.names.index(name)) if name in self.names else ""
        memory = self.memories[key] if key in self.memories else None  # noqa: SIM401
        assert memory is None or isinstance(memory, Memory)
        return memory

    def add_domain(self, name: str, images: Iterable[Tensor], memory: Memory | None = None) -> None:
        """Note what a domain's pictures look like, and give it `memory` if it has none."""
        if name not in self.names:
            self.names.append(name)
        self.router = self.router or Router()
        self.router.learn(self.names.index(name), images)
        if memory is not None and self.memory(name) is None:
            self.memories[str(self.names.index(name))] = memory
        rows = [(m := self.memory(n)) and asdict(m.spec) for n in self.names]
        self.contents = torch.tensor(list(json.dumps(rows).encode()), dtype=torch.uint8)

    def choose(self, image: Tensor) -> str:
        return self.names[self.router(image)] if self.router else SOURCE

    def named(self, text: str) -> str:
        """The domain that has this name, or the only one whose name holds it."""
        names = self.names or [SOURCE]
        fitting = [text] if text in names else [name for name in names if text in name]
        if len(fitting) != 1:
            raise UserError(f"{text!r} is not one of this model's domains: {', '.join(names)}")
        return fitting[0]

    def take_shape(self, contents: Tensor | None, build: Callable[[MemorySpec], Memory]) -> None:
        """Get ready to load a state with these `contents`."""
        rows = read_contents(contents)
        if rows == read_contents(self.contents):
            return
        self.names = [f"target{number}" if number else SOURCE for number in range(len(rows))]
        self.router = Router(len(rows)) if rows else None
        self.register_buffer("contents", None if contents is None else contents.clone())
        with torch.random.fork_rng(devices=[]):  # loading draws no random number
            specs = enumerate(rows)
            self.memories = nn.ModuleDict({str(i): build(spec) for i, spec in specs if spec})


def read_contents(contents: Tensor | None) -> list[MemorySpec | None]:
    rows = [] if contents is None else json.loads(bytes(contents.tolist()))
    return [spec and MemorySpec(**spec) for spec in rows]
