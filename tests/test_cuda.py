import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from tests.helpers import (
    KEEP_UNSURE,
    NETWORKS,
    PlainTrainer,
    noise,
    tiny_config,
    train_command,
    trainer_for,
    words,
    write_pictures,
)
from unida_d2 import HMCHook, hmc
from unida_d2.cli.main import main
from unida_d2.data.io.images import read_picture
from unida_d2.engine.source_statistics import FEWEST_STEPS
from unida_d2.inference.predictor import Predictor

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
ON_GPU = {"MODEL.DEVICE": "cuda", "UDA.MEMORY.SHARE": 0.2}


@pytest.mark.parametrize("kind", NETWORKS)
def test_every_network_and_method_trains_and_predicts(kind, data, tmp_path):
    values = {**data, **KEEP_UNSURE, **NETWORKS[kind], **ON_GPU, "UDA.SOURCE_ITERS": 2}
    values["UDA.TARGETS"] = data["UDA.TARGETS"], write_pictures(tmp_path / "second", seed=9)
    values["UDA.METHODS"] = "restyle", "self_training", "dha", "distillation"
    values["SOLVER.MAX_ITER"] = 8  # each target has a step in which self-training waits
    assert trainer_for(values, tmp_path / "run").train()
    words_ = [str(tmp_path / "run"), data["UDA.TARGETS"], "--output", str(tmp_path / "out")]
    assert main(["predict", *words_, "--instances", "--semantic"]) == 0


def test_a_gpu_agrees_with_the_cpu(trained, data):
    picture = read_picture(f"{data['DATASETS.TRAIN']}/images/0.png")
    a, b = (
        Predictor.from_run(trained, device).label(picture).to("cpu") for device in ("cpu", "cuda")
    )
    assert (a.paint(a.classes, -1) == b.paint(b.classes, -1)).float().mean() > 0.99
    assert (hmc.slic(noise()) == hmc.slic(noise().cuda()).cpu()).float().mean() > 0.95


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_two_gpus(data, tmp_path):
    values = {**data, **ON_GPU, "SOLVER.IMS_PER_BATCH": 4, "OUTPUT_DIR": tmp_path}
    assert train_command(values, "--num-gpus", "2") == 0
    assert (tmp_path / "results.json").is_file()


def test_a_memory_from_a_cpu_predicts_on_a_gpu(trained, data, tmp_path):
    values = {**data, "MODEL.WEIGHTS": trained, "UDA.MEMORY.SHARE": 0.2}
    trainer_for(
        {**values, "UDA.TARGETS": write_pictures(tmp_path / "fog", seed=9)}, tmp_path / "run"
    ).train()
    picture = read_picture(f"{data['DATASETS.TRAIN']}/images/0.png")
    a, b = (Predictor.from_run(tmp_path / "run", x, "fog").label(picture) for x in ("cpu", "cuda"))
    assert len(a) and (a.class_map() == b.class_map().cpu()).float().mean() > 0.98


def test_a_run_with_loader_workers_exits_when_it_is_done(data, tmp_path):
    values = {**data, **ON_GPU, "DATALOADER.NUM_WORKERS": 2, "OUTPUT_DIR": tmp_path}
    script = Path(__file__).parents[1] / "train_net.py"
    command = [sys.executable, script, "--config-file", "resnet18.yaml", *words(values)]
    subprocess.run(command, check=True, timeout=200)
    assert time.time() - (tmp_path / "report.html").stat().st_mtime < 30


def test_the_hmc_hook_works_under_detectron2s_amp_trainer(data, tmp_path):
    values = {**data, **KEEP_UNSURE, **ON_GPU, "SOLVER.AMP.ENABLED": True, "DATASETS.TEST": ()}
    trainer = PlainTrainer(tiny_config({**values, "UDA.SOURCE_ITERS": 2, "OUTPUT_DIR": tmp_path}))
    trainer.register_hooks([HMCHook(trainer.cfg, trainer.model)])
    trainer.train()
    assert trainer.storage.history("loss_dice_target").latest() > 0


def test_adapting_without_the_source_with_picked_labels(data, tmp_path):
    values = {**KEEP_UNSURE, **ON_GPU, "SOLVER.MAX_ITER": FEWEST_STEPS}
    trainer_for({**values, "DATASETS.TRAIN": data["DATASETS.TRAIN"]}, tmp_path / "source").train()
    run, picked = str(tmp_path / "source"), str(tmp_path / "picked")
    assert main(["pick", run, data["UDA.TARGETS"], "--count", "2", "--output", picked]) == 0
    values |= {"MODEL.WEIGHTS": run, "UDA.TARGETS": data["UDA.TARGETS"], "SOLVER.MAX_ITER": 4}
    values |= {"UDA.TARGET_LABELS": picked, "UDA.MEMORY.KIND": "isolated"}
    trainer = trainer_for(values, tmp_path / "run")
    trainer.train()
    assert trainer.storage.history("loss_dense_target_labels").latest() > 0
