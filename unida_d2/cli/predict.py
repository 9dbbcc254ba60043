"""`unida-d2 predict`."""

import logging
from argparse import Namespace
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from tqdm import tqdm

from ..data.io.parallel import read_ahead
from ..data.io.video import is_video
from ..inference.inputs import find_inputs, read_items
from ..inference.outputs import writing_outputs
from ..inference.predictor import Predictor
from ..utils.errors import UserError
from .console import log_to_console

logger = logging.getLogger(__name__)


def run(args: Namespace) -> None:
    with log_to_console():
        inputs = find_inputs(args.images, args.ids_from)
        if args.output.exists() and (not args.output.is_dir() or any(args.output.iterdir())):
            raise UserError(f"{args.output} is not a new or empty folder; nothing is overwritten")
        predictor = Predictor.from_run(args.run, args.device, args.domain, args.precision)
        if args.compare and not predictor.network.domains.memories:
            raise UserError(f"--compare: {args.run} has no memory to leave out")
        problems: list[UserError] = []

        def report(problem: UserError) -> None:
            problems.append(problem)
            logger.warning("%s", problem)

        items = read_ahead(read_items(inputs, args.every, report))
        total = None if any(is_video(source.path) for source in inputs) else len(inputs)
        results = predictor.stream(((item, item.picture) for item in items), args.batch_size)
        forms = [form for form in ("overlays", "semantic", "instances") if getattr(args, form)]
        domains: Counter[str | None] = Counter()
        stopped = None
        # One picture is written while the next is predicted.
        with (
            writing_outputs(args.output, predictor.classes, forms) as outputs,
            ThreadPoolExecutor(1) as pool,
        ):
            written: Future[Any] = pool.submit(int)
            try:
                for item, label, domain in tqdm(
                    results, "predicting", total, unit="picture", disable=None
                ):
                    plain = (
                        predictor.without_memory(item.picture).to("cpu") if args.compare else None
                    )
                    written.result()
                    written = pool.submit(outputs.add, item, label.to("cpu"), plain, domain)
                    domains[domain] += 1
            except KeyboardInterrupt as interrupt:  # what is done is still listed
                stopped = interrupt
            written.result()
        logger.info("Wrote %d predictions to %s", domains.total(), args.output)
        for domain in filter(None, domains):
            logger.info("  %d as in %s", domains[domain], domain)
        if stopped:
            raise stopped
        if problems:
            raise UserError(f"{len(problems)} of {len(inputs)} files could not be read")
