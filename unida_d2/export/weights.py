"""Merges a domain's adapters into the weights, and writes weights for plain Detectron2."""

import pickle
from pathlib import Path
from typing import Any

import torch
import yaml
from detectron2.config import CfgNode, get_cfg

from ..config import flatten
from ..continual.memory import Memory
from ..modeling import Network
from ..utils.errors import UserError
from ..utils.files import atomic_write, write_text


@torch.no_grad()
def merge_adapters(network: Network, domain: str | None) -> Memory | None:
    """Write one domain's adapted weights into `network`, and remove all its memories.

    Return that domain's memory without its adapters, to be passed to `run`.
    """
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
    """Write a .pkl file like those of Detectron2's model zoo, and a stock config beside it."""
    cfg = network.detectron2_config(cfg)
    memory = merge_adapters(network, domain)
    if memory is not None and any(True for _ in memory.heads.parameters()):
        raise UserError(
            f"Detectron2's {cfg.MODEL.META_ARCHITECTURE} cannot hold this memory's head: "
            "train with UDA.MEMORY.LOCAL False UDA.MEMORY.POOLED False, or export to .pth"
        )
    content = network.detectron2_weights() | {"__author__": "unida_d2"}
    with atomic_write(path) as partial:
        partial.write_bytes(pickle.dumps(content))

    defaults = flatten(get_cfg())
    cfg.MODEL.WEIGHTS = str(path)
    changed: dict[str, Any] = {"VERSION": cfg.VERSION}
    for key, value in flatten(cfg).items():
        if key.startswith(("MODEL.", "INPUT.", "TEST.")) and defaults.get(key, value) != value:
            *parents, name = key.split(".")
            node = changed
            for parent in parents:
                node = node.setdefault(parent, {})
            node[name] = value
    changed["MODEL"].pop("DEVICE", None)
    changed["DATASETS"] = {"TEST": ["unida_d2_export"]}  # `DefaultPredictor` needs a name
    write_text(path.with_suffix(".yaml"), yaml.safe_dump(changed))
