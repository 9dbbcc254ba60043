import pytest
import torch
from detectron2.config import get_cfg

from tests.helpers import NETWORKS, tiny_config, train_command, trainer_for
from unida_d2 import Trainer, add_unida_config, load_config
from unida_d2.config import default_config, flatten, stock_keys
from unida_d2.config.migrate import RENAMED_KEYS
from unida_d2.utils.errors import UserError


def test_each_stock_key_is_listed_as_read_or_unread():
    tables = ("READ", "READ_BY_SGD", "READ_BY_STOCK_SCHEDULERS", "UNREAD", "ALWAYS_OFF")
    listed = [key for table in tables for key in stock_keys.keys_in(getattr(stock_keys, table))]
    stock = [key for key in flatten(default_config()) if not key.startswith(("MODEL.", "UDA."))]
    assert sorted(listed) == sorted(stock)


def test_one_warning_names_the_keys_that_are_not_read(data, tmp_path, caplog):
    unread = {
        "DATALOADER.SAMPLER_TRAIN": "Nonsense",
        "SOLVER.MOMENTUM": 0.5,
        "SOLVER.STEPS": (2,),
        "TEST.DETECTIONS_PER_IMAGE": 5,
    }
    trainer_for({**data, **unread}, tmp_path / "a")
    assert caplog.messages[-1].endswith("does not read them: " + ", ".join(unread))
    trainer_for({**data, **NETWORKS["panoptic_fpn"], **unread}, tmp_path / "b")
    warnings = [message for message in caplog.messages if "does not read" in message]
    assert warnings[1].endswith("does not read them: DATALOADER.SAMPLER_TRAIN")


def groups_by_name(trainer):
    groups = {w: group for group in trainer.optimizer.param_groups for w in group["params"]}
    return {n: groups[w] for n, w in trainer.model.named_parameters() if w in groups}


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_the_solver_keys_apply_to_both_optimisers(optimizer, data, tmp_path):
    values = {**data, "UDA.SOLVER.OPTIMIZER": optimizer, "SOLVER.BIAS_LR_FACTOR": 2}
    values |= {"SOLVER.WEIGHT_DECAY_BIAS": 0.25, "SOLVER.WEIGHT_DECAY_NORM": 0.5}
    groups = groups_by_name(trainer_for(values, tmp_path / "a"))
    bias, weight, norm = (
        groups[f"head.{x}"]
        for x in ("dense_classifier.bias", "dense_classifier.weight", "thing_features.1.weight")
    )
    assert [x["weight_decay"] for x in (bias, weight, norm)] == [0.25, 0.05, 0.5]
    assert bias["lr"] == 2 * weight["lr"]

    clipped = {"SOLVER.CLIP_GRADIENTS.ENABLED": True, "SOLVER.CLIP_GRADIENTS.CLIP_VALUE": 1e-20}
    trainer = trainer_for({**values, **clipped, "SOLVER.WEIGHT_DECAY": 0}, tmp_path / "b")
    before = trainer.model.head.dense_classifier.weight.clone()
    trainer.train()
    assert torch.allclose(trainer.model.head.dense_classifier.weight, before, rtol=0, atol=1e-9)


def test_a_stock_panoptic_fpn_trains_its_backbone_at_the_base_rate(data, tmp_path):
    groups = groups_by_name(trainer_for({**data, **NETWORKS["panoptic_fpn"]}, tmp_path))
    assert {group["initial_lr"] for group in groups.values()} == {0.002}


def test_a_discriminator_has_the_stated_rate(data, tmp_path):
    trainer = trainer_for({**data, "UDA.METHODS": "gan"}, tmp_path)
    trainer.train()
    (group,) = trainer.state_dict()["method_optimizer"]["param_groups"]
    assert group["lr"] == trainer.cfg.UDA.ADVERSARIAL.LR


