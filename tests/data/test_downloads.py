import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from cityscapesscripts.helpers.labels import labels as official_labels
from cityscapesscripts.preparation.createPanopticImgs import convert2panoptic
from detectron2.data import DatasetCatalog, MetadataCatalog
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

from tests.downloads import save, scene, truth, write_cityscapes, write_synthia
from unida_d2.data import register_builtin as builtin
from unida_d2.data.builtin.classes import CITYSCAPES
from unida_d2.data.catalog import dataset_classes, labelled_records, picture_files
from unida_d2.data.check.verify import verify_datasets
from unida_d2.data.formats import ConvertedDataset
from unida_d2.data.formats.coco.panoptic import read_label
from unida_d2.data.io.id_maps import Runs, colour_ids
from unida_d2.evaluation.evaluator import PanopticEvaluator
from unida_d2.utils.errors import UserError, log_once

FULL = ["sky", "road", "car", "car", "person crowd", "truck"]
SEMANTIC = ["sky", "road", "car", "car", "person"]
EXPECTED = {
    "cityscapes_val": FULL,
    "foggy_cityscapes_val": FULL,
    "kitti_train": FULL,
    "idd_val": FULL,
    "viper_train": FULL,
    "synthia": [*SEMANTIC, None],
    "gta5": [*SEMANTIC, "truck"],
    "cross_city_rio_test": [*SEMANTIC, None],
    "idd_lite_val": ["sky", "drivable", "vehicles", "vehicles", "living things", "vehicles"],
}


@pytest.mark.parametrize("split", EXPECTED)
def test_each_reader_recovers_the_scene_and_scores_it_100(split, downloads):
    name = builtin.PREFIX + split
    classes, evaluator = dataset_classes(name), PanopticEvaluator(name)
    verify_datasets([name], [name])
    for record in labelled_records(name):
        label = read_label(record)
        titles = [None] + [
            classes[n].name + " crowd" * crowd
            for n, crowd in zip(label.classes.tolist(), label.crowd.tolist(), strict=True)
        ]
        parts = [label.ids[truth().ids == part].unique().tolist() for part in range(7)]
        assert [[titles[i] for i in ids] for ids in parts] == [
            [t] for t in [None, *EXPECTED[split]]
        ]
        assert (parts[3] != parts[4]) == any(classes.isthing)  # the two cars
        assert [s["area"] for s in record["segments_info"]] == label.areas().tolist()
        evaluator.add(record, label)
    results = evaluator.evaluate()
    assert (results["panoptic_seg"]["PQ"], results["sem_seg"]["mIoU"]) == (100, 100)


def test_the_class_table_is_the_official_one():
    official = [
        (c.id, c.name, c.hasInstances, c.color) for c in official_labels if not c.ignoreInEval
    ]
    assert [(c.id, c.name, c.isthing, c.color) for c in CITYSCAPES] == official


def test_prepared_labels_equal_the_official_converters(tmp_path):
    root = write_cityscapes(tmp_path / "a.b", ["val"])
    convert2panoptic(str(root / "gtFine"), str(tmp_path), setNames=["val"])
    (tmp_path / "images").symlink_to(root / "leftImg8bit")
    official = tmp_path / "cityscapes_panoptic_val.json"
    assert len(labelled_records(str(official))) == 2
    labelled_records(f"{root}@val")
    ours = Path(MetadataCatalog.get(f"{root}@val").panoptic_json)
    a, b = (
        [
            {**s, "id": 0}
            for x in json.loads(f.read_text())["annotations"]
            for s in x["segments_info"]
        ]
        for f in (ours, official)
    )
    assert a == b


@given(
    arrays(np.int32, st.tuples(st.integers(1, 6), st.integers(1, 6)), elements=st.integers(0, 3))
)
def test_ids_areas_and_boxes_survive_a_png(tmp_path_factory, values):
    path, table = tmp_path_factory.getbasetemp() / "ids.png", np.array([0, 70000, 300, 300])
    runs = Runs(values)
    shapes = runs.save(table[runs.values].tolist(), path)
    assert np.array_equal(colour_ids(Image.open(path)), table[values])
    for id_, shape in shapes.items():
        y, x = np.nonzero(table[values] == id_)
        assert shape == {"area": len(y), "bbox": [x.min(), y.min(), np.ptp(x) + 1, np.ptp(y) + 1]}


def test_foggy_densities(downloads, caplog):
    log_once.cache_clear()
    with caplog.at_level("INFO"):
        files = picture_files("uda_foggy_cityscapes_train")
    assert len(files) == 2 and all(f.endswith("0.02.png") for f in files)
    assert "density 0.02" in caplog.text
    assert len({r["image_id"] for r in labelled_records("uda_foggy_cityscapes_all_val")}) == 6


