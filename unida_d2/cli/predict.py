"""`unida-d2 predict`."""

import logging
import signal
from argparse import Namespace

from ..inference.inputs import find_inputs
from ..inference.job import PredictionJob, check_output_folder
from ..inference.outputs import FORMS
from ..inference.predictor import Predictor
from ..utils.errors import UserError
from .console import log_to_console
from .out_of_memory import out_of_memory

logger = logging.getLogger(__name__)


def run(args: Namespace) -> None:
    with log_to_console(), out_of_memory("pass --batch-size 1, or --device cpu"):
        inputs = find_inputs(args.images, args.ids_from)
        check_output_folder(args.output)
        predictor = Predictor.from_run(
            args.run, args.device, args.domain, args.precision, args.tile
        )
        if args.compare and not predictor.network.domains.memories:
            raise UserError(f"--compare: {args.run} has no memory to leave out")
        forms = [form for form in FORMS if getattr(args, form)] + args.formats
        job = PredictionJob(
            predictor, inputs, args.output, forms, args.every, args.batch_size, args.compare
        )
        try:
            job.run()
        except BaseException:
            if job.written:
                _print_summary(job, "stopped by an error")
            raise
        if job.stopped_by:
            _print_summary(job, f"stopped by {job.stopped_by.name}")
            if job.stopped_by == signal.SIGINT:
                raise KeyboardInterrupt
            raise SystemExit(128 + job.stopped_by)
        _print_summary(job, "some files could not be read" if job.problems else None)
        if job.problems:
            raise UserError(f"{len(job.problems)} of {len(inputs)} files could not be read")


def _print_summary(job: PredictionJob, partial_reason: str | None) -> None:
    logger.info("Wrote %d predictions to %s", job.written.total(), job.folder)
    for domain in filter(None, job.written):
        logger.info("  %d as in %s", job.written[domain], domain)
    if partial_reason:
        logger.warning("the output in %s is partial: %s", job.folder, partial_reason)
