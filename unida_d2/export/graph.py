"""The ONNX graph: resizing and normalisation, a network's `OnnxModule`, and the segment table."""

from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from torch import Tensor, nn

from ..continual.memory import Memory
from ..modeling import Network
from ..modeling.traced import absent_input
from ..structures import UNKNOWN, from_rgb
from ..structures.label import number_segments

INPUT = "picture"
OUTPUTS = ("segments", "category_ids", "scores", "logits")


class _ResizeLikePillow(torch.autograd.Function):
    """On bytes, ONNX's Resize with `antialias` equals Pillow's bilinear filter up to rounding."""

    @staticmethod
    def forward(ctx: Any, pictures: Tensor, shape: Tensor) -> Tensor:
        return F.interpolate(pictures, shape[2:].tolist(), mode="bilinear", antialias=True)

    @staticmethod
    def symbolic(graph: Any, pictures: Any, shape: Any) -> Any:
        absent = absent_input(graph)
        resized = graph.op(
            "Resize",
            pictures,
            absent,
            absent,
            shape,
            mode_s="linear",
            antialias_i=1,
            exclude_outside_i=1,
        )
        return resized.setType(pictures.type().with_sizes([None] * 4))


class Graph(nn.Module):
    """Does what `Predictor` does, in operations that trace to ONNX at any image size."""

    def __init__(self, cfg: CfgNode, network: Network, memory: Memory | None) -> None:
        super().__init__()
        self.min_size, self.max_size = cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST
        self.fixed_size = tuple(cfg.UDA.FIXED_SIZE)
        self.network, self.memory = network, memory
        self.segmenter = network.onnx_module(memory)

    def forward(self, picture: Tensor) -> tuple[Tensor, ...]:
        """Map (H, W, 3) RGB bytes to `OUTPUTS`."""
        network, size = self.network, torch._shape_as_tensor(picture)[:2]
        image_size = self._test_size(size)
        shape = torch.cat([torch.tensor([1, 3]), image_size])
        image = _ResizeLikePillow.apply(picture.permute(2, 0, 1)[None], shape).float()
        image = from_rgb(image, network.input_spec.backbone_format)
        image = (image - network.pixel_mean) / network.pixel_std
        ids, classes, scores, keep, logits = self.segmenter(image, image_size, size)

        keep = keep & (classes < len(network.classes))  # drops the hidden background class
        isthing = torch.tensor(network.classes.isthing)
        new_ids, remains = number_segments(classes, scores, keep, isthing)
        table = torch.cat([torch.tensor([UNKNOWN]), new_ids]).int()
        rows = remains.nonzero()[:, 0]
        category_ids = torch.tensor([c.id for c in network.classes])
        return table[ids], category_ids[classes[rows]], scores[rows], logits

    def _test_size(self, size: Tensor) -> Tensor:
        if self.fixed_size:
            return torch.tensor(self.fixed_size)
        size = size.double()
        short = size.new_tensor(self.min_size) if self.min_size else size.min()
        scale = torch.minimum(short / size.min(), size.new_tensor(self.max_size) / size.max())
        return (size * scale + 0.5).long().clamp(min=1)
