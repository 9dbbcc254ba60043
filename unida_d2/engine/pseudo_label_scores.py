"""Scores a model's pseudo-labels on a labelled set, before and after each stage of HMC."""

from collections import defaultdict
from dataclasses import replace

import torch
from tqdm import tqdm

from ..checkpoint import run_folder
from ..checkpoint.contents import stored_config, stored_network
from ..config import apply_overrides, check_values
from ..data.catalog import labelled_records
from ..data.formats.base import Record
from ..data.loading.samples import TARGET, SampleReader
from ..data.loading.stages import build_stages
from ..data.source import source_classes
from ..evaluation.evaluator import PanopticEvaluator
from ..evaluation.quality import segment_shares
from ..inference.tiles import TileJoiner
from ..methods.self_training import SelfTraining
from ..modeling import Network
from ..structures import UNKNOWN, PanopticLabel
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
    cfg.UDA.TARGETS, cfg.UDA.SOURCE_ITERS, cfg.MODEL.WEIGHTS = (dataset,), 0, file
    apply_overrides(cfg, opts)
    check_values(cfg)
    records, stage = spread(labelled_records(dataset), count), build_stages(cfg)[-1]
    stage = replace(stage, source_statistics=stored.get("source_statistics", {}))
    network = stored_network(file, stored, cfg).eval()
    known = {c.key for c in network.classes}
    if cfg.DATASETS.TRAIN and not {c.key for c in source_classes(cfg)} <= known:
        raise UserError(f"{file}: it was trained on other classes than DATASETS.TRAIN's")
    method = SelfTraining(cfg, network).to(network.device)
    method.start_stage(network, stage)

    evaluators = defaultdict[str, PanopticEvaluator](
        lambda: PanopticEvaluator(dataset, classes=network.classes, protocol=cfg.UDA.PROTOCOL)
    )
    covered = defaultdict[str, float](float)
    for record in tqdm(records, "labelling", leave=False, disable=None):
        for name, label in _labels(network, method, stage.streams[TARGET].reader, record).items():
            evaluators[name].add(record, network.drop_background(label))
            covered[name] += 100 * float((label.ids != UNKNOWN).float().mean()) / len(records)
    rows = {}
    for name, evaluator in evaluators.items():
        tasks = evaluator.evaluate() or {}
        scores = tasks["panoptic_seg"] | tasks["sem_seg"]
        rows[name] = {key: scores[key] for key in ("PQ", "PQ_th", "PQ_st", "mIoU")}
        rows[name] |= {**segment_shares(scores), "coverage": covered[name]}
    return rows


@torch.no_grad()
def _labels(
    network: Network, method: SelfTraining, reader: SampleReader, record: Record
) -> dict[str, PanopticLabel]:
    """Return each row's label at the picture's size. They are made tile by tile, as in training."""
    picture = reader.read(record, labelled=False)
    grid = picture.grid
    domain = network.domain_of(reader.views.whole(grid.size).image(picture.whole.picture))
    joiners = defaultdict[str, TileJoiner](lambda: TileJoiner(grid, network.classes.isthing))
    for index in range(len(grid)):
        sample = reader.uncropped(picture.tile(index))
        with network.use_domain(domain) as memory:
            labels = {"model": network.run([sample.image], memory).predict([grid.tile_size])[0]}
        for name, label in (labels | method.intermediate_labels(sample, domain)).items():
            joiners[name].add(label)
    return {name: joiner.label() for name, joiner in joiners.items()}
