"""Scores a model's pseudo-labels on a labelled set, before and after each stage of HMC."""

from collections import defaultdict

import torch
from tqdm import tqdm

from ..checkpoint import run_folder
from ..checkpoint.contents import stored_config, stored_network
from ..config import apply_overrides, check_values
from ..data.catalog import labelled_records
from ..data.loading.samples import TARGET
from ..data.loading.stages import build_stages
from ..data.pairs import read_pair
from ..data.source import source_classes
from ..evaluation.evaluator import PanopticEvaluator
from ..evaluation.quality import segment_shares
from ..methods.self_training import SelfTraining
from ..structures import UNKNOWN
from ..utils.errors import UserError
from ..utils.sequences import spread


def score_labels(
    run: str, dataset: str, count: int, opts: list[str]
) -> dict[str, dict[str, float]]:
    """Return percentages on `count` pictures: for the model's predictions, for the teacher's
    labels, and for those labels after each stage.

    The first two rows are from the same network. The teacher has its own score threshold, and
    labels at the network's input size.
    """
    file, stored = run_folder.read_model(run)
    cfg = stored_config(stored)
    cfg.UDA.TARGETS, cfg.UDA.SOURCE_ITERS = (dataset,), 0
    apply_overrides(cfg, opts)
    check_values(cfg)
    records, stage = spread(labelled_records(dataset), count), build_stages(cfg)[-1]
    network = stored_network(file, stored, cfg).eval()
    if not {c.key for c in source_classes(cfg)} <= {c.key for c in network.classes}:
        raise UserError(f"{file}: it was trained on other classes than DATASETS.TRAIN's")
    method = SelfTraining(cfg, network).to(network.device)
    method.start_stage(network, stage)

    evaluators = defaultdict[str, PanopticEvaluator](
        lambda: PanopticEvaluator(dataset, classes=network.classes, protocol=cfg.UDA.PROTOCOL)
    )
    covered = defaultdict[str, float](float)
    for record in tqdm(records, "labelling", leave=False, disable=None):
        sample, size = stage.streams[TARGET].reader.unlabelled(record), read_pair(record)[1].size
        domain = network.domain_of(sample.image)
        with torch.no_grad(), network.use_domain(domain) as memory:
            labels = {"model": network.run([sample.image], memory).predict([size])[0]}
        labels |= method.intermediate_labels(sample, domain)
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