def test_what_the_downloads_are_known_for(downloads, caplog):
    log_once.cache_clear()
    with caplog.at_level("INFO"):
        assert [r["image_id"] for r in labelled_records("uda_gta5")] == ["00001", "20801"]
        assert (len(labelled_records("uda_viper_val")), len(picture_files("uda_viper_val"))) == (
            1,
            2,
        )
    assert "15188" in caplog.text and "1 of 2 have labels" in caplog.text
    assert len({r["pan_seg_file_name"] for r in labelled_records("uda_idd_val")}) == 2


def test_detectron2_can_use_the_records(downloads):
    record, metadata = (
        DatasetCatalog.get("uda_kitti_train")[0],
        MetadataCatalog.get("uda_kitti_train"),
    )
    assert (record["height"], record["width"]) == (48, 96)
    assert Path(metadata.panoptic_root) in Path(record["pan_seg_file_name"]).parents
    names = [
        metadata.thing_classes[s["category_id"]] for s in record["segments_info"] if s["isthing"]
    ]
    assert names == ["person", "car", "car", "truck"]


def test_a_target_needs_no_labels_and_never_yields_them(tmp_path, monkeypatch):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    write_cityscapes(tmp_path / "Cityscapes", labelled=False)
    assert len(picture_files("uda_cityscapes_train")) == 2
    with pytest.raises(UserError, match=r"gtFine/train: no \*_gtFine_instanceIds.png"):
        labelled_records("uda_cityscapes_train")
    with pytest.raises(UserError, match="no pictures of SYNTHIA"):
        labelled_records("uda_synthia")
    root = write_cityscapes(tmp_path / "labelled")
    with pytest.raises(UserError, match=r"name one of .*@cityscapes_train"):
        picture_files(str(root))
    assert len(picture_files(f"{root}@foggy_cityscapes_val")) == 2


def test_own_class_maps_are_not_taken_for_gta5(tmp_path):
    save(tmp_path / "images/00001.png")
    save(tmp_path / "labels/00001.png", scene(range(6)))
    assert dataset_classes(str(tmp_path)).names == [
        "background",
        *(f"class_{n}" for n in range(1, 6)),
    ]


def test_a_synthia_label_cut_to_8_bits_is_refused(tmp_path):
    write_synthia(tmp_path)
    Image.open(tmp_path / "GT/LABELS/0000000.png").save(tmp_path / "GT/LABELS/0000000.png")
    with pytest.raises(UserError, match=r"0000000.png: expected three 16-bit"):
        labelled_records(str(tmp_path))


@pytest.fixture
def counted(tmp_path, monkeypatch):
    """A Cityscapes of its own, and the list of the labels that were converted."""
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    converted, convert = [], ConvertedDataset.convert

    def counting(dataset, frame, png):
        entry = convert(dataset, frame, png)
        converted.append(Path(frame.labels[0]))
        return entry

    monkeypatch.setattr(ConvertedDataset, "convert", counting)
    return write_cityscapes(tmp_path / "cityscapes", ["val"]), converted


def test_only_what_changed_is_prepared_again_and_the_download_is_untouched(counted):
    root, converted = counted
    before = {p: p.stat().st_mtime_ns for p in root.rglob("*")}
    with ThreadPoolExecutor(3) as ranks:
        first, *others = ranks.map(labelled_records, ["uda_cityscapes_val"] * 3)
    assert others == [first, first] and len(converted) == 2
    assert before == {p: p.stat().st_mtime_ns for p in root.rglob("*")}

    save(max(converted), scene([7] * 6, 7, np.uint16))
    assert len(read_label(labelled_records("uda_cityscapes_val")[1])) == 1
    os.remove(first[0]["pan_seg_file_name"])
    assert torch.equal(
        read_label(labelled_records("uda_cityscapes_val")[0]).ids > 0, truth().ids > 0
    )
    assert len(converted) == 4


def test_a_stopped_preparation_is_continued(counted):
    root, converted = counted
    label = max(root.rglob("*instanceIds.png"))
    whole = label.read_bytes()
    label.write_bytes(whole[:60])
    for _ in range(2):
        with pytest.raises(UserError, match=label.name):
            labelled_records("uda_cityscapes_val")
    label.write_bytes(whole)
    assert len(labelled_records("uda_cityscapes_val")) == len(converted) == 2
    shutil.move(label, root)
    with pytest.raises(UserError, match=f"{label.name}: missing"):
        labelled_records("uda_cityscapes_val")


def test_registering_reads_no_file(downloads):
    code = (
        "import sys; from unida_d2 import register_dataset;"
        "from unida_d2.data import catalog; seen = [];"
        "from unida_d2.data import register_builtin as b;"
        "from detectron2.data import DatasetCatalog as D; [D.remove(n) for n in catalog.BUILT_IN];"
        "sys.addaudithook(lambda event, args: seen.append(event));"
        "b._register(); sys.exit(bool({'open', 'os.scandir', 'os.listdir'} & set(seen)))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
