"""The base class of all networks: what the trainer, the methods and the predictor call."""

import math
from abc import ABCMeta, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn

from ..continual.domains import Domains
from ..continual.memory import Memory, MemorySpec, Site
from ..data.source import model_classes
from ..structures import Classes, NetworkOutput, PanopticLabel, Size, from_rgb, to_rgb
from ..utils.errors import UserError
from .inputs import InputSpec
from .overrides import Overrides
from .postprocess import OUTPUTS, detectron2_outputs
from .precision import autocast
from .traced import OnnxModule


class _RecordsFrozenWeights(ABCMeta):
    """Notes which weights a constructor froze, before a training stage freezes others."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        network = super().__call__(*args, **kwargs)
        weights = network.named_parameters()
        network._frozen_by_config = {name for name, weight in weights if not weight.requires_grad}
        return network


class Network(nn.Module, metaclass=_RecordsFrozenWeights):
    """A meta-architecture that can be adapted. Register subclasses in `META_ARCH_REGISTRY`.

    A subclass implements `run`, and sets the attributes below that apply to it.
    """

    backbone: nn.Module
    feature_width: int  # the channels of `NetworkOutput.features`
    dense_widths: Sequence[int] = ()  # the channels of each of `NetworkOutput.dense_logits`
    memory_sites: Sequence[Site] = ()  # where `run` adds a memory's output
    class_layers: tuple[str, ...] = ()  # the modules whose shape depends on the classes
    default_optimizer = "adamw"  # what `UDA.SOLVER.OPTIMIZER auto` means for this network
    default_backbone_lr_factor = 0.1
    stock_keys: tuple[str, ...] = ()  # the keys of `INPUT` and `TEST` that only this network reads

    pixel_mean: Tensor
    pixel_std: Tensor
    _frozen_by_config: set[str]

    @configurable
    def __init__(
        self, *, classes: Classes, input_spec: InputSpec | None = None, precision: str = "auto"
    ) -> None:
        """`precision` is a value of `UDA.PRECISION`."""
        super().__init__()
        self.classes, self.precision = classes, precision
        self._class_keys = [category.key for category in classes]
        self.input_spec = spec = input_spec or InputSpec()
        self.image_format = spec.image_format
        for name, values in (("pixel_mean", spec.mean), ("pixel_std", spec.std)):
            per_channel = torch.tensor(values).float().expand(spec.channels).clone()
            self.register_buffer(name, per_channel.view(-1, 1, 1), persistent=False)
        self.domains = Domains()
        self.overrides = Overrides()

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        return {
            "classes": model_classes(cfg),
            "input_spec": InputSpec.from_config(cfg),
            "precision": cfg.UDA.PRECISION,
        }

    @property
    def device(self) -> torch.device:
        return self.pixel_mean.device

    @property
    def num_classes(self) -> int:
        """The number of classes that the network learns, including a hidden background class."""
        return len(self.classes.isthing)

    @abstractmethod
    def run(self, images: Sequence[Tensor], memory: Memory | None = None) -> NetworkOutput:
        """Run one pass over (3, H, W) RGB images of any sizes, with values from 0 to 255."""

    def forward(
        self, batched_inputs: Sequence[dict[str, Any]], outputs: Sequence[str] = OUTPUTS
    ) -> dict[str, Tensor] | list[dict[str, Any]]:
        """Detectron2's model interface. Each input has an "image" in `INPUT.FORMAT`.

        In training, each input also has a "label" (a `PanopticLabel`), and the result is the
        losses. In eval mode the result has `outputs` for each image, at the input's "height" and
        "width" if it has them. Images are then run one by one, so that padding changes no result.
        """
        images = [to_rgb(x["image"], self.image_format) for x in batched_inputs]
        if self.training:
            if any("label" not in x for x in batched_inputs):
                raise UserError(
                    f'{type(self).__name__} trains on inputs with a "label": '
                    "build the loader with mapper=unida_d2.PanopticMapper(cfg)"
                )
            return self.run(images).losses([x["label"] for x in batched_inputs])
        results = []
        for x, image in zip(batched_inputs, images, strict=True):
            size = x.get("height", image.shape[1]), x.get("width", image.shape[2])
            results.append(detectron2_outputs(self.predict(image, size), self.classes, outputs))
        return results

    @torch.no_grad()
    def predict(self, image: Tensor, size: Size, domain: str | None = None) -> PanopticLabel:
        """Predict one RGB image's label at `size`. By default, `domain` is chosen by the image."""
        with self.use_domain(domain or self.domain_of(image)) as memory:
            return self.drop_background(self.run([image], memory).predict([size])[0])

    def drop_background(self, label: PanopticLabel) -> PanopticLabel:
        """Remove the segments of the hidden background class."""
        return label.select(label.classes < len(self.classes))

    def batch(self, images: Sequence[Tensor], divisor: int = 1) -> tuple[Tensor, list[Size]]:
        """Return RGB `images` as one normalised, channels-last batch, and their sizes.

        The batch is padded at the right and the bottom to a multiple of `divisor`.
        """
        sizes = [(image.shape[1], image.shape[2]) for image in images]
        height, width = (math.ceil(max(n) / divisor) * divisor for n in zip(*sizes, strict=True))
        channels, image_format = self.input_spec.channels, self.input_spec.backbone_format
        batch = self.pixel_mean.new_zeros(len(images), height, width, channels)
        # Normalising whole rows is several times faster than broadcasting over three channels.
        mean, std = (x.flatten().repeat(width) for x in (self.pixel_mean, self.pixel_std))
        for slot, image, (rows, columns) in zip(batch, images, sizes, strict=True):
            slot[:rows, :columns] = from_rgb(image.to(self.device), image_format).permute(1, 2, 0)
            length = channels * columns
            slot.flatten(1)[:rows, :length].sub_(mean[:length]).div_(std[:length])
        return batch.permute(0, 3, 1, 2), sizes

    def autocast(self) -> AbstractContextManager[Any]:
        """Return the context in which the network's layers should run."""
        return autocast(self.device, self.precision)

    def dense_channels(self) -> Tensor:
        """Return each class's channel in the dense logits, as a (C,) tensor."""
        return torch.arange(self.num_classes)

    def set_progress(self, fraction: float) -> None:
        """Receive the fraction of the source stage that is done. It is called before each step."""

    @property
    def trunk(self) -> str:
        """The name of the pretrained module: the backbone, without an FPN on top of it."""
        return "backbone.bottom_up" if hasattr(self.backbone, "bottom_up") else "backbone"

    def in_backbone(self, name: str) -> bool:
        """Return whether the parameter `name` trains at the backbone's learning rate."""
        return name.startswith("backbone.")

    def own_lr_factor(self, name: str) -> float | None:
        """Return the parameter's own factor of `SOLVER.BASE_LR`, or None if it has none.

        A backbone gives such factors by defining `lr_factor(name)`, as for layer-wise decay.
        """
        if name.startswith("backbone.") and (factor := getattr(self.backbone, "lr_factor", None)):
            return factor(name.removeprefix("backbone."))
        return None

    def shared_weights(self) -> dict[str, nn.Parameter]:
        """Return the parameters that all domains share, which are all outside the memories."""
        weights = self.overrides.original_parameters(self)
        return {name: weight for name, weight in weights.items() if not name.startswith("domains.")}

    def adaptable_weights(self) -> dict[str, nn.Parameter]:
        """Return the shared weights that the config did not freeze, whatever is frozen now."""
        weights = self.shared_weights()
        return {name: weights[name] for name in weights if name not in self._frozen_by_config}

    def new_memory(self, spec: MemorySpec) -> Memory:
        return Memory(spec, self.memory_sites, self.adaptable_weights()).to(self.device)

    def domain_of(self, image: Tensor) -> str | None:
        """Return the domain that `image` most resembles, or None if there is no memory."""
        return self.domains.choose(image) if self.domains.memories else None

    def adapted_weights(self, domain: str | None) -> dict[str, Tensor]:
        """Return `domain`'s version of each shared weight that its memory changes."""
        memory = self.domains.memory(domain)
        return memory.adapt(self.shared_weights()) if memory and memory.adapters else {}

    @contextmanager
    def use_domain(
        self, domain: str | None, weights: Mapping[str, Tensor] | None = None
    ) -> Iterator[Memory | None]:
        """Give the network `domain`'s weights in this block, and yield the memory for `run`.

        A caller that has kept the result of `adapted_weights` can pass it as `weights`. If any
        memory has adapters, only one thread at a time is in such a block.
        """
        if weights or self.domains.has_adapters:
            with self.overrides.weights(self, weights or self.adapted_weights(domain)):
                yield self.domains.memory(domain)
        else:
            yield self.domains.memory(domain)

    def onnx_module(self, memory: Memory | None) -> OnnxModule:
        """Return the form of the network that is exported to ONNX, if it has one."""
        raise UserError(f"{type(self).__name__} has no ONNX form: export to .pth")

    def detectron2_config(self, cfg: CfgNode) -> CfgNode:
        """Return a copy of `cfg` from which plain Detectron2 builds this model, if it can."""
        raise self._not_in_detectron2()

    def detectron2_weights(self) -> dict[str, Any]:
        """Return the content of a .pkl file for that model: its arrays, and its class names."""
        raise self._not_in_detectron2()

    def _not_in_detectron2(self) -> UserError:
        return UserError(f"Detectron2 has no {type(self).__name__}: export to .onnx or .pth")

    def copy_from(self, other: "Network") -> None:
        """Copy the weights, memories and domain names of `other`."""
        self.load_state_dict(other.state_dict())
        self.domains.names = list(other.domains.names)

    def resize_domains(self, state: Mapping[str, Tensor], prefix: str = "") -> None:
        """Add or remove memories and adapters, so that `state` can be loaded."""
        self.domains.resize(state, f"{prefix}domains.", self.memory_sites, self.shared_weights)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        """The class names go into the state dict's metadata, which any checkpointer keeps."""
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if hasattr(destination, "_metadata"):
            destination._metadata[prefix[:-1]]["classes"] = self._class_keys

    def _load_from_state_dict(
        self, state_dict: Any, prefix: str, local_metadata: Any, *args: Any, **more: Any
    ) -> None:
        stored = local_metadata.get("classes", self._class_keys)
        if stored != self._class_keys and sorted(stored) == sorted(self._class_keys):
            raise UserError(
                "these weights have the model's classes in another order: give them as "
                "MODEL.WEIGHTS, and build the model with unida_d2.Trainer.build_model(cfg)"
            )
        self.resize_domains(state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *args, **more)
