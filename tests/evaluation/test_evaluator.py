import json
import math
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from cityscapesscripts.evaluation import evalPanopticSemanticLabeling as oracle
from detectron2.data import DatasetMapper, build_detection_test_loader
from detectron2.evaluation import COCOPanopticEvaluator, inference_on_dataset
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import (
    CAR,
    CATEGORIES,
    CLASSES,
    PERSON,
    ROAD,
    SKY,
    edit_json,
    street,
    tiny_config,
    write_dataset,
)
from unida_d2.data.catalog import labelled_records
from unida_d2.evaluation.evaluator import PanopticEvaluator
from unida_d2.inference.predictor import Predictor
from unida_d2.modeling.postprocess import detectron2_outputs
from unida_d2.structures import Classes, PanopticLabel


def evaluate(name, predictions, classes=CLASSES):
    evaluator = PanopticEvaluator(name, classes=classes)
    evaluator.process(labelled_records(name), [detectron2_outputs(p, classes) for p in predictions])
    results = evaluator.evaluate()
    return results["panoptic_seg"] | results["sem_seg"]


def oracle_pq(gt_json, pred_json, gt_folder, pred_folder):
    truth, predicted = (json.loads(Path(path).read_text()) for path in (gt_json, pred_json))
    categories = {c["id"]: c for c in truth["categories"]}
    pairs = list(zip(truth["annotations"], predicted["annotations"], strict=True))
    stat = oracle.pq_compute_single_core(0, pairs, gt_folder, pred_folder, categories)
    return {**oracle.average_pq(stat, categories), "counts": stat}


def random_pair(isthing):
    """Truth with void and a crowd, and a prediction that is partly right."""
    fields = F.interpolate(torch.randn(2, 10, 5, 6), (30, 40), mode="bicubic")
    classes = torch.cat(
        [torch.tensor([CAR, SKY, ROAD]), torch.tensor([CAR, PERSON])[torch.randint(2, (6,))]]
    )
    truth = PanopticLabel.of(fields[0].argmax(0), classes, crowd=torch.arange(9) == 0)
    guessed = torch.where(torch.rand(9) < 0.2, torch.randint(4, (9,)), classes)
    predicted = PanopticLabel.of((fields[0] + 0.5 * fields[1]).argmax(0), guessed)
    return truth.drop_empty(), predicted.drop_empty().merge_stuff(isthing)


@given(st.integers(0, 9999))
def test_equals_cityscapesscripts(seed):
    torch.manual_seed(seed)
    truths, predictions = zip(
        *(random_pair(torch.tensor(CLASSES.isthing)) for _ in range(3)), strict=True
    )
    with tempfile.TemporaryDirectory() as root:
        true, guess = (
            write_dataset(Path(root, n), x) for n, x in (("t", truths), ("p", predictions))
        )
        ours = evaluate(true, predictions)
        theirs = oracle_pq(
            f"{true}/panoptic.json",
            f"{guess}/panoptic.json",
            f"{true}/panoptic",
            f"{guess}/panoptic",
        )
    groups = {"": theirs["All"], "_th": theirs["Things"], "_st": theirs["Stuff"]}
    groups |= {f"-{c.name}": theirs["per_class"][c.id] for c in CLASSES}
    for suffix, expected in groups.items():
        for key in ("PQ", "SQ", "RQ"):
            assert np.nan_to_num(ours[key + suffix]) == pytest.approx(
                100 * expected[key.lower()], abs=1e-6
            )
    for c in CLASSES:
        assert [ours[f"{k}-{c.name}"] for k in ("TP", "FP", "FN")] == [
            getattr(theirs["counts"][c.id], k) for k in ("tp", "fp", "fn")
        ]

    true_map, guess_map = (
        torch.cat([x.paint(x.classes, -1) for x in xs]) for xs in (truths, predictions)
    )
    true_map, guess_map = true_map[true_map >= 0], guess_map[true_map >= 0]
    ious = [
        ((true_map == c) & (guess_map == c)).sum() / ((true_map == c) | (guess_map == c)).sum()
        for c in range(4)
    ]
    assert ours["mIoU"] == pytest.approx(100 * torch.stack(ious).nanmean().item(), abs=1e-4)


def test_truth_scores_100_despite_stale_areas_and_equal_base_names(tmp_path):
    labels = [street(), street(40, 50)]
    name = write_dataset(tmp_path, labels, names=["a/x", "b/x"])
    edit_json(tmp_path, lambda c: c["annotations"][0]["segments_info"][0].update(area=5))
    scores = evaluate(name, labels)
    assert (scores["PQ"], scores["mIoU"], scores["TP"], scores["num_classes"]) == (100, 100, 6, 3)


def test_one_class_perfect_and_one_missed(tmp_path):
    stuff = street().select(torch.tensor([True, True, False]))
    scores = evaluate(write_dataset(tmp_path, [stuff]), [stuff.select(torch.tensor([True, False]))])
    assert (scores["PQ"], scores["SQ"], scores["RQ"]) == (50, 50, 50)
    assert math.isnan(scores["PQ_th"])


def test_an_all_void_prediction_scores_0(tmp_path):
    scores = evaluate(
        write_dataset(tmp_path, [street()]), [PanopticLabel.of(torch.zeros(64, 96), [])]
    )
    assert (scores["PQ"], scores["mIoU"], scores["FN"]) == (0, 0, 3)


def test_classes_are_matched_by_name_and_only_shared_ones_scored(tmp_path):
    model = Classes.from_coco([{**CATEGORIES[2], "id": 1, "name": "Road"}, CATEGORIES[0]])
    ids = street().ids
    scores = evaluate(
        write_dataset(tmp_path, [street()]), [PanopticLabel.of(ids % 3, [1, 0])], model
    )
    assert (scores["PQ"], scores["mIoU"], scores["num_classes"]) == (100, 100, 2)


def test_the_stock_evaluator_agrees_on_our_model_and_catalog(trained, data, monkeypatch):
    if find_spec("panopticapi") is None:

        def id2rgb(ids):
            return np.stack([ids % 256, ids // 256 % 256, ids // 65536], -1).astype(np.uint8)

        monkeypatch.setitem(sys.modules, "panopticapi", SimpleNamespace())
        monkeypatch.setitem(sys.modules, "panopticapi.utils", SimpleNamespace(id2rgb=id2rgb))
        monkeypatch.setitem(
            sys.modules, "panopticapi.evaluation", SimpleNamespace(pq_compute=oracle_pq)
        )
    name, cfg = data["DATASETS.TEST"], tiny_config(data)
    loader = build_detection_test_loader(cfg, name, mapper=DatasetMapper(cfg, is_train=False))
    stock = inference_on_dataset(
        Predictor.from_run(trained, "cpu").network, loader, COCOPanopticEvaluator(name)
    )
    ours = json.loads((trained / "results.json").read_text())[name]["panoptic_seg"]
    assert stock["panoptic_seg"]["PQ"] > 30
    assert stock["panoptic_seg"] == pytest.approx({key: ours[key] for key in stock["panoptic_seg"]})
