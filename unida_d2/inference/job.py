"""The loop of `unida-d2 predict`: reads, predicts and writes, each in its own thread."""

import logging
import signal
import threading
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from tqdm import tqdm

from ..data.io.parallel import read_ahead
from ..data.io.video import is_video
from ..structures import PanopticLabel
from ..utils.errors import UserError
from .inputs import Input, Item, read_items
from .outputs import Outputs, writing_outputs
from .predictor import Predictor

logger = logging.getLogger(__name__)
_MAX_PIXELS_IN_BACKGROUND = 2**25  # a larger result is written before the next is predicted


def check_output_folder(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} is not a new or empty folder; nothing is overwritten")


@dataclass
class PredictionJob:
    """Predicts on `inputs` and writes the results to `folder`.

    Unreadable files are logged and skipped. SIGTERM and Ctrl-C stop the job after the current
    batch, and a failed write raises an error. In each case the JSON files list what was written,
    and panoptic.json is marked as partial.
    """

    predictor: Predictor
    inputs: Sequence[Input]
    folder: Path
    forms: Collection[str] = ("overlays",)  # any of `outputs.FORMS` and `WRITERS`
    every: int = 1  # the step between the video frames that are used
    batch_size: int | None = None
    compare: bool = False  # whether overlays also show the prediction without a memory

    # Results, which are also valid after `run` has raised an error.
    written: Counter[str | None] = field(default_factory=Counter, init=False)  # items per domain
    problems: list[UserError] = field(default_factory=list, init=False)  # of unreadable files
    stopped_by: signal.Signals | None = field(default=None, init=False)

    def run(self) -> None:
        check_output_folder(self.folder)
        with (
            _deferred_signals() as received,
            writing_outputs(
                self.folder, self.predictor.classes, self.forms, self.inputs
            ) as outputs,
        ):
            self._predict(outputs, received)
            if self.stopped_by:
                outputs.mark_partial(f"stopped by {self.stopped_by.name}")
            if self.problems:
                outputs.mark_partial(f"{len(self.problems)} input files could not be read")

    def _predict(self, outputs: Outputs, received: list[signal.Signals]) -> None:
        def write(
            item: Item, label: PanopticLabel, plain: PanopticLabel | None, domain: str | None
        ) -> None:
            outputs.add(item, label, plain, domain)
            self.written[domain] += 1

        total = None if any(is_video(source.path) for source in self.inputs) else len(self.inputs)
        pending: Future[None] | None = None
        with (
            closing(read_ahead(read_items(self.inputs, self.every, self._report))) as items,
            ThreadPoolExecutor(1) as pool,
            tqdm(desc="predicting", total=total, unit="picture", disable=None) as progress,
        ):
            pictures = ((item, item.picture) for item in items)
            for item, label, domain in self.predictor.stream(pictures, self.batch_size):
                if received:
                    self.stopped_by = received[0]
                    break
                plain = None
                if self.compare:
                    plain = _for_writing(self.predictor.without_memory(item.picture))
                label = _for_writing(label)
                if pending:
                    pending.result()
                pending = pool.submit(write, item, label, plain, domain)
                progress.update()
                if label.ids.numel() > _MAX_PIXELS_IN_BACKGROUND:
                    pending.result()
                del label, plain  # or they would be held while the next ones are made
            if pending:
                pending.result()

    def _report(self, problem: UserError) -> None:
        self.problems.append(problem)
        logger.warning("%s", problem)


def _for_writing(label: PanopticLabel) -> PanopticLabel:
    """Keep on the CPU only what is written, which takes half of the memory or less."""
    return replace(label, ids=label.ids.int(), confidence=None, fallback_classes=None).to("cpu")


@contextmanager
def _deferred_signals() -> Iterator[list[signal.Signals]]:
    """Collect SIGINT and SIGTERM in a list, so that they cannot interrupt a write."""
    received: list[signal.Signals] = []
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if (previous := signal.getsignal(number)) not in (signal.SIG_IGN, None):
                    signal.signal(number, lambda n, _: received.append(signal.Signals(n)))
                    stack.callback(signal.signal, number, previous)
        yield received
