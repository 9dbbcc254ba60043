"""The classes and records that a model is trained with."""

from dataclasses import replace

import pytest
import torch

from tests.helpers import CAR, CATEGORIES, CLASSES, edit_json, street, tiny_config, write_dataset
from unida_d2.data.builtin.classes import CITYSCAPES
from unida_d2.data.check.verify import verify_datasets
from unida_d2.data.pairs import read_pair
from unida_d2.data.source import source_classes, source_records
from unida_d2.structures import Classes, PanopticLabel
from unida_d2.utils.errors import UserError, log_once

CAR_ONLY = PanopticLabel.of(street().ids == 3, [CAR])
UNUSED_BACKGROUND = [{"id": 0, "name": "background", "isthing": 0}, CATEGORIES[1]]


def config(*names, classes=(), **settings):
    cfg = tiny_config({"DATASETS.TRAIN": names, **settings})
    cfg.defrost()
    cfg.UDA.CLASSES = Classes(classes).to_coco()
    return cfg


def class_names(record, classes):
    return [classes[n].name for n in read_pair(record)[1].classes]


def test_stuff_that_is_listed_but_never_annotated_gives_way_to_the_background(tmp_path):
    cfg = config(write_dataset(tmp_path, [CAR_ONLY], UNUSED_BACKGROUND))
    classes = source_classes(cfg)
    assert (classes.names, classes.background) == (["car"], 1)
    assert class_names(source_records(cfg)[0], classes) == ["car"]


def test_one_stuff_segment_keeps_every_listed_class(tmp_path):
    assert source_classes(config(write_dataset(tmp_path, [CAR_ONLY, street()]))) == CLASSES


def test_things_only_sources_may_list_different_unused_stuff(tmp_path):
    first = write_dataset(tmp_path / "a", [CAR_ONLY], UNUSED_BACKGROUND)
    second = write_dataset(tmp_path / "b", [CAR_ONLY], CATEGORIES[:3])
    assert source_classes(config(first, second)).names == ["car"]


def test_an_older_table_learns_its_unused_stuff_class_as_the_background(tmp_path):
    old = Classes.from_coco(UNUSED_BACKGROUND[::-1])
    cfg = config(write_dataset(tmp_path, [CAR_ONLY], UNUSED_BACKGROUND), classes=old)
    label = read_pair(source_records(cfg)[0])[1]
    assert label.class_map().equal((CAR_ONLY.ids == 0).long())


def test_beside_a_source_with_stuff_unlabelled_pixels_stay_void(tmp_path, caplog):
    names = [write_dataset(tmp_path / n, [x]) for n, x in (("a", CAR_ONLY), ("b", street()))]
    assert source_classes(config(*names)) == CLASSES
    assert read_pair(source_records(config(*names))[0])[1].ids.equal(CAR_ONLY.ids)
    assert f"{names[0]} annotates only things" in caplog.text


def test_a_things_only_source_learns_the_things_of_a_protocol(tmp_path):
    label = PanopticLabel.of(CAR_ONLY.ids, [CITYSCAPES.names.index("car")])
    name = write_dataset(tmp_path, [label], CITYSCAPES.to_coco())
    assert source_classes(config(name, **{"UDA.PROTOCOL": "pq16"})).background == 6


@pytest.mark.parametrize("table", [(), CLASSES[::-1]])
def test_sources_are_renumbered_by_name(table, tmp_path):
    swapped = [{**c, "id": 100 - c["id"], "name": c["name"].upper()} for c in CATEGORIES]
    first = write_dataset(tmp_path / "a", [street()])
    cfg = config(first, write_dataset(tmp_path / "b", [street()], swapped), classes=table)
    assert source_classes(cfg) == CLASSES
    found = [class_names(record, table or CLASSES) for record in source_records(cfg)]
    assert found == [["sky", "road", "car"]] * 2


def test_a_source_whose_things_are_all_crowds_is_refused(tmp_path):
    crowded = replace(street(), crowd=torch.tensor([False, False, True]))
    with pytest.raises(UserError, match=r"every thing in .* is a crowd"):
        source_records(config(write_dataset(tmp_path / "a", [crowded])))
    assert len(source_records(config(write_dataset(tmp_path / "b", [crowded, street()])))) == 2


def test_doubtful_annotations_are_reported_also_when_the_files_are_not_read_again(tmp_path, caplog):
    merged = write_dataset(tmp_path / "a", [PanopticLabel.of(street().ids, [0, CAR, CAR])])
    edit_json(tmp_path / "a", lambda c: [row.update(isthing=0) for row in c["categories"]])
    crowded = write_dataset(tmp_path / "b", [replace(street(), crowd=street().classes == CAR)])
    clean = write_dataset(tmp_path / "c", [street()])
    for _ in range(2):
        log_once.cache_clear()
        caplog.clear()
        verify_datasets([merged, crowded, clean], [])
        first, second = caplog.messages
        assert first.startswith(merged) and "several segments of car" in first
        assert second.startswith(crowded) and "every segment of car is a crowd" in second
