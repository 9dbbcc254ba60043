"""Holds self-training back while the model is still learning the target from true labels.

Those are of the restyled source, or of a few target pictures.
"""

import logging

import torch
from torch import Tensor, nn

from ...data.loading.samples import TARGET
from ...data.loading.stages import Stage
from ...modeling import Network
from ...utils import distributed

logger = logging.getLogger(__name__)

CHECKS = 10  # in a whole stage; until it is ready, the teacher averages over one such part
_PICTURES = 8
_SETTLED = 0.85


class Readiness(nn.Module):
    """The teacher is ready when the student, which is ahead of it, labels the target as it does."""

    ready: Tensor
    steps: Tensor  # of this stage, until the teacher was ready

    def __init__(self, longest_share: float) -> None:
        super().__init__()
        self.longest_share = longest_share
        self.register_buffer("ready", torch.tensor(False))
        self.register_buffer("steps", torch.tensor(0))

    def start(self, stage: Stage) -> None:
        self.steps.zero_()
        has_labels = any(stream.labelled for stream in stage.streams.values())
        self.ready.fill_(int(self.longest_share * len(stage.steps)) < 1 or not has_labels)

    def finish_step(self, teacher: Network, student: Network, stage: Stage) -> None:
        passed = int(self.steps.add_(1))
        overdue = passed >= int(self.longest_share * len(stage.steps))
        if not (overdue or stage.parts_ended(passed, CHECKS)):
            return
        overlap = _overlap(teacher, student, stage)
        logger.debug("Teacher and student overlap by %.2f after %d steps", overlap, passed)
        if overdue or overlap >= _SETTLED:
            self.ready.fill_(True)
            logger.info(
                "Self-training on %s starts after %d steps; teacher and student agree by %.0f%%",
                *(stage.name, passed, 100 * overlap),
            )


@torch.no_grad()
def _overlap(teacher: Network, student: Network, stage: Stage) -> float:
    """Return the IoU of two networks' dense classes, weighted by the root of a class's area."""
    count = teacher.dense_widths[0]
    table = torch.zeros(count * count, device=teacher.device)
    for sample in stage.streams[TARGET].uncropped(_PICTURES, shard=True):
        first, second = (_classes(x, sample.image, stage.target) for x in (teacher, student))
        table += (first * count + second).bincount(minlength=len(table)).to(table)
    table = distributed.all_reduce_sum(table).view(count, count)
    unions = table.sum(0) + table.sum(1) - table.diagonal()
    return float((table.diagonal() / unions.clamp(min=1).sqrt()).sum() / unions.sqrt().sum())


def _classes(network: Network, image: Tensor, domain: str | None) -> Tensor:
    with network.overrides.eval_mode(network), network.use_domain(domain) as memory:
        return network.run([image], memory).cell_logits().argmax(1)
