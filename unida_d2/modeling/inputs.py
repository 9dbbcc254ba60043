"""The channel order and normalisation of a network's input."""

from dataclasses import dataclass

from detectron2.config import CfgNode

from ..structures import IMAGE_FORMATS
from ..utils.errors import UserError, check_choice


@dataclass(frozen=True)
class InputSpec:
    """`INPUT.FORMAT`, `MODEL.PIXEL_MEAN` and `MODEL.PIXEL_STD`. The defaults are ImageNet's.

    As in Detectron2, the length of `mean` is the number of channels that the backbone takes.
    """

    image_format: str = "RGB"
    mean: tuple[float, ...] = (123.675, 116.28, 103.53)
    std: tuple[float, ...] = (58.395, 57.12, 57.375)

    def __post_init__(self) -> None:
        check_choice("INPUT.FORMAT", self.image_format, IMAGE_FORMATS)
        if len(self.mean) not in (1, 3):
            raise UserError(
                f"MODEL.PIXEL_MEAN has {len(self.mean)} values: give 3, or 1 for grey images"
            )
        if len(self.std) not in (1, len(self.mean)):
            raise UserError(
                f"MODEL.PIXEL_STD has {len(self.std)} values, "
                f"but MODEL.PIXEL_MEAN has {len(self.mean)}"
            )
        if not all(self.std):
            raise UserError("MODEL.PIXEL_STD must not be 0")

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "InputSpec":
        return cls(cfg.INPUT.FORMAT, tuple(cfg.MODEL.PIXEL_MEAN), tuple(cfg.MODEL.PIXEL_STD))

    @property
    def channels(self) -> int:
        return len(self.mean)

    @property
    def backbone_format(self) -> str:
        """The format that the backbone sees. With one channel, colour images are made grey."""
        return "L" if self.channels == 1 else self.image_format
