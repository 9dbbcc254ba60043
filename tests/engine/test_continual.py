import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.helpers import (
    KEEP_UNSURE,
    NETWORKS,
    noise,
    same_state,
    street,
    trainer_for,
    write_dataset,
    write_pictures,
)
from unida_d2.checkpoint import file as checkpoint
from unida_d2.data.fingerprint import fingerprint, overlap
from unida_d2.evaluation.forgetting import tables
from unida_d2.inference.predictor import Predictor
from unida_d2.utils.errors import UserError

LOOKS = {"dark": lambda v: v // 4, "pale": lambda v: 190 + v // 4}


def write_place(folder, look):
    write_dataset(folder, [street(64, 96), street(60, 90)])
    for file in (folder / "images").iterdir():
        Image.open(file).point(look).save(file)


@pytest.fixture
def places(data, tmp_path):
    """Two labelled sets that look unlike the source."""
    for name, look in LOOKS.items():
        write_place(tmp_path / name, look)
    return [str(tmp_path / name) for name in LOOKS]


def outputs(file, domain):
    network = Predictor.from_run(file).network
    with network.use_domain(domain and network.domains.named(domain)) as memory:
        return network.run([noise()], memory).dense_logits()[0]


@pytest.mark.parametrize("kind", NETWORKS)
def test_by_default_nothing_is_forgotten(kind, data, places, tmp_path):
    values = {**data, **NETWORKS[kind], "UDA.TARGETS": places, "UDA.SOURCE_ITERS": 2}
    values |= {"SOLVER.MAX_ITER": 6, "UDA.MEMORY.SHARE": 0.2, "UDA.SELF_TRAINING.THRESHOLD": 0}
    values = KEEP_UNSURE | values | {"DATASETS.TEST": [data["DATASETS.TEST"], *places]}
    run = tmp_path / "run"
    results = trainer_for(values, run).train()
    assert torch.equal(outputs(run, "source"), outputs(run / "model_source.pth", None))
    assert torch.equal(outputs(run, "dark"), outputs(run / "model_target1.pth", "dark"))
    assert not torch.equal(outputs(run, "dark"), outputs(run, "source"))
    assert [results[name]["domains"]["chosen"] for name in places] == [{p: 2} for p in places]
    lost = json.loads((run / "results_stages.json").read_text())["forgetting"]
    assert {value for metric in lost.values() for value in metric.values()} == {0}

    network = Predictor.from_run(run).network
    size = sum(w.numel() for w in network.domains.memory(places[0]).parameters())
    assert 0.1 < size / sum(w.numel() for w in network.shared_weights().values()) <= 0.2


@pytest.mark.parametrize("kind", NETWORKS)
def test_etm_trains_shared_weights_but_no_earlier_memory(kind, data, places, tmp_path):
    values = {**data, **NETWORKS[kind], "UDA.TARGETS": places, "UDA.SOURCE_ITERS": 1}
    values["SOLVER.MAX_ITER"] = 5
    values |= {"UDA.METHODS": ("dha", "distillation", "self_training"), "UDA.MEMORY.KIND": "etm"}
    trainer_for(values, tmp_path / "run").train()
    first, last = (
        checkpoint.read(tmp_path / f"run/model_{n}.pth")["model"] for n in ("target1", "final")
    )
    changed = {
        key
        for key in first
        if first[key].shape == last[key].shape and (first[key] != last[key]).any()
    }
    assert any(key.startswith("backbone") for key in changed)
    assert not any(key.startswith("domains.memories") for key in changed)
    assert "loss_distillation" in (tmp_path / "run/metrics.json").read_text()


def test_a_target_is_added_later_without_the_earlier_one(trained, data, places, tmp_path):
    values = {**data, "UDA.MEMORY.SHARE": 0.2, "SOLVER.MAX_ITER": 2}
    trainer_for(
        {**values, "MODEL.WEIGHTS": trained, "UDA.TARGETS": places[0]}, tmp_path / "a"
    ).train()
    shutil.rmtree(places[0])
    later = {**values, "MODEL.WEIGHTS": tmp_path / "a", "UDA.TARGETS": places[1]}
    trainer_for(later, tmp_path / "b").train()
    assert torch.equal(outputs(tmp_path / "b", data["UDA.TARGETS"]), outputs(trained, None))
    assert torch.equal(outputs(tmp_path / "b", "dark"), outputs(tmp_path / "a", "dark"))
    stages = json.loads((tmp_path / "b/results_stages.json").read_text())["stages"]
    assert [row["stage"] for row in stages] == ["source", data["UDA.TARGETS"], *places]
    again = trainer_for(later, tmp_path / "b", resume=True).inference_network()[1]
    assert same_state(again.state_dict(), checkpoint.read(tmp_path / "b/model_final.pth")["model"])


def test_forgetting_is_measured_from_a_domains_own_stage():
    history = [
        {"stage": stage, "scores": {"a": {"PQ": a, "domain": "fog"}, "b": {"PQ": b, "domain": "x"}}}
        for stage, a, b in (("source", 10, 1), ("fog", 30, 2), ("night", 26.5, None))
    ]
    assert tables(history) == {
        "PQ": {
            "0. source": {"a": 10, "b": 1},
            "1. fog": {"a": 30, "b": 2},
            "2. night": {"a": 26.5, "b": None},
            "forgetting": {"a": -3.5, "b": None},
        }
    }


def test_a_test_sets_domain_can_be_stated(data, places, tmp_path, caplog):
    values = {**data, "UDA.TARGETS": places, "DATASETS.TEST": places, "UDA.MEMORY.SHARE": 0.2}
    values["UDA.TEST_DOMAINS"] = [(places[0], "source"), (places[1], "mars")]
    results = trainer_for(values, tmp_path / "run").train()
    assert [results[name]["domains"]["own"] for name in places] == ["source", places[1]]
    assert "mars is no domain of this run" in caplog.text


def stages_of(run):
    return json.loads((run / "results_stages.json").read_text())


@pytest.fixture
def adapted(trained, data, places, tmp_path, monkeypatch):
    """Settings that go on from a model with memories for dark and pale."""
    monkeypatch.chdir(tmp_path)
    values = {**data, "UDA.MEMORY.SHARE": 0.2, "SOLVER.MAX_ITER": 2, "UDA.SOURCE_ITERS": 0}
    values |= {"UDA.TARGETS": ("dark", "pale"), "DATASETS.TEST": ("dark", "pale"), **KEEP_UNSURE}
    trainer_for({**values, "MODEL.WEIGHTS": trained / "model_source.pth"}, "first").train()
    return {**values, "MODEL.WEIGHTS": tmp_path / "first"}


def test_a_domain_is_known_by_its_pictures(adapted, tmp_path, monkeypatch):
    shutil.copytree("dark", "copy")
    for number, name in enumerate(("dark/", "copy")):
        trainer = trainer_for({**adapted, "UDA.TARGETS": name}, f"run{number}")
        trainer.train()
        assert trainer.model.domains.names == ["source", "dark", "pale"]
    write_pictures(tmp_path / "elsewhere/dark")
    monkeypatch.chdir("elsewhere")
    with pytest.raises(UserError, match="a domain called dark, but dark holds other pictures"):
        trainer_for({**adapted, "UDA.TARGETS": "dark", "DATASETS.TEST": ()}, "run")


@pytest.mark.parametrize(("name", "added"), [("dark", 20), ("first/../dark", 20), ("renamed", 3)])
def test_a_folder_that_has_grown_is_still_its_domain(name, added, adapted):
    write_pictures(Path("dark/images/more"), added)
    Path("renamed").symlink_to("dark")
    trainer = trainer_for({**adapted, "UDA.TARGETS": name, "DATASETS.TEST": ()}, "run")
    assert [stage.target for stage in trainer.stages] == ["dark"]


def test_a_test_set_keeps_its_target_when_a_later_one_takes_its_pictures(adapted):
    write_place(Path("dark_val"), lambda v: v // 4 + 1)
    write_place(Path("twin"), lambda v: v // 4 + 1)
    values = {**adapted, "DATASETS.TEST": "dark_val", "SOLVER.BASE_LR": 0.02}
    values |= {"MODEL.WEIGHTS": "first/model_target1.pth", "UDA.TARGETS": "twin"}
    results = trainer_for(values, "run").train()["dark_val"]
    assert results["domains"] == {"own": "dark", "chosen": {"twin": 2}}
    content = stages_of(Path("run"))
    before = content["stages"][1]["scores"]["dark_val"]["mIoU"]
    lost = results["sem_seg"]["mIoU"] - before
    assert lost and content["forgetting"]["mIoU"]["dark_val"] == lost
    assert content["forgetting"]["mIoU_given"]["dark_val"] == 0


def test_scores_outlast_a_run_without_test_sets_and_a_renamed_one(adapted):
    first = stages_of(Path("first"))["stages"]
    values = {**adapted, "UDA.TARGETS": write_pictures(Path("b"), seed=20), "DATASETS.TEST": ()}
    trainer_for(values, "second").train()
    assert stages_of(Path("second"))["stages"][:3] == [*first[:2], {**first[2], "continued": True}]
    Path("pale").rename("white")
    values |= {"MODEL.WEIGHTS": "second", "UDA.TARGETS": write_pictures(Path("c"), seed=30)}
    trainer_for({**values, "DATASETS.TEST": "white"}, "third").train()
    assert stages_of(Path("third"))["forgetting"]["PQ_given"]["white"] == 0


def test_a_change_of_domain_does_not_hide_a_loss():
    course = ("source", 9, "source"), ("night", 5, "night"), ("darker", 1, "darker")
    history = [{"stage": s, "scores": {"a": {"PQ": pq, "domain": own}}} for s, pq, own in course]
    assert tables(history)["PQ"]["forgetting"] == {"a": 0}  # its own target was still to come
    history[1]["continued"] = True
    assert tables(history)["PQ"]["forgetting"] == {"a": -4}


def test_adapting_to_a_target_again_adds_one_row_and_keeps_stated_domains(adapted):
    values = {**adapted, "UDA.TARGETS": "dark/", "UDA.TEST_DOMAINS": [("pale", "dark/")]}
    assert trainer_for(values, "second").train()["pale"]["domains"]["own"] == "dark"
    values = {
        **adapted,
        "MODEL.WEIGHTS": "second",
        "UDA.TARGETS": write_pictures(Path("c"), seed=30),
    }
    assert trainer_for(values, "third").train()["pale"]["domains"]["own"] == "dark"
    stages = [row["stage"] for row in stages_of(Path("third"))["stages"]]
    assert stages == ["source", "dark", "pale", "dark", "c"]


def test_source_steps_on_a_model_with_memories_show_as_forgetting(adapted):
    trainer_for({**adapted, "UDA.TARGETS": (), "SOLVER.BASE_LR": 0.02}, "run").train()
    assert any(stages_of(Path("run"))["forgetting"]["mIoU_given"].values())


@given(st.integers(1, 3000), st.integers(0, 5000), st.integers(0, 99))
def test_a_fingerprint_is_found_however_much_its_dataset_has_grown(old, added, seed):
    hashes = np.random.default_rng(seed).integers(2**56, size=old + added).tolist()
    of_old, of_new = overlap(fingerprint(hashes[:old]), set(hashes))
    assert of_old == 1 and of_new == pytest.approx(old / len(hashes), rel=0.25)
    assert overlap(fingerprint(hashes[:old]), set(hashes[old:])) == (0, 0)
