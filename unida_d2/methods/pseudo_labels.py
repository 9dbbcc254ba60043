"""What a fixed network makes of whole target pictures."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import torch
from torch import Tensor

from ..modeling import Network
from ..structures import UNKNOWN, NetworkOutput, PanopticLabel


@dataclass(frozen=True)
class TeacherPrediction:
    label: PanopticLabel
    output: NetworkOutput  # for this picture alone
    network: Network

    @property
    def features(self) -> Tensor:
        return self.output.features()[0].float()

    def missed_things(self, doubt: float) -> Tensor:
        """(H, W) unknown pixels whose probability of being a thing is above `doubt`."""
        logits, size = self.output.dense_logits()[0][0].float(), self.label.size
        channels = self.network.dense_channels()[torch.tensor(self.network.classes.isthing)]
        things = logits.softmax(0)[channels.unique()].sum(0, keepdim=True)
        return (self.output.enlarge(things, size, size)[0] > doubt) & (self.label.ids == UNKNOWN)


def without(label: PanopticLabel, pixels: Tensor) -> PanopticLabel:
    """The (H, W) `pixels` become unknown."""
    return replace(label, ids=label.ids.masked_fill(pixels, UNKNOWN)).drop_empty()


@torch.no_grad()
def teach(
    teacher: Network, images: Sequence[Tensor], domain: str | None, threshold: float
) -> list[TeacherPrediction]:
    """Only images of one size share a pass, so none is padded."""
    taught = []
    with teacher.use_domain(domain) as memory:
        for _, group in groupby(images, lambda image: image.shape):
            output = teacher.run(list(group), memory)
            labels = enumerate(output.predict(threshold=threshold))
            taught += [TeacherPrediction(label, output[i : i + 1], teacher) for i, label in labels]
    return taught
