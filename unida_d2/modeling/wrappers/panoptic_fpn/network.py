"""The PanopticFPN wrapper. It converts between our class numbers and PanopticFPN's.

PanopticFPN numbers things from 0, and stuff from 1 in a semantic head whose channel 0 stands for
all things.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import torch
from detectron2.config import CfgNode, configurable, get_cfg
from detectron2.layers import paste_masks_in_image
from detectron2.modeling import StandardROIHeads
from detectron2.structures import Instances
from torch import Tensor, nn

from ....continual.memory import Memory, Site
from ....data.source import model_classes
from ....structures import UNKNOWN, Classes, NetworkOutput, PanopticLabel, Size, look_up
from ....utils.errors import UserError, as_user_error
from ...pixel_logits import channel_probabilities, most_likely, pixel_loss
from ...traced import OnnxModule
from ..base import WRAPPER_REGISTRY, Wrapper
from ..deformable import protect_deformable_convolutions
from .boxes import Features, detect
from .instances import Anchors, Truth, roi_losses

_COCO_PIXELS = 640 * 480  # the image size that STUFF_AREA_LIMIT was chosen for


def with_class_counts(cfg: CfgNode, classes: Classes) -> CfgNode:
    """Return a copy of `cfg` with the `NUM_CLASSES` keys set for `classes`."""
    cfg, things, defaults = cfg.clone(), sum(classes.isthing), get_cfg().MODEL
    if not things:
        raise UserError("PanopticFPN needs a thing class, and DATASETS.TRAIN has only stuff")
    cfg.defrost()
    counts = {"ROI_HEADS": things, "SEM_SEG_HEAD": len(classes.isthing) - things + 1}
    for head, count in counts.items():
        if (given := cfg.MODEL[head].NUM_CLASSES) not in (count, defaults[head].NUM_CLASSES):
            raise UserError(
                f"MODEL.{head}.NUM_CLASSES is {given}, but the data needs {count}; leave it out"
            )
        cfg.MODEL[head].NUM_CLASSES = count
    return cfg


@WRAPPER_REGISTRY.register(name="PanopticFPN")
class PanopticFPNNetwork(Wrapper):
    """Holds the stock model's modules under their own names, so both have the same state dict."""

    backbone: Any
    thing_numbers: Tensor  # (C,) each class's number in the ROI heads; -1 for stuff
    channels: Tensor  # (C,) each class's channel in the semantic head
    class_layers = (
        "roi_heads.box_predictor",
        "roi_heads.mask_head.predictor",
        "sem_seg_head.predictor",
    )

    default_optimizer = "sgd"  # the learning rates in stock configs assume it
    default_backbone_lr_factor = 1.0
    stock_keys = ("TEST.DETECTIONS_PER_IMAGE",)

    @configurable
    def __init__(self, *, model: Any, **kwargs: Any) -> None:
        """`model` is a `PanopticFPN`. The other arguments are `Network`'s."""
        super().__init__(**kwargs)
        self.score_threshold = model.combine_instances_score_thresh
        self.overlap_threshold = model.combine_overlap_thresh
        self.min_stuff_area = model.combine_stuff_area_thresh
        self.backbone, self.proposal_generator = model.backbone, model.proposal_generator
        self.roi_heads, self.sem_seg_head = model.roi_heads, model.sem_seg_head
        if not (
            isinstance(self.roi_heads, StandardROIHeads)
            and hasattr(getattr(self.roi_heads, "mask_head", None), "layers")
            and hasattr(self.proposal_generator, "rpn_head")
            and hasattr(self.sem_seg_head, "predictor")
        ):
            raise UserError(
                "PanopticFPN is adapted with Detectron2's RPN, standard or cascade ROI heads with "
                "MODEL.MASK_ON, and its mask and semantic heads"
            )
        protect_deformable_convolutions(self)
        isthing = torch.tensor(self.classes.isthing)
        self.register_buffer("thing_numbers", isthing.cumsum(0) * isthing - 1, persistent=False)
        self.register_buffer("channels", (~isthing).cumsum(0) * ~isthing, persistent=False)
        self.dense_widths = [self.sem_seg_head.predictor.out_channels]
        counts = self.roi_heads.num_classes, self.dense_widths[0] - 1
        if counts != (int(isthing.sum()), int((~isthing).sum())):
            raise UserError(
                f"the model has {counts[0]} thing and {counts[1]} stuff classes, "
                f"but DATASETS.TRAIN has {int(isthing.sum())} and {int((~isthing).sum())}"
            )
        self.finest = self.sem_seg_head.in_features[0]
        self.feature_width = self.backbone.output_shape()[self.finest].channels
        self.memory_sites = [Site(self.feature_width, self.feature_width)]

    @classmethod
    def build_model(cls, cfg: CfgNode) -> nn.Module:
        with as_user_error("cannot build PanopticFPN", AssertionError, KeyError):
            model: Any = super().build_model(with_class_counts(cfg, model_classes(cfg)))
        return model.to(memory_format=torch.channels_last)

    def in_backbone(self, name: str) -> bool:
        """The FPN is not pretrained, so it trains at the heads' rate."""
        return name.startswith(f"{self.trunk}.")

    def dense_channels(self) -> Tensor:
        return self.channels

    def onnx_module(self, memory: Memory | None) -> OnnxModule:
        raise UserError("PanopticFPN has no ONNX form: export to .pkl or .pth")

    def detectron2_config(self, cfg: CfgNode) -> CfgNode:
        return with_class_counts(cfg, self.classes)

    def detectron2_weights(self) -> dict[str, Any]:
        background = [] if self.classes.background is None else ["background"]
        return {
            "model": {k: v.cpu().contiguous().numpy() for k, v in self.state_dict().items()},
            "thing_classes": [c.name for c in self.classes if c.isthing],
            "stuff_classes": [
                "things",
                *(c.name for c in self.classes if not c.isthing),
                *background,
            ],
        }

    def run(self, images: Sequence[Tensor], memory: Memory | None = None) -> "FPNOutput":
        batch, sizes = self.batch(images, self.backbone.size_divisibility or 1)
        with self.autocast():
            levels = plain = self.backbone(batch)
            if memory is not None:
                levels = {name: level + memory(level) for name, level in plain.items()}
        return FPNOutput(self, sizes, levels, plain)


