"""What trainer, methods and predictor require of a network."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from ..continual.domains import Domains
from ..continual.memory import Memory, MemorySpec, Site
from ..structures import Classes, NetworkOutput, PanopticLabel, Size
from ..utils.errors import check_choice
from .postprocess import OUTPUTS, detectron2_outputs


class Network(nn.Module, ABC):
    classes: Classes
    backbone: nn.Module
    feature_width: int  # D of `NetworkOutput.features`
    dense_widths: Sequence[int] = ()  # the channels of each of `NetworkOutput.dense_logits`
    memory_sites: Sequence[Site] = ()
    class_layers: tuple[str, ...] = ()  # the modules that depend on the classes
    bgr = False  # whether `INPUT.FORMAT` is
    pixel_mean: Tensor
    pixel_std: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.domains = Domains()

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def trunk(self) -> str:
        """The name of the part that is pretrained: the backbone, without an FPN on top of it."""
        return "backbone.bottom_up" if hasattr(self.backbone, "bottom_up") else "backbone"

    def dense_channels(self) -> Tensor:
        """(C,) each class's channel in the dense logits."""
        return torch.arange(len(self.classes.isthing))

    def set_progress(self, share: float) -> None:
        """Before each step: how much of the source stage is done, for what anneals over it."""

    @abstractmethod
    def run(self, images: Sequence[Tensor], memory: Memory | None = None) -> NetworkOutput:
        """One pass over (3, H, W) RGB images with values in 0..255, of any sizes."""

    @torch.no_grad()
    def predict(self, image: Tensor, size: Size, domain: str | None = None) -> PanopticLabel:
        """What the user gets for one image: a label of `size` in the dataset's classes."""
        with self.use_domain(domain or self.domain_of(image)) as memory:
            return self.drop_background(self.run([image], memory).predict([size])[0])

    def drop_background(self, label: PanopticLabel) -> PanopticLabel:
        """Without the hidden background class."""
        return label.select(label.classes < len(self.classes))

    def forward(
        self, batched_inputs: Sequence[dict[str, Any]], outputs: Sequence[str] = OUTPUTS
    ) -> dict[str, Tensor] | list[dict[str, Any]]:
        """Detectron2's interface. Each input has an "image" in `INPUT.FORMAT`.

        In training it also has a "label" (a `PanopticLabel`), and the result is the losses.
        Otherwise the result has `outputs` per image, at its "height" and "width" if given.
        Images are then run one by one, so that none's result depends on the others.
        """
        images = [self.swap_channels(x["image"]) for x in batched_inputs]
        if self.training:
            return self.run(images).losses([x["label"] for x in batched_inputs])
        results = []
        for x, image in zip(batched_inputs, images, strict=True):
            size = x.get("height", image.shape[1]), x.get("width", image.shape[2])
            results.append(detectron2_outputs(self.predict(image, size), self.classes, outputs))
        return results

    def read_input_keys(self, cfg: CfgNode) -> None:
        """For a constructor: what `batch` and `autocast` need."""
        check_choice("INPUT.FORMAT", cfg.INPUT.FORMAT, ("RGB", "BGR"))
        self.bgr, self.precision = cfg.INPUT.FORMAT == "BGR", cfg.UDA.PRECISION
        for name in ("pixel_mean", "pixel_std"):
            values = torch.tensor(cfg.MODEL[name.upper()]).float().view(3, 1, 1)
            self.register_buffer(name, values, persistent=False)

    def batch(self, images: Sequence[Tensor], divisor: int = 1) -> tuple[Tensor, list[Size]]:
        """The images normalised, padded and channels-last; and their sizes."""
        sizes = [(image.shape[1], image.shape[2]) for image in images]
        height, width = (math.ceil(max(n) / divisor) * divisor for n in zip(*sizes, strict=True))
        batch = self.pixel_mean.new_zeros(len(images), height, width, 3)
        # Along whole rows of pixels, which is several times faster than three values at a time.
        mean, std = (x.flatten().repeat(width) for x in (self.pixel_mean, self.pixel_std))
        for slot, image, (rows, columns) in zip(batch, images, sizes, strict=True):
            slot[:rows, :columns] = self.swap_channels(image.to(self.device)).permute(1, 2, 0)
            slot.flatten(1)[:rows, : 3 * columns].sub_(mean[: 3 * columns]).div_(std[: 3 * columns])
        return batch.permute(0, 3, 1, 2), sizes

    def autocast(self) -> Any:
        return autocast(self.device, self.precision)

    def swap_channels(self, image: Tensor) -> Tensor:
        """Between RGB and `INPUT.FORMAT`, either way."""
        return image.flip(-3) if self.bgr else image

    def shared_weights(self) -> dict[str, nn.Parameter]:
        return {n: p for n, p in self.named_parameters() if not n.startswith("domains.")}

    def new_memory(self, spec: MemorySpec) -> Memory:
        return Memory(spec, self.memory_sites, self.shared_weights())

    def domain_of(self, image: Tensor) -> str | None:
        """The domain whose memory suits `image`. None if there is no memory to choose."""
        return self.domains.choose(image) if self.domains.memories else None

    def adapted_weights(self, domain: str | None) -> dict[str, Tensor]:
        memory = self.domains.memory(domain)
        return memory.adapt(self.shared_weights()) if memory else {}

    @contextmanager
    def use_domain(
        self, domain: str | None, weights: Mapping[str, Tensor] | None = None
    ) -> Iterator[Memory | None]:
        """In this block the network has `domain`'s weights. It gives the memory to pass to `run`.

        `weights` saves the work of `adapted_weights`, for a caller that has kept its result.
        """
        places: list[tuple[dict[str, Any], str, Tensor | None]] = []
        try:
            for name, weight in (weights or self.adapted_weights(domain)).items():
                owner, _, key = name.rpartition(".")
                # As torch.func.functional_call does, which can span only a single call.
                table: dict[str, Any] = self.get_submodule(owner)._parameters
                places.append((table, key, table[key]))
                table[key] = weight
            yield self.domains.memory(domain)
        finally:
            for table, key, shared in places:
                table[key] = shared

    def copy_from(self, other: "Network") -> None:
        self.load_state_dict(other.state_dict())
        self.domains.names = list(other.domains.names)

    def resize_domains(self, state: Mapping[str, Tensor], prefix: str = "") -> None:
        """Grow or drop memories until they are those in `state`."""
        self.domains.take_shape(state.get(f"{prefix}domains.contents"), self.new_memory)
        self.domains.to(self.device)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any, **more: Any) -> None:
        self.resize_domains(state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *args, **more)


def autocast(device: torch.device, precision: str) -> Any:
    """A context for `UDA.PRECISION`. Emulated bfloat16 is slower than float32, hence "auto"."""
    enabled = precision == "bfloat16" or (precision == "auto" and _native_bfloat16(device))
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled)


def _native_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()
