"""`unida-d2 labels`."""

from argparse import Namespace
from collections import defaultdict

import torch
from tabulate import tabulate
from tqdm import tqdm

from ..checkpoint import file as checkpoint
from ..checkpoint import run_folder
from ..config.defaults import check_values
from ..config.load import apply_overrides
from ..data.catalog import labelled_records
from ..data.formats.coco.panoptic import read_label
from ..data.loading.sampling import spread
from ..data.loading.stages import build_stages
from ..evaluation.evaluator import PanopticEvaluator
from ..evaluation.quality import segment_shares
from ..methods.self_training.method import SelfTraining
from ..structures import UNKNOWN
from ..utils.errors import UserError
from .console import log_to_console


def run(args: Namespace) -> None:
    with log_to_console():
        rows = score_labels(args.run, args.dataset, args.images, args.opts)
    print(tabulate([{"label": name, **row} for name, row in rows.items()], "keys", floatfmt=".1f"))


def score_labels(
    run: str, dataset: str, count: int, opts: list[str]
) -> dict[str, dict[str, float]]:
    """Percentages for the teacher's labels of `count` pictures, and after each stage of HMC."""
    file = run_folder.find(run)
    stored = checkpoint.read(file)
    cfg = checkpoint.stored_config(stored)
    cfg.UDA.TARGETS, cfg.UDA.SOURCE_ITERS = (dataset,), 0
    apply_overrides(cfg, opts)
    check_values(cfg)
    records, stage = spread(labelled_records(dataset), count), build_stages(cfg)[-1]
    network = checkpoint.stored_network(file, stored, cfg).eval()
    if not stage.reader.classes.same_as(network.classes):
        raise UserError(f"{file}: it was trained on other classes than DATASETS.TRAIN's")
    method = SelfTraining(cfg, network).to(network.device)
    method.start_stage(network, stage)

    evaluators = defaultdict[str, PanopticEvaluator](
        lambda: PanopticEvaluator(dataset, classes=network.classes, protocol=cfg.UDA.PROTOCOL)
    )
    covered = defaultdict[str, float](float)
    for record in tqdm(records, "labelling", leave=False, disable=None):
        sample, size = stage.reader.target(record["file_name"]), read_label(record).size
        with torch.no_grad():
            labels = method.intermediate_labels(sample, network.domain_of(sample.teacher_image))
        for name, label in labels.items():
            evaluators[name].add(record, network.drop_background(label).resized(size))
            covered[name] += 100 * float((label.ids != UNKNOWN).float().mean()) / len(records)
    rows = {}
    for name, evaluator in evaluators.items():
        tasks = evaluator.evaluate() or {}
        scores = tasks["panoptic_seg"] | tasks["sem_seg"]
        rows[name] = {key: scores[key] for key in ("PQ", "PQ_th", "PQ_st", "mIoU")}
        rows[name] |= {**segment_shares(scores), "coverage": covered[name]}
    return rows
