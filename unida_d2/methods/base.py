"""What the trainer requires of a way to adapt."""

import copy
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from ..data.loading.samples import Batch, TargetSample
from ..data.loading.stages import Stage
from ..modeling import Network
from ..structures import NetworkOutput, PanopticLabel
from ..utils.errors import UserError


class Method(nn.Module):
    """Built as `Method(cfg, network)`; overrides what it needs of the calls below.

    They are made in target stages only. Whatever a method learns must be module state, so that
    it is checkpointed. It must not keep `network` as an attribute.
    """

    def train(self, mode: bool = True) -> "Method":
        """A `fixed_copy` has no dropout, and its statistics do not learn."""
        super().train(mode)
        for child in self.children():
            if isinstance(child, Network):
                child.eval()
        return self

    def start_stage(self, network: Network, stage: Stage) -> None:
        """Before a target's first step. It is not repeated when a run resumes inside the stage."""

    def prepare(self, batch: Batch) -> Batch:
        """Before the network's one pass: change images, or label the target."""
        return batch

    def losses(
        self, batch: Batch, source: NetworkOutput, target: NetworkOutput
    ) -> dict[str, Tensor]:
        """Named losses to add to the source loss."""
        return {}

    def finish_step(self, network: Network, stage: Stage) -> None:
        """After the optimiser's step."""

    def intermediate_labels(
        self, sample: TargetSample, domain: str | None
    ) -> dict[str, PanopticLabel]:
        """Named labels of the whole picture, for the report. It must change nothing."""
        return {}

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Optimiser groups for the method's own parameters. Their rates follow the schedule."""
        return []

    def inference_network(self) -> tuple[str, Network] | None:
        """A name and a network to score and save in place of the trained one."""
        return None


def fixed_copy(network: Network) -> Network:
    return copy.deepcopy(network).requires_grad_(False).eval()


def target_losses(batch: Batch, target: NetworkOutput, weight: float) -> dict[str, Tensor]:
    """The network's own losses against the pseudo-labels."""
    losses = target.losses(batch.target_labels())
    return {f"{name}_target": weight * loss for name, loss in losses.items()}


def head_weights(key: str, weights: Sequence[float], network: Network) -> Sequence[float]:
    """One factor per head of the network's dense logits."""
    if not 0 < len(network.dense_widths) <= len(weights):
        raise UserError(f"{key} needs a factor for each of {len(network.dense_widths)} heads")
    return weights[: len(network.dense_widths)]
