"""The domains that a network was trained on, and the memory of each."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict

import torch
from torch import Tensor, nn

from ..utils.errors import UserError
from .memory import Memory, MemorySpec, Site, adapted_names
from .router import Router

SOURCE = "source"


class Domains(nn.Module):
    """The memories, and the router that chooses among them.

    The state dict is empty until a target is added, and then describes its own shape. The names
    are not part of it, so that the weights do not depend on what a folder is called.
    """

    contents: Tensor  # JSON as bytes: each domain's `MemorySpec`, or null
    _device_marker: Tensor  # moves with the network, and so tells where new state belongs

    def __init__(self) -> None:
        super().__init__()
        self.names: list[str] = []  # the source, then the targets in order
        self.memories = nn.ModuleDict()  # keyed by the position in `names`
        self.router: Router | None = None
        self.register_buffer("contents", None)
        self.register_buffer("_device_marker", torch.zeros(()), persistent=False)

    @property
    def targets(self) -> list[str]:
        return self.names[1:]

    @property
    def has_adapters(self) -> bool:
        """Whether any memory changes the shared weights."""
        return any(memory.adapters for memory in self.memories.values())

    def memory(self, name: str | None) -> Memory | None:
        """Return a domain's memory: None for the source, or a target learnt in shared weights."""
        key = str(self.names.index(name)) if name in self.names else ""
        memory = self.memories[key] if key in self.memories else None
        assert memory is None or isinstance(memory, Memory)
        return memory

    def add_source(self, router_state: Mapping[str, Tensor] | None) -> None:
        """Begin with the source, without its pictures. Without a state it is never chosen."""
        self.names, self.router = [SOURCE], Router(1).to(self._device_marker.device)
        if router_state:
            self.router.load_state_dict(router_state)

    def add_domain(self, name: str, images: Iterable[Tensor], memory: Memory | None = None) -> None:
        """Teach the router a domain's images, and give the domain `memory` if it has none."""
        device = self._device_marker.device
        if name not in self.names:
            self.names.append(name)
        self.router = self.router or Router().to(device)
        self.router.learn(self.names.index(name), images)
        if memory is not None and self.memory(name) is None:
            self.memories[str(self.names.index(name))] = memory.to(device)
        rows = [(m := self.memory(n)) and asdict(m.spec) for n in self.names]
        encoded = list(json.dumps(rows).encode())
        self.contents = torch.tensor(encoded, dtype=torch.uint8, device=device)

    def choose(self, image: Tensor) -> str:
        """Return the domain that a (3, H, W) RGB image most resembles."""
        return self.names[self.router(image)] if self.router else SOURCE

    def find(self, text: str) -> str:
        """Return the domain called `text`, or else the only one whose name contains it."""
        names = self.names or [SOURCE]
        matches = [text] if text in names else [name for name in names if text in name]
        if len(matches) != 1:
            raise UserError(f"{text!r} is not one of this model's domains: {', '.join(names)}")
        return matches[0]

    def named(self, text: str) -> str:
        """Like `find`, for a domain to predict as. The source is refused if its model is gone."""
        name = self.find(text)
        if name == SOURCE and (shared := [t for t in self.targets if self.memory(t) is None]):
            raise UserError(
                f"this model cannot predict as in the source, since {shared[0]} was learnt in its "
                "shared weights: use the run's model_source.pth, or the weights it started from"
            )
        return name

    def resize(
        self,
        state: Mapping[str, Tensor],
        prefix: str,
        sites: Sequence[Site],
        shared_weights: Callable[[], Mapping[str, Tensor]],
    ) -> None:
        """Create the router, memories and adapters that `state` has under `prefix`."""
        contents = state.get(f"{prefix}contents")
        specs = read_contents(contents)
        wanted = {
            str(index): (spec, adapted_names(state, f"{prefix}memories.{index}."))
            for index, spec in enumerate(specs)
            if spec
        }
        if specs != read_contents(self.contents):
            self.names = [f"target{index}" if index else SOURCE for index in range(len(specs))]
        elif all(
            adapted_names(self.memories[key].state_dict()) == names
            for key, (_, names) in wanted.items()
        ):
            return
        self.router = Router(len(specs)) if specs else None
        self.register_buffer("contents", None if contents is None else contents.clone())
        self.memories, shared = nn.ModuleDict(), shared_weights()
        with torch.random.fork_rng(devices=[]):  # loading must not advance the random generator
            for key, (spec, names) in wanted.items():
                adapted = {name: weight for name, weight in shared.items() if name in names}
                self.memories[key] = Memory(spec, sites, adapted)
        self.to(self._device_marker.device)


def read_contents(contents: Tensor | None) -> list[MemorySpec | None]:
    """Decode `Domains.contents`."""
    rows = [] if contents is None else json.loads(bytes(contents.tolist()))
    return [spec and MemorySpec(**spec) for spec in rows]
