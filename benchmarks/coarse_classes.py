"""Scores a model of Cityscapes' 19 classes on a set with coarser ones."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from unida_d2.data.builtin.classes import CITYSCAPES
from unida_d2.data.catalog import dataset_classes, labelled_records
from unida_d2.data.pairs import read_pair
from unida_d2.evaluation.quality import Tally
from unida_d2.structures import Classes, PanopticLabel


class Coarse(NamedTuple):
    names: Sequence[str]
    of_cityscapes: Sequence[int]  # for each of the 19 classes, the one that holds it


CAMVID = Coarse(
    "sky building pole road pavement tree sign fence car pedestrian bicyclist".split(),  # noqa: SIM905
    (3, 4, 1, 1, 7, 2, 6, 6, 5, 5, 0, 9, 10, 8, 8, 8, 8, 10, 10),
)
IDD_LITE = Coarse(
    ("drivable", "non-drivable", "living", "vehicle", "roadside", "far", "sky"),
    (0, 1, 5, 4, 4, 4, 4, 4, 5, 1, 6, 2, 2, 3, 3, 3, 3, 3, 3),
)


def coarse_miou(run: Path, dataset: Path, coarse: Coarse) -> float:
    """Return the mIoU of a run's model. A pixel that it leaves void is a miss."""
    from unida_d2 import Predictor  # it imports the networks, which building a dataset needs not

    predictor, tally = Predictor.from_run(run), Tally(len(coarse.names))
    of_model = torch.tensor(coarse.of_cityscapes)[predictor.classes.numbers_in(Classes(CITYSCAPES))]
    of_set = torch.tensor([coarse.names.index(c.name) for c in dataset_classes(str(dataset))])
    for picture, truth in map(read_pair, labelled_records(str(dataset))):
        found = predictor.label(picture).to("cpu")
        tally.add(
            PanopticLabel.of(truth.ids, of_set[truth.classes]),
            PanopticLabel.of(found.ids, of_model[found.classes]),
        )
    return tally.semantic(list(coarse.names))["mIoU"]
