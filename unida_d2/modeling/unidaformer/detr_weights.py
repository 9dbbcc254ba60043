"""Initialises the `detr` head from a DETR detector in Hugging Face's format."""

import logging
from pathlib import Path

from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn

from ...utils.errors import UserError, as_user_error

logger = logging.getLogger(__name__)

_KEY = "MODEL.UNIDAFORMER.DETR.PRETRAINED"
_HEAD_PREFIXES = {
    "model.encoder.layers.": "encoder.",
    "model.decoder.layers.": "decoder.",
    "model.decoder.layernorm.": "norm.",
    "model.input_projection.": "input_projection.",
    "model.query_position_embeddings.": "query_position_embeddings.",
    "bbox_predictor.": "bbox_predictor.",
}
_BACKBONE_PREFIXES = {"model.backbone.conv_encoder.model.": "model."}


def load_detector(name: str, backbone: nn.Module, head: nn.Module) -> None:
    """Load a detector's weights. The mask head and the classifiers keep their random values."""
    with as_user_error(f"{_KEY}: cannot load {name!r}", Exception):
        stored = load_file(
            name if Path(name).is_file() else hf_hub_download(name, "model.safetensors")
        )

    current, loaded = head.state_dict(), _rename(stored, _HEAD_PREFIXES)
    queries = "query_position_embeddings.weight"
    if queries in loaded and loaded[queries].shape[1:] == current[queries].shape[1:]:
        count = len(current[queries])  # queries beyond the detector's start at random
        current[queries][: len(loaded[queries])] = loaded[queries][:count]
        loaded[queries] = current[queries]
    wanted = {k: v for k, v in current.items() if k.startswith(tuple(_HEAD_PREFIXES.values()))}
    if not _covers(loaded, wanted):
        raise UserError(f"{_KEY}: {name} has a transformer of another size than the config's")
    head.load_state_dict(loaded, strict=False)

    loaded = _rename(stored, _BACKBONE_PREFIXES)
    if _covers(loaded, backbone.state_dict()):
        backbone.load_state_dict(loaded, strict=False)
    else:
        logger.warning("%s has another backbone, so only its transformer is used", name)


def _rename(stored: dict[str, Tensor], prefixes: dict[str, str]) -> dict[str, Tensor]:
    return {
        new + key.removeprefix(old): value
        for key, value in stored.items()
        for old, new in prefixes.items()
        if key.startswith(old)
    }


def _covers(loaded: dict[str, Tensor], current: dict[str, Tensor]) -> bool:
    return all(
        key in loaded and loaded[key].shape == value.shape
        for key, value in current.items()
        if not key.endswith("num_batches_tracked")
    )
