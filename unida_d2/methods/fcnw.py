"""The domain confusion loss of "FCNs in the Wild" (Hoffman et al., 2016)."""

import torch
from torch.func import functional_call

from ..data.loading.samples import SOURCE, TARGET, Batch
from .base import METHOD_REGISTRY, Losses, Outputs
from .discriminators import FeatureAlignment, detached_parameters, domain_loss


@METHOD_REGISTRY.register(name="fcnw")
class FCNW(FeatureAlignment):
    """The network learns features on which the discriminator gives both domains equal odds."""

    def losses(self, batch: Batch, outputs: Outputs) -> Losses:
        cells = [torch.cat(list(map(self.cells, outputs[x].features()))) for x in (SOURCE, TARGET)]
        fixed = detached_parameters(self.of_cells)
        source, target = (functional_call(self.of_cells, fixed, x) for x in cells)
        confusion = (domain_loss(source, target) + domain_loss(target, source)) / 2
        return {
            "loss_fcnw": self.weight * confusion,
            "loss_fcnw_discriminator": domain_loss(*(self.of_cells(x.detach()) for x in cells)),
        }
