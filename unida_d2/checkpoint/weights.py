"""`MODEL.WEIGHTS`: one of our checkpoints, a Detectron2 file, or a timm ResNet."""

import logging
import pickle
import re
from typing import Any

import torch
from detectron2.checkpoint.c2_model_loading import align_and_update_state_dicts
from torch import Tensor

from ..modeling import Network
from ..modeling.backbones.timm_models import create_timm_model
from ..structures import Classes
from ..utils.errors import UserError, as_user_error
from . import run_folder
from .contents import load_state, refuse_mismatched, stored_classes, stored_targets
from .file import UNREADABLE, read_any
from .migrate import Checkpoint

logger = logging.getLogger(__name__)

TIMM = "timm://"
State = dict[str, Tensor]
_OPTIONAL = re.compile(r"num_batches_tracked|running_(mean|var)|cell_anchors|pixel_(mean|std)")
_TIMM_TO_DETECTRON2 = (
    (r"^(conv1|bn1)", r"stem.\1"),
    (r"^layer(\d)", lambda match: f"res{int(match[1]) + 1}"),
    (r"bn(\d)", r"conv\1.norm"),
    (r"downsample\.0", "shortcut"),
    (r"downsample\.1", "shortcut.norm"),
)


class _ArraysOnly(pickle.Unpickler):
    """Detectron2 reads .pkl weights with a plain unpickler, which would run any code in them."""

    _ALLOWED = re.compile(
        r"numpy\._?core\.(multiarray (_reconstruct|scalar)|numeric _frombuffer)"
        r"|numpy (ndarray|dtype)|collections OrderedDict|_codecs encode"
    )

    def find_class(self, module: str, name: str) -> Any:
        if not self._ALLOWED.fullmatch(f"{module} {name}"):
            raise pickle.UnpicklingError(f"it holds {module}.{name}, but only arrays are loaded")
        return super().find_class(module, name)


def read_weights(weights: str) -> Checkpoint:
    """Read any kind of weights. The state dict is under "model"."""
    if weights.startswith(TIMM):
        model = create_timm_model("MODEL.WEIGHTS", weights.removeprefix(TIMM), pretrained=True)
        state = model.state_dict()
        for old, new in _TIMM_TO_DETECTRON2:
            state = {re.sub(old, new, key): value for key, value in state.items()}
        return {"model": state, "matching_heuristics": True}
    file = run_folder.find(weights)
    if not file.endswith(".pkl"):
        data = read_any(file)
        run_folder.warn_if_unfinished(weights, data)
        if "model_state" in data:  # pycls
            return {"model": data["model_state"], "matching_heuristics": True}
        return data if "model" in data else {"model": data}
    with as_user_error(file, *UNREADABLE), open(file, "rb") as opened:
        data = dict(_ArraysOnly(opened, encoding="latin1").load())
    if "model" in data:
        return data
    blobs = {k: v for k, v in data.get("blobs", data).items() if not k.endswith("_momentum")}
    return {"model": blobs, "__author__": "Caffe2", "matching_heuristics": True}


def weight_classes(data: Checkpoint) -> Classes | None:
    """Return the classes that the weights were trained on, if the file names them."""
    if "format_version" in data:
        return stored_classes(data)
    if "thing_classes" not in data or "stuff_classes" not in data:
        return None
    things, stuff = data["thing_classes"], data["stuff_classes"][1:]  # the first is "things"
    stuff = [] if stuff == ["background"] else stuff  # how a model without stuff is exported
    rows = [(name, 1) for name in things] + [(name, 0) for name in stuff]
    return Classes.from_coco(
        {"id": id_, "name": name, "isthing": isthing} for id_, (name, isthing) in enumerate(rows, 1)
    )


def order_for_weights(classes: Classes, data: Checkpoint) -> Classes | None:
    """Return `classes` in the order that the weights need, or None if those have other classes."""
    stored = weight_classes(data)
    if stored is None:
        return classes
    ordered = classes.ordered_like(stored)
    if ordered is None and "format_version" not in data:  # a real stuff class called background
        extra = [c for c in classes if c.key == "background" and not c.isthing]
        ordered = classes.ordered_like(Classes([*stored, *extra]))
    if ordered is None or "format_version" in data:
        return ordered
    # Detectron2 numbers things and stuff apart, so only the order within each kind matters.
    kinds = {kind: iter([c for c in ordered if c.isthing == kind]) for kind in (True, False)}
    return Classes(next(kinds[c.isthing]) for c in classes)


