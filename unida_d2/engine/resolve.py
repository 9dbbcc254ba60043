"""Fills in what a config leaves open, from the data and from the run's first checkpoint."""

import logging
import os
import secrets
from contextlib import suppress
from dataclasses import dataclass, field

import timm
from detectron2.config import CfgNode
from detectron2.utils import comm

from ..checkpoint.contents import stored_config, stored_targets
from ..checkpoint.migrate import Checkpoint, config_before_migration
from ..checkpoint.run_folder import steps_done
from ..checkpoint.weights import TIMM, order_for_weights, read_weights, weight_classes
from ..config import check_values, flatten
from ..config.load import keys_left_out, was_loaded
from ..config.values import editable_copy, insert, same_value, set_key
from ..continual.policy import default_memory_kind, has_targets_to_keep
from ..data.catalog import dataset_path, datasets_named
from ..data.source import source_classes
from ..methods.base import without_source_methods
from ..structures import Classes
from ..utils.errors import UserError, log_once
from .follow_data import follow_data
from .identity import DataIdentity, identify_data
from .stock_classes import stock_classes

logger = logging.getLogger(__name__)

# The keys that describe a trained model and its input, by their beginnings.
_MODEL_KEYS = (
    "MODEL.",
    "INPUT.",
    "TEST.DETECTIONS_PER_IMAGE",
    "UDA.FIXED_SIZE",
    "UDA.PRECISION",
    "UDA.TILES.SIZE",
    "UDA.TIMM.",
    "UDA.VIT.",
)
SCORING_KEYS = (*_MODEL_KEYS, "UDA.PROTOCOL", "UDA.TEST_DOMAINS")
# These say where a run takes place, so they never come from a checkpoint.
_LOCAL_KEYS = {"MODEL.DEVICE", "MODEL.WEIGHTS", "OUTPUT_DIR", "DATALOADER.NUM_WORKERS"}
_INPUT_KEYS = ("INPUT.FORMAT", "MODEL.PIXEL_MEAN", "MODEL.PIXEL_STD")


@dataclass(frozen=True)
class Resolved:
    cfg: CfgNode
    data: DataIdentity
    changed: list[str] = field(default_factory=list)  # keys set otherwise than in the checkpoint


def output_dir(cfg: CfgNode) -> str:
    return str(os.path.expanduser(cfg.OUTPUT_DIR))


def resolve_config(
    cfg: CfgNode, weights: Checkpoint | None = None, resumed: Checkpoint | None = None
) -> Resolved:
    """Return a copy of `cfg` with nothing left to decide, and the identity of its datasets.

    `weights` are the contents of `MODEL.WEIGHTS`, and `resumed` those of the checkpoint that the
    run continues from. A resumed run takes every key that the user left out from its checkpoint.
    """
    check_values(cfg)
    if resumed:
        cfg, changed = _resumed_config(cfg, resumed)
        data = identify_data(cfg, resumed, resuming=True)
        _resolve_test_domains(cfg, data, resumed)
        return Resolved(cfg, data, changed)
    cfg = resolve_model(cfg, weights or {}, _MODEL_KEYS)
    start = weights if weights and "format_version" in weights else None
    has_sizes = start is not None
    if start and order_for_weights(Classes.from_coco(cfg.UDA.CLASSES), start) is None:
        start = None  # the model starts anew with other classes
    if cfg.UDA.TARGETS and not cfg.DATASETS.TRAIN:
        _leave_out_source(cfg)
    data = identify_data(cfg, start)
    _resolve_test_domains(cfg, data, start)
    _resolve_memory(cfg, list(data.domains.values()), stored_targets(start) if start else {})
    follow_data(cfg, has_sizes)
    if cfg.SEED < 0:
        cfg.SEED = comm.all_gather(secrets.randbits(31))[0]
    return Resolved(cfg, data)


