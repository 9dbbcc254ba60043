"""Detectron2's panoptic evaluator, scoring in memory and without panopticapi."""

import logging
from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from detectron2.evaluation import COCOPanopticEvaluator
from detectron2.utils import comm
from tabulate import tabulate
from torch import Tensor

from ..data.builtin.protocols import find_protocol
from ..data.catalog import dataset_classes, labelled_records
from ..data.formats.coco.annotations import Record
from ..data.formats.coco.panoptic import read_label
from ..data.io.id_maps import find_runs
from ..structures import Classes, PanopticLabel, look_up, resample
from ..utils.errors import UserError, log_once
from .forgetting import format_score
from .matching import scored_classes, scored_numbers
from .quality import Scores, Tally

logger = logging.getLogger(__name__)


class PanopticEvaluator(COCOPanopticEvaluator):
    """PQ, SQ and RQ overall, for things and stuff, and per class; TP, FP and FN; and mIoU.

    `classes` are the model's, if they are not the dataset's. Classes on one side only are not
    scored, but their pixels still count against a segment that spills onto them, unless the
    `protocol` (see `UDA.PROTOCOL`) makes them void.
    """

    def __init__(
        self, dataset_name: str, *, classes: Classes | None = None, protocol: str = ""
    ) -> None:
        true_classes = dataset_classes(dataset_name)
        # Not the stock constructor, which needs id tables that `*_separated` sets may lack.
        self._name, self._protocol = dataset_name, find_protocol(protocol)
        self._records = {record["image_id"]: record for record in labelled_records(dataset_name)}
        classes = classes or true_classes
        self._scored = scored_classes(dataset_name, classes, protocol)
        self._isthing = torch.tensor([*(c.isthing for c in self._scored), True])
        self._from_truth, self._from_model = (
            torch.tensor(scored_numbers(dataset_name, table, self._scored))
            for table in (true_classes, classes)
        )
        said = f"{dataset_name} is scored on {len(self._scored)} classes: "
        said += ", ".join(self._scored.names)
        if left_out := [c.name for c in true_classes if c not in self._scored]:
            said += f"; not on {', '.join(left_out)}"
        log_once(said, logging.INFO if left_out or protocol else logging.DEBUG)
        self.reset()

    def reset(self) -> None:
        self._tally = Tally(len(self._scored))

    def process(self, inputs: Sequence[dict[str, Any]], outputs: Sequence[dict[str, Any]]) -> None:
        for given, output in zip(inputs, outputs, strict=True):
            ids, segments = output["panoptic_seg"]
            self._add(self._records[given["image_id"]], ids, partial(_as_label, segments=segments))

    def add(self, record: Record, predicted: PanopticLabel) -> None:
        """Score a label in the model's classes against one of the dataset's records."""
        self._add(record, predicted.ids, partial(PanopticLabel.of, classes=predicted.classes))

    def _add(
        self, record: Record, ids: Tensor, as_label: Callable[[Tensor], PanopticLabel]
    ) -> None:
        """Both labels are cut down to one pixel per run in which neither changes."""
        found = ids.cpu().numpy()
        runs: list[np.ndarray] = []

        def pick(true: np.ndarray) -> np.ndarray:
            if true.shape != found.shape:
                raise UserError(
                    f"{record['pan_seg_file_name']}: its size is {true.shape}, "
                    f"but the prediction's is {found.shape}"
                )
            runs[:] = find_runs(true, found)
            return true.take(runs[0][None])

        truth, (starts, counts) = read_label(record, pick), runs
        predicted = as_label(torch.from_numpy(found.take(starts[None])))
        if self._protocol.size:  # count the pixels that shrinking would leave of each run
            kept = resample(torch.arange(found.size).view(found.shape), self._protocol.size)
            counts = np.diff(np.searchsorted(np.sort(kept, None), np.append(starts, found.size)))
        truth, predicted = (
            PanopticLabel.of(x.ids, numbers[x.classes], crowd=x.crowd).merge_stuff(self._isthing)
            for x, numbers in ((truth, self._from_truth), (predicted, self._from_model))
        )
        if self._protocol.void_others:
            truth = truth.select(truth.classes < len(self._scored))
        self._tally.add(truth, predicted, torch.from_numpy(counts))

    def evaluate(self) -> dict[str, Scores] | None:
        parts = comm.all_gather(self._tally.sums)
        if not comm.is_main_process():
            return None
        total, names = Tally(len(self._scored)), self._scored.names
        total.sums = torch.stack(parts).sum(0)
        results = OrderedDict(
            panoptic_seg=total.panoptic(names, [c.isthing for c in self._scored]),
            sem_seg=total.semantic(names),
        )
        logger.debug("%s per class:\n%s", self._name, _class_table(results, names))
        return results


def _as_label(ids: Tensor, segments: Sequence[dict[str, Any]]) -> PanopticLabel:
    rows = torch.zeros(max([int(ids.max()), *(s["id"] for s in segments)]) + 1, dtype=torch.int64)
    rows[[int(s["id"]) for s in segments]] = torch.arange(1, len(segments) + 1)
    return PanopticLabel.of(look_up(rows, ids), [int(s["category_id"]) for s in segments])


def _class_table(results: dict[str, Scores], names: list[str]) -> str:
    scores = results["panoptic_seg"] | results["sem_seg"]
    shares, counts = ("PQ", "SQ", "RQ", "IoU"), ("TP", "FP", "FN")
    rows = [
        [
            name,
            *(format_score(scores[f"{k}-{name}"]) for k in shares),
            *(scores[f"{k}-{name}"] for k in counts),
        ]
        for name in names
    ]
    return tabulate(rows, ["class", *shares, *counts], disable_numparse=True)
