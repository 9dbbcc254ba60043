"""Creates timm models, with one-line errors."""

from typing import Any

import timm

from ...utils.errors import as_user_error

# Swin and ViT must be told to take any size, each in its own word. Other models reject both.
_ANY_SIZE: list[dict[str, Any]] = [{"strict_img_size": False}, {"dynamic_img_size": True}]


def create_timm_model(key: str, name: str, **options: Any) -> Any:
    """A timm model that takes images of any size. `key` is the config key that named it."""
    with as_user_error(f"{key}: cannot load {name!r}", Exception):
        for any_size in _ANY_SIZE:
            try:
                return timm.create_model(name, **options, **any_size)
            except TypeError:
                continue
        return timm.create_model(name, **options)
