"""HMC as `UDA.HMC` configures it: where features and centroids come from."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn
from tqdm import tqdm

from ...data.loading.samples import SOURCE, TARGET, TARGET_LABELS, Sample
from ...data.loading.stages import Stage
from ...data.loading.streams import Stream
from ...hmc import STAGES, Centroids, Evidence, Rules, calibration_steps, class_examples
from ...hmc.centroids import DISTANCES, Examples
from ...modeling import Network
from ...structures import PanopticLabel
from ...utils import distributed
from ...utils.errors import check_choice, log_once
from ..pseudo_labels import TeacherPrediction
from .frozen_features import FrozenFeatures

_PROJECTION_IMAGES = 6  # per domain; each has far more patches than there are channels
_LABELLED_SHARE = 0.5  # of a centroid, for its class's mean in `UDA.TARGET_LABELS`

Predict = Callable[[Sample], TeacherPrediction]


@dataclass(frozen=True)
class Calibration:
    """One picture's label from the teacher, and after each stage of HMC."""

    steps: dict[str, PanopticLabel]
    unfilled: Tensor | None = None  # (H, W) pixels that must stay unknown

    def label(self, step: str | None = None) -> PanopticLabel:
        """Return the label after `step`, or after the last one."""
        label = self.steps[step or next(reversed(self.steps))]
        return label if self.unfilled is None else label.erase(self.unfilled)

    def class_maps(self, stride: int) -> dict[str, Tensor]:
        maps = {name: label.class_map(stride) for name, label in self.steps.items()}
        if self.unfilled is None:
            return maps
        return {n: x.masked_fill(self.unfilled[::stride, ::stride], -1) for n, x in maps.items()}


