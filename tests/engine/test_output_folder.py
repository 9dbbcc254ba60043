"""Nothing of the user's, or of an earlier run, is overwritten or mixed in."""

import multiprocessing
import os
import shutil
import signal

import pytest
from detectron2.engine import hooks

from tests.helpers import final_state, same_state, tiny_config, train_command, trainer_for
from unida_d2 import Trainer
from unida_d2.cli.main import main


@pytest.mark.parametrize("flags", [(), ("--resume",)])
@pytest.mark.parametrize(
    "name", ["config.yaml", "report.html", "results.json", "classes.json", "metrics.json"]
)
def test_a_users_file_is_never_replaced(name, flags, data, tmp_path, capsys):
    (tmp_path / name).write_text("# mine\nSEED: 1\n")
    assert train_command({**data, "OUTPUT_DIR": tmp_path}, *flags) == 1
    assert f"{name} would be replaced" in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["# mine\nSEED: 1\n"]


def test_eval_only_replaces_only_its_own_results(trained, data, tmp_path):
    values = {**data, "MODEL.WEIGHTS": trained, "OUTPUT_DIR": tmp_path}
    assert [train_command(values, "--eval-only") for _ in range(2)] == [0, 0]
    (tmp_path / "results.json").write_text('{"mine": {}}')
    assert train_command(values, "--eval-only") == 1
    assert (tmp_path / "results.json").read_text() == '{"mine": {}}'


def test_the_config_that_default_setup_writes_is_no_obstacle(data, tmp_path):
    cfg = tiny_config({**data, "OUTPUT_DIR": tmp_path})
    (tmp_path / "config.yaml").write_text(cfg.dump())
    assert Trainer(cfg).train()


def test_an_edited_config_survives_resuming(data, tmp_path):
    values = {**data, "SOLVER.CHECKPOINT_PERIOD": 2}
    final_state(values, tmp_path)
    (tmp_path / "model_final.pth").unlink()
    edited = "# my note\n" + (tmp_path / "config.yaml").read_text()
    (tmp_path / "config.yaml").write_text(edited)
    final_state(values, tmp_path, resume=True)
    assert (tmp_path / "config.yaml").read_text() == edited


def test_what_an_earlier_run_left_is_moved_aside(trained, data, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run", ignore=shutil.ignore_patterns("*.pth"))
    assert train_command({**data, "UDA.TARGETS": (), "SOLVER.MAX_ITER": 3, "OUTPUT_DIR": run}) == 0
    assert "data:image" not in (run / "report.html").read_text()
    assert not (run / "results_source.json").exists()
    assert "pseudo_label_coverage" not in (run / "metrics.json").read_text()
    for name in ("results.json", "report.html", "examples/001/index.json"):
        assert (run / "earlier_run_1" / name).read_bytes() == (trained / name).read_bytes()


def test_a_tilde_is_the_home_folder(data, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    assert train_command({**data, "OUTPUT_DIR": "~/runs/a"}) == 0
    assert train_command({**data, "OUTPUT_DIR": "~/runs/a"}, "--eval-only") == 0
    assert (tmp_path / "home/runs/a/results_eval.json").is_file()
    assert not (tmp_path / "~").exists()


@pytest.mark.parametrize("workers", [0, 2])
def test_ctrl_c_saves_and_the_model_says_that_it_is_unfinished(workers, data, tmp_path, capsys):
    values, run = {**data, "DATALOADER.NUM_WORKERS": workers}, tmp_path / "run"

    def press(trainer):
        for process in (multiprocessing.current_process(), *multiprocessing.active_children()):
            if trainer.iter == 1:
                os.kill(process.pid, signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    trainer = trainer_for(values, run)
    trainer.register_hooks([hooks.CallbackHook(before_step=press)])
    try:
        with pytest.raises(KeyboardInterrupt):
            trainer.train()
    finally:
        signal.signal(signal.SIGINT, previous)
    assert not multiprocessing.active_children()
    assert "unfinished, at step 2 of 4" in (run / "report.html").read_text()
    for words_ in (
        ["predict", str(run), data["UDA.TARGETS"], "--output", str(tmp_path / "out")],
        ["export", f"{run}/", "--output", str(tmp_path / "m.pth")],
    ):
        assert main(words_) == 0
        assert "from step 2 of 4, while training on the source" in capsys.readouterr().err
    assert same_state(
        final_state(values, run, resume=True), final_state(values, tmp_path / "whole")
    )
