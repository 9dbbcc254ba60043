"""The one module that is trained: a network and the methods that adapt it."""

from collections.abc import Iterator

from detectron2.config import CfgNode
from torch import Tensor, nn

from ..data.samples import Batch
from ..errors import check_choice
from ..methods import METHODS, Method
from ..modeling import Network


class Learner(nn.Module):
    def __init__(self, cfg: CfgNode, network: Network) -> None:
        super().__init__()
        for name in cfg.UDA.METHODS:
            check_choice("UDA.METHODS", name, METHODS)
        self.network = network
        names = cfg.UDA.METHODS if cfg.UDA.TARGETS else ()
        self.methods = nn.ModuleDict({name: METHODS[name](cfg, network) for name in names})
        self.to(network.device)

    def each_method(self) -> Iterator[Method]:
        return (method for method in self.methods.values() if isinstance(method, Method))

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """The source loss and each method's losses (Eq. 10), from one pass of the network."""
        methods = list(self.each_method()) if batch.target else []
        for method in methods:
            batch = method.prepare(batch)
        output = self.network.run([s.image for s in batch.source] + [t.image for t in batch.target])
        source, target = output[: len(batch.source)], output[len(batch.source) :]
        losses = source.losses([sample.label for sample in batch.source])
        for method in methods:
            losses |= method.losses(batch, source, target)
        return losses

    def result(self) -> tuple[str, Network]:
        """The network to score and to hand to the user, and what it is called."""
        offers = (method.better_network() for method in self.each_method())
        return next(filter(None, offers), ("student", self.network))