class Calibrator(nn.Module):
    isthing: Tensor

    @configurable
    def __init__(
        self,
        *,
        isthing: Sequence[bool],
        stages: Sequence[str],
        rules: Rules,
        frozen: FrozenFeatures | None,
        centroids: Centroids,
        centroids_from: str,
        centroid_images: int,
        shift_centroids: bool,
        centroid_ema_span: float,
        fill_max_thing_prob: float,
    ) -> None:
        """`UDA.HMC` explains the arguments. Without `frozen`, the teacher gives the features."""
        super().__init__()
        self.stages, self.rules, self.frozen, self.centroids = stages, rules, frozen, centroids
        self.centroids_from, self.centroid_images = centroids_from, centroid_images
        self.shift_centroids, self.centroid_ema_span = shift_centroids, centroid_ema_span
        self.fill_max_thing_prob = fill_max_thing_prob
        self.register_buffer("isthing", torch.tensor(isthing), persistent=False)
        self.pending: list[Examples] = []

    @classmethod
    def from_config(cls, cfg: CfgNode, network: Network) -> dict[str, Any]:
        keys, isthing = cfg.UDA.HMC, network.classes.isthing
        for stage in keys.STAGES:
            check_choice("UDA.HMC.STAGES", stage, STAGES)
        check_choice("UDA.HMC.FEATURES", keys.FEATURES, ("frozen", "teacher"))
        check_choice("UDA.HMC.DISTANCE", keys.DISTANCE, DISTANCES)
        check_choice("UDA.HMC.CENTROIDS_FROM", keys.CENTROIDS_FROM, (SOURCE, TARGET))
        check_choice("UDA.HMC.POOL", keys.POOL, ("probabilities", "features"))
        check_choice("UDA.HMC.GROW", keys.GROW, ("unknown", "union"))
        frozen = FrozenFeatures(cfg) if keys.FEATURES == "frozen" else None
        width = frozen.width if frozen else network.feature_width
        return {
            "isthing": isthing,
            "stages": keys.STAGES,
            "rules": Rules(
                pool_features=keys.POOL == "features",
                union=keys.GROW == "union",
                keep_share=keys.KEEP_SHARE,
                fill=keys.FILL,
                keep_radius=keys.KEEP_RADIUS,
                superpixel_size=keys.SUPERPIXEL_SIZE,
                compactness=keys.COMPACTNESS,
            ),
            "frozen": frozen,
            "centroids": Centroids(len(isthing), width, keys.DISTANCE),
            "centroids_from": keys.CENTROIDS_FROM,
            "centroid_images": keys.CENTROID_IMAGES,
            "shift_centroids": keys.SHIFT_CENTROIDS,
            "centroid_ema_span": keys.CENTROID_EMA_SPAN,
            "fill_max_thing_prob": keys.FILL_MAX_THING_PROB,
        }

    def start(self, stage: Stage, predict: Predict) -> None:
        """Compute the first centroids for a new target (Eq. 5)."""
        streams, origin = stage.streams, self.centroids_from
        if origin in streams or not self._load_source(stage.source_statistics):
            origin = origin if origin in streams else TARGET
            self._fit_features([streams[name] for name in (SOURCE, TARGET) if name in streams])
            mean = self._start_centroids(streams[origin], predict)
        else:
            mean = self.centroids.counts @ self.centroids.means / self.centroids.counts.sum()
        if origin == SOURCE and self.shift_centroids:
            of_target = [x.mean((1, 2)) for _, x in self._read(streams[TARGET], predict)]
            self.centroids.means += self._mean(of_target) - mean
        if TARGET_LABELS in streams:
            found = [self._examples(*x) for x in self._read(streams[TARGET_LABELS], predict)]
            nothing = self.centroids.means[:0], self.isthing[:0].long()  # for a rank without any
            vectors, classes = map(torch.cat, zip(nothing, *found, strict=True))
            self.centroids.update(vectors, classes, 1 - _LABELLED_SHARE)

    def measure_source(self, source: Stream) -> dict[str, dict[str, Tensor]]:
        """Return what `start` needs in place of the source, by the settings that it holds for."""
        self._fit_features([source])
        self._start_centroids(source, None)
        return {self._settings(): {key: value.cpu() for key, value in self.state_dict().items()}}

    def _settings(self) -> str:
        return f"{self.frozen.settings} {self.rules.pool_features}" if self.frozen else ""

    def _load_source(self, statistics: Mapping[str, Any]) -> bool:
        """Take the projection and the centroids from a checkpoint's, if those fit."""
        state = statistics.get("centroids", {}).get(self._settings())
        if not (state and self.frozen):
            log_once(
                "MODEL.WEIGHTS has no class statistics for these UDA.HMC features, so HMC takes "
                "its centroids from the model's own predictions, and corrects less",
                logging.WARNING,
            )
            return False
        self.load_state_dict(state)
        self.frozen.clear_cache()
        return True

    def _fit_features(self, streams: Sequence[Stream]) -> None:
        if self.frozen:
            self.frozen.fit(x.image for each in streams for x in each.uncropped(_PROJECTION_IMAGES))
            distributed.broadcast(self.frozen.buffers())

    def _start_centroids(self, stream: Stream, predict: Predict | None) -> Tensor:
        """Return the mean of the features."""
        means: list[Tensor] = []

        def examples() -> Iterator[Examples]:
            for label, features in self._read(stream, predict):
                means.append(features.mean((1, 2)))
                yield self._examples(label, features)

        self.centroids.start(tqdm(examples(), "measuring the classes", leave=False, disable=None))
        return self._mean(means)

    def _read(
        self, stream: Stream, predict: Predict | None
    ) -> Iterator[tuple[PanopticLabel, Tensor]]:
        """Yield this rank's labels, which are the teacher's where there are none, and features."""
        for sample in stream.uncropped(self.centroid_images, shard=True):
            if sample.label is not None and self.frozen:
                label, features = sample.label, self.frozen(sample.image)
            else:
                assert predict is not None
                prediction = predict(sample)
                label = prediction.label if sample.label is None else sample.label
                features = self._features(prediction, sample)
            yield label.to(features.device), features

    def _mean(self, vectors: list[Tensor]) -> Tensor:
        """Return the mean over all ranks, some of which may have no vector."""
        total = distributed.all_reduce_sum(sum(vectors, torch.zeros_like(self.centroids.means[0])))
        return total / distributed.all_reduce_sum(total.new_tensor(len(vectors)))

    def _features(self, prediction: TeacherPrediction, sample: Sample) -> Tensor:
        if self.frozen:
            return self.frozen(sample.uncropped, sample.key, keep=sample.drawn_again)
        return prediction.features

    def forward(self, prediction: TeacherPrediction, sample: Sample, update: bool) -> Calibration:
        """Calibrate one label. With `update`, it also counts in the centroids' next update."""
        features = self._features(prediction, sample)
        image = sample.uncropped.to(features.device)
        evidence = Evidence(image, features, self.centroids, self.isthing, self.rules)
        labels, steps = calibration_steps(prediction.label, evidence, self.stages), {}
        for name, label in zip(("teacher", *self.stages), labels, strict=True):
            while name in steps:
                name += "_again"
            steps[name] = label
        limit = self.fill_max_thing_prob
        calibration = Calibration(steps, prediction.missed_things(limit) if limit < 1 else None)
        if update and self.centroid_ema_span > 0:
            self.pending.append(self._examples(calibration.label(), features))
        return calibration

    def update(self, stage: Stage) -> None:
        """Move the centroids towards the labels calibrated since the last call (Eq. 6)."""
        if self.pending:
            vectors, classes = (torch.cat(parts) for parts in zip(*self.pending, strict=True))
            self.centroids.update(vectors, classes, stage.momentum(self.centroid_ema_span))
            self.pending.clear()

    def _examples(self, label: PanopticLabel, features: Tensor) -> Examples:
        return class_examples(label, features, per_mask=self.rules.pool_features)