def resolve_model(cfg: CfgNode, weights: Checkpoint, keys: tuple[str, ...]) -> CfgNode:
    """Return a copy of `cfg` that fits `weights`: their `keys`, and their order of classes."""
    cfg, name = editable_copy(cfg), cfg.MODEL.WEIGHTS
    if "format_version" in weights:
        stored = flatten(stored_config(weights))
        taken = {key: value for key, value in stored.items() if key.startswith(keys)}
        automatic = {"UDA.TILES.SIZE"} if cfg.UDA.TILES.SIZE == -1 else set()
        changed = _take_stored(cfg, taken, name, automatic)
        if changed:
            log_once(f"{name} was trained with {_describe(changed, stored)}", logging.WARNING)
    elif name.startswith(TIMM):
        _take_timm_input(cfg, name)
    cfg.OUTPUT_DIR = output_dir(cfg)
    _make_paths_absolute(cfg)
    listed, classes = Classes.from_coco(cfg.UDA.CLASSES), None
    if not cfg.DATASETS.TRAIN:
        classes = weight_classes(weights) or listed or stock_classes(cfg, weights)
    if not classes:
        classes = source_classes(cfg)
        classes = classes.ordered_like(listed) or classes
    cfg.UDA.CLASSES = (order_for_weights(classes, weights) or classes).to_coco()
    check_values(cfg)
    return cfg


def _make_paths_absolute(cfg: CfgNode) -> None:
    cfg.DATASETS.TRAIN = tuple(map(dataset_path, cfg.DATASETS.TRAIN))
    cfg.UDA.TARGET_LABELS = tuple(map(dataset_path, cfg.UDA.TARGET_LABELS))


def _leave_out_source(cfg: CfgNode) -> None:
    log_once(f"DATASETS.TRAIN is empty, so {cfg.MODEL.WEIGHTS} adapts without its source")
    cfg.UDA.METHODS = without_source_methods(cfg)
    cfg.UDA.SOURCE_ITERS = max(cfg.UDA.SOURCE_ITERS, 0)


def fit_to_weights(cfg: CfgNode) -> CfgNode:
    """Apply `resolve_model` to a config that no run has resolved, if its weights are at hand."""
    if cfg.UDA.CLASSES or not os.path.exists(os.path.expanduser(cfg.MODEL.WEIGHTS)):
        return cfg
    weights = read_weights(cfg.MODEL.WEIGHTS)
    return resolve_model(cfg, weights, SCORING_KEYS) if weight_classes(weights) else cfg


def _resumed_config(cfg: CfgNode, resumed: Checkpoint) -> tuple[CfgNode, list[str]]:
    cfg, stored = editable_copy(cfg), stored_config(resumed)
    given = flatten(cfg)
    # A value that meant something else in an earlier release keeps that meaning in its run.
    written = config_before_migration(resumed)
    unchanged = {key for key, value in written.items() if same_value(given.get(key), value)}
    automatic = {
        "SEED": -1,
        "UDA.MEMORY.KIND": "auto",
        "UDA.SOURCE_ITERS": -1,
        "UDA.TILES.SIZE": -1,
    }
    unchanged |= {key for key, value in automatic.items() if given[key] == value}
    if not stored.DATASETS.TRAIN and same_value(without_source_methods(cfg), stored.UDA.METHODS):
        unchanged.add("UDA.METHODS")
    unchanged |= {"SOLVER.LR_SCHEDULER_NAME", "UDA.CLASSES"}
    changed = _take_stored(cfg, flatten(stored), "the checkpoint", unchanged)
    cfg.OUTPUT_DIR, cfg.MODEL.WEIGHTS = output_dir(cfg), stored.MODEL.WEIGHTS
    paths = resumed.get("trainer", {}).get("paths", {})
    for node, key in ((cfg.UDA, "TARGETS"), (cfg.DATASETS, "TEST")):
        node[key] = tuple(_found_from_here(name, paths) for name in node[key])
    _make_paths_absolute(cfg)
    return cfg, changed


def _found_from_here(name: str, paths: dict[str, str]) -> str:
    """Return a dataset's stored full path, if its name leads nowhere from this working folder."""
    with suppress(UserError):
        if datasets_named(name):
            return name
    return paths.get(name, name)


def _take_stored(
    cfg: CfgNode, stored: dict[str, object], origin: str, also: set[str] | None = None
) -> list[str]:
    """Give the keys that the user left out their stored values. Return the others that differ."""
    given, open_keys = flatten(cfg), keys_left_out(cfg) | (also or set())
    for key in stored.keys() - given.keys():
        insert(cfg, key, stored[key])
    differing = [k for k in stored if k in given and not same_value(given[k], stored[k])]
    differing = [key for key in differing if key not in _LOCAL_KEYS]
    taken = [key for key in differing if key in open_keys]
    for key in taken:
        set_key(cfg, key, stored[key])
    if shown := [key for key in taken if key != "UDA.CLASSES"]:
        # In a config that `load_config` did not make, the user may have set a key to its default.
        level = logging.INFO if was_loaded(cfg) else logging.WARNING
        log_once(f"From {origin}: {_describe(shown, stored)}", level)
    return [key for key in differing if key not in open_keys]


