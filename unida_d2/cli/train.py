"""`unida-d2 train` and train_net.py."""

import logging
from argparse import Namespace
from functools import partial
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.utils import comm

from ..checkpoint import file as checkpoint
from ..checkpoint import run_folder
from ..checkpoint.weights import TIMM, load_weights, read_weights
from ..config.load import load_config
from ..data.check.verify import verify_datasets
from ..data.source import source_classes
from ..engine.launch import Cluster, run_everywhere
from ..engine.scoring import Results, score, write_results
from ..engine.trainer import Trainer
from ..evaluation.matching import scored_classes
from ..modeling import Network, build_network
from ..report.page import FILE as REPORT
from ..utils.errors import UserError
from .console import log_to_console, log_to_file

logger = logging.getLogger(__name__)


def run(args: Namespace) -> None:
    cfg = load_config(args.config_file, args.opts)
    cluster = Cluster(args.num_gpus, args.num_machines, args.machine_rank, args.dist_url)
    job = partial(evaluate if args.eval_only else train, cfg, args.resume)
    run_everywhere(job, cluster, cfg.MODEL.DEVICE)


def train(cfg: CfgNode, resume: bool = False) -> Results:
    folder, rank = Path(cfg.OUTPUT_DIR), comm.get_rank()
    with log_to_console(rank == 0):
        if not resume:
            run_folder.check_unused(folder)
        classes = source_classes(cfg)
        for name in cfg.DATASETS.TEST:
            scored_classes(name, classes, cfg.UDA.PROTOCOL)
        if cfg.MODEL.WEIGHTS and not resume and not cfg.MODEL.WEIGHTS.startswith(TIMM):
            run_folder.find(cfg.MODEL.WEIGHTS)
        if rank == 0:
            verify_datasets([*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST], cfg.UDA.TARGETS)
        comm.synchronize()
        trainer = Trainer(cfg)
        with log_to_file(folder / (f"log.txt.rank{rank}" if rank else "log.txt")):
            trainer.resume_or_load(resume)
            logger.debug("Config:\n%s", trainer.cfg.dump())
            devices = f"{comm.get_world_size()} x " * (comm.get_world_size() > 1) + cfg.MODEL.DEVICE
            logger.info("%d classes, on %s, into %s", len(classes), devices, folder)
            for stage in trainer.stages:
                count = len(stage.target_files or stage.source_records)
                logger.info("  %s: %d images, %d steps", stage.name, count, len(stage.steps))
            results = trainer.train()
            if rank == 0:
                logger.info(
                    "The model is %s, and its report %s", run_folder.find(folder), folder / REPORT
                )
    return results


def evaluate(cfg: CfgNode, resume: bool = False) -> Results:
    """Score `MODEL.WEIGHTS`, or `OUTPUT_DIR`'s own model if there are none or with `resume`."""
    folder = Path(cfg.OUTPUT_DIR)
    with log_to_console(comm.is_main_process()):
        if not cfg.DATASETS.TEST:
            raise UserError("DATASETS.TEST is empty: name a labelled dataset to score")
        own = run_folder.checkpoints(folder)
        file = run_folder.find(folder if own and resume else cfg.MODEL.WEIGHTS or folder)
        name, network = _trained_network(cfg, file)
        verify_datasets(cfg.DATASETS.TEST, ())
        folder.mkdir(parents=True, exist_ok=True)
        with log_to_file(folder / "log.txt"):
            results = score(cfg, network, f"{name} in {file}")
            if comm.is_main_process():
                # A run's results.json stays the record of its own training.
                path = folder / ("results_eval.json" if own else "results.json")
                write_results(results, path)
                logger.info("The results are in %s", path)
    return results


def _trained_network(cfg: CfgNode, file: str) -> tuple[str, Network]:
    """A Detectron2 file does not name its classes, so they are taken to be the source's."""
    stored = read_weights(file)
    if "format_version" in stored:
        return stored["model_name"], checkpoint.stored_network(file, stored, cfg)
    network = build_network(cfg, source_classes(cfg))
    if untrained := load_weights(file, network):
        raise UserError(f"{file}: it cannot be scored, having no weights for {untrained[0]}")
    return "model", network
