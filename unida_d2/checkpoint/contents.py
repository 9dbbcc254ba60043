"""Turns a network into a checkpoint's contents, and back."""

from pathlib import Path

import torch
import yaml
from detectron2.config import CfgNode

from ..config import default_config, default_device, flatten
from ..config.values import editable_copy, insert, set_key
from ..continual.domains import read_contents
from ..modeling import Network, build_network
from ..structures import Classes
from ..utils.errors import UserError, as_user_error
from .migrate import FORMAT_VERSION, Checkpoint

# A checkpoint with only these keys predicts and serves as `MODEL.WEIGHTS`, but cannot resume.
MODEL_KEYS = (
    "format_version",
    "config",
    "classes",
    "model",
    "model_name",
    "domains",
    "fingerprints",
    "history",
    "stage",
    "source_statistics",
)


def network_contents(cfg: CfgNode, network: Network, name: str) -> Checkpoint:
    """Return all that predicting needs. `name` says which of the run's networks this is."""
    return {
        "format_version": FORMAT_VERSION,
        "config": cfg.dump(),
        "classes": network.classes.to_coco(),
        "model": network.state_dict(),
        "model_name": name,
        "domains": list(network.domains.names),
        "fingerprints": {},
        "history": [],
    }


def stored_config(checkpoint: Checkpoint) -> CfgNode:
    """Return the run's config, with this machine's device."""
    cfg = default_config()
    known = flatten(cfg)
    with as_user_error("the checkpoint's config", yaml.YAMLError):
        stored = yaml.safe_load(checkpoint["config"])
    for key, value in flatten(stored).items():
        if key in known:
            set_key(cfg, key, value)
        else:  # a key that the user or another extension added
            insert(cfg, key, value)
    cfg.MODEL.DEVICE = default_device()
    return cfg


def stored_classes(checkpoint: Checkpoint) -> Classes:
    return Classes.from_coco(checkpoint["classes"])


def stored_targets(checkpoint: Checkpoint) -> dict[str, bool]:
    """Return the targets that the model was adapted to, and whether each has a memory."""
    if not checkpoint["domains"] and checkpoint["model_name"].startswith("teacher"):  # format 1
        return dict.fromkeys(stored_config(checkpoint).UDA.TARGETS, False)
    specs = read_contents(checkpoint["model"].get("domains.contents"))
    return {
        name: bool(spec) for name, spec in zip(checkpoint["domains"][1:], specs[1:], strict=True)
    }


def stored_network(
    file: str, checkpoint: Checkpoint, cfg: CfgNode, domain: str | None = None
) -> Network:
    """Build the network that `cfg` describes, with the checkpoint's classes and weights.

    `domain` is the one that the caller will ask for. A network of format 1 does not know that it
    was adapted, so it could not refuse the source itself.
    """
    if domain and not checkpoint["domains"] and stored_targets(checkpoint):
        raise UserError(f"{file}: it was adapted in its shared weights, so it has no domains")
    cfg = editable_copy(cfg)
    cfg.MODEL.WEIGHTS = file  # so that no pretrained weights are downloaded
    network = build_network(cfg, stored_classes(checkpoint))
    load_state(file, network, checkpoint["model"], checkpoint["domains"])
    return network


def load_state(
    file: str | Path, module: torch.nn.Module, state: dict[str, torch.Tensor], domains: list[str]
) -> None:
    """Load weights that fit exactly, or say which do not. `domains` names the memories."""
    for name, part in list(module.named_modules()):
        if isinstance(part, Network):
            part.resize_domains(state, f"{name}." if name else "")
            part.domains.names = domains[: len(part.domains.names)]
    ours = module.state_dict()
    mismatched = sorted(ours.keys() ^ state.keys())
    mismatched += [key for key in ours if key in state and ours[key].shape != state[key].shape]
    refuse_mismatched(file, mismatched)
    module.load_state_dict(state)


def refuse_mismatched(file: str | Path, keys: list[str]) -> None:
    if keys:
        raise UserError(
            f"{file}: {len(keys)} weights do not fit the configured model, such as {keys[0]}"
        )
