"""A dataset mapper for Detectron2's own loaders."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data import transforms

from ...structures import from_rgb, to_rgb
from ...utils.errors import UserError
from ..formats.base import Record
from ..io.images import read_picture
from ..pairs import read_pair
from ..source import source_records
from .augmentation import View, Views
from .colour import recolour
from .samples import Sample, SampleReader

_ID_OFFSET = 256  # keeps segment ids apart from the values that Detectron2's transforms pad with


class PanopticMapper:
    """Takes the place of Detectron2's `DatasetMapper` for this package's networks.

    It maps a record to a dict with "image" in `INPUT.FORMAT`, "height" and "width". In training
    the dict also has "label", a `PanopticLabel` in the model's classes. With `UDA.TILES.SIZE`, a
    test image is not resized, since `Trainer.test` cuts it into tiles.
    """

    def __init__(
        self,
        cfg: CfgNode,
        is_train: bool = True,
        augmentations: Sequence[transforms.Augmentation] | None = None,
    ) -> None:
        """In training, `augmentations` replace those that `INPUT` and `UDA.COLOUR` describe."""
        self.is_train, self.image_format, self.views = is_train, cfg.INPUT.FORMAT, Views(cfg)
        self.augmentations = augmentations
        if is_train:
            self.reader = SampleReader.from_config(cfg)
            self.colour_share = cfg.UDA.COLOUR.SOURCE_SHARE
            self.colour_strength = cfg.UDA.COLOUR.STRENGTH
            # A record does not say which dataset's class numbers it has, so it is looked up.
            self.records = {record["file_name"]: record for record in source_records(cfg)}

    def __call__(self, record: Record) -> dict[str, Any]:
        if not self.is_train:
            picture = read_picture(record["file_name"])
            size = picture.shape[0], picture.shape[1]
            view = View.identity(size) if self.views.tile else self.views.whole(size)
            rgb = view.image(picture)
            mapped = {
                "image": from_rgb(rgb, self.image_format),
                "height": size[0],
                "width": size[1],
            }
            if self.image_format == "L":
                mapped["rgb_image"] = rgb  # a model with memories chooses among them by colour too
            return record | mapped
        if record["file_name"] not in self.records:
            raise UserError(f"{record['file_name']}: PanopticMapper finds it in no DATASETS.TRAIN")
        own = self.records[record["file_name"]]
        sample = self._crop(own) if self.augmentations is None else self._augment(own)
        return {
            "file_name": own["file_name"],
            "image": from_rgb(sample.image, self.image_format),
            "label": sample.label,
            "height": sample.image.shape[1],
            "width": sample.image.shape[2],
        }

    def _crop(self, record: Record) -> Sample:
        rng = np.random.default_rng(np.random.randint(2**31))  # Detectron2 seeds NumPy's global one
        sample = self.reader.labelled(record, rng)
        if rng.random() < self.colour_share:
            sample.image = recolour(sample.image, self.colour_strength, rng)
        return sample

    def _augment(self, record: Record) -> Sample:
        picture, label = read_pair(record)
        label = self.reader.training_label(label)
        data = transforms.AugInput(picture, sem_seg=(label.ids + _ID_OFFSET).double().numpy())
        transforms.AugmentationList(self.augmentations)(data)
        ids = (torch.tensor(data.sem_seg.copy()).long() - _ID_OFFSET).clamp(min=0)
        image = torch.tensor(data.image.copy()).clamp(0, 255).byte().permute(2, 0, 1)
        label = replace(label, ids=ids).drop_empty()
        return Sample(record["file_name"], image, View.identity(label.size), label)


def sample_from_dict(mapped: dict[str, Any], image_format: str) -> Sample:
    """Convert a dict that `PanopticMapper` made in training."""
    if "label" not in mapped:
        raise UserError(
            "the training loader gives no panoptic labels: build it with "
            "mapper=unida_d2.PanopticMapper(cfg)"
        )
    image, label = to_rgb(mapped["image"], image_format), mapped["label"]
    return Sample(mapped.get("file_name", ""), image, View.identity(label.size), label)
