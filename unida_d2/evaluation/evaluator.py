"""A panoptic evaluator for Detectron2 that scores in memory and does not need panopticapi."""

import logging
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from detectron2.data import MetadataCatalog
from detectron2.evaluation import COCOPanopticEvaluator
from detectron2.utils import comm
from tabulate import tabulate
from torch import Tensor

from ..data.builtin.protocols import find_protocol
from ..data.catalog import dataset_classes, dataset_has_background, labelled_records
from ..data.formats.base import LEFT_OUT, Record
from ..data.formats.coco.panoptic import read_label
from ..data.io.id_maps import find_runs
from ..structures import UNKNOWN, Classes, PanopticLabel, look_up, resample
from ..utils.errors import UserError, log_once
from .forgetting import format_score
from .matching import scorable_classes, scored_classes, scored_numbers
from .numbering import (
    PANOPTIC_FPN,
    SHARED,
    Segment,
    class_indices,
    has_panoptic_fpn_fields,
    possible_numberings,
)
from .quality import Scores, Tally

logger = logging.getLogger(__name__)

# Where outputs were renumbered for other evaluators, this key holds them in the model's numbers.
MODEL_OUTPUTS = "model_outputs"


@dataclass
class _Progress:
    """What one process has scored since the last reset."""

    tally: Tally  # of the predictions whose numbering is known
    # Of the other predictions: a tally for each numbering that has fitted all of them so far.
    by_numbering: dict[str, Tally]
    like_panoptic_fpn: bool = True  # whether all of their segments had that model's fields
    model_classes: set[Classes] = field(default_factory=set)


