"""Checkpoint files. docs/configuration.md describes their format."""

import os
import pickle
from pathlib import Path
from typing import Any

import torch
import yaml
from detectron2.config import CfgNode

from ..config.defaults import OWN_KEYS, default_device
from ..config.load import default_config, flatten, set_key
from ..continual.domains import read_contents
from ..modeling import Network, build_network
from ..structures import Classes
from ..utils.errors import UserError, as_user_error
from ..utils.files import atomic_write

FORMAT_VERSION = 2

Checkpoint = dict[str, Any]
UNREADABLE = (
    OSError,
    RuntimeError,
    EOFError,
    KeyError,
    IndexError,
    ValueError,
    TypeError,
    pickle.UnpicklingError,
)


class Damaged(UserError):
    pass


def of_network(cfg: CfgNode, network: Network, name: str) -> Checkpoint:
    """All that predicting needs. `name` says which of the run's networks this is."""
    return {
        "format_version": FORMAT_VERSION,
        "config": cfg.dump(),
        "classes": network.classes.to_coco(),
        "model": network.state_dict(),
        "model_name": name,
        "domains": list(network.domains.names),
        "history": [],
    }


def save(path: Path, checkpoint: Checkpoint) -> None:
    """The file appears whole or not at all, even after a loss of power."""
    with atomic_write(path) as partial, partial.open("wb") as file:
        try:
            torch.save(checkpoint, file)
        except RuntimeError as error:  # how torch passes on a full disk
            raise error.__context__ if isinstance(error.__context__, OSError) else OSError(error)  # noqa: B904
        file.flush()
        os.fsync(file.fileno())


def read(file: str | Path) -> Checkpoint:
    """One of our checkpoints, in the present format. No code stored in the file is run."""
    checkpoint = read_any(file)
    if "format_version" not in checkpoint:
        raise UserError(f"{file}: not a unida_d2 checkpoint; it holds no config and no classes")
    return checkpoint


def read_any(file: str | Path) -> Checkpoint:
    try:
        checkpoint = dict(torch.load(file, map_location="cpu", weights_only=True))
    except UNREADABLE as error:
        raise Damaged(f"{file}: not a PyTorch checkpoint, or a damaged one") from error
    if checkpoint.get("format_version", 0) > FORMAT_VERSION:
        raise UserError(f"{file}: written by a newer unida_d2; upgrade to read it")
    if checkpoint.get("format_version") == 1:
        _from_format_1(checkpoint)
    return checkpoint


def _from_format_1(checkpoint: Checkpoint) -> None:
    """Its runs learnt every target in the shared weights, and kept no scores."""
    config = yaml.safe_load(checkpoint["config"])
    config["UDA"]["MEMORY"] = {"KIND": "none"}
    checkpoint.update(format_version=2, config=yaml.safe_dump(config), domains=[], history=[])


def stored_config(checkpoint: Checkpoint) -> CfgNode:
    """The run's config, for the device that this machine has."""
    cfg = default_config()
    known = dict(flatten(cfg))
    with as_user_error("the checkpoint's config", yaml.YAMLError):
        stored = yaml.safe_load(checkpoint["config"])
    for key, value in flatten(stored):
        # Detectron2's own keys differ between its builds, and other extensions add theirs.
        if key in known or key.startswith(OWN_KEYS):
            set_key(cfg, key, value)
    cfg.MODEL.DEVICE = default_device()
    return cfg


def stored_classes(checkpoint: Checkpoint) -> Classes:
    return Classes.from_coco(checkpoint["classes"])


def stored_targets(checkpoint: Checkpoint) -> dict[str, bool]:
    """The targets that the model was adapted to, and whether each has a memory."""
    if not checkpoint["domains"] and checkpoint["model_name"].startswith("teacher"):  # format 1
        return dict.fromkeys(stored_config(checkpoint).UDA.TARGETS, False)
    specs = read_contents(checkpoint["model"].get("domains.contents"))
    return {
        name: bool(spec) for name, spec in zip(checkpoint["domains"][1:], specs[1:], strict=True)
    }


def load_state(
    file: str | Path, module: torch.nn.Module, state: dict[str, torch.Tensor], domains: list[str]
) -> None:
    """Load weights that fit exactly, or say which do not. `domains` names the memories."""
    for name, part in list(module.named_modules()):
        if isinstance(part, Network):
            part.resize_domains(state, f"{name}." if name else "")
            part.domains.names = domains[: len(part.domains.names)]
    ours = module.state_dict()
    misfits = sorted(ours.keys() ^ state.keys())
    misfits += [key for key in ours if key in state and ours[key].shape != state[key].shape]
    refuse_misfits(file, misfits)
    module.load_state_dict(state)


def refuse_misfits(file: str | Path, keys: list[str]) -> None:
    if keys:
        raise UserError(
            f"{file}: {len(keys)} weights do not fit the configured model, such as {keys[0]}"
        )


def stored_network(file: str, checkpoint: Checkpoint, cfg: CfgNode) -> Network:
    """The network that `cfg` describes, with the checkpoint's classes and weights."""
    cfg = cfg.clone()
    cfg.MODEL.WEIGHTS = file  # so that no pretrained weights are downloaded
    network = build_network(cfg, stored_classes(checkpoint))
    load_state(file, network, checkpoint["model"], checkpoint["domains"])
    return network
