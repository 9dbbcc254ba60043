import json
from pathlib import Path

import pytest

from tests.helpers import street, trainer_for, write_dataset
from unida_d2 import load_config
from unida_d2.cli.main import main
from unida_d2.engine.pseudo_label_scores import score_labels


def test_the_first_row_is_the_models_own_score(trained, data):
    overrides = ["UDA.HMC.STAGES", "(pixel, region)", "MODEL.DEVICE", "cpu"]  # as it was scored
    rows = score_labels(trained, data["DATASETS.TEST"], 50, overrides)
    (results,) = json.loads((trained / "results.json").read_text()).values()
    assert list(rows) == ["model", "teacher", "HMC_pixel", "HMC_region"]
    assert rows["model"]["PQ"] == results["panoptic_seg"]["PQ"] > 30
    assert sum(rows["HMC_pixel"][key] for key in ("TP", "FP", "FN")) == pytest.approx(100)


def test_the_teacher_equals_the_model_at_the_same_size_and_threshold(trained, tmp_path):
    threshold = str(load_config(trained / "config.yaml").MODEL.UNIDAFORMER.SCORE_THRESHOLD)
    name = write_dataset(tmp_path, [street(64, 96), street(64, 110)])
    rows = score_labels(trained, name, 50, ["UDA.SELF_TRAINING.THRESHOLD", threshold])
    assert rows["teacher"] == rows["model"]


def test_a_relative_source_is_found_from_another_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_dataset(Path("day"), [street()])
    trainer_for({"DATASETS.TRAIN": "day"}, "run").train()
    monkeypatch.chdir("run")
    assert main(["labels", ".", "../day"]) == 0


def test_the_command_prints_a_table_and_needs_labels(trained, data, capsys):
    assert main(["labels", str(trained), data["DATASETS.TEST"], "--images", "1"]) == 0
    assert "HMC_superpixel" in capsys.readouterr().out
    assert main(["labels", str(trained), data["UDA.TARGETS"]]) == 1
    assert data["UDA.TARGETS"] in capsys.readouterr().err
