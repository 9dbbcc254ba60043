"""`DeepLabV2` with two heads, as ETM and AdaptSegNet use it (Chen et al., TPAMI 2018).

It is semantic: a prediction has one segment per class, things included.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY
from torch import Tensor, nn

from ..continual.memory import Memory, Site
from ..structures import NetworkOutput, PanopticLabel, Size
from ..utils.errors import UserError
from .backbones.folding import fold_norms
from .backbones.timm_models import create_timm_model
from .network import Network
from .semantic import channel_probabilities, most_likely, pixel_loss

_REACH = (48, 96, 144, 192)  # pixels: dilations 6, 12, 18 and 24 at stride 8


class AtrousHead(nn.Module):
    def __init__(self, inputs: int, classes: int, stride: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList()
        for rate in (reach // stride for reach in _REACH):
            branch = nn.Conv2d(inputs, classes, 3, padding=rate, dilation=rate)
            nn.init.normal_(branch.weight, std=0.01)
            self.branches.append(branch)

    def forward(self, features: Tensor) -> Tensor:
        return torch.stack([branch(features).float() for branch in self.branches]).sum(0)


@META_ARCH_REGISTRY.register()
class DeepLabV2(Network):
    class_layers = ("heads",)

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__(cfg)
        self.keys = keys = cfg.MODEL.DEEPLABV2
        if keys.OUTPUT_STRIDE not in (8, 16):
            raise UserError("MODEL.DEEPLABV2.OUTPUT_STRIDE must be 8 or 16")
        backbone = create_timm_model(
            "UDA.TIMM.NAME",
            cfg.UDA.TIMM.NAME,
            features_only=True,
            out_indices=(-2, -1),
            output_stride=keys.OUTPUT_STRIDE,
            pretrained=cfg.UDA.TIMM.PRETRAINED and not cfg.MODEL.WEIGHTS,
        )
        self.backbone, count = backbone, len(self.classes.isthing)
        for module in self.backbone.modules():
            if isinstance(module, nn.BatchNorm2d) and keys.FIXED_NORM_SCALE:
                module.requires_grad_(False)
        widths = backbone.feature_info.channels()[::-1]  # the main head first
        self.heads = nn.ModuleList(AtrousHead(n, count, keys.OUTPUT_STRIDE) for n in widths)
        self.feature_width, self.dense_widths = widths[0], [count, count]
        self.memory_sites = [Site(width, count, 0.01) for width in widths]
        fold_norms(self)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def run(self, images: Sequence[Tensor], memory: Memory | None = None) -> "DeepLabOutput":
        return self.run_batch(*self.batch(images), memory)

    def run_batch(self, batch: Tensor, sizes: list[Size], memory: Memory | None) -> "DeepLabOutput":
        with self.autocast():
            maps = self.backbone(batch)[::-1]
            plain = logits = [head(x) for head, x in zip(self.heads, maps, strict=True)]
            if memory is not None:
                logits = [plain[site] + memory(x, site) for site, x in enumerate(maps)]
        return DeepLabOutput(self, sizes, maps[0], logits, plain)


@dataclass
class DeepLabOutput(NetworkOutput):
    network: DeepLabV2
    sizes: list[Size]
    feature_maps: Tensor
    logits: list[Tensor]
    logits_without_memory: list[Tensor]

    def __post_init__(self) -> None:
        self.dense_stride = self.network.keys.OUTPUT_STRIDE

    def __getitem__(self, images: slice) -> "DeepLabOutput":
        logits = ([x[images] for x in heads] for heads in (self.logits, self.logits_without_memory))
        return DeepLabOutput(self.network, self.sizes[images], self.feature_maps[images], *logits)

    def _own_cells(self, maps: Tensor, size: Size) -> Tensor:
        rows, columns = (math.ceil(n / self.dense_stride) for n in size)
        return maps[:, :rows, :columns]

    def enlarge(self, logits: Tensor, image_size: Size, size: Size) -> Tensor:
        cells = self._own_cells(logits, image_size)[None].contiguous()
        return F.interpolate(cells, size, mode="bilinear", align_corners=True)[0]

    def losses(self, labels: Sequence[PanopticLabel]) -> dict[str, Tensor]:
        labels = [label.to(self.network.device) for label in labels]
        table = torch.arange(self.logits[0].shape[1], device=self.network.device)
        main, auxiliary = (pixel_loss(head, labels, table) for head in self.pixel_logits())
        return {"loss_sem_seg": main, "loss_auxiliary": self.network.keys.AUXILIARY * auxiliary}

    def features(self) -> list[Tensor]:
        return list(map(self._own_cells, self.feature_maps, self.sizes))

    def dense_logits(self, with_memory: bool = True) -> list[Tensor]:
        return self.logits if with_memory else self.logits_without_memory

    @torch.no_grad()
    def predict(
        self, sizes: Sequence[Size] | None = None, threshold: float | None = None
    ) -> list[PanopticLabel]:
        labels = []
        for logits, own, size in zip(self.logits[0], self.sizes, sizes or self.sizes, strict=True):
            enlarge = partial(self.enlarge, image_size=own, size=size)
            channels, confidence = most_likely(logits, enlarge, size)
            probs = channel_probabilities(self._own_cells(logits, own), channels)
            label = PanopticLabel.of(channels + 1, range(len(probs)), probs=probs)
            ids = label.ids * (confidence > threshold) if threshold else label.ids
            labels.append(replace(label, ids=ids, confidence=confidence).drop_empty())
        return labels
