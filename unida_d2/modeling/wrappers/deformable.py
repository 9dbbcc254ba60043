"""Detectron2's deformable convolutions take only contiguous float32 tensors on a GPU."""

import torch
from detectron2.layers import DeformConv, ModulatedDeformConv
from torch import Tensor, nn


def protect_deformable_convolutions(model: nn.Module) -> None:
    """Exempt those layers from the model's channels-last layout and its mixed precision."""
    for layer in model.modules():
        if isinstance(layer, DeformConv | ModulatedDeformConv):
            layer.to(memory_format=torch.contiguous_format)
            layer.register_forward_pre_hook(_plain_inputs)


def _plain_inputs(layer: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return tuple(x.float().contiguous() for x in inputs)
