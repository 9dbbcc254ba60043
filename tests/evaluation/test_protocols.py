from dataclasses import replace

import pytest
import torch

from tests.downloads import truth
from tests.helpers import tiny_config, write_dataset
from unida_d2.data.builtin.classes import CITYSCAPES
from unida_d2.data.builtin.protocols import PROTOCOLS
from unida_d2.data.catalog import labelled_records
from unida_d2.data.loading.stages import build_stages
from unida_d2.evaluation.evaluator import PanopticEvaluator
from unida_d2.structures import PanopticLabel
from unida_d2.utils.errors import UserError

CAR, TRUCK = map(CITYSCAPES.names.index, ("car", "truck"))


def scores(name, predicted, protocol=""):
    evaluator = PanopticEvaluator(name, classes=CITYSCAPES, protocol=protocol)
    evaluator.add(labelled_records(name)[0], predicted)
    results = evaluator.evaluate()
    return results["panoptic_seg"] | results["sem_seg"]


def test_etm_scores_labels_shrunk_to_1024x512(tmp_path):
    ids = torch.ones(2, 2048, dtype=torch.int64)
    name = write_dataset(tmp_path, [PanopticLabel.of(ids, [0])], CITYSCAPES.to_coco())
    ids[:, ::2] = 0  # the columns that shrinking drops
    got = [scores(name, PanopticLabel.of(ids, [0]), p)["mIoU"] for p in ("etm18", "cityscapes19")]
    assert got == [100, 50]


def test_the_class_sets():
    sizes = {name: (len(p.classes), sum(p.classes.isthing)) for name, p in PROTOCOLS.items()}
    assert list(sizes.values()) == [(16, 6), (13, 5), (19, 8), (18, 8), (13, 6)]
    pq13, etm13 = (set(PROTOCOLS[name].classes.names) for name in ("pq13", "etm13"))
    assert (pq13 - etm13, etm13 - pq13) == ({"fence"}, {"rider"})


@pytest.mark.parametrize(("protocol", "iou"), [("pq16", 60), ("etm13", 100)])
def test_a_car_that_spills_onto_a_left_out_truck(protocol, iou, tmp_path, caplog):
    ids = (torch.arange(10) >= 6).long().expand(10, 10) + 1
    name = write_dataset(tmp_path, [PanopticLabel.of(ids, [CAR, TRUCK])], CITYSCAPES.to_coco())
    with caplog.at_level("INFO"):
        got = scores(name, PanopticLabel.of(torch.ones(10, 10), [CAR]), protocol)
    assert (got["PQ"], got["mIoU"]) == pytest.approx((iou, iou))
    assert "scored on 6 classes" in caplog.text and "not on" in caplog.text


@pytest.mark.parametrize("name", ["uda_idd_lite_val", "uda_gta5", "uda_cross_city_rome_test"])
def test_a_perfect_panoptic_model_is_perfect_on_coarser_truth(name, downloads):
    got = scores(name, replace(truth(), crowd=torch.zeros(6, dtype=torch.bool)))
    assert (got["PQ"], got["mIoU"]) == (100, 100)


def test_a_model_learns_the_protocols_classes(downloads):
    cfg = tiny_config({"DATASETS.TRAIN": "uda_cityscapes_train", "UDA.PROTOCOL": "pq16"})
    (stage,) = build_stages(cfg)
    label, classes = (
        next(stage.streams["source"].uncropped(1)).label,
        stage.streams["source"].reader.classes,
    )
    assert len(classes) == 16
    assert [classes[n].name for n in label.classes] == ["road", "sky", "person", "car", "car"]
    with pytest.raises(UserError, match="uda_synthia lacks terrain, truck, train"):
        build_stages(tiny_config({"DATASETS.TRAIN": "uda_synthia", "UDA.PROTOCOL": "cityscapes19"}))