def load_weights(weights: str, network: Network, data: Checkpoint | None = None) -> list[str]:
    """Load `weights`, or their `data` if that has been read. Return the parts left untrained.

    Those are the parts that the file lacks altogether, and class layers for other classes.
    Anything else that does not fit is an error.
    """
    data = read_weights(weights) if data is None else data
    class_layers = tuple(f"{name}." for name in network.class_layers)
    ordered = order_for_weights(network.classes, data)
    if ordered is not None and not ordered.same_as(network.classes):
        raise UserError(
            f"{weights}: it has this model's classes in another order; "
            "give it as MODEL.WEIGHTS, so that the model is built in that order"
        )
    if "format_version" not in data:
        untrained = _load_foreign(weights, data, network, class_layers, ordered is None)
    elif ordered is not None:
        load_state(weights, network, data["model"], data["domains"])
        return []
    else:
        if memories := [name for name, has_one in stored_targets(data).items() if has_one]:
            raise UserError(
                f"{weights} has other classes than DATASETS.TRAIN, so its memories for "
                f"{', '.join(memories)} would be lost. To start without them, give that run's "
                "model_source.pth, or the weights that it started from"
            )
        dropped = ("domains.", *class_layers)
        kept = {k: v for k, v in data["model"].items() if not k.startswith(dropped)}
        new = {k: v for k, v in network.state_dict().items() if k.startswith(class_layers)}
        load_state(weights, network, kept | new, [])
        untrained = [n for n in network.class_layers if any(k.startswith(f"{n}.") for k in new)]
    if others := [name for name in untrained if name not in network.class_layers]:
        logger.info("%s has no weights for %s: they start afresh", weights, ", ".join(others))
    if layers := [name for name in untrained if name in network.class_layers]:
        logger.warning("%s has other classes: %s start afresh", weights, ", ".join(layers))
    return untrained


def _load_foreign(
    file: str,
    data: Checkpoint,
    network: Network,
    class_layers: tuple[str, ...],
    other_classes: bool,
) -> list[str]:
    network.resize_domains({})
    ours = network.state_dict()
    with as_user_error(file, *UNREADABLE, AttributeError, AssertionError):
        state = {k.removeprefix("module."): torch.as_tensor(v) for k, v in data["model"].items()}
        if data.get("matching_heuristics"):
            state = align_and_update_state_dicts(ours, state, data.get("__author__") == "Caffe2")
    trunk = network.trunk

    def part(key: str) -> str:
        return trunk if key.startswith(f"{trunk}.") else key.partition(".")[0]

    fitting = {k: v for k, v in state.items() if k in ours and v.shape == ours[k].shape}
    if other_classes:
        fitting = {k: v for k, v in fitting.items() if not k.startswith(class_layers)}
    left = [key for key in ours if key not in fitting and not _OPTIONAL.search(key)]
    if lacking := [key for key in left if part(key) == trunk]:
        raise UserError(
            f"{file}: it lacks {len(lacking)} of the backbone's weights, such as {lacking[0]}"
        )
    absent = set(map(part, ours)) - set(map(part, state))
    resized = [key for key in left if key in state and key.startswith(class_layers)]
    stages = tuple(f"{name}." for name, _ in network.get_submodule(trunk).named_children())
    extra = [
        k for k in state.keys() - ours.keys() if part(k) in map(part, ours) or k.startswith(stages)
    ]
    mismatched = [key for key in left if part(key) not in absent and key not in resized]
    refuse_mismatched(file, mismatched + sorted(k for k in extra if not _OPTIONAL.search(k)))
    network.load_state_dict(fitting, strict=False)
    layers = [n for n in network.class_layers if any(key.startswith(f"{n}.") for key in resized)]
    return sorted(absent) + layers
