"""The base class of heads that predict one class and one mask per query."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from detectron2.config import CfgNode
from detectron2.modeling import Backbone
from torch import Tensor

from ...structures import Classes, PanopticLabel, Size
from ..precision import no_autocast
from ..traced import TracedSegments
from .head import Head
from .loss import HungarianLoss, LossWeights, Queries
from .merging import merge_queries, traced_merge
from .points import MASK_STRIDE
from .voting import MergeRules


class QueryHead(Head):
    """Adds the Hungarian loss and the merging of masks. `forward` gives `Queries` per image."""

    class_layers = ("classifier", "dense_classifier")

    def __init__(
        self,
        *,
        loss_weights: LossWeights | None = None,
        merge_rules: MergeRules | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.loss = HungarianLoss(loss_weights or LossWeights())
        self.merge_rules = merge_rules or MergeRules()

    @classmethod
    def from_config(cls, cfg: CfgNode, backbone: Backbone, classes: Classes) -> dict[str, Any]:
        return super().from_config(cfg, backbone, classes) | {
            "num_queries": cfg.MODEL.UNIDAFORMER.NUM_QUERIES,
            "decoder_layers": cfg.MODEL.UNIDAFORMER.DECODER_LAYERS,
            "loss_weights": LossWeights.from_config(cfg),
            "merge_rules": MergeRules.from_config(cfg),
        }

    def losses(
        self, images: Sequence[Queries], labels: Sequence[PanopticLabel]
    ) -> dict[str, Tensor]:
        with no_autocast(self.isthing.device):
            return self.loss(images, labels)

    def predict(self, image: Queries, size: Size, threshold: float | None) -> PanopticLabel:
        rules = self.merge_rules
        if threshold is not None:
            rules = replace(rules, score_threshold=threshold)
        with no_autocast(self.isthing.device):
            label = merge_queries(image, size, self.isthing, rules)
        if not self.loss.weights.dense:  # the per-pixel classifier is untrained
            return label
        rows, columns = (math.ceil(n / MASK_STRIDE) for n in image.size)
        cells = image.dense_logits[:, :rows, :columns].permute(1, 2, 0)
        return replace(label, fallback_classes=cells.max(2).indices)

    def traced_segments(self, image: Queries, image_size: Tensor, size: Tensor) -> TracedSegments:
        segments = traced_merge(image, image_size, size, self.isthing, self.merge_rules)
        return TracedSegments(*segments, self.traced_logits(image))

    def traced_logits(self, image: Queries) -> Tensor:
        return image.class_logits[-1]