class PanopticEvaluator(COCOPanopticEvaluator):
    """Computes PQ, SQ and RQ (overall, for things, stuff and each class), TP, FP, FN and mIoU.

    Classes are matched by name. The model's classes are those in each output's "classes" key, or
    else `classes` (a class table, or the name of the dataset that the model was trained on), or
    else the test set's. Outputs without that key may use any of Detectron2's numberings.

    A class that only one side has is not scored, but its pixels count against a segment that
    spills onto them, unless `protocol` (see `UDA.PROTOCOL`) makes them void. If the test set
    annotates no stuff, its unlabelled pixels count in the same way, as background.
    """

    def __init__(
        self, dataset_name: str, *, classes: Classes | str | None = None, protocol: str = ""
    ) -> None:
        # The stock constructor is skipped: it needs id tables, which many datasets lack.
        self._name, self._protocol = dataset_name, find_protocol(protocol)
        self._true_classes = dataset_classes(dataset_name)
        self._has_background = dataset_has_background(dataset_name)
        records = labelled_records(dataset_name)
        self._by_file = {record["file_name"]: record for record in records}
        by_id = {str(record["image_id"]): record for record in records}
        self._by_id = by_id if len(by_id) == len(records) else {}

        # Tallies cover every scorable class. `evaluate` reports those that the model has.
        self._tallied = scorable_classes(dataset_name, protocol)
        self._isthing = torch.tensor([*(c.isthing for c in self._tallied), True])
        self._from_truth = self._tally_indices(self._true_classes)
        self._from_model: dict[Classes, Tensor] = {}

        self._classes_given, metadata = bool(classes), {}
        if not classes or isinstance(classes, str):
            trained_on = str(classes or dataset_name)
            classes, metadata = dataset_classes(trained_on), vars(MetadataCatalog.get(trained_on))
        self._classes = classes
        self._numberings = possible_numberings(classes, metadata)
        if self._classes_given:
            self._match(classes)
        self.reset()

    def reset(self) -> None:
        count = len(self._tallied)
        self._progress = _Progress(Tally(count), {name: Tally(count) for name in self._numberings})

    def process(self, inputs: Sequence[dict[str, Any]], outputs: Sequence[dict[str, Any]]) -> None:
        for given, output in zip(inputs, outputs, strict=True):
            output = output.get(MODEL_OUTPUTS, output)
            ids, segments = output["panoptic_seg"]
            classes = output.get("classes")
            if segments is None:  # this form has no `isthing`, so it is in a shared numbering
                classes = classes or self._classes
                divisor = MetadataCatalog.get(self._name).get("label_divisor", 1000)
                ids, segments = _decode_label_divisor(ids, divisor)
            truth, ids, counts = self._read_truth(self._record_of(given), ids)
            ids = _segment_rows(ids, segments)
            if classes:
                indices = [int(segment["category_id"]) for segment in segments]
                if not all(0 <= index <= len(classes) for index in indices):
                    raise self._numbering_error("lie outside the expected classes")
                self._progress.tally.add(truth, self._prediction(ids, indices, classes), counts)
            else:
                self._add_in_each_numbering(truth, ids, segments, counts)

    def add(self, record: Record, predicted: PanopticLabel) -> None:
        """Score a label in the model's classes against one of the dataset's records."""
        truth, ids, counts = self._read_truth(record, predicted.ids)
        label = self._prediction(ids, predicted.classes.tolist(), self._classes)
        self._progress.tally.add(truth, label, counts)

    def evaluate(self) -> dict[str, Scores] | None:
        """Return the scores of all processes on the main one, and None on the others."""
        parts: list[_Progress] = comm.all_gather(self._progress)
        sums = torch.stack([part.tally.sums for part in parts]).sum(0) + self._settled_sums(parts)
        if not comm.is_main_process():
            return None
        tables = set().union(*(part.model_classes for part in parts)) or {self._classes}
        known = {c for t in tables for c in scored_classes(self._name, t, self._protocol.name)}
        columns = [index for index, c in enumerate(self._tallied) if c in known]
        scored, total = Classes(self._tallied[index] for index in columns), Tally(len(columns))
        total.sums = sums[:, [*columns, -1]]
        results = OrderedDict(
            panoptic_seg=total.panoptic(scored.names, [c.isthing for c in scored]),
            sem_seg=total.semantic(scored.names),
        )
        logger.debug("%s per class:\n%s", self._name, _class_table(results, scored.names))
        return results

    def _record_of(self, given: dict[str, Any]) -> Record:
        image_id, file = given.get("image_id"), given.get("file_name")
        if record := self._by_id.get(str(image_id)) or self._by_file.get(str(file)):
            return record
        raise UserError(f"{self._name}: no image has the image_id {image_id} or the file {file}")

    def _tally_indices(self, classes: Classes) -> Tensor:
        """Return each class's index in a tally, followed by that of the hidden background."""
        indices = scored_numbers(self._name, classes, self._tallied)
        return torch.tensor([*indices, len(self._tallied)])

    def _match(self, classes: Classes) -> Tensor:
        """Return `_tally_indices` of a model's classes. The first call logs what is scored."""
        if (indices := self._from_model.get(classes)) is None:
            scored = scored_classes(self._name, classes, self._protocol.name)
            said = f"{self._name} is scored on {len(scored)} classes: {', '.join(scored.names)}"
            if left_out := [c.name for c in self._true_classes if c not in scored]:
                said += f"; not on {', '.join(left_out)}"
            if self._has_background:
                said += ". It annotates no stuff, so its unlabelled pixels count as background"
            notable = left_out or self._protocol.name or self._has_background
            log_once(said, logging.INFO if notable else logging.DEBUG)
            indices = self._from_model[classes] = self._tally_indices(classes)
        return indices

    def _read_truth(self, record: Record, ids: Tensor) -> tuple[PanopticLabel, Tensor, Tensor]:
        """Return the truth and `ids` with one pixel per run of both, and each run's length."""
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
        if self._protocol.size:  # count the pixels of each run that remain after resizing
            kept = resample(torch.arange(found.size).view(found.shape), self._protocol.size)
            counts = np.diff(np.searchsorted(np.sort(kept, None), np.append(starts, found.size)))
        unlabelled = truth.ids == UNKNOWN if self._has_background else None
        truth = truth.select(truth.classes != LEFT_OUT)
        truth = replace(truth, classes=self._from_truth[truth.classes]).merge_stuff(self._isthing)
        if self._protocol.void_others:
            truth = truth.select(truth.classes < len(self._tallied))
        if unlabelled is not None:  # the background is a segment of the class that is not scored
            truth = truth.append(torch.tensor([len(self._tallied)]))
            truth = replace(truth, ids=truth.ids.masked_fill(unlabelled, len(truth)))
        return truth, torch.from_numpy(found.take(starts[None])), torch.from_numpy(counts)

    def _prediction(self, ids: Tensor, indices: Sequence[int], classes: Classes) -> PanopticLabel:
        """Return a label in the tally's classes, from each segment's index in `classes`."""
        self._progress.model_classes.add(classes)
        tallied = self._match(classes)[torch.tensor(indices, dtype=torch.int64)]
        return PanopticLabel.of(ids, tallied).merge_stuff(self._isthing)

    def _add_in_each_numbering(
        self, truth: PanopticLabel, ids: Tensor, segments: Sequence[Segment], counts: Tensor
    ) -> None:
        """One image seldom shows which numbering a model uses, so keep every one that fits."""
        progress = self._progress
        progress.like_panoptic_fpn &= all(map(has_panoptic_fpn_fields, segments))
        scored: dict[tuple[int, ...], Tally] = {}
        for name, tally in list(progress.by_numbering.items()):
            indices = class_indices(self._numberings[name], segments)
            if indices is None:
                del progress.by_numbering[name]
                continue
            if indices not in scored:
                scored[indices] = Tally(len(self._tallied))
                scored[indices].add(truth, self._prediction(ids, indices, self._classes), counts)
            tally.sums += scored[indices].sums
        if not progress.by_numbering:
            raise self._numbering_error("fit no numbering of the expected classes")

    def _settled_sums(self, parts: list[_Progress]) -> Tensor:
        """Return the sums under the numbering that the outputs of all processes fit."""
        sums = {
            name: torch.stack([part.by_numbering[name].sums for part in parts]).sum(0)
            for name in self._numberings
            if all(name in part.by_numbering for part in parts)
        }
        if not sums:
            raise self._numbering_error("fit no numbering of the expected classes")
        if PANOPTIC_FPN in sums and all(part.like_panoptic_fpn for part in parts):
            return sums[PANOPTIC_FPN]
        if SHARED in sums and self._classes_given:
            return sums[SHARED]
        first, *others = sums.values()
        if not all(torch.equal(first, other) for other in others):
            raise self._numbering_error(f"could follow {' or '.join(sums)}")
        return first

    def _numbering_error(self, problem: str) -> UserError:
        return UserError(
            f"{self._name}: the predicted category ids {problem}; give PanopticEvaluator "
            "classes=, the model's classes in its own order or the name of its training set"
        )


def _decode_label_divisor(ids: Tensor, divisor: int) -> tuple[Tensor, list[Segment]]:
    """Read Panoptic-DeepLab's output: class * `divisor` + instance per pixel, and -1 for void."""
    values = [value for value in ids.unique().tolist() if value >= 0]
    return ids + 1, [{"id": value + 1, "category_id": value // divisor} for value in values]


def _segment_rows(ids: Tensor, segments: Sequence[Segment]) -> Tensor:
    """Replace each id by its 1-based position in `segments`, and any other id by `UNKNOWN`."""
    listed = [int(segment["id"]) for segment in segments]
    rows = torch.zeros(max([0, int(ids.max()), *listed]) + 2, dtype=torch.int64)
    rows[listed] = torch.arange(1, len(segments) + 1)
    return look_up(rows, ids.masked_fill(ids < 0, len(rows) - 1))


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
