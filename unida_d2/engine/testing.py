"""Runs a network and an evaluator over a test set, with Detectron2's `inference_on_dataset`."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.evaluation import DatasetEvaluator, inference_on_dataset
from detectron2.utils import comm
from torch import Tensor, nn
from tqdm import tqdm

from ..data.catalog import labelled_records
from ..data.formats.base import Record
from ..data.io.images import read_picture
from ..evaluation.evaluator import MODEL_OUTPUTS, PanopticEvaluator
from ..inference.predictor import Predictor, check_mask_size
from ..modeling import Network
from ..modeling.postprocess import detectron2_outputs
from ..structures import Category, Classes, PanopticLabel, Size, to_rgb
from ..utils.errors import UserError

_GIVEN = "given_domain"  # the key of the outputs that use the test set's own memory


def test_records(name: str) -> list[Record]:
    """Return a test set's records. One for another evaluator needs no panoptic labels."""
    try:
        return labelled_records(name)
    except UserError:
        if name not in DatasetCatalog:
            raise
        return list(DatasetCatalog.get(name))


def test_on_dataset(
    cfg: CfgNode, network: Network, name: str, loader: Iterable[Any], evaluator: Any
) -> dict[str, Any]:
    """Return the evaluator's results on the main process.

    If `UDA.TEST_DOMAINS` names the set's domain and the model has memories, a `PanopticEvaluator`
    also scores the predictions with that domain's memory, as "panoptic_seg_given" and so on.
    """
    stated = {str(dataset): str(domain) for dataset, domain in cfg.UDA.TEST_DOMAINS}
    model = _TestModel(cfg, network)
    if not isinstance(evaluator, PanopticEvaluator):
        model.metadata = MetadataCatalog.get(name)
    elif name in stated and network.domains.memories:
        model.given_domain, evaluator = stated[name], [evaluator, _GivenDomain(evaluator)]
    quiet = None if comm.is_main_process() else True
    progress = tqdm(loader, f"scoring {name}", leave=False, disable=quiet)
    return dict(inference_on_dataset(model.train(network.training), progress, evaluator))


class _TestModel(nn.Module):
    """Gives each evaluator the outputs that it reads."""

    def __init__(self, cfg: CfgNode, network: Network) -> None:
        super().__init__()
        self.network, self.predictor = network, Predictor(cfg, network)
        self.image_format = cfg.INPUT.FORMAT
        self.given_domain: str | None = None
        self.metadata: Any = None  # the test set's, for an evaluator that goes by its numbers

    def forward(self, inputs: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
        return list(map(self._predict, inputs))

    def _predict(self, given: dict[str, Any]) -> dict[str, Any]:
        image, domains = to_rgb(given["image"], self.image_format), self.network.domains
        size = given.get("height", image.shape[1]), given.get("width", image.shape[2])
        predictor, classes = self.predictor, self.network.classes
        if predictor.tile:
            picture = _full_picture(given, given.get("rgb_image", image), size)
            domain = predictor.domain_of_tiles(picture)
        else:
            domain = predictor.domain_of(given.get("rgb_image", image))

        def predict(domain: str | None) -> PanopticLabel:
            if predictor.tile:
                return predictor.run_tiles(picture, domain)
            return predictor.run([image], [size], domain)[0]

        label = predict(domain)
        outputs = detectron2_outputs(label, classes, ())
        if self.metadata is not None:
            check_mask_size(label, "score such pictures with PanopticEvaluator")
            return _in_dataset_numbers(label, classes, self.metadata) | {MODEL_OUTPUTS: outputs}
        if self.given_domain is not None:
            if domains.memory(self.given_domain) is not domains.memory(domain):
                label = predict(self.given_domain)
            outputs[_GIVEN] = detectron2_outputs(label, classes, ())
        return outputs


def _full_picture(given: dict[str, Any], image: Tensor, size: Size) -> np.ndarray:
    """Return the (H, W, 3) picture to cut tiles from. Another mapper may have shrunk `image`."""
    if image.shape[1:] == size:
        return image.permute(1, 2, 0).byte().cpu().numpy()
    return read_picture(given["file_name"])


class _GivenDomain(DatasetEvaluator):
    """Scores the outputs under `_GIVEN` with a copy of an evaluator."""

    def __init__(self, evaluator: PanopticEvaluator) -> None:
        self.evaluator = copy.copy(evaluator)

    def reset(self) -> None:
        self.evaluator.reset()

    def process(self, inputs: Sequence[dict[str, Any]], outputs: Sequence[dict[str, Any]]) -> None:
        self.evaluator.process(inputs, [output[_GIVEN] for output in outputs])

    def evaluate(self) -> dict[str, Any]:
        return {f"{task}_given": x for task, x in (self.evaluator.evaluate() or {}).items()}


def _in_dataset_numbers(label: PanopticLabel, classes: Classes, metadata: Any) -> dict[str, Any]:
    """Return outputs numbered by a dataset's `thing_classes` and `stuff_classes`.

    Detectron2's evaluators assume that the model has the test set's numbers. Segments of a class
    that the set lacks are dropped.
    """
    things, stuff = (
        {Category(0, name, False, ()).key: n for n, name in enumerate(metadata.get(key, ()))}
        for key in ("thing_classes", "stuff_classes")
    )
    numbers = label.ids.new_tensor(
        [(things if c.isthing else stuff).get(c.key, -1) for c in classes]
    )
    outputs = detectron2_outputs(label.select(numbers[label.classes] >= 0), classes)
    for segment in outputs["panoptic_seg"][1]:
        segment["category_id"] = int(numbers[segment["category_id"]])
    outputs["instances"].pred_classes = numbers[outputs["instances"].pred_classes]
    planes = outputs["sem_seg"]
    outputs["sem_seg"] = renumbered = planes.new_zeros(len(stuff), *label.size)
    for category, plane in zip(classes, planes, strict=False):
        number = stuff.get(category.key, stuff.get("things") if category.isthing else None)
        if number is not None:
            torch.maximum(renumbered[number], plane, out=renumbered[number])
    outputs.pop("classes", None)
    return outputs