@dataclass
class FPNOutput(NetworkOutput):
    """Holds the backbone's features. Each head runs when its result is first needed."""

    network: PanopticFPNNetwork
    sizes: list[Size]
    levels: Features
    levels_without_memory: Features

    def __post_init__(self) -> None:
        self.dense_stride = self.network.sem_seg_head.common_stride

    def __getitem__(self, images: slice) -> "FPNOutput":
        both = self.levels, self.levels_without_memory
        levels = ({name: x[images] for name, x in maps.items()} for maps in both)
        return FPNOutput(self.network, self.sizes[images], *levels)

    def _semantic(self, levels: Features) -> Tensor:
        with self.network.autocast():
            return self.network.sem_seg_head.layers(levels).float()

    @cached_property
    def semantic(self) -> Tensor:
        return self._semantic(self.levels)

    def _for_pooling(self) -> Features:
        """Convert the levels to contiguous float32 once, which ROIAlign would do for each head."""
        return {
            name: self.levels[name].to(torch.float32, memory_format=torch.contiguous_format)
            for name in self.network.roi_heads.box_in_features
        }

    def losses(self, labels: Sequence[PanopticLabel]) -> dict[str, Tensor]:
        network = self.network
        labels = [label.to(network.device) for label in labels]
        truths = [Truth(label, network.thing_numbers) for label in labels]
        with network.autocast():
            anchors = Anchors(network.proposal_generator, self.levels)
        weighted = bool(torch.cat([truth.weights for truth in truths]).ne(1).any())
        losses, proposals = anchors.losses(truths, weighted), anchors.proposals(self.sizes)
        with network.autocast():
            losses |= roi_losses(
                network.roi_heads, self._for_pooling(), proposals, truths, weighted
            )
        losses = {name: loss.float() for name, loss in losses.items()}
        semantic = pixel_loss(self.pixel_logits()[0], labels, network.channels)
        return losses | {"loss_sem_seg": network.sem_seg_head.loss_weight * semantic}

    def features(self) -> list[Tensor]:
        stride = self.network.backbone.output_shape()[self.network.finest].stride
        maps = zip(self.levels[self.network.finest], self.sizes, strict=True)
        return [x[:, : math.ceil(h / stride), : math.ceil(w / stride)] for x, (h, w) in maps]

    def dense_logits(self, with_memory: bool = True) -> list[Tensor]:
        return [self.semantic if with_memory else self._semantic(self.levels_without_memory)]

    @torch.no_grad()
    def predict(
        self, sizes: Sequence[Size] | None = None, threshold: float | None = None
    ) -> list[PanopticLabel]:
        network = self.network
        min_score = network.score_threshold if threshold is None else threshold
        with network.autocast():
            anchors = Anchors(network.proposal_generator, self.levels)
        with network.overrides.eval_mode(network.proposal_generator):
            proposals = anchors.proposals(self.sizes)
        with network.overrides.eval_mode(network.roi_heads), network.autocast():
            found = detect(network.roi_heads, self._for_pooling(), proposals, min_score)
        return [
            self._combine(things, logits, size, threshold or 0)
            for things, logits, size in zip(found, self.semantic, sizes or self.sizes, strict=True)
        ]

    def _combine(
        self, found: Instances, logits: Tensor, size: Size, threshold: float
    ) -> PanopticLabel:
        """Combine as Detectron2 does: paste things from the best down, then fill in stuff."""
        network, own = self.network, found.image_size
        enlarge = partial(self.enlarge, image_size=own, size=size)
        channels, confidence = most_likely(logits, enlarge, size)
        ids = torch.zeros_like(channels)
        boxes = found.pred_boxes.clone()
        boxes.scale(size[1] / own[1], size[0] / own[0])
        for row in boxes.nonempty().nonzero()[:, 0].tolist():
            box = boxes.tensor[row]
            left, top, right, bottom = (
                max(0, int(v)) for v in box + box.new_tensor([-1, -1, 2, 2])
            )
            window = ids[top:bottom, left:right]
            moved = box[None] - box.new_tensor([left, top, left, top])
            mask = paste_masks_in_image(found.pred_masks[row].float(), moved, window.shape)[
                0
            ].bool()
            free = mask & (window == UNKNOWN)
            if free.sum() >= (1 - network.overlap_threshold) * mask.sum():
                window[free] = row + 1
                confidence[top:bottom, left:right][free] = found.scores[row]

        things, stuff = ((network.channels == 0).nonzero()[:, 0], network.channels.nonzero()[:, 0])
        stuff_ids = torch.arange(len(logits), device=ids.device)
        stuff_ids[1:] += len(found)
        rest = look_up(stuff_ids, channels) * (confidence > threshold)
        rows, columns = (math.ceil(n / self.dense_stride) for n in own)
        probs = logits.new_zeros(len(found) + len(stuff), len(network.channels))
        probs[: len(found), things] = found.probs
        probs[len(found) :, stuff] = channel_probabilities(logits[:, :rows, :columns], channels)[
            1:, 1:
        ]
        classes = torch.cat([things[found.pred_classes], stuff])
        label = PanopticLabel.of(torch.where(ids > 0, ids, rest), classes, probs=probs)
        limit = network.min_stuff_area * min(1, ids.numel() / _COCO_PIXELS)
        min_areas = torch.where(network.channels[classes] == 0, 1, max(limit, 1))
        label = label.select(label.areas() >= min_areas)
        # The semantic head cannot tell things apart, so unknown pixels fall back on stuff.
        best_stuff = logits[1:, :rows, :columns].permute(1, 2, 0).max(2).indices
        return replace(
            label,
            confidence=confidence.masked_fill_(label.ids == UNKNOWN, 0),
            fallback_classes=look_up(stuff, best_stuff),
        )
