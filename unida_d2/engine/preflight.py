"""Checks of a run before its first step."""

import logging
from collections.abc import Sequence

import torch
from detectron2.config import CfgNode
from detectron2.utils import comm

from ..config import default_config
from ..config.stock_keys import ignored_keys
from ..data.check.verify import verify_datasets
from ..data.formats.base import Record
from ..data.loading.stages import Stage
from ..data.target_labels import refuse_tested_pictures
from ..evaluation.evaluator import PanopticEvaluator
from ..modeling import Network
from ..utils.errors import UserError
from .adaptation_model import method_classes
from .solver import optimizer_name
from .testing import test_records

logger = logging.getLogger(__name__)


def check_data(cfg: CfgNode, evaluators: Sequence[object], training: bool = True) -> None:
    """Read every file once. `evaluators` are those of `DATASETS.TEST`."""
    pairs = zip(cfg.DATASETS.TEST, evaluators, strict=True)
    tests = [name for name, evaluator in pairs if isinstance(evaluator, PanopticEvaluator)]
    sources, targets = (cfg.DATASETS.TRAIN, cfg.UDA.TARGETS) if training else ((), ())
    labelled = cfg.UDA.TARGET_LABELS
    if comm.is_main_process():
        verify_datasets([*sources, *(labelled if training else ()), *tests], targets)
        if labelled and cfg.DATASETS.TEST:
            refuse_tested_pictures(_records(labelled), _records(cfg.DATASETS.TEST))
    comm.synchronize()


def _records(names: Sequence[str]) -> list[Record]:
    return [record for name in names for record in test_records(name)]


def check_keys(cfg: CfgNode, network: Network) -> None:
    """Name the keys that will have no effect."""
    optimizer = optimizer_name(cfg, network)
    if ignored := ignored_keys(cfg, default_config(), optimizer, network.stock_keys):
        logger.warning(
            "These keys are set, but unida_d2 does not read them: %s", ", ".join(ignored)
        )
    with network.autocast():
        mixed = torch.is_autocast_enabled(network.device.type)
    if cfg.SOLVER.AMP.ENABLED and not mixed:
        logger.warning("SOLVER.AMP.ENABLED: %s has no bfloat16, so float32 is used", network.device)


def check_teacher(cfg: CfgNode, stages: Sequence[Stage], untrained: list[str] | None) -> None:
    """Refuse to make pseudo-labels with an untrained network.

    `untrained` names the parts that `MODEL.WEIGHTS` lacks. It is None if no weights were loaded.
    """
    labels = any(kind.makes_pseudo_labels for kind in method_classes(cfg).values())
    if not (labels and stages[0].target) or untrained == []:
        return
    cause = "without MODEL.WEIGHTS the model is untrained"
    if untrained:
        cause = f"{cfg.MODEL.WEIGHTS} leaves {', '.join(untrained)} untrained"
    advice = "give the source some steps with UDA.SOURCE_ITERS"
    if not cfg.DATASETS.TRAIN:
        advice = "DATASETS.TRAIN is empty, so name a labelled dataset, or a trained model"
    raise UserError(f"{cause}, so it cannot label a target: {advice}")
