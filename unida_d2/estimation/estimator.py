"""Calibrates a model on degraded source pictures, and estimates its PQ on other pictures."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from detectron2.config import CfgNode
from torch import Tensor
from tqdm import tqdm

from ..continual.domains import SOURCE
from ..data.annotations import SegmentCounts
from ..data.formats.base import Record
from ..data.loading.augmentation import Views
from ..data.loading.samples import SampleReader
from ..data.source import source_records, training_records
from ..evaluation.estimate import Estimate, class_margin, margin
from ..inference.predictor import Predictor
from ..modeling import Network
from ..utils.errors import UserError, log_once
from .calibration import Calibration, weights_digest
from .degradations import SEVERITIES, degrade
from .formula import Formula, fit_formula
from .frozen_classifier import FrozenEncoder, fit_classifier, load_encoder
from .pictures import Picture, read_pictures
from .signals import Observation, Signals, measure, true_quality
from .views import predict_views

MAX_PICTURES = 64  # of a larger set, this many evenly spaced ones are looked at
_SOURCE_PICTURES = 24
_LEAST_SOURCE_QUALITY = 0.01
_WIDEST_MARGIN = 25


@dataclass(frozen=True)
class SourceScores:
    """What a calibration is fitted to. There is a group of pictures for each severity."""

    groups: list[Signals]
    truths: list[Tensor]  # each class's PQ in each group
    frequencies: list[float]
    classifier: Tensor | None


class Estimator:
    """It belongs to a network's present weights, and expects the network in eval mode."""

    def __init__(
        self, cfg: CfgNode, network: Network, calibrations: Sequence[Calibration] = ()
    ) -> None:
        """`calibrations` are stored ones, of this model or of those that it descends from."""
        self.cfg, self.network, self.classes = cfg, network, network.classes
        self.predictor, self.reader = (
            Predictor(cfg, network),
            SampleReader(Views(cfg), self.classes),
        )
        self.calibrations = list(calibrations)
        self.digest = weights_digest(network.state_dict())

    @cached_property
    def encoder(self) -> FrozenEncoder | None:
        return load_encoder(self.cfg)

    def estimate(self, files: Sequence[str], count: int = MAX_PICTURES) -> Estimate:
        """Estimate PQ on up to `count` of the pictures. An unreadable one is skipped."""
        problems: list[UserError] = []
        records = [{"file_name": file} for file in files]
        pictures = list(read_pictures(self.reader, records, count, problems.append))
        if not pictures:
            raise problems[0] if problems else UserError("there is no picture to estimate PQ on")
        for problem in problems:
            log_once(f"{problem}; skipped", logging.WARNING)
        domain = self.usual_domain(pictures)
        try:
            calibration = self.calibration(domain)
        except UserError as problem:
            return Estimate(None, note=f"it has no calibration, and cannot make one: {problem}")
        if calibration.source_quality < _LEAST_SOURCE_QUALITY:
            note = "the model matches next to nothing even on its source"
            return Estimate(0.0, margin(0, len(pictures), 0), note, len(pictures))
        weights = None if calibration.classifier is None else torch.tensor(calibration.classifier)
        seen = self.observe(pictures, "estimating", with_features=weights is not None)
        signals = measure(seen, len(self.classes), weights)
        borrowed = not self._is_own(calibration, domain)
        return to_estimate(
            signals, calibration.formula, calibration.frequencies, self.classes.names, borrowed
        )

    def usual_domain(self, pictures: Sequence[Picture]) -> str | None:
        """Return the domain whose memory most of the pictures get, or None without memories."""
        return Counter(self.predictor.domain_of(x.image) for x in pictures).most_common(1)[0][0]

    def calibration(self, domain: str | None) -> Calibration:
        """Return a stored one, else a new one, and without the source that of an earlier model."""
        keys = [category.key for category in self.classes]
        usable = [
            x
            for x in self.calibrations
            if x.classes == keys
            and (x.encoder is None or (self.encoder and x.encoder == self.encoder.name))
        ]
        if own := [x for x in usable if self._is_own(x, domain)]:
            return own[-1]
        try:
            scores = self.score_source(domain)
        except UserError:
            if usable:
                return usable[-1]
            raise
        made = Calibration(
            self.digest,
            self._memory(domain),
            keys,
            scores.frequencies,
            float(scores.truths[0].nanmean().nan_to_num()),
            fit_formula(scores.groups, scores.truths),
            self.encoder.name if self.encoder else None,
            None if scores.classifier is None else scores.classifier.tolist(),
        )
        self.calibrations.append(made)
        return made

    def score_source(self, domain: str | None = None) -> SourceScores:
        """Measure signals and true PQ on source pictures, with the memory of `domain`."""
        records, count, step = _labelled_source(self.cfg), len(self.classes), len(SEVERITIES)
        found = list(read_pictures(self.reader, records, _SOURCE_PICTURES))
        total = min(_SOURCE_PICTURES, step * len(found))  # a small source is used several times
        clean = (found[i * len(found) // total] for i in range(total))
        pictures = [replace(x, image=degrade(x.image, i)) for i, x in enumerate(clean)]
        seen = list(self.observe(pictures, "calibrating", domain or SOURCE))
        labels = [x.truth for x in pictures if x.truth is not None]
        features = [x.features for x in seen if x.features is not None]
        classifier = fit_classifier(features, labels, count) if features else None
        pairs = list(zip(labels, (x.label for x in seen), strict=True))
        having = SegmentCounts(self.classes, records).pictures
        return SourceScores(
            [measure(seen[first::step], count, classifier) for first in range(step)],
            [true_quality(pairs[first::step], count) for first in range(step)],
            [having[number] / len(records) for number in range(count)],
            classifier,
        )

    def observe(
        self,
        pictures: Iterable[Picture],
        title: str,
        domain: str | None = None,
        with_features: bool = True,
    ) -> Iterator[Observation]:
        """Without `domain`, the model chooses a memory for each picture, as in `predict`."""
        for x in tqdm(pictures, title, leave=False, delay=2, disable=None):
            chosen = domain or self.predictor.domain_of(x.image)
            features = self.encoder(x.image) if with_features and self.encoder else None
            yield Observation(*predict_views(self.predictor, x.image, x.size, chosen), features)

    def _memory(self, domain: str | None) -> str | None:
        return None if self.network.domains.memory(domain) is None else domain

    def _is_own(self, calibration: Calibration, domain: str | None) -> bool:
        return (calibration.weights, calibration.memory) == (self.digest, self._memory(domain))


def _labelled_source(cfg: CfgNode) -> list[Record]:
    """Prefer test sets that the user states to be of the source. Any other could be a target's."""
    stated = {str(name) for name, domain in cfg.UDA.TEST_DOMAINS if domain == SOURCE}
    if held_out := [name for name in cfg.DATASETS.TEST if name in stated]:
        return training_records(cfg, "DATASETS.TEST", held_out)
    if not cfg.DATASETS.TRAIN:
        raise UserError("the run has no source data")
    return source_records(cfg)


def to_estimate(
    signals: Signals,
    formula: Formula,
    frequencies: Sequence[float],
    names: Sequence[str],
    borrowed: bool = False,
) -> Estimate:
    """A class that the model never finds counts as 0, by the chance that the pictures have it."""
    qualities, found = 100 * formula(signals), signals.segments > 0
    chances = 1 - (1 - torch.tensor(frequencies)) ** signals.pictures
    pq = float(qualities.sum() / torch.where(found, 1, chances).sum().clamp(min=1))
    width = margin(pq, signals.pictures, 100 * formula.error, borrowed)
    if width > _WIDEST_MARGIN:
        note = f"the margin of error would be {width:.0f} PQ: there are too few pictures, or the "
        return Estimate(None, note=note + "signals do not follow PQ on the source")
    notes = {
        "the model finds nothing in these pictures": not found.any(),
        "the calibration is an earlier model's, so the estimate tends to be too high": borrowed,
    }
    classes = {
        name: Estimate(value, class_margin(value, int(segments), width))
        for name, value, segments in zip(names, qualities.tolist(), signals.segments, strict=True)
        if segments
    }
    note = "; ".join(text for text, applies in notes.items() if applies)
    return Estimate(pq, width, note, signals.pictures, classes)
