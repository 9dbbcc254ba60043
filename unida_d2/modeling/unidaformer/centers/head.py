"""Classes, centres and offsets at each cell of an FPN.

Things are grouped around centres as in Panoptic-DeepLab (Cheng et al., CVPR 2020), but a cell
points to the four sides of its thing's box, as in FCOS (Tian et al., ICCV 2019).
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.modeling import Backbone
from torch import Tensor, nn

from ....continual.memory import Memory
from ....structures import Classes, PanopticLabel, Size, enlarge
from ...precision import no_autocast
from ...traced import TracedSegments
from ..fpn import conv_norm, fpn_layers, top_down
from ..head import HEAD_REGISTRY, Head, HeadOutput
from ..points import MASK_STRIDE
from .grouping import GroupingRules, Groups, group_cells
from .loss import CentersLoss
from .maps import THING_CHANNELS, CellMaps
from .outlines import enlarge_ids


@HEAD_REGISTRY.register(name="centers")
class CentersHead(Head):
    class_layers = ("dense_classifier", "backbone_classifier")
    backbone_classifier: nn.Conv2d | None

    @configurable
    def __init__(
        self,
        *,
        width: int,
        backbone_classifier: bool = False,
        loss: CentersLoss | None = None,
        rules: GroupingRules | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.loss, self.rules = loss or CentersLoss(), rules or GroupingRules()
        self.feature_width = self.memory_width = width
        self.laterals, self.smoothers = fpn_layers(self.channels, width)
        self.dense_classifier = nn.Conv2d(width, self.num_classes, 1)
        self.backbone_classifier = None
        if backbone_classifier and self.num_classes > 2:
            self.backbone_classifier = nn.Conv2d(self.channels[2], self.num_classes, 1, bias=False)
            nn.init.zeros_(self.backbone_classifier.weight)
        self.thing_features = conv_norm(width, width // 2, 3)
        self.thing_predictor = nn.Conv2d(width // 2, THING_CHANNELS, 1)

    @classmethod
    def from_config(cls, cfg: CfgNode, backbone: Backbone, classes: Classes) -> dict[str, Any]:
        return super().from_config(cfg, backbone, classes) | {
            "width": cfg.MODEL.UNIDAFORMER.WIDTH,
            "backbone_classifier": cfg.MODEL.UNIDAFORMER.CENTERS.BACKBONE_CLASSIFIER,
            "loss": CentersLoss.from_config(cfg),
            "rules": GroupingRules.from_config(cfg),
        }

    def _features(self, maps: Sequence[Tensor]) -> Tensor:
        return top_down(maps, self.laterals, self.smoothers, "bilinear")[0]

    def _classify(self, features: Tensor, maps: Sequence[Tensor]) -> Tensor:
        logits: Tensor = self.dense_classifier(features)
        if self.backbone_classifier is None:
            return logits
        coarse = self.backbone_classifier(maps[2])
        return logits + F.interpolate(coarse, scale_factor=4, mode="bilinear")

    def forward(
        self, maps: Sequence[Tensor], sizes: Sequence[Size], memory: Memory | None
    ) -> HeadOutput:
        features = self._features(maps)
        if memory is not None:
            features = features + memory(features)
        logits = self._classify(features, maps)
        things = F.relu(self.thing_features(features), inplace=True)
        cells = torch.cat([logits, self.thing_predictor(things)], 1).float()
        images = [CellMaps(*parts) for parts in zip(sizes, cells, strict=True)]
        return HeadOutput(images, features, logits)

    def dense_logits(self, maps: Sequence[Tensor], sizes: Sequence[Size]) -> Tensor:
        return self._classify(self._features(maps), maps)

    def losses(
        self, images: Sequence[CellMaps], labels: Sequence[PanopticLabel]
    ) -> dict[str, Tensor]:
        with no_autocast(self.isthing.device):
            return self.loss(images, labels, self.isthing)

    def _group(
        self, image: CellMaps, image_size: Size | Tensor, size: Size | Tensor, rules: GroupingRules
    ) -> tuple[Tensor, Groups]:
        rows, columns = ((image_size[i] + MASK_STRIDE - 1) // MASK_STRIDE for i in (0, 1))
        maps = image.maps[:, :rows, :columns]
        with no_autocast(maps.device):
            groups = group_cells(maps, self.isthing.to(maps.device), rules)
        return enlarge_ids(groups.ids, groups.margins, image_size, size), groups

    def predict(self, image: CellMaps, size: Size, threshold: float | None) -> PanopticLabel:
        rules = self.rules if threshold is None else replace(self.rules, score_threshold=threshold)
        ids, groups = self._group(image, image.size, size, rules)
        label = PanopticLabel.of(
            ids,
            groups.classes,
            probs=groups.probs,
            confidence=enlarge(groups.confidence[None], MASK_STRIDE, image.size, size)[0],
            fallback_classes=groups.likeliest,
        )
        return label.select(groups.keep & (label.areas() > 0))

    def traced_segments(self, image: CellMaps, image_size: Tensor, size: Tensor) -> TracedSegments:
        ids, groups = self._group(image, image_size, size, self.rules)
        classes, flat = groups.classes, ids.flatten().long()
        drawn = classes.new_zeros(classes.shape[0] + 1).scatter(0, flat, flat)[1:] > 0
        scores = groups.probs.gather(1, classes[:, None])[:, 0]
        return TracedSegments(ids, classes, scores, groups.keep & drawn, self.traced_logits(image))

    def traced_logits(self, image: CellMaps) -> Tensor:
        """Return each channel's mean and maximum."""
        return torch.stack([image.maps.mean((1, 2)), image.maps.amax((1, 2))])
