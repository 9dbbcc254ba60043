"""`unida-d2 train` and train_net.py."""

import logging
import os
from argparse import Namespace
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.engine import launch
from detectron2.utils import comm

from ..config_file import load_config
from ..data.source import source_classes
from ..data.verify import verify_datasets
from ..engine import checkpoint
from ..engine.scoring import Results, score, write_results
from ..engine.trainer import Trainer
from ..errors import UserError
from ..evaluation.matching import scored_classes
from .console import log_to_console, log_to_file

logger = logging.getLogger(__name__)


def run(args: Namespace) -> None:
    cfg = load_config(args.config_file, args.opts)
    if int(os.getenv("WORLD_SIZE", "1")) > 1:
        raise UserError("torchrun is not supported; use --num-gpus and --num-machines")
    if args.num_gpus * args.num_machines > 1 and args.num_gpus > torch.cuda.device_count():
        raise UserError(f"--num-gpus {args.num_gpus}: this machine has {torch.cuda.device_count()}")
    job = evaluate if args.eval_only else train
    launch(
        job, args.num_gpus, args.num_machines, args.machine_rank, args.dist_url, (cfg, args.resume)
    )


def train(cfg: CfgNode, resume: bool = False) -> Results:
    folder, rank = Path(cfg.OUTPUT_DIR), comm.get_rank()
    with log_to_console(rank == 0):
        if not resume:
            checkpoint.check_unused(folder)
        classes = source_classes(cfg)
        for name in cfg.DATASETS.TEST:
            scored_classes(name, classes, cfg.UDA.PROTOCOL)
        if cfg.MODEL.WEIGHTS and not resume:
            checkpoint.find(cfg.MODEL.WEIGHTS)
        if rank == 0:
            verify_datasets([*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST], cfg.UDA.TARGETS)
        trainer = Trainer(cfg)
        with log_to_file(folder / (f"log.txt.rank{rank}" if rank else "log.txt")):
            trainer.resume_or_load(resume)
            logger.debug("Config:\n%s", trainer.cfg.dump())
            if rank == 0:
                (folder / "config.yaml").write_text(trainer.cfg.dump())
            logger.info("%d classes, on %s, into %s", len(classes), cfg.MODEL.DEVICE, folder)
            for stage in trainer.stages:
                count = len(stage.target_files or stage.source_records)
                logger.info("  %s: %d images, %d steps", stage.name, count, len(stage.steps))
            results = trainer.train()
            logger.info("The model is %s", checkpoint.newest(folder))
    return results


def evaluate(cfg: CfgNode, resume: bool = False) -> Results:
    """Score `MODEL.WEIGHTS`, or `OUTPUT_DIR`'s own model if there are none or with `resume`."""
    folder = Path(cfg.OUTPUT_DIR)
    with log_to_console(comm.is_main_process()):
        if not cfg.DATASETS.TEST:
            raise UserError("DATASETS.TEST is empty: name a labelled dataset to score")
        own = checkpoint.newest(folder)
        file = checkpoint.find(own if own and resume else cfg.MODEL.WEIGHTS or folder)
        stored = checkpoint.read(file)
        network = checkpoint.stored_network(file, stored, cfg)
        verify_datasets(cfg.DATASETS.TEST, ())
        folder.mkdir(parents=True, exist_ok=True)
        with log_to_file(folder / "log.txt"):
            results = score(cfg, network, f"{stored['model_name']} in {file}")
            if comm.is_main_process():
                # A run's results.json stays the record of its own training.
                path = folder / ("results_eval.json" if own else "results.json")
                write_results(results, path)
                logger.info("The results are in %s", path)
    return results