def test_a_stock_scheduler_runs_in_each_stage(data, tmp_path):
    values = {**data, "SOLVER.LR_SCHEDULER_NAME": "WarmupCosineLR", "SOLVER.WARMUP_ITERS": 0}
    trainer = trainer_for({**values, "UDA.SOURCE_ITERS": 2}, tmp_path / "a")
    trainer.train()
    rates = [rate for rate, _ in trainer.storage.history("lr").values()]
    assert rates == pytest.approx([2e-3, 1e-3, 4e-4, 2e-4])
    with pytest.raises(UserError, match=r"SOLVER\.LR_SCHEDULER_NAME.*Nonsense"):
        trainer_for({**data, "SOLVER.LR_SCHEDULER_NAME": "Nonsense"}, tmp_path / "b")


def test_amp_is_mixed_precision_or_says_why_not(data, tmp_path, caplog):
    with pytest.raises(UserError, match=r"SOLVER\.AMP\.ENABLED.*float32"):
        tiny_config({"SOLVER.AMP.ENABLED": True, "UDA.PRECISION": "float32"})
    trainer = trainer_for({**data, "SOLVER.AMP.ENABLED": True}, tmp_path)
    with trainer.model.autocast():
        mixed = torch.is_autocast_enabled(trainer.model.device.type)
    assert mixed != ("has no bfloat16" in caplog.text)


def test_the_reference_world_size_scales_the_whole_schedule(data, tmp_path, caplog):
    values = {**data, "SOLVER.REFERENCE_WORLD_SIZE": 2, "SOLVER.IMS_PER_BATCH": 4}
    trainer = trainer_for({**values, "UDA.SOURCE_ITERS": 3}, tmp_path)
    assert [stage.steps for stage in trainer.stages] == [range(6), range(6, 8)]
    assert trainer.cfg.SOLVER.IMS_PER_BATCH == 2
    assert "does not read" not in caplog.text


def test_expected_results_are_verified(trained, data, tmp_path):
    def run(pq, *flags):
        values = {**data, "MODEL.WEIGHTS": trained, "OUTPUT_DIR": tmp_path / f"{pq}{len(flags)}"}
        values |= {"UDA.SOURCE_ITERS": 0, "SOLVER.MAX_ITER": 1}
        values["TEST.EXPECTED_RESULTS"] = [["panoptic_seg", "PQ", pq, 40]]
        return train_command(values, *flags)

    for flags in ((), ("--eval-only",)):
        assert run(70, *flags) == 0
        with pytest.raises(SystemExit):
            run(-40, *flags)


def test_a_config_from_detectron2s_main_branch_loads(tmp_path):
    text = "".join(f"{key}: {value!r}\n" for key, value in stock_keys.NEWER_KEYS.items())
    (tmp_path / "main.yaml").write_text(text)
    assert load_config(tmp_path / "main.yaml") == default_config()
    with pytest.raises(UserError, match="unknown key"):
        load_config(tmp_path / "main.yaml", ["DATALOADER.REPEAT_SQR", "True"])
    changed = ["MODEL.ROI_BOX_HEAD.USE_SIGMOID_CE", "True"]
    if "USE_SIGMOID_CE" in get_cfg().MODEL.ROI_BOX_HEAD:
        assert load_config(tmp_path / "main.yaml", changed).MODEL.ROI_BOX_HEAD.USE_SIGMOID_CE
    else:
        with pytest.raises(UserError, match="needs a Detectron2 that is newer"):
            load_config(tmp_path / "main.yaml", changed)


@pytest.mark.parametrize(("old", "new"), RENAMED_KEYS.items())
def test_an_old_key_works_or_names_the_new_one(old, new, caplog):
    value = "True" if flatten(default_config())[new] is False else "1"
    assert load_config("small.yaml", [old, value]) == load_config("small.yaml", [new, value])
    assert f"{old} is now called {new}" in caplog.text
    cfg = get_cfg()
    add_unida_config(cfg)
    with pytest.raises(KeyError, match=new):
        cfg.merge_from_list([old, value])


def test_an_old_key_that_python_assigns_is_refused(data, tmp_path):
    cfg = tiny_config({**data, "OUTPUT_DIR": tmp_path})
    cfg.UDA.HMC.REACH = 1
    with pytest.raises(UserError, match=r"now called UDA\.HMC\.KEEP_RADIUS"):
        Trainer(cfg)
