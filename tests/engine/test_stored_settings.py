"""A run's settings and classes travel with its weights."""

import json
import shutil
import tempfile
from pathlib import Path

import pytest
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.evaluation import DatasetEvaluators
from detectron2.modeling import build_model
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.helpers import (
    CATEGORIES,
    NETWORKS,
    edit_json,
    same_state,
    street,
    tiny_config,
    trainer_for,
    write_dataset,
    write_pictures,
)
from unida_d2 import Predictor, Trainer, load_config
from unida_d2.checkpoint import file as checkpoint
from unida_d2.cli.main import main
from unida_d2.engine.evaluate import evaluate
from unida_d2.utils.errors import UserError

OWN = {"INPUT.MIN_SIZE_TEST": 48, "INPUT.FORMAT": "BGR", "SOLVER.BASE_LR": 0.004}


def command(*words_):
    return main(
        ["train", "--config-file", "resnet18.yaml", "MODEL.DEVICE", "cpu", *map(str, words_)]
    )


def scores(file):
    (tasks,) = json.loads(Path(file).read_text()).values()
    return tasks["panoptic_seg"] | tasks["sem_seg"]


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def renumbered(name, folder, order=(2, 3, 0, 1), ids=(1, 2, 3, 4)):
    """A copy of a dataset whose categories are listed in `order`, under new `ids`."""
    new = {CATEGORIES[index]["id"]: id_ for index, id_ in zip(order, ids, strict=True)}

    def change(content):
        content["categories"] = [{**CATEGORIES[i], "id": new[CATEGORIES[i]["id"]]} for i in order]
        for segment in (s for a in content["annotations"] for s in a["segments_info"]):
            segment["category_id"] = new[segment["category_id"]]

    edit_json(shutil.copytree(name, folder), change)
    return str(folder)


