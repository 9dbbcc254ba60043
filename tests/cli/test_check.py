import pytest
import torch
from PIL import Image

from tests.data import tool_files as tools
from tests.downloads import write_cityscapes
from tests.helpers import CAR, CATEGORIES, edit_json, street, write_dataset, write_pictures
from unida_d2.cli.main import main
from unida_d2.structures import PanopticLabel


def check(tmp_path, *names):
    return main(["check", *map(str, names), "--output", str(tmp_path / "sheets")])


def test_counts_shares_and_a_sheet_per_split(tmp_path, capsys):
    write_dataset(tmp_path / "data/day", [street()] * 2)
    write_pictures(tmp_path / "data/night")
    assert check(tmp_path, tmp_path / "data") == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert f"car 7 thing 2 2 0% {100 * street().areas()[2] / 64 / 96:.2f}%" in lines
    assert any("night: 3 unlabelled pictures" in line for line in lines)
    assert [Image.open(f).format for f in (tmp_path / "sheets").iterdir()] == ["JPEG"] * 2


@pytest.mark.parametrize("name", ["uda_idd_val", "VIPER", "NTHU_Datasets", "mini_streets"])
def test_catalog_names_and_downloads(name, downloads, tmp_path, capsys):
    assert check(tmp_path, name) == 0
    assert " labelled pictures" in capsys.readouterr().out


def test_every_problem_is_listed_with_its_file(tmp_path, capsys):
    own = tmp_path / "own"
    write_dataset(own, [street()] * 6)
    (own / "images/0.png").unlink()
    (own / "images/1.png").write_text("x")
    Image.new("RGB", (9, 9)).save(own / "images/2.png")
    edit_json(own, lambda c: c["annotations"][3]["segments_info"][0].update(id=7))
    edit_json(own, lambda c: c["annotations"][4]["segments_info"][0].pop("category_id"))
    first, second = sorted(write_cityscapes(tmp_path / "cs", ["val"]).rglob("*instanceIds.png"))
    first.unlink()
    second.write_text("x")
    assert check(tmp_path, own, f"{tmp_path}/cs@val", "nowhere") == 1
    out, err = capsys.readouterr()
    assert "own: 1 labelled" in out and "8 problems" in err
    for name in (*(f"{n}.png" for n in range(5)), first.name, second.name, "nowhere"):
        assert name in err


def test_id_maps_without_their_json_are_a_problem(tmp_path, capsys):
    write_dataset(tmp_path / "own", [street()])
    (tmp_path / "own/panoptic.json").unlink()
    assert check(tmp_path, tmp_path / "own") == 1
    assert "panoptic.json: missing" in capsys.readouterr().err


def test_crowds_and_the_background_are_shown(tmp_path, capsys):
    car = PanopticLabel.of(street().ids == 3, [CAR], crowd=torch.tensor([True]))
    assert check(tmp_path, write_dataset(tmp_path / "own", [car])) == 0
    out, err = capsys.readouterr()
    assert "car 7 thing 1 1 100%" in " ".join(out.split()) and "(background)" in out
    assert "every segment of car is a crowd" in err
    assert "1 warning" in out and "No problems found" not in out


def test_objects_that_would_be_merged_are_reported(tmp_path, capsys):
    stuff = [{**category, "isthing": 0} for category in CATEGORIES]
    cars = PanopticLabel.of(street().ids, [0, CAR, CAR])
    assert check(tmp_path, write_dataset(tmp_path / "own", [cars], stuff)) == 0
    assert "several segments of car" in capsys.readouterr().err


def test_the_format_and_the_assumptions_are_printed(tmp_path, capsys):
    own = tmp_path / "own"
    tools.write_labelme(own / "train", [[*tools.SCENE, ("__ignore__", 0, 20, 9, 24)]])
    write_pictures(own / "test")
    assert check(tmp_path, own) == 0
    out = capsys.readouterr().out
    assert "train: 1 labelled" in out and "test: 3 unlabelled" in out and "Format: LabelMe" in out
    assert f"things: car, person. For stuff, write `stuff: [...]` in {own}/classes.yaml" in out
    tools.put(own / "classes.yaml", "things: [car, person]")
    assert check(tmp_path, own) == 0 and "Assumed" not in capsys.readouterr().out


def test_each_bad_label_of_another_format_is_listed(tmp_path, capsys):
    tools.write_yolo(tmp_path / "own", [tools.SCENE] * 3)
    for number in (0, 2):
        tools.put(tmp_path / f"own/labels/train/{number}.txt", "0 0.5 0.5 0.1 0.1")
    assert check(tmp_path, tmp_path / "own") == 1
    out, err = capsys.readouterr()
    assert "own: 1 labelled" in out and err.count(".txt: line 1: it is a box") == 2


def test_things_that_do_not_fit_a_config_are_reported(tmp_path, capsys):
    ids = torch.zeros(600, 600, dtype=torch.int64)
    ids[::30, ::30] = torch.arange(1, 401).view(20, 20)
    assert (
        check(tmp_path, write_dataset(tmp_path / "own", [PanopticLabel.of(ids, [CAR] * 400)])) == 0
    )
    assert (
        "With small.yaml, nine in ten things are at most 1 pixels wide" in capsys.readouterr().out
    )
