import json
import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image

from benchmarks import estimate as benchmark
from tests.helpers import (
    KEEP_UNSURE,
    NETWORKS,
    street,
    tiny_config,
    tiny_network,
    write_dataset,
)
from unida_d2.checkpoint import file as checkpoint_file
from unida_d2.cli.main import main
from unida_d2.continual.memory import MemorySpec
from unida_d2.data.catalog import picture_files
from unida_d2.estimation.estimator import Estimator
from unida_d2.evaluation.estimate import Estimate


def estimate(*runs, on):
    assert main(["estimate", *map(str, runs), "--on", str(on), "--json", "out.json"]) == 0
    return json.loads(Path("out.json").read_text())


def copy_model(trained, name, change=lambda stored: None):
    stored = checkpoint_file.read(trained / "model_final.pth")
    change(stored)
    checkpoint_file.save(Path(name), stored)
    return name


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_it_is_near_the_truth_and_ranks_runs(trained, data, capsys):
    def spoil(stored):
        stored["model"] = {
            name: torch.zeros_like(x) if x.is_floating_point() else x
            for name, x in stored["model"].items()
        }

    runs = (
        copy_model(trained, "bad.pth", spoil),
        copy_model(trained, "run/model_final.pth"),
        "./run",
    )
    bad, good, same = estimate(*runs, on=data["DATASETS.TEST"]).values()
    truth = json.loads((trained / "results.json").read_text())[data["DATASETS.TEST"]]
    assert good["low"] <= truth["panoptic_seg"]["PQ"] <= good["high"] < good["low"] + 50
    assert good == same and good["rank"] == 1 and {"sky", "road"} <= good["classes"].keys()
    assert (bad["PQ"], bad["rank"]) == (0, 3) and "even on its source" in bad["note"]
    assert "1 (tie)" in capsys.readouterr().out
    assert estimate("run", on=data["UDA.TARGETS"])["run"]["high"] < good["low"]


def test_a_stored_calibration_takes_the_place_of_the_source(trained, data, capsys):
    def move_source(stored):
        del stored["trainer"]  # which has the calibration of the run's source stage
        stored["config"] = stored["config"].replace(
            data["DATASETS.TRAIN"], str(Path("day").absolute())
        )

    pictures, run = Path(data["DATASETS.TEST"], "images"), copy_model(trained, "a.pth", move_source)
    unknown = estimate(run, on=pictures)[run]
    assert unknown["PQ"] is None and "day: no such folder" in unknown["note"]
    assert "cannot tell" in capsys.readouterr().out
    shutil.copytree(data["DATASETS.TRAIN"], "day")
    Path("a.calibration.json").write_text("[{")
    first = estimate(run, on=pictures)
    shutil.rmtree("day")
    assert first[run]["PQ"] > 0 and estimate(run, on=pictures) == first

    def other_weights(stored):
        move_source(stored)
        next(x for name, x in stored["model"].items() if name.startswith("backbone.")).add_(1)

    assert estimate(copy_model(trained, run, other_weights), on=pictures)[run]["PQ"] is None


def test_bad_input(trained, data, capsys):
    run, pictures = copy_model(trained, "a.pth"), data["UDA.TARGETS"]
    Path("mine.json").write_text('{"a": 1}')
    Path("broken").mkdir()
    Path("broken/a.png").write_text("no picture")
    for words, cause in (
        ([run, "missing", "--on", pictures], "missing: no such checkpoint"),
        ([run, "--on", "nowhere"], "nowhere: no such"),
        ([run, "--on", "broken"], "a.png"),
        ([run, "--on", pictures, "--json", "mine.json"], "mine.json exists"),
    ):
        assert main(["estimate", *words]) == 1
        (line,) = capsys.readouterr().err.splitlines()
        assert cause in line
    Image.new("L", (9, 30)).save("broken/b.png")
    assert estimate(run, on="broken")[run]["pictures"] == 1
    assert "a.png" in capsys.readouterr().err
    assert estimate(run, on="broken/b.png")[run]["pictures"] == 1


@pytest.mark.parametrize("name", NETWORKS)
def test_every_network_gives_signals(name, tmp_path):
    settings = {**KEEP_UNSURE, "DATASETS.TRAIN": write_dataset(tmp_path / "day", [street()])}
    cfg = tiny_config({**NETWORKS[name], **settings})
    scores = Estimator(cfg, tiny_network(name, settings).eval()).score_source()
    assert [x.pictures for x in scores.groups] == [1, 1, 1] and scores.frequencies == [1, 1, 1, 0]
    assert scores.groups[0].segments.any() or name == "detr"  # untrained, its masks are empty
    for x in scores.groups:
        values = torch.stack([x.consistency, x.confidence, x.frozen])
        assert ((values >= 0) & (values <= 1)).all()


def test_tiles_are_pictures_and_a_memory_has_its_own_calibration(tmp_path):
    source = write_dataset(tmp_path / "day", [street(64, 160)])
    settings = {**KEEP_UNSURE, "DATASETS.TRAIN": source, "UDA.TILES.SIZE": 64}
    network = tiny_network(settings=settings).eval()
    network.domains.add_domain("source", [torch.zeros(3, 64, 64)] * 2)
    memory = network.new_memory(MemorySpec())
    network.domains.add_domain("night", [torch.ones(3, 64, 64)] * 2, memory)
    estimator = Estimator(tiny_config(settings), network)
    assert [x.pictures for x in estimator.score_source().groups] == [3, 3, 3]
    assert isinstance(estimator.estimate(picture_files(source)), Estimate)
    assert [estimator.calibration(x).memory for x in ("source", "night")] == [None, "night"]
    assert len(estimator.calibrations) == 2


def test_only_a_test_set_that_is_stated_to_be_of_the_source_is_read(data, tmp_path):
    held_out = write_dataset(tmp_path / "val", [street()])
    settings = {**data, "DATASETS.TEST": held_out}

    def pictures(more):
        estimator = Estimator(tiny_config(settings | more), tiny_network().eval())
        return estimator.score_source().groups[0].pictures

    assert pictures({}) == 3
    assert pictures({"UDA.TEST_DOMAINS": [[held_out, "source"]]}) == 1


def test_the_benchmark(trained, data):
    words = ["--runs", copy_model(trained, "a.pth"), "--sets", data["DATASETS.TEST"]]
    benchmark.main([*words, *words, "--json", "table.json"])
    table = json.loads(Path("table.json").read_text())
    truth = json.loads((trained / "results.json").read_text())[data["DATASETS.TEST"]]
    assert table["pairs"][0]["true PQ"] == pytest.approx(truth["panoptic_seg"]["PQ"], abs=2)
    assert [row["pairs"] for row in table["totals"]] == [2] * 4