@pytest.fixture(scope="module")
def own_run(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    values = {**data, **OWN, "SOLVER.MAX_ITER": 60, "SOLVER.CHECKPOINT_PERIOD": 58}
    trainer_for(values, folder).train()
    assert scores(folder / "results.json")["PQ"] > 30
    return folder


def test_keys_that_are_left_out_come_from_the_weights(own_run, data, tmp_path):
    expected, given_ = scores(own_run / "results.json"), ["MODEL.WEIGHTS", own_run]
    given_ += ["DATASETS.TEST", data["DATASETS.TEST"]]
    assert command("--eval-only", *given_, "OUTPUT_DIR", tmp_path / "a") == 0
    assert scores(tmp_path / "a/results.json") == expected
    more = ["DATASETS.TRAIN", data["DATASETS.TRAIN"], "UDA.TARGETS", data["UDA.TARGETS"]]
    more += ["UDA.SOURCE_ITERS", 0, "SOLVER.MAX_ITER", 1, "UDA.HMC.STAGES", "()"]
    assert command(*given_, *more, "OUTPUT_DIR", tmp_path / "b") == 0
    assert scores(tmp_path / "b/results_source.json") == expected


def test_a_key_that_the_user_sets_wins_and_is_named(own_run, data, tmp_path, capsys):
    given_ = [
        "MODEL.WEIGHTS",
        own_run,
        "DATASETS.TEST",
        data["DATASETS.TEST"],
        "OUTPUT_DIR",
        tmp_path,
    ]
    assert command("--eval-only", *given_, "INPUT.MIN_SIZE_TEST", 352) == 0
    assert "was trained with INPUT.MIN_SIZE_TEST 48" in capsys.readouterr().err
    assert scores(tmp_path / "results.json") != scores(own_run / "results.json")


def test_resuming_needs_only_the_folder(own_run, tmp_path):
    run = shutil.copytree(
        own_run, tmp_path / "run", ignore=lambda *_: ["model_final.pth", "results.json"]
    )
    assert command("--resume", "OUTPUT_DIR", run) == 0
    assert scores(run / "results.json") == scores(own_run / "results.json")
    assert same_state(*(checkpoint.read(x / "model_final.pth")["model"] for x in (run, own_run)))


def test_resuming_a_finished_run_changes_no_file(own_run):
    before = files(own_run)
    assert command("--resume", "OUTPUT_DIR", own_run, "DATASETS.TEST", "()") == 0
    assert files(own_run) == before


def test_other_data_or_another_seed_cannot_resume(own_run, data, tmp_path, capsys):
    before = files(own_run)
    for key, value in {
        "SEED": 5,
        "INPUT.FORMAT": "RGB",
        "DATASETS.TRAIN": write_dataset(tmp_path / "day", [street()]),
        "UDA.TARGETS": write_pictures(tmp_path / "night", seed=9),
    }.items():
        assert command("--resume", "OUTPUT_DIR", own_run, key, value) == 1
        error = capsys.readouterr().err
        assert "cannot resume" in error and key in error
    moved = shutil.copytree(data["UDA.TARGETS"], tmp_path / "moved")
    assert command("--resume", "OUTPUT_DIR", own_run, "UDA.TARGETS", moved) == 0
    assert files(own_run) == before


def test_a_run_resumes_from_another_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    day, night = write_dataset(Path("day"), [street()]), write_pictures(Path("night"))
    values = {"DATASETS.TRAIN": day, "DATASETS.TEST": day, "UDA.TARGETS": night}
    trainer_for({**values, "UDA.SOURCE_ITERS": 1, "SOLVER.CHECKPOINT_PERIOD": 2}, "run").train()
    whole = checkpoint.read("run/model_final.pth")
    Path("run/model_final.pth").unlink()
    monkeypatch.chdir("run")
    assert command("--resume", "OUTPUT_DIR", ".", "SOLVER.MAX_ITER", 1) == 1
    assert command("--resume", "OUTPUT_DIR", ".") == 0
    resumed = checkpoint.read("model_final.pth")
    assert same_state(whole["model"], resumed["model"]) and whole["domains"] == resumed["domains"]


def test_a_finished_run_can_be_extended(data, tmp_path):
    values = {**data, "UDA.SOURCE_ITERS": 2}
    trainer_for(values, tmp_path).train()
    trainer_for({**values, "SOLVER.MAX_ITER": 6}, tmp_path, resume=True).train()
    stored = checkpoint.read(tmp_path / "model_final.pth")
    assert stored["iteration"] == 5
    assert [row["stage"] for row in stored["history"]] == ["source", data["UDA.TARGETS"]]


numberings = st.tuples(
    st.permutations(range(4)), st.lists(st.integers(0, 300), min_size=4, max_size=4, unique=True)
)


@settings(max_examples=5)
@given(numberings, numberings)
def test_no_numbering_of_source_or_test_set_changes_a_score(trained, data, of_source, of_test):
    with tempfile.TemporaryDirectory() as folder:
        root, name = Path(folder), data["DATASETS.TRAIN"]
        values = {**data, "MODEL.WEIGHTS": trained, "UDA.SOURCE_ITERS": 0, "SOLVER.MAX_ITER": 1}
        trainer_for(values, root / "plain").train()
        values["DATASETS.TRAIN"] = renumbered(name, root / "source", *of_source)
        values["DATASETS.TEST"] = renumbered(name, root / "test", *of_test)
        trainer_for(values, root / "run").train()
        assert scores(root / "run/results_source.json") == pytest.approx(
            scores(trained / "results.json")
        )
        assert scores(root / "run/results.json") == pytest.approx(
            scores(root / "plain/results.json")
        )
        ids = {c.name: c.id for c in Predictor.from_run(root / "run").classes}
        assert ids == {CATEGORIES[i]["name"]: id_ for i, id_ in zip(*of_source, strict=True)}


def test_detectron2s_own_steps_to_score_fit_the_model_to_its_weights(own_run, data, tmp_path):
    class WithOthers(Trainer):
        @classmethod
        def build_evaluator(cls, cfg, dataset_name):
            return DatasetEvaluators([super().build_evaluator(cfg, dataset_name)])

    file, swapped = (
        str(own_run / "model_final.pth"),
        renumbered(data["DATASETS.TRAIN"], tmp_path / "set"),
    )
    values = ["MODEL.DEVICE", "cpu", "DATASETS.TRAIN", swapped, "DATASETS.TEST", swapped]
    cfg = load_config("resnet18.yaml", [*values, "MODEL.WEIGHTS", file])
    model = Trainer.build_model(cfg)
    DetectionCheckpointer(model).resume_or_load(cfg.MODEL.WEIGHTS, resume=False)
    for kind in (Trainer, WithOthers):
        found = kind.test(cfg, model)["panoptic_seg"]["PQ"]
        assert found == pytest.approx(scores(own_run / "results.json")["PQ"])
    with pytest.raises(UserError, match="classes in another order"):
        DetectionCheckpointer(build_model(tiny_config({"DATASETS.TRAIN": swapped}))).load(file)


def test_an_exported_panoptic_fpn_is_matched_by_its_class_names(data, tmp_path):
    values = {**data, **NETWORKS["panoptic_fpn"], "UDA.TARGETS": (), "SOLVER.MAX_ITER": 40}
    values |= {"SOLVER.WARMUP_ITERS": 0, "SOLVER.BASE_LR": 0.02}
    trainer_for(values, tmp_path / "run").train()
    expected = scores(tmp_path / "run/results.json")
    assert expected["PQ"] > 20
    assert main(["export", str(tmp_path / "run"), "--output", str(tmp_path / "m.pkl")]) == 0
    values |= {"MODEL.WEIGHTS": tmp_path / "m.pkl", "UDA.TARGETS": data["UDA.TARGETS"]}
    values |= {"DATASETS.TRAIN": renumbered(data["DATASETS.TRAIN"], tmp_path / "swapped")}
    values |= {"UDA.SOURCE_ITERS": 0, "SOLVER.MAX_ITER": 1}
    evaluate(tiny_config({**values, "OUTPUT_DIR": tmp_path / "scored"}))
    trainer_for(values, tmp_path / "adapted").train()
    for file in ("scored/results.json", "adapted/results_source.json"):
        assert scores(tmp_path / file) == pytest.approx(expected)

    others = [{**c, "name": f"other {c['name']}"} for c in CATEGORIES]
    values |= {"DATASETS.TRAIN": write_dataset(tmp_path / "others", [street()], others)}
    with pytest.raises(UserError, match="cannot label a target"):
        trainer_for({**values, "DATASETS.TEST": ()}, tmp_path / "refused")


def test_memories_outlast_renumbering_and_are_never_dropped(trained, data, tmp_path):
    values = {**data, "UDA.MEMORY.SHARE": 0.2, "SOLVER.MAX_ITER": 1}
    fog, snow = (write_pictures(tmp_path / name, seed=n) for n, name in ((9, "fog"), (19, "snow")))
    trainer_for({**values, "MODEL.WEIGHTS": trained, "UDA.TARGETS": fog}, tmp_path / "a").train()
    sources = data["DATASETS.TRAIN"], renumbered(data["DATASETS.TRAIN"], tmp_path / "swapped")
    values |= {
        "MODEL.WEIGHTS": tmp_path / "a",
        "UDA.TARGETS": snow,
        "DATASETS.TRAIN": sources[::-1],
    }
    trainer_for(values, tmp_path / "b").train()
    old, new = (checkpoint.read(tmp_path / f"{run}/model_final.pth")["model"] for run in "ab")
    kept = [key for key in old if not key.startswith(("domains.router", "domains.contents"))]
    assert any("memories" in key for key in kept)
    assert all(torch.equal(old[key], new[key]) for key in kept)

    values |= {"DATASETS.TRAIN": write_dataset(tmp_path / "fewer", [street()], CATEGORIES[:3])}
    with pytest.raises(UserError, match=r"memories for .*fog would be lost"):
        trainer_for({**values, "SOLVER.MAX_ITER": 4}, tmp_path / "c")


@pytest.mark.parametrize("method", ["self_training", "crst"])
def test_an_untrained_model_never_labels_a_target(method, trained, data, tmp_path):
    state = checkpoint.read(trained / "model_source.pth")["model"]
    torch.save({k: v for k, v in state.items() if k.startswith("backbone.")}, tmp_path / "b.pth")
    for weights in ("", tmp_path / "b.pth"):
        values = {**data, "UDA.METHODS": method, "UDA.SOURCE_ITERS": 0, "MODEL.WEIGHTS": weights}
        with pytest.raises(UserError, match="untrained, so it cannot label a target"):
            Trainer(tiny_config({**values, "OUTPUT_DIR": tmp_path / "run"})).train()


def test_timm_weights_bring_their_input_normalisation(data, no_download, tmp_path):
    values = {**data, **NETWORKS["panoptic_fpn"], "MODEL.WEIGHTS": "timm://resnet18.a1_in1k"}
    cfg = Trainer(tiny_config({**values, "OUTPUT_DIR": tmp_path})).cfg
    assert cfg.INPUT.FORMAT == "RGB"
    assert pytest.approx([58.395, 57.12, 57.375]) == cfg.MODEL.PIXEL_STD
