"""Weights alone: for this package, or for Detectron2 without it."""

import pickle
from pathlib import Path
from typing import Any

import torch
import yaml
from detectron2.config import CfgNode, get_cfg

from ..config.load import flatten
from ..continual.memory import Memory
from ..modeling import Network
from ..modeling.wrappers.panoptic_fpn import PanopticFPNNetwork, with_class_counts
from ..utils.errors import UserError
from ..utils.files import atomic_write, write_text


@torch.no_grad()
def merge_adapters(network: Network, domain: str | None) -> Memory | None:
    """Make `network` that of one domain, for good. It returns the memory to pass to `run`."""
    domains = network.domains
    if domain is None and domains.memories:
        raise UserError(
            f"this model has a memory per target: give --domain, one of {', '.join(domains.names)}"
        )
    domain = domain and domains.named(domain)
    memory, shared = domains.memory(domain), network.shared_weights()
    for name, weight in network.adapted_weights(domain).items():
        shared[name].copy_(weight)
    network.resize_domains({})
    if memory:
        memory.adapters.clear()
    return memory


def write_for_detectron2(cfg: CfgNode, network: Network, domain: str | None, path: Path) -> None:
    """A .pkl as in Detectron2's model zoo, and beside it a config with none of our keys."""
    if not isinstance(network, PanopticFPNNetwork):
        raise UserError(f"Detectron2 has no {cfg.MODEL.META_ARCHITECTURE}: export to .onnx or .pth")
    memory = merge_adapters(network, domain)
    if memory is not None and any(True for _ in memory.heads.parameters()):
        raise UserError(
            "Detectron2's PanopticFPN has no place for this memory's head: train with "
            "UDA.MEMORY.LOCAL False UDA.MEMORY.POOLED False, or export to .pth"
        )
    classes = network.classes
    stuff = [c.name for c in classes if not c.isthing] or ["background"]
    content = {
        "model": {key: value.contiguous().numpy() for key, value in network.state_dict().items()},
        "__author__": "unida_d2",
        "thing_classes": [c.name for c in classes if c.isthing],
        "stuff_classes": ["things", *stuff],
    }
    with atomic_write(path) as partial:
        partial.write_bytes(pickle.dumps(content))

    cfg, usual = with_class_counts(cfg, classes), dict(flatten(get_cfg()))
    cfg.MODEL.WEIGHTS = str(path)
    changed: dict[str, Any] = {"VERSION": cfg.VERSION}
    for key, value in flatten(cfg):
        if key.startswith(("MODEL.", "INPUT.", "TEST.")) and usual.get(key, value) != value:
            *parents, name = key.split(".")
            node = changed
            for parent in parents:
                node = node.setdefault(parent, {})
            node[name] = value
    changed["MODEL"].pop("DEVICE", None)
    changed["DATASETS"] = {"TEST": ["unida_d2_export"]}  # `DefaultPredictor` wants a name
    write_text(path.with_suffix(".yaml"), yaml.safe_dump(changed))
