"""A trained model adapts from a folder of pictures alone."""

import pickle
import shutil

import pytest
import torch
from PIL import Image

from tests.helpers import (
    CATEGORIES,
    KEEP_UNSURE,
    NETWORKS,
    noise,
    same_state,
    street,
    tiny_network,
    trainer_for,
    write_dataset,
)
from unida_d2.checkpoint import file as checkpoint
from unida_d2.cli.main import main
from unida_d2.engine.source_statistics import FEWEST_STEPS
from unida_d2.inference.predictor import Predictor
from unida_d2.structures import Classes
from unida_d2.utils.errors import UserError

MEMORY = {"UDA.MEMORY.KIND": "isolated", "UDA.MEMORY.SHARE": 0.2}


def scenes(folder, look=lambda v: v):
    write_dataset(folder, [street(64, 96), street(70, 90), street(50, 120)])
    for file in (folder / "images").iterdir():
        Image.open(file).point(look).save(file)
    return str(folder)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A source-only run whose data is gone, and the centroids that this data gives."""
    root = tmp_path_factory.mktemp("deployed")
    values = {"DATASETS.TRAIN": scenes(root / "source"), "SOLVER.MAX_ITER": FEWEST_STEPS}
    trainer_for(values, root / "run").train()
    shutil.rmtree(root / "source")
    return root / "run"


@pytest.fixture
def alone(model, tmp_path):
    dark = scenes(tmp_path / "dark", lambda v: v // 4)
    return KEEP_UNSURE | {"MODEL.WEIGHTS": model, "UDA.TARGETS": dark, "DATASETS.TEST": dark}


def calibrator(trainer):
    return trainer.adaptation.methods["self_training"].calibrator


def test_it_learns_from_the_target_with_the_sources_centroids(alone, model, tmp_path, caplog):
    trainer = trainer_for(alone, tmp_path / "run")
    trainer.train()
    before, after = (checkpoint.read(x / "model_final.pth") for x in (model, tmp_path / "run"))
    (stored,) = before["source_statistics"]["centroids"].values()
    assert same_state(calibrator(trainer).state_dict(), stored)
    assert (stored["centroids.counts"] > 0).tolist() == [True, True, True, False]
    key = "head.dense_classifier.weight"
    assert not torch.equal(before["model"][key], after["model"][key])
    assert same_state(after["source_statistics"]["router"], before["source_statistics"]["router"])
    assert "no class statistics" not in caplog.text
    assert (tmp_path / "run/report.html").exists()
    assert main(["labels", str(tmp_path / "run"), alone["UDA.TARGETS"]]) == 0


def test_the_statistics_do_not_grow_with_the_pictures(model, tmp_path):
    large = write_dataset(tmp_path / "large", [street(200, 300)] * 5)
    values = {"DATASETS.TRAIN": large, "SOLVER.MAX_ITER": FEWEST_STEPS, "MODEL.WEIGHTS": model}
    trainer_for(values, tmp_path / "run").train()
    old, new = (
        checkpoint.read(x / "model_final.pth")["source_statistics"]
        for x in (model, tmp_path / "run")
    )
    assert old["source"] != new["source"]  # another source is measured anew
    for a, b in zip(*([x["router"], *x["centroids"].values()] for x in (old, new)), strict=True):
        assert {k: v.shape for k, v in a.items()} == {k: v.shape for k, v in b.items()}


def test_an_exported_model_takes_one_target_after_another(alone, model, tmp_path):
    assert main(["export", str(model), "--output", str(tmp_path / "slim.pth")]) == 0
    trainer_for(alone | MEMORY | {"MODEL.WEIGHTS": tmp_path / "slim.pth"}, tmp_path / "a").train()
    pale = scenes(tmp_path / "pale", lambda v: 190 + v // 4)
    tests = [scenes(tmp_path / "day"), alone["UDA.TARGETS"], pale]
    values = {"MODEL.WEIGHTS": tmp_path / "a", "UDA.TARGETS": pale, "DATASETS.TEST": tests}
    results = trainer_for(alone | values | {"UDA.MEMORY.SHARE": 0.2}, tmp_path / "b").train()
    chosen = [results[name]["domains"]["chosen"] for name in tests]
    assert chosen == [{name: 3} for name in ("source", *tests[1:])]

    def logits(run, domain):
        network = Predictor.from_run(run).network
        with network.use_domain(domain) as memory:
            return network.run([noise()], memory).dense_logits()[0]

    assert torch.equal(logits(tmp_path / "b", tests[1]), logits(tmp_path / "a", tests[1]))
    assert torch.equal(logits(tmp_path / "b", "source"), logits(model, None))
    assert not torch.equal(logits(tmp_path / "b", pale), logits(model, None))


def test_it_resumes_exactly(alone, tmp_path):
    values = alone | {"SOLVER.CHECKPOINT_PERIOD": 2, "DATASETS.TEST": ()}
    whole = trainer_for(values, tmp_path / "whole")
    whole.train()
    (tmp_path / "part").mkdir()
    shutil.copy(tmp_path / "whole/model_0000001.pth", tmp_path / "part")
    part = trainer_for(values, tmp_path / "part", resume=True)
    assert part.start_iter == 2
    part.train()
    assert same_state(part.adaptation.state_dict(), whole.adaptation.state_dict())


def test_statistics_of_other_features_are_not_used(alone, tmp_path, caplog):
    trainer = trainer_for(alone | {"UDA.HMC.FROZEN.BLOCKS": (2,)}, tmp_path / "run")
    trainer.train()
    assert "no class statistics" in caplog.text
    assert calibrator(trainer).centroids.seen.any()


def test_a_source_run_needs_no_frozen_model(data, tmp_path, caplog):
    values = {"DATASETS.TRAIN": data["DATASETS.TRAIN"], "SOLVER.MAX_ITER": FEWEST_STEPS}
    trainer_for(values | {"UDA.HMC.FROZEN.MODEL": "no_such_model"}, tmp_path).train()
    assert "will have no class statistics" in caplog.text
    assert "router" in checkpoint.read(tmp_path / "model_final.pth")["source_statistics"]


@pytest.mark.parametrize(
    ("tested", "names"),
    [
        (True, [row["name"] for row in CATEGORIES]),
        (False, ["thing 0", "thing 1", "stuff 1", "stuff 2"]),
    ],
)
def test_a_stock_panoptic_fpn_checkpoint(tested, names, alone, tmp_path, caplog):
    state = tiny_network("panoptic_fpn", classes=Classes.from_coco(CATEGORIES)).state_dict()
    weights = tmp_path / "stock.pkl"
    weights.write_bytes(pickle.dumps({"model": {k: v.numpy() for k, v in state.items()}}))
    values = alone | NETWORKS["panoptic_fpn"] | MEMORY | {"MODEL.WEIGHTS": weights}
    values |= {"DATASETS.TRAIN": ()} | ({} if tested else {"DATASETS.TEST": ()})
    trainer_for(values, tmp_path / "run").train()
    assert "no class statistics" in caplog.text
    assert "--domain source" in caplog.text
    network = Predictor.from_run(tmp_path / "run").network
    assert network.classes.names == names
    assert network.domains.choose(noise()) == alone["UDA.TARGETS"]
    assert network.domains.named("source") == "source"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"UDA.SOURCE_ITERS": 2}, "UDA.SOURCE_ITERS is 2, but DATASETS.TRAIN is empty"),
        ({"UDA.METHODS": "dha"}, "dha needs the stream 'source'.*DATASETS.TRAIN is empty"),
        ({"UDA.TARGETS": ()}, "DATASETS.TRAIN is empty"),
        ({"MODEL.WEIGHTS": ""}, "DATASETS.TRAIN is empty"),
    ],
)
def test_what_needs_the_source_is_refused(settings, message, alone, tmp_path):
    with pytest.raises(UserError, match=message):
        trainer_for(alone | settings, tmp_path / "run")
