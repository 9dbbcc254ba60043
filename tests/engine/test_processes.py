"""Runs in processes of their own: several ranks, and signals."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from tests.helpers import final_state, same_state, train_command, trainer_for, words, write_pictures
from unida_d2.checkpoint import file as checkpoint
from unida_d2.utils.errors import UserError

JOB = Path(__file__).with_name("rank_job.py")
TORCHRUN = "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"


def start(settings, folder, *flags, before=(), **environment):
    command = [sys.executable, *before, JOB, "--config-file", "resnet18.yaml", *flags]
    return subprocess.Popen(
        [*command, *words({**settings, "OUTPUT_DIR": folder})],
        env={**os.environ, "OMP_NUM_THREADS": "1", **environment},
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def finish(process):
    try:
        return process.communicate(timeout=240)[1]
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        raise


def wait_for(file, process):
    while not file.exists():
        assert process.poll() is None, finish(process)
        time.sleep(0.005)


@pytest.mark.parametrize(
    ("before", "flags"), [((), ("--num-gpus", "2")), ((*TORCHRUN, "--nproc-per-node", "2"), ())]
)
def test_two_ranks_agree_and_score_as_one_process_does(before, flags, trained, data, tmp_path):
    values = {**data, "MODEL.WEIGHTS": trained / "model_source.pth", "UDA.SOURCE_ITERS": 2}
    values["UDA.TARGETS"] = data["UDA.TARGETS"], write_pictures(tmp_path / "second", 1, seed=9)
    values |= {"SOLVER.MAX_ITER": 6, "SOLVER.IMS_PER_BATCH": 8, "UDA.IMS_PER_PASS": 2}
    values |= {
        "UDA.HMC.CENTROID_EMA_SPAN": 1,
        "UDA.HMC.SHIFT_CENTROIDS": True,
        "UDA.MEMORY.SHARE": 0.2,
    }
    values["UDA.METHODS"] = "self_training", "dha"
    process = start(values, tmp_path / "run", *flags, before=before)
    errors = finish(process)
    assert process.returncode == 0, errors
    first, second = (torch.load(tmp_path / f"run/rank{rank}.pt") for rank in (0, 1))
    assert same_state(first, second)
    earlier = checkpoint.read(tmp_path / "run/model_target1.pth")["model"]
    fixed = [key for key in earlier if not key.startswith(("domains.router", "domains.contents"))]
    assert all(torch.equal(earlier[key], first[f"network.{key}"]) for key in fixed)

    alone = {**values, "MODEL.WEIGHTS": tmp_path / "run", "OUTPUT_DIR": tmp_path / "one"}
    assert train_command(alone, "--eval-only") == 0
    two, one = (json.loads((tmp_path / n / "results.json").read_text()) for n in ("run", "one"))
    scores = [results[data["DATASETS.TEST"]]["panoptic_seg"] for results in (one, two)]
    assert scores[0]["PQ"] > 0 and scores[0] == pytest.approx(scores[1])


def test_a_dead_rank_stops_the_job(data, tmp_path):
    process = start({**data, "SOLVER.IMS_PER_BATCH": 4}, tmp_path, "--num-gpus", "2", KILL_AT="1")
    finish(process)
    assert process.returncode == 1
    assert not (tmp_path / "model_final.pth").exists()


@pytest.mark.parametrize("sign", [signal.SIGKILL, signal.SIGTERM])
def test_a_signal_to_all_processes_changes_nothing_in_the_end(sign, data, tmp_path):
    values = {**data, "SOLVER.MAX_ITER": 24, "UDA.SOURCE_ITERS": 2, "DATALOADER.NUM_WORKERS": 2}
    values["SOLVER.CHECKPOINT_PERIOD"] = int(sign == signal.SIGKILL)
    run = tmp_path / "run"
    process = start(values, run)
    wait_for(run / "results_source.json", process)
    os.killpg(process.pid, signal.SIGSTOP)
    try:
        with pytest.raises(UserError, match="still going"):
            trainer_for(values, run, resume=True)
    finally:
        os.killpg(process.pid, sign)
        os.killpg(process.pid, signal.SIGCONT)
    errors = finish(process)
    assert process.returncode == (143 if sign == signal.SIGTERM else -sign), errors
    assert not (run / "model_final.pth").exists()
    assert same_state(
        final_state(values, run, resume=True), final_state(values, tmp_path / "whole")
    )
