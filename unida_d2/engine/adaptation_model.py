"""The module that is trained: a network, and the methods that adapt it."""

import logging
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

from detectron2.config import CfgNode, configurable
from torch import Tensor, nn

from ..continual.memory import Memory
from ..continual.policy import MemoryPolicy
from ..data.loading.samples import SOURCE, TARGET, Batch
from ..data.loading.stages import Stage
from ..methods import METHOD_REGISTRY, Method
from ..modeling import Network
from ..structures import NetworkOutput
from ..utils import distributed
from ..utils.errors import UserError

logger = logging.getLogger(__name__)


def method_classes(cfg: CfgNode) -> dict[str, type[Method]]:
    """Return the methods of this run. Without a target, only those that run on the source."""
    kinds: dict[str, type[Method]] = {name: METHOD_REGISTRY.get(name) for name in cfg.UDA.METHODS}
    if len(labelling := [name for name, kind in kinds.items() if kind.makes_pseudo_labels]) > 1:
        raise UserError(f"UDA.METHODS: {' and '.join(labelling)} would each label the target")
    return {name: kind for name, kind in kinds.items() if cfg.UDA.TARGETS or kind.runs_on_source}


def check_streams(cfg: CfgNode, stages: Sequence[Stage]) -> None:
    """Refuse a run in which a method lacks a stream that it reads."""
    for name, kind in method_classes(cfg).items():
        for stage in (stage for stage in stages if stage.target or kind.runs_on_source):
            if missing := sorted(kind.required_streams(cfg) - stage.streams.keys()):
                raise UserError(
                    f"UDA.METHODS: {name} needs the stream {missing[0]!r}, "
                    f"which the stage {stage.name} does not have"
                    + ", since DATASETS.TRAIN is empty"
                    * (not cfg.DATASETS.TRAIN)
                )


class AdaptationModel(nn.Module):
    @configurable
    def __init__(
        self,
        *,
        network: Network,
        methods: Mapping[str, Method],
        policy: MemoryPolicy,
        separate_passes: bool = False,
    ) -> None:
        super().__init__()
        self.network, self.methods = network, nn.ModuleDict(methods)
        self.policy, self.separate_passes = policy, separate_passes
        self.to(network.device)

    @classmethod
    def from_config(cls, cfg: CfgNode, network: Network) -> dict[str, Any]:
        return {
            "network": network,
            "methods": {name: kind(cfg, network) for name, kind in method_classes(cfg).items()},
            "policy": MemoryPolicy.from_config(cfg),
            "separate_passes": cfg.UDA.SEPARATE_PASSES,
        }

    def methods_in(self, stage: Stage) -> list[Method]:
        methods = [method for method in self.methods.values() if isinstance(method, Method)]
        return [method for method in methods if stage.target or method.runs_on_source]

    def is_waiting(self, stage: Stage) -> bool:
        return any(method.waiting for method in self.methods_in(stage))

    def inference_network(self) -> tuple[str, Network]:
        """Return the network that is scored and saved as the model, and its name."""
        offers = (m.inference_network() for m in self.methods.values() if isinstance(m, Method))
        return next(filter(None, offers), ("student", self.network))

    def start_stage(self, stage: Stage) -> None:
        """A target's stage starts from the previous stage's result."""
        if not (methods := self.methods_in(stage)):
            return
        if stage.target:
            self.network.copy_from(self.inference_network()[1])
            self._start_target(stage)
            distributed.broadcast(self.network.state_dict().values())
        for method in methods:
            method.start_stage(self.network, stage)
            stage = method.stage_for_later_methods(stage)
        distributed.broadcast(self.methods.state_dict().values())

    def _start_target(self, stage: Stage) -> None:
        """Teach the router the target's look, and give the target a memory."""
        network, domains = self.network, self.network.domains

        def add(name: str, stream: str, memory: Memory | None = None) -> None:
            samples = stage.streams[stream].uncropped(self.policy.router_images)
            domains.add_domain(name, (sample.image for sample in samples), memory)

        weights = network.shared_weights(), network.adaptable_weights()
        memory = self.policy.new_memory(network.new_memory, *weights)
        if not domains.names and SOURCE in stage.streams:
            add(SOURCE, SOURCE)
        elif not domains.names and TARGET in stage.streams:
            domains.add_source(stage.source_statistics.get("router"))
            if memory is not None and not stage.source_statistics:
                logger.warning(
                    "MODEL.WEIGHTS has no statistics of its source, so the model will not "
                    "recognise such pictures: predict them with --domain source"
                )
        if domains.names and TARGET in stage.streams:
            add(stage.name, TARGET, memory)
        elif memory is not None:
            raise UserError(f"a memory for {stage.name} needs the target stream")
        if memory := domains.memory(stage.name):
            size = sum(weight.numel() for weight in memory.parameters())
            logger.info("The memory for %s has %d parameters", stage.name, size)

    def finish_step(self, stage: Stage) -> None:
        for method in self.methods_in(stage):
            method.finish_step(self.network, stage)

    def metrics(self, stage: Stage) -> dict[str, Tensor]:
        return {k: v for method in self.methods_in(stage) for k, v in method.metrics().items()}

    def forward(self, batch: Batch, stage: Stage) -> dict[str, Tensor]:
        """Return each labelled stream's supervised loss, and the methods' losses (Eq. 10)."""
        methods = self.methods_in(stage)
        losses: dict[str, Tensor] = {}
        for method in methods:
            if not isinstance(batch := method.prepare(batch), Batch):
                raise UserError(f"{type(method).__name__}.prepare must return the batch")
        with self.network.use_domain(batch.domain) as memory:
            wanted = {name for name, stream in stage.streams.items() if stream.labelled}
            wanted.update(*(method.streams_to_run(batch) for method in methods))
            outputs = self._run(batch, wanted, memory)
            for name, output in outputs.items():
                if stage.streams[name].labelled:
                    suffix = "" if name == SOURCE else f"_{name}"
                    losses |= {k + suffix: v for k, v in output.losses(batch.labels(name)).items()}
            for method in methods:
                added = method.losses(batch, outputs)
                if taken := sorted(added.keys() & losses.keys()):
                    raise UserError(f"{type(method).__name__}: another loss is called {taken[0]}")
                losses |= added
        return losses

    def _run(
        self, batch: Batch, streams: set[str], memory: Memory | None
    ) -> dict[str, NetworkOutput]:
        """Run every image of `streams` once, for all methods."""
        images = {n: [x.image for x in each] for n, each in batch.samples.items() if n in streams}
        if self.separate_passes:
            return {name: self.network.run(each, memory) for name, each in images.items()}
        output = self.network.run([x for each in images.values() for x in each], memory)
        edges = pairwise(accumulate(map(len, images.values()), initial=0))
        return {name: output[start:stop] for name, (start, stop) in zip(images, edges, strict=True)}
