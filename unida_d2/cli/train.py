"""`unida-d2 train` and train_net.py."""

import logging
from argparse import Namespace
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.utils import comm

from ..checkpoint import run_folder
from ..checkpoint.claim import check_unused
from ..config import load_config
from ..engine.evaluate import evaluate
from ..engine.launch import Cluster, run_everywhere
from ..engine.resolve import output_dir
from ..engine.trainer import Trainer
from ..evaluation.results import Results
from ..report.page import FILE as REPORT
from .console import log_to_console, log_to_file
from .imports import import_files
from .out_of_memory import out_of_memory

logger = logging.getLogger(__name__)


def run(args: Namespace) -> None:
    cfg = load_config(args.config_file, args.opts)
    cluster = Cluster(args.num_gpus, args.num_machines, args.machine_rank, args.dist_url)
    run_everywhere(partial(_run_in_process, cfg, args), cluster, cfg.MODEL.DEVICE)


def _run_in_process(cfg: CfgNode, args: Namespace) -> None:
    import_files(args.imports)
    if not args.eval_only:
        with out_of_memory(
            "run fewer images at once with UDA.IMS_PER_PASS 2, or lower INPUT.CROP.SIZE. "
            "--resume goes on from the last checkpoint"
        ):
            train(cfg, args.resume)
        return
    with log_to_console(comm.is_main_process()), out_of_memory("lower INPUT.MIN_SIZE_TEST"):
        evaluate(cfg, args.resume, log_to_file)


def train(cfg: CfgNode, resume: bool = False) -> Results:
    folder, rank = Path(output_dir(cfg)), comm.get_rank()
    with log_to_console(rank == 0):
        if not resume:
            check_unused(folder)
        trainer = Trainer(cfg)
        log = folder / (f"log.txt.rank{rank}" if rank else "log.txt")
        with nullcontext() if trainer.finished else log_to_file(log):
            trainer.resume_or_load(resume)
            _describe(trainer)
            results = trainer.train()
            if rank == 0:
                model = run_folder.find(folder)
                logger.info("The model is %s, and its report %s", model, folder / REPORT)
    return results


def _describe(trainer: Trainer) -> None:
    logger.debug("Config:\n%s", trainer.cfg.dump())
    count = comm.get_world_size()
    devices = f"{count} x " * (count > 1) + trainer.cfg.MODEL.DEVICE
    logger.info("%d classes, on %s, into %s", len(trainer.model.classes), devices, trainer.folder)
    for stage in trainer.stages:
        images = (f"{len(x.records)} {name}" for name, x in stage.streams.items() if x.weight)
        logger.info(
            "  %s: %d steps on %s images", stage.name, len(stage.steps), " and ".join(images)
        )
