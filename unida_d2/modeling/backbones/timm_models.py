"""Creates timm models, with one-line errors."""

from typing import Any

import timm
from detectron2.config import CfgNode

from ...utils.errors import as_user_error

# Swin and ViT each need their own option to accept any image size. Other models reject both.
_ANY_SIZE: list[dict[str, Any]] = [{"strict_img_size": False}, {"dynamic_img_size": True}]


def wants_pretrained(cfg: CfgNode) -> bool:
    """Return whether to download timm's weights, which `MODEL.WEIGHTS` would overwrite."""
    return bool(cfg.UDA.TIMM.PRETRAINED and not cfg.MODEL.WEIGHTS)


def create_timm_model(key: str, name: str, **options: Any) -> Any:
    """Create a timm model that accepts any image size. Errors name the config key `key`."""
    with as_user_error(f"{key}: cannot load {name!r}", Exception):
        for any_size in _ANY_SIZE:
            try:
                return timm.create_model(name, **options, **any_size)
            except TypeError:
                continue
        return timm.create_model(name, **options)
