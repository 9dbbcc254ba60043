"""Checkpoint files. docs/configuration.md describes their format."""

import os
import pickle
from pathlib import Path
from typing import Any

import torch
import yaml
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import CfgNode
from detectron2.utils.file_io import PathManager

from ..compat import quiet_iopath
from ..config import default_device
from ..config_file import default_config, flatten, set_key
from ..data.classes import Classes
from ..errors import UserError, blame
from ..modeling.network import Network, build_network

FORMAT_VERSION = 1
FINAL = "model_final.pth"
LAST = "last_checkpoint"  # holds the newest checkpoint's name, as in Detectron2

Checkpoint = dict[str, Any]
_UNREADABLE = (
    OSError,
    RuntimeError,
    EOFError,
    KeyError,
    IndexError,
    ValueError,
    pickle.UnpicklingError,
)


def save(path: Path, cfg: CfgNode, network: Network, name: str, training: Checkpoint) -> None:
    """Store `network`, which is the run's `name`, and the `training` state to resume from."""
    checkpoint = {
        "format_version": FORMAT_VERSION,
        "config": cfg.dump(),
        "classes": network.classes.to_coco(),
        "model": network.state_dict(),
        "model_name": name,
        "training": training,
    }
    partial = path.with_name(f".{path.name}.partial")
    try:
        with blame(f"cannot write {path}", OSError, RuntimeError):
            torch.save(checkpoint, partial)
            os.replace(partial, path)
            partial.write_text(path.name)
            os.replace(partial, path.with_name(LAST))
    finally:
        partial.unlink(missing_ok=True)


def newest(folder: Path) -> Path | None:
    """A run's last checkpoint, if it has one."""
    if (folder / LAST).is_file():
        return folder / (folder / LAST).read_text().strip()
    return folder / FINAL if (folder / FINAL).is_file() else None


def check_unused(folder: Path) -> None:
    if newest(folder):
        raise UserError(f"{folder} already holds a run: pass --resume, or set another OUTPUT_DIR")


def find(run: str | Path) -> str:
    """The file that a RUN or `MODEL.WEIGHTS` stands for: a run's folder, a file or an address."""
    with blame(run, OSError, AssertionError), quiet_iopath():
        path: Path | None = Path(PathManager.get_local_path(os.path.expanduser(run)))
    if path and path.is_dir():
        path = newest(path)
    if path is None or not path.is_file():
        raise UserError(f"{run}: no such checkpoint, or folder with one")
    return str(path)


def read(file: str | Path) -> Checkpoint:
    """One of our checkpoints. No code stored in the file is run."""
    checkpoint = _read_any(file)
    if "format_version" not in checkpoint:
        raise UserError(f"{file}: not a unida_d2 checkpoint; it holds no config and no classes")
    return checkpoint


def _read_any(file: str | Path) -> Checkpoint:
    try:
        checkpoint = dict(torch.load(file, map_location="cpu", weights_only=True))
    except (*_UNREADABLE, TypeError) as error:
        raise UserError(f"{file}: not a PyTorch checkpoint, or a damaged one") from error
    if checkpoint.get("format_version", 0) > FORMAT_VERSION:
        raise UserError(f"{file}: written by a newer unida_d2; upgrade to read it")
    return checkpoint


def stored_config(checkpoint: Checkpoint) -> CfgNode:
    """The run's config, for the device that this machine has."""
    cfg = default_config()
    known = dict(flatten(cfg))
    for key, value in flatten(yaml.safe_load(checkpoint["config"])):
        # Detectron2's own keys differ between its builds, and other extensions add theirs.
        if key in known or key.startswith(("UDA.", "MODEL.UNIDAFORMER.")):
            set_key(cfg, key, value)
    cfg.MODEL.DEVICE = default_device()
    return cfg


def stored_classes(checkpoint: Checkpoint) -> Classes:
    return Classes.from_coco(checkpoint["classes"])


def check_classes(file: str | Path, checkpoint: Checkpoint, classes: Classes) -> None:
    if not (stored := stored_classes(checkpoint)).same_as(classes):
        raise UserError(
            f"{file}: it was trained on other classes ({', '.join(stored.names)}) than those of "
            f"DATASETS.TRAIN ({', '.join(classes.names)})"
        )


def check_resumable(file: Path, checkpoint: Checkpoint, cfg: CfgNode) -> None:
    """A stage's start is not repeated, so a resumed run must keep the stages that it has begun."""
    stored, ours = dict(flatten(stored_config(checkpoint))), dict(flatten(cfg))
    keys = ["UDA.TARGETS"]
    if cfg.UDA.TARGETS:
        keys += ["UDA.METHODS", "UDA.HMC.STAGES", "UDA.SOURCE_ITERS", "UDA.SOURCE_SHARE"]
        if cfg.UDA.SOURCE_ITERS < 0 or len(cfg.UDA.TARGETS) > 1:
            keys.append("SOLVER.MAX_ITER")
    for key in keys:
        if yaml.safe_dump(stored[key]) != yaml.safe_dump(ours[key]):
            raise UserError(
                f"{file}: cannot resume with another {key} than {stored[key]}; "
                "start a new run with this file as MODEL.WEIGHTS"
            )


def load_state(file: str | Path, module: torch.nn.Module, state: dict[str, torch.Tensor]) -> None:
    """Load weights that fit exactly, or say which do not."""
    ours = module.state_dict()
    misfits = sorted(ours.keys() ^ state.keys())
    misfits += [key for key in ours if key in state and ours[key].shape != state[key].shape]
    if misfits:
        raise UserError(
            f"{file}: {len(misfits)} weights do not fit the configured model, such as {misfits[0]}"
        )
    module.load_state_dict(state)


def stored_network(file: str, checkpoint: Checkpoint, cfg: CfgNode) -> Network:
    """The network that `cfg` describes, with the checkpoint's classes and weights."""
    cfg = cfg.clone()
    cfg.MODEL.WEIGHTS = file  # so that no pretrained weights are downloaded
    network = build_network(cfg, stored_classes(checkpoint))
    load_state(file, network, checkpoint["model"])
    return network


def load_weights(weights: str, network: Network) -> None:
    """`MODEL.WEIGHTS`: one of our checkpoints, or a Detectron2 file with at least the backbone."""
    file = find(weights)
    checkpoint = {} if file.endswith(".pkl") else _read_any(file)
    if "format_version" in checkpoint:
        check_classes(file, checkpoint, network.classes)
        load_state(file, network, checkpoint["model"])
        return
    # Detectron2's loader only warns of what does not fit, so it is asked what it left out.
    loader = DetectionCheckpointer(network)
    with blame(file, *_UNREADABLE), quiet_iopath():
        report = loader._load_model(loader._load_file(file))
    left_out = {*report.missing_keys, *(key for key, *_ in report.incorrect_shapes)}
    if misfits := [k for k, _ in network.backbone.named_parameters("backbone") if k in left_out]:
        raise UserError(
            f"{file}: it lacks {len(misfits)} of the backbone's weights, such as {misfits[0]}"
        )
    loader._log_incompatible_keys(report)
