"""HMC as `UDA.HMC` configures it: where features and centroids come from."""

from collections.abc import Callable, Iterator

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn
from tqdm import tqdm

from ...data.loading.samples import TargetSample
from ...data.loading.stages import Stage
from ...hmc import STAGES, Centroids, Evidence, Rules, calibration_steps, class_examples
from ...hmc.centroids import DISTANCES, Examples
from ...modeling import Network
from ...structures import PanopticLabel
from ...utils import distributed
from ...utils.errors import check_choice
from ..pseudo_labels import TeacherPrediction, without
from .frozen_features import FrozenFeatures

_PROJECTION_IMAGES = 6  # per domain; each has far more patches than there are channels


class Calibrator(nn.Module):
    isthing: Tensor

    def __init__(self, cfg: CfgNode, network: Network) -> None:
        super().__init__()
        self.keys = keys = cfg.UDA.HMC
        for stage in keys.STAGES:
            check_choice("UDA.HMC.STAGES", stage, STAGES)
        check_choice("UDA.HMC.FEATURES", keys.FEATURES, ("frozen", "teacher"))
        check_choice("UDA.HMC.DISTANCE", keys.DISTANCE, DISTANCES)
        check_choice("UDA.HMC.CENTROIDS_FROM", keys.CENTROIDS_FROM, ("source", "target"))
        check_choice("UDA.HMC.POOL", keys.POOL, ("probabilities", "features"))
        check_choice("UDA.HMC.GROW", keys.GROW, ("unknown", "union"))
        self.rules = Rules(
            pool_features=keys.POOL == "features",
            union=keys.GROW == "union",
            keep_share=keys.KEEP_SHARE,
            fill=keys.FILL,
            reach=keys.KEEP_RADIUS,
            superpixel_size=keys.SUPERPIXEL_SIZE,
            compactness=keys.COMPACTNESS,
        )
        self.frozen = FrozenFeatures(cfg) if keys.FEATURES == "frozen" else None
        width = self.frozen.width if self.frozen else network.feature_width
        self.register_buffer("isthing", torch.tensor(network.classes.isthing), persistent=False)
        self.centroids = Centroids(len(self.isthing), width, keys.DISTANCE)
        self.pending: list[Examples] = []

    def start(self, stage: Stage, teach: Callable[[Tensor], TeacherPrediction]) -> None:
        """Eq. 5, for a new target."""
        if self.frozen:
            sources = [s.image for s in stage.whole_sources(_PROJECTION_IMAGES)]
            self.frozen.fit(
                sources + [t.teacher_image for t in stage.whole_targets(_PROJECTION_IMAGES)]
            )
            distributed.broadcast(self.frozen.buffers())
        count, from_source = self.keys.CENTROID_IMAGES, self.keys.CENTROIDS_FROM == "source"
        source_means: list[Tensor] = []

        def features_of(image: Tensor, file: str | None = None) -> Tensor:
            return self.frozen(image, file) if self.frozen else teach(image).features

        def source_examples() -> Iterator[Examples]:
            for sample in stage.whole_sources(count, shared=True):
                features = features_of(sample.image)
                source_means.append(features.mean((1, 2)))
                yield self._examples(sample.label.to(features.device), features)

        def target_examples() -> Iterator[Examples]:
            for sample in stage.whole_targets(count, shared=True):
                taught = teach(sample.teacher_image)
                yield self._examples(taught.label, self._features(taught, sample))

        examples = source_examples() if from_source else target_examples()
        total = min(count, len(stage.source_records if from_source else stage.target_files))
        self.centroids.start(
            tqdm(examples, "starting HMC's centroids", total, leave=False, disable=None)
        )
        if from_source and self.keys.SHIFT_CENTROIDS:
            targets = stage.whole_targets(count, shared=True)
            means = [features_of(t.teacher_image, t.file).mean((1, 2)) for t in targets]
            self.centroids.means += self._mean(means) - self._mean(source_means)

    def _mean(self, vectors: list[Tensor]) -> Tensor:
        """Over all ranks, some of which may have none."""
        total = sum(vectors, torch.zeros_like(self.centroids.means[0]))
        return distributed.all_reduce_sum(total) / distributed.all_reduce_sum(
            total.new_tensor(len(vectors))
        )

    def _features(self, taught: TeacherPrediction, sample: TargetSample) -> Tensor:
        return self.frozen(sample.teacher_image, sample.file) if self.frozen else taught.features

    def forward(
        self, taught: TeacherPrediction, sample: TargetSample, learn: bool
    ) -> dict[str, PanopticLabel]:
        """The teacher's label after each stage."""
        features = self._features(taught, sample)
        image = sample.teacher_image.to(features.device)
        evidence = Evidence(image, features, self.centroids, self.isthing, self.rules)
        _, *steps = calibration_steps(taught.label, evidence, self.keys.STAGES)
        if self.keys.FILL_MAX_THING_PROB < 1:
            missed = taught.missed_things(self.keys.FILL_MAX_THING_PROB)
            steps = [without(step, missed) for step in steps]
        if learn and self.keys.CENTROID_EMA_SPAN > 0:
            self.pending.append(self._examples(steps[-1], features))
        named: dict[str, PanopticLabel] = {}
        for name, step in zip(self.keys.STAGES, steps, strict=True):
            while name in named:
                name += "_again"
            named[name] = step
        return named

    def update(self, stage: Stage) -> None:
        """Eq. 6, with the labels calibrated since the last call."""
        if self.pending:
            vectors, classes = (torch.cat(parts) for parts in zip(*self.pending, strict=True))
            self.centroids.update(vectors, classes, stage.momentum(self.keys.CENTROID_EMA_SPAN))
            self.pending.clear()

    def _examples(self, label: PanopticLabel, features: Tensor) -> Examples:
        return class_examples(label, features, per_mask=self.rules.pool_features)
