import json
import shutil

import pytest
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.engine import hooks

from tests.helpers import (
    FLOAT32,
    HEADS,
    KEEP_UNSURE,
    NETWORKS,
    final_state,
    same_state,
    street,
    tiny_config,
    trainer_for,
    write_dataset,
    write_pictures,
)
from unida_d2.checkpoint import file as checkpoint
from unida_d2.checkpoint import run_folder
from unida_d2.engine.trainer import Trainer
from unida_d2.utils.errors import UserError


@pytest.mark.parametrize("head", HEADS)
def test_a_nan_names_the_step_and_spoils_nothing(head, data, tmp_path):
    values = {"UDA.SOURCE_ITERS": 1, "SOLVER.MAX_ITER": 6, "SOLVER.CHECKPOINT_PERIOD": 1}
    trainer = trainer_for(
        {**data, **values, "MODEL.UNIDAFORMER.HEAD": head, "UDA.HMC.CENTROID_EMA_SPAN": 0.5},
        tmp_path,
    )
    parts = trainer.adaptation.network.head
    layers = {"centers": "thing_predictor", "mask_decoder": "to_mask_features", "detr": "mask_head"}
    masks = parts.get_submodule(layers[head])
    masks.register_forward_hook(
        lambda _, inputs, out: out * torch.nan if trainer.iter == 3 else out
    )
    with pytest.raises(UserError, match=r"step 3.*SOLVER.BASE_LR"):
        trainer.train()
    stored = checkpoint.read(run_folder.find(tmp_path))["trainer"]
    assert stored["iteration"] == 2
    for state in (stored["model"], trainer.adaptation.methods.state_dict()):
        assert all(value.isfinite().all() for value in state.values())


def test_target_labels_make_no_difference(data, tmp_path):
    labels = [street(60, 90), street(64, 64), street(50, 100)]
    for name in ("true", "shuffled"):
        write_dataset(tmp_path / name, labels)
    (tmp_path / "shuffled/panoptic/0.png").replace(tmp_path / "shuffled/panoptic/1.png")
    shutil.copytree(tmp_path / "true/images", tmp_path / "absent")
    states = [
        final_state(
            {**data, **KEEP_UNSURE, "UDA.TARGETS": tmp_path / name, "UDA.SOURCE_ITERS": 1},
            tmp_path / f"run_{name}",
        )
        for name in ("true", "shuffled", "absent")
    ]
    assert same_state(states[0], states[1])
    assert same_state(states[0], states[2])
    assert not same_state(
        states[0], final_state({**data, **KEEP_UNSURE, "UDA.SOURCE_ITERS": 1}, tmp_path / "other")
    )


def test_an_untrained_teacher_is_never_scored_or_saved(data, tmp_path, caplog):
    values = {"UDA.SOURCE_ITERS": 2, "TEST.EVAL_PERIOD": 1, "SOLVER.CHECKPOINT_PERIOD": 1}
    trainer = trainer_for({**data, **values}, tmp_path)
    with caplog.at_level("INFO"):
        trainer.train()
    scored = [m.split()[3] for m in caplog.messages if m.startswith("Scores of")]
    assert scored == ["student", "student", "teacher", "teacher"]
    for file, prefix in (
        ("model_0000000.pth", "network."),
        ("model_final.pth", "methods.self_training.teacher."),
    ):
        stored = checkpoint.read(tmp_path / file)
        model = stored["trainer"]["model"]
        assert same_state(stored["model"], {k: model[prefix + k] for k in stored["model"]})
    for file, name in (
        ("results_source.json", "student after step 2"),
        ("results.json", "teacher after step 4"),
    ):
        assert json.loads((tmp_path / file).read_text())[data["DATASETS.TEST"]]["scored"] == {
            "model": name
        }


ETM = {"UDA.METHODS": ("self_training", "dha", "distillation"), "UDA.MEMORY.KIND": "etm"}


@pytest.mark.parametrize(
    ("stop", "settings"),
    [
        *((stop, {}) for stop in (1, 2, 3, 4)),
        (5, {"UDA.MEMORY.KIND": "none"}),
        (5, {**ETM, **NETWORKS["deeplab"], "UDA.SOLVER.OPTIMIZER": "sgd"}),
        (3, NETWORKS["panoptic_fpn"]),
    ],
)
def test_resuming_gives_the_same_weights(stop, settings, data, tmp_path):
    values = {
        **data,
        **KEEP_UNSURE,
        **settings,
        "UDA.TARGETS": (data["UDA.TARGETS"], write_pictures(tmp_path / "second", seed=9)),
        "UDA.SOURCE_ITERS": 2,
        "UDA.HMC.CENTROID_EMA_SPAN": 1,
        "SOLVER.MAX_ITER": 6,
        "SOLVER.CHECKPOINT_PERIOD": 1,
    }
    stopped = trainer_for(values, tmp_path / "b")

    def interrupt(trainer):
        if trainer.iter == stop:
            raise KeyboardInterrupt

    stopped.register_hooks([hooks.CallbackHook(before_step=interrupt)])
    with pytest.raises(KeyboardInterrupt):
        stopped.train()
    assert same_state(
        final_state(values, tmp_path / "a"), final_state(values, tmp_path / "b", resume=True)
    )
    a, b = ((tmp_path / run / "results_stages.json").read_text() for run in "ab")
    assert a == b and len(json.loads(a)["stages"]) == 3


def test_resuming_with_other_stages_is_refused(trained, data):
    with pytest.raises(UserError, match=r"cannot resume with another SOLVER.MAX_ITER"):
        trainer_for({**data, "SOLVER.MAX_ITER": 200}, trained, resume=True)


def test_detectron2s_own_way_to_test_agrees(trained, data):
    cfg = tiny_config(data)
    model = Trainer.build_model(cfg)
    DetectionCheckpointer(model).load(str(trained / "model_final.pth"))
    stored = json.loads((trained / "results.json").read_text())[data["DATASETS.TEST"]]
    assert Trainer.test(cfg, model)["panoptic_seg"]["PQ"] == stored["panoptic_seg"]["PQ"]


def test_a_new_run_does_not_overwrite_another(trained, data):
    with pytest.raises(UserError, match="already holds a run"):
        trainer_for(data, trained)


def test_accumulating_gives_the_gradient_of_the_whole_batch(data, tmp_path):
    values = {
        **data,
        **FLOAT32,
        **NETWORKS["deeplab"],
        "SOLVER.IMS_PER_BATCH": 6,
        "SOLVER.MAX_ITER": 1,
    }
    values |= {"UDA.SOURCE_ITERS": 0, "UDA.SOLVER.OPTIMIZER": "sgd", "UDA.METHODS": "gan"}
    values |= {"UDA.FIXED_SIZE": (64, 96), "SOLVER.BASE_LR": 1}
    sizes = []
    trainer = trainer_for({**values, "UDA.IMS_PER_PASS": 4}, tmp_path / "parts")
    trainer.adaptation.network.backbone.register_forward_pre_hook(
        lambda _, x: sizes.append(len(x[0]))
    )
    start = trainer.adaptation.network.heads[0].branches[0].weight.clone()
    trainer.train()
    whole, key = final_state(values, tmp_path / "whole"), "network.heads.0.branches.0.weight"
    assert [size for size in sizes if size > 1] == [4, 2]  # the report runs single pictures
    assert not torch.allclose(whole[key], start, atol=1e-4)
    assert torch.allclose(whole[key], trainer.adaptation.state_dict()[key], atol=1e-6)
