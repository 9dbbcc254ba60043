"""The estimate within a run. The stages are short, so `UDA.ESTIMATE.MIN_STEPS` is lowered."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from detectron2.engine import HookBase

from tests.helpers import final_state, same_state, train_command, trainer_for, words, write_pictures
from unida_d2.checkpoint import file as checkpoint_file
from unida_d2.cli.main import main
from unida_d2.engine.hooks import EstimateHook
from unida_d2.estimation.runs import estimate_run
from unida_d2.report import estimates


@pytest.fixture
def adapting(trained, data):
    """The target looks like the source, so that the model starts out good on it."""
    return {
        **data,
        "UDA.TARGETS": str(Path(data["DATASETS.TRAIN"], "images")),
        "MODEL.WEIGHTS": trained,
        "UDA.MEMORY.KIND": "none",
        "UDA.SOURCE_ITERS": 0,
        "UDA.ESTIMATE.MIN_STEPS": 1,
    }


class Spoil(HookBase):
    """Ruins the model in step 2, and can stop the run in step 3."""

    def __init__(self, stop):
        self.stop = stop

    @torch.no_grad()
    def before_step(self):
        if self.trainer.iter == 2:
            for weight in self.trainer.adaptation.parameters():
                weight.mul_(0.1)
        if self.trainer.iter == 3 and self.stop:
            raise KeyboardInterrupt


def spoilt_run(settings, folder, stop=False):
    trainer = trainer_for(settings, folder)
    trainer.register_hooks([Spoil(stop)])
    trainer.train()
    return trainer


def weights(file):
    model = checkpoint_file.read(file)["model"]
    return {name: x for name, x in model.items() if not name.startswith("domains.")}


def test_it_is_printed_first_and_changes_no_weight(adapting, tmp_path, capsys):
    assert train_command({**adapting, "SEED": 0, "OUTPUT_DIR": tmp_path / "on"}) == 0
    (stage,) = estimates.read(tmp_path / "on")
    printed = capsys.readouterr().out
    assert stage.before.pq > 20 and not stage.harmed
    assert printed.index(stage.headline) < printed.rindex("Scores of")
    assert stage.headline in (tmp_path / "on/report.html").read_text()
    assert [x.name for x in (tmp_path / "on").glob("*.pth")] == ["model_final.pth"]
    without = final_state({**adapting, "UDA.ESTIMATE.ENABLED": False}, tmp_path / "off")
    state = checkpoint_file.read(tmp_path / "on/model_final.pth")["trainer"]["model"]
    assert same_state(state, without) and not estimates.read(tmp_path / "off")


def test_after_harm_the_run_gives_its_first_model_also_when_resumed(adapting, trained, tmp_path):
    settings = {**adapting, "SOLVER.CHECKPOINT_PERIOD": 3}
    with pytest.raises(KeyboardInterrupt):
        spoilt_run(settings, tmp_path / "run", stop=True)
    results = trainer_for(settings, tmp_path / "run", resume=True).train()
    (stage,) = estimates.read(tmp_path / "run")
    assert stage.harmed and "went back" in stage.explanation
    assert same_state(
        weights(tmp_path / "run/model_final.pth"), weights(trained / "model_final.pth")
    )
    first = json.loads((tmp_path / "run/results_source.json").read_text())
    assert len({x[adapting["DATASETS.TEST"]]["panoptic_seg"]["PQ"] for x in (first, results)}) == 1

    spoilt_run({**settings, "UDA.ESTIMATE.RESTORE_IF_WORSE": False}, tmp_path / "kept")
    (kept,) = estimates.read(tmp_path / "kept")
    assert kept == replace(stage, adapted_file=None)
    adapted = weights(tmp_path / "run" / stage.adapted_file)
    assert same_state(adapted, weights(tmp_path / "kept/model_final.pth"))


def test_a_checkpoint_carries_its_calibration_to_a_run_without_the_source(adapting, tmp_path):
    source = shutil.copytree(adapting["DATASETS.TRAIN"], tmp_path / "day")
    settings = {**adapting, "DATASETS.TRAIN": str(source), "UDA.TARGETS": ()}
    trainer_for(settings, tmp_path / "first").train()
    shutil.rmtree(source)
    model = shutil.copy(tmp_path / "first/model_final.pth", tmp_path / "alone.pth")
    alone = estimate_run(model, list(map(str, Path(adapting["UDA.TARGETS"]).iterdir())))
    assert alone.pq > 20 and not alone.note

    assert main(["export", str(model), "--output", str(tmp_path / "deployed.pth")]) == 0
    without = {"MODEL.WEIGHTS": tmp_path / "deployed.pth", "DATASETS.TRAIN": ()}
    trainer_for(adapting | without, tmp_path / "second").train()
    (stage,) = estimates.read(tmp_path / "second")
    assert stage.before.pq == pytest.approx(alone.pq) and not stage.before.note
    assert "earlier model's" in stage.after.note


def test_a_failing_estimate_does_not_stop_the_run(adapting, tmp_path, monkeypatch):
    def fail(*arguments):
        raise RuntimeError("out of memory")

    monkeypatch.setattr("unida_d2.estimation.estimator.predict_views", fail)
    assert trainer_for({**adapting, "UDA.SOURCE_ITERS": 2}, tmp_path).train()
    (stage,) = estimates.read(tmp_path)
    assert stage.headline.endswith("cannot tell") and "out of memory" in stage.explanation


def test_a_short_stage_has_no_estimate(data, tmp_path):
    trainer_for(data, tmp_path).train()
    state = checkpoint_file.read(tmp_path / "model_final.pth")["trainer"]
    assert EstimateHook.__name__ not in state.get("hooks", {}) and not estimates.read(tmp_path)


_ALWAYS_WORSE = """
import sys
from unida_d2.cli.main import main
from unida_d2.report import estimates

estimates.clearly_worse = lambda before, after: True
if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
"""


def test_two_ranks_go_back_together_from_each_memory(adapting, trained, data, tmp_path):
    """Each rank scores its own part of the test set, with its own copy of the model."""
    (tmp_path / "job.py").write_text(_ALWAYS_WORSE)
    settings = {**adapting, "OUTPUT_DIR": tmp_path / "run", "SOLVER.IMS_PER_BATCH": 4}
    settings["UDA.TARGETS"] = adapting["UDA.TARGETS"], write_pictures(tmp_path / "fog", seed=9)
    settings |= {"UDA.MEMORY.KIND": "etm", "UDA.MEMORY.SHARE": 0.2, "SOLVER.BASE_LR": 0.1}
    command = [sys.executable, tmp_path / "job.py", "train", "--config-file", "resnet18.yaml"]
    subprocess.run([*command, "--num-gpus", "2", *words(settings)], check=True, timeout=240)
    stages = estimates.read(tmp_path / "run")
    assert [x.adapted_file for x in stages] == [f"model_adapted_target{n}.pth" for n in (1, 2)]
    final, first = (weights(x / "model_final.pth") for x in (tmp_path / "run", trained))
    assert same_state(final, first)
    assert not same_state(final, weights(tmp_path / "run" / stages[1].adapted_file))
    scores = (json.loads((x / "results.json").read_text()) for x in (tmp_path / "run", trained))
    new, old = (x[data["DATASETS.TEST"]]["panoptic_seg"]["PQ"] for x in scores)
    assert new == pytest.approx(old, abs=0.5)
