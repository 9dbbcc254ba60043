"""The `restyle` method."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import cycle
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor

from ...data.loading.samples import SOURCE, TARGET, Batch, Sample
from ...data.loading.stages import Stage
from ...data.loading.streams import Stream
from ...modeling import Network
from ...utils.errors import UserError, check_choice
from ..base import METHOD_REGISTRY, Method
from ..frozen_transformer import FrozenTransformer
from .choice import choose_style
from .looks import LOOKS
from .style import RestyledStream, Style

logger = logging.getLogger(__name__)


@METHOD_REGISTRY.register(name="restyle")
class Restyle(Method):
    """Source labels are true in any look, so this works where the teacher sees nothing."""

    only_changes_source = True
    chosen: Tensor  # the look's position in `LOOKS`, and whether it has grain

    @configurable
    def __init__(
        self,
        *,
        transformer: FrozenTransformer | None,
        looks: Sequence[str],
        grain: bool,
        share: float,
        images: int,
    ) -> None:
        """`UDA.RESTYLE` explains the arguments. Without a `transformer`, the first look is used."""
        super().__init__()
        self.transformer, self.looks, self.grain = transformer, looks, grain
        self.share, self.images = share, images
        self.register_buffer("chosen", torch.zeros(2, dtype=torch.int64))
        self.pictures: dict[str, Tensor] = {}

    @classmethod
    def from_config(cls, cfg: CfgNode, network: Network) -> dict[str, Any]:
        keys = cfg.UDA.RESTYLE
        if not keys.LOOKS:
            raise UserError("UDA.RESTYLE.LOOKS is empty: name a look")
        for look in keys.LOOKS:
            check_choice("UDA.RESTYLE.LOOKS", look, LOOKS)
        return {
            "transformer": FrozenTransformer(cfg) if cfg.UDA.HMC.FEATURES == "frozen" else None,
            "looks": keys.LOOKS,
            "grain": keys.GRAIN,
            "share": keys.SHARE,
            "images": keys.IMAGES,
        }

    @property
    def style(self) -> Style:
        look, grain = self.chosen.tolist()
        return Style(list(LOOKS)[look], bool(grain))

    def start_stage(self, network: Network, stage: Stage) -> None:
        if self.transformer is None:
            self.chosen[0] = list(LOOKS).index(self.looks[0])
            logger.info(
                "The source's look for %s is %s, the first of UDA.RESTYLE.LOOKS: choosing one "
                "needs UDA.HMC.FEATURES frozen",
                *(stage.name, self.style),
            )
            return
        sources, targets = (self._crops(stage.streams[name]) for name in (SOURCE, TARGET))
        style, trials = choose_style(self.transformer, sources, targets, self.looks, self.grain)
        self.chosen.copy_(torch.tensor([list(LOOKS).index(style.look), style.grain]))
        scores = [f"{x.style}: {x.similarity:.1f}" for x in trials]
        logger.info(
            "The source's look for %s is %s. Similarity to the target, by look: %s",
            *(stage.name, style, ", ".join(scores)),
        )
        self.pictures = {"the target": targets[0].image} | {
            score + ", chosen" * (x.style == style): x.example
            for score, x in zip(scores, trials, strict=True)
        }

    def _crops(self, stream: Stream) -> list[Sample]:
        """Return crops as the network trains on them, but in their own colours."""
        plain = replace(stream, colour_share=0.0, rare_class_share=0.0)
        return [plain.draw((0,), position, self.images) for position in range(self.images)]

    def stage_for_later_methods(self, stage: Stage) -> Stage:
        source = RestyledStream.of(stage.streams[SOURCE], self.style, stage.streams[TARGET])
        return replace(stage, streams=stage.streams | {SOURCE: source})

    def prepare(self, batch: Batch) -> Batch:
        style, pairs = self.style, zip(batch.samples[SOURCE], cycle(batch.samples[TARGET]))
        styled = [style.apply(s, t) if torch.rand(()) < self.share else s for s, t in pairs]
        return batch.with_samples(SOURCE, styled)

    def streams_to_run(self, batch: Batch) -> Collection[str]:
        return ()

    def stage_pictures(self) -> dict[str, Tensor]:
        return self.pictures
