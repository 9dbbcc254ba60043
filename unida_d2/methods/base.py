"""The base class of adaptation methods, and their registry."""

import copy
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

from detectron2.config import CfgNode, configurable
from torch import Tensor, nn

from ..data.loading.samples import SOURCE, TARGET, Batch, Sample
from ..data.loading.stages import Stage
from ..modeling import Network
from ..structures import NetworkOutput, PanopticLabel
from ..utils.errors import UserError
from ..utils.registry import Registry

METHOD_REGISTRY = Registry("UDA.METHODS")

Outputs = Mapping[str, NetworkOutput]  # by stream
Losses = dict[str, Tensor]


class Method(nn.Module):
    """An adaptation method. It is built as `Method(cfg, network)`, and overrides what it needs.

    Whatever it learns must be a parameter or a buffer, so that checkpoints hold it. It must not
    keep the trained network as an attribute.
    """

    makes_pseudo_labels = False  # if true, it needs a trained network, and excludes others that do
    runs_on_source = False  # if true, it is called in the source stage too
    # If true, self-training first waits for its effect, and a run without a source leaves it out.
    only_changes_source = False

    @configurable
    def __init__(self) -> None:
        super().__init__()

    @classmethod
    def from_config(cls, cfg: CfgNode, network: Network) -> dict[str, Any]:
        """Return the constructor's arguments."""
        return {}

    @classmethod
    def required_streams(cls, cfg: CfgNode) -> set[str]:
        """Return the names of the streams that the method reads."""
        return {SOURCE, TARGET}

    @property
    def waiting(self) -> bool:
        """Whether the method holds back in this part of a stage. No collapse is looked for then."""
        return False

    def start_stage(self, network: Network, stage: Stage) -> None:
        """Called before a stage's first step, but not when a run resumes inside the stage."""

    def stage_for_later_methods(self, stage: Stage) -> Stage:
        """Return the stage as `start_stage` of the methods after this one should see it."""
        return stage

    def prepare(self, batch: Batch) -> Batch:
        """Called before the forward pass, to change images or to set pseudo-labels."""
        return batch

    def streams_to_run(self, batch: Batch) -> Collection[str]:
        """Return the streams whose outputs `losses` reads. Labelled streams are always run."""
        return batch.samples.keys()

    def losses(self, batch: Batch, outputs: Outputs) -> Losses:
        """Return named losses to add. By default, those against the method's pseudo-labels."""
        return target_losses(batch, outputs) if self.makes_pseudo_labels else {}

    def finish_step(self, network: Network, stage: Stage) -> None:
        """Called after the optimiser's step."""

    def metrics(self) -> dict[str, Tensor]:
        """Return scalars to log for this step. One that is NaN is skipped."""
        return {}

    def intermediate_labels(self, sample: Sample, domain: str | None) -> dict[str, PanopticLabel]:
        """Return named labels of the whole picture for the report, without changing any state."""
        return {}

    def stage_pictures(self) -> dict[str, Tensor]:
        """Return (3, H, W) pictures for the report, by caption, of what `start_stage` decided."""
        return {}

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Return AdamW groups for the method's own parameters. Their rates follow the schedule."""
        return [{"params": trained}] if (trained := self.trained_parameters()) else []

    def trained_parameters(self) -> list[nn.Parameter]:
        copies = (child for child in self.children() if isinstance(child, Network))
        fixed = {weight for network in copies for weight in network.parameters()}
        return [w for w in self.parameters() if w.requires_grad and w not in fixed]

    def inference_network(self) -> tuple[str, Network] | None:
        """Return a name and a network to score and save in place of the trained one."""
        return None

    def train(self, mode: bool = True) -> Self:
        """Copies of the network stay in evaluation mode."""
        super().train(mode)
        for child in self.children():
            if isinstance(child, Network):
                child.eval()
        return self


def without_source_methods(cfg: CfgNode) -> tuple[str, ...]:
    """Return `UDA.METHODS` without those that only change the source's images."""
    return tuple(x for x in cfg.UDA.METHODS if not METHOD_REGISTRY.get(x).only_changes_source)


def target_losses(batch: Batch, outputs: Outputs, weight: float = 1.0) -> Losses:
    """Return the network's own losses against the target's pseudo-labels."""
    losses = outputs[TARGET].losses(batch.labels(TARGET))
    return {f"{name}_target": weight * loss for name, loss in losses.items()}


def frozen_copy(network: Network) -> Network:
    return copy.deepcopy(network).requires_grad_(False).eval()


def update_copy(frozen: Network, network: Network) -> None:
    """Give a `frozen_copy` the present weights and memories of `network`."""
    frozen.copy_from(network)
    frozen.requires_grad_(False).eval()


def head_weights(key: str, weights: Sequence[float], network: Network) -> Sequence[float]:
    """Return one loss weight per head of the network's dense logits."""
    if not 0 < len(network.dense_widths) <= len(weights):
        raise UserError(f"{key} needs a factor for each of {len(network.dense_widths)} heads")
    return weights[: len(network.dense_widths)]


def mean_or_zero(values: Tensor) -> Tensor:
    return values.sum() / max(values.numel(), 1)