def _describe(keys: list[str], values: dict[str, object]) -> str:
    return ", ".join(f"{key} {values[key]!r}" for key in keys)


def _take_timm_input(cfg: CfgNode, name: str) -> None:
    """Use the input normalisation that timm's weights were trained with."""
    if (pretrained := timm.get_pretrained_cfg(name.removeprefix(TIMM))) is None:
        return
    mean, std = ([round(255 * x, 3) for x in each] for each in (pretrained.mean, pretrained.std))
    wanted: dict[str, object] = dict(zip(_INPUT_KEYS, ("RGB", mean, std), strict=True))
    if changed := _take_stored(cfg, wanted, name):
        log_once(f"{name} was trained with {_describe(changed, wanted)}", logging.WARNING)


def _resolve_test_domains(cfg: CfgNode, data: DataIdentity, start: Checkpoint | None) -> None:
    """Keep the domains that the start model's run stated, and use the model's names for targets."""
    earlier = stored_config(start).UDA.TEST_DOMAINS if start else ()
    stated = {str(name): str(domain) for name, domain in (*earlier, *cfg.UDA.TEST_DOMAINS)}
    cfg.UDA.TEST_DOMAINS = tuple([name, data.domains.get(x, x)] for name, x in stated.items())


def _resolve_memory(cfg: CfgNode, targets: list[str], earlier_targets: dict[str, bool]) -> None:
    uda = cfg.UDA
    if uda.MEMORY.KIND == "auto":
        uda.MEMORY.KIND = default_memory_kind(targets if uda.METHODS else [], earlier_targets)
    if targets and uda.SOURCE_ITERS < 0 and has_targets_to_keep(targets, earlier_targets):
        uda.SOURCE_ITERS = 0  # source steps would change the weights that earlier targets use
    if any(earlier_targets.values()) and (uda.SOURCE_ITERS or not targets):
        logger.warning("Training on the source changes the weights that the model's memories adapt")


def check_resumable(file: str, stored: Checkpoint, resolved: Resolved) -> None:
    """Refuse other data, another seed or other stages. Name any other key that has changed."""
    cfg, advice = resolved.cfg, "start a new run with this file as MODEL.WEIGHTS"
    if "trainer" not in stored:
        raise UserError(f"{file}: it holds only weights; {advice}")
    old, done = flatten(stored_config(stored)), steps_done(stored)
    if done > cfg.SOLVER.MAX_ITER:
        raise UserError(f"{file}: it has taken {done} steps, which is more than SOLVER.MAX_ITER")
    digests = stored["trainer"].get("data")
    if digests is None:  # an earlier format, which knew its data by name alone
        old["DATASETS.TRAIN"] = tuple(map(dataset_path, old["DATASETS.TRAIN"]))
        same_data = {k: same_value(old[k], flatten(cfg)[k]) for k in resolved.data.digests}
    else:
        new = resolved.data.digests
        same_data = {key: digests.get(key) == new.get(key) for key in digests | new}
    for key in (key for key, same in same_data.items() if not same):
        raise UserError(f"{file}: cannot resume, since the files of {key} have changed; {advice}")
    fixed = {"SEED", "UDA.SOLVER.OPTIMIZER", "UDA.METHODS", "UDA.PROTOCOL", *_INPUT_KEYS}
    if cfg.UDA.TARGETS:
        fixed |= {"UDA.HMC.STAGES", "UDA.SOURCE_ITERS", "UDA.SOURCE_SHARE", "UDA.MEMORY.KIND"}
        if cfg.UDA.SOURCE_ITERS < 0 or len(cfg.UDA.TARGETS) > 1:
            fixed.add("SOLVER.MAX_ITER")
    for key in (key for key in resolved.changed if key in fixed):
        raise UserError(f"{file}: cannot resume with another {key} than {old[key]}; {advice}")
    if changed := [key for key in resolved.changed if key not in (*same_data, "UDA.TEST_DOMAINS")]:
        logger.warning("Until now this run had %s", _describe(changed, old))
