"""The one module that is trained: a network and the methods that adapt it."""

from collections.abc import Iterator

from detectron2.config import CfgNode
from torch import Tensor, nn

from ..continual.policy import start_target
from ..data.loading.samples import Batch
from ..data.loading.stages import Stage
from ..methods import METHODS, Method
from ..modeling import Network
from ..utils import distributed
from ..utils.errors import check_choice


class AdaptationModel(nn.Module):
    def __init__(self, cfg: CfgNode, network: Network) -> None:
        super().__init__()
        for name in cfg.UDA.METHODS:
            check_choice("UDA.METHODS", name, METHODS)
        self.keys, self.network = cfg.UDA, network
        names = cfg.UDA.METHODS if cfg.UDA.TARGETS else ()
        self.methods = nn.ModuleDict({name: METHODS[name](cfg, network) for name in names})
        self.to(network.device)

    def each_method(self) -> Iterator[Method]:
        return (method for method in self.methods.values() if isinstance(method, Method))

    def start_stage(self, stage: Stage) -> None:
        """A target is adapted to from the best network so far."""
        if not stage.target or not self.methods:
            return
        self.network.copy_from(self.result()[1])
        start_target(self.keys.MEMORY, self.network, stage)
        distributed.broadcast(self.network.state_dict().values())
        for method in self.each_method():
            method.start_stage(self.network, stage)
        distributed.broadcast(self.methods.state_dict().values())

    def finish_step(self, stage: Stage) -> None:
        for method in self.each_method() if stage.target else ():
            method.finish_step(self.network, stage)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """The source loss and each method's losses (Eq. 10). No image is run twice."""
        methods = list(self.each_method()) if batch.target else []
        for method in methods:
            batch = method.prepare(batch)
        sources, targets = [s.image for s in batch.source], [t.image for t in batch.target]
        with self.network.use_domain(batch.domain) as memory:
            if targets and self.keys.SEPARATE_PASSES:
                source, target = (
                    self.network.run(sources, memory),
                    self.network.run(targets, memory),
                )
            else:
                output = self.network.run(sources + targets, memory)
                source, target = output[: len(sources)], output[len(sources) :]
            losses = source.losses([sample.label for sample in batch.source])
            for method in methods:
                losses |= method.losses(batch, source, target)
        return losses

    def result(self) -> tuple[str, Network]:
        """The network to score and to hand to the user, and what it is called."""
        offers = (method.inference_network() for method in self.each_method())
        return next(filter(None, offers), ("student", self.network))
