import os
import resource
import shutil

import pytest
import torch
import yaml

from tests.helpers import final_state, noise, same_state, write_pictures
from unida_d2.checkpoint import file as checkpoint
from unida_d2.checkpoint import run_folder
from unida_d2.inference.predictor import Predictor
from unida_d2.utils.errors import UserError


def test_damaged_and_newer_files_are_named(trained, tmp_path):
    (tmp_path / "cut.pth").write_bytes((trained / "model_final.pth").read_bytes()[:9999])
    with pytest.raises(UserError, match=r"cut.pth.*damaged"):
        checkpoint.read(tmp_path / "cut.pth")
    torch.save({"format_version": checkpoint.FORMAT_VERSION + 1}, tmp_path / "new.pth")
    with pytest.raises(UserError, match=r"new.pth.*newer"):
        checkpoint.read(tmp_path / "new.pth")


def test_a_full_disk_leaves_the_previous_checkpoint(trained, tmp_path):
    content = checkpoint.read(trained / "model_final.pth")
    run_folder.add(tmp_path, "model_0000001.pth", content, keep=1)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(UserError, match=r"cannot write .*0002.pth: File too large"):
            run_folder.add(tmp_path, "model_0000002.pth", content, keep=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert same_state(checkpoint.read(run_folder.find(tmp_path))["model"], content["model"])
    assert sorted(p.name for p in tmp_path.iterdir()) == ["last_checkpoint", "model_0000001.pth"]


def test_old_checkpoints_are_pruned_and_a_cut_one_is_passed_over(data, tmp_path, caplog):
    values = {**data, "SOLVER.MAX_ITER": 7, "UDA.SOURCE_ITERS": 2, "SOLVER.CHECKPOINT_PERIOD": 1}
    values["UDA.KEEP_CHECKPOINTS"] = 2
    whole = final_state(values, tmp_path)
    kept = sorted(p.stem.removeprefix("model_") for p in tmp_path.glob("*.pth"))
    assert kept == ["0000004", "0000005", "final", "source"]
    os.truncate(tmp_path / "model_final.pth", 9999)
    assert same_state(whole, final_state(values, tmp_path, resume=True))
    assert (
        "model_final.pth: not a PyTorch checkpoint, or a damaged one; falling back" in caplog.text
    )


def as_format_1(file):
    """Without all that format 2 added."""
    content = torch.load(file)
    config = yaml.safe_load(content["config"])
    for key in ("MEMORY", "ADVERSARIAL", "DISTILLATION", "PROTOCOL", "TEST_DOMAINS", "FIXED_SIZE"):
        del config["UDA"][key]
    for holder, key in ((content, "model"), (content["training"], "learner")):
        holder[key] = {k: v for k, v in holder[key].items() if "domains." not in k}
    del content["history"], content["domains"]
    torch.save({**content, "format_version": 1, "config": yaml.safe_dump(config)}, file)


def test_format_1_predicts_and_resumes_as_it_did(data, tmp_path):
    targets = data["UDA.TARGETS"], write_pictures(tmp_path / "second", seed=9)
    values = {**data, "UDA.TARGETS": targets, "SOLVER.MAX_ITER": 5, "UDA.SOURCE_ITERS": 1}
    values["SOLVER.CHECKPOINT_PERIOD"] = 1
    whole = final_state({**values, "UDA.MEMORY.KIND": "none"}, tmp_path / "a")
    (tmp_path / "b").mkdir()
    as_format_1(shutil.copy(tmp_path / "a/model_0000001.pth", tmp_path / "b"))
    resumed = final_state(values, tmp_path / "b", resume=True)
    assert all(torch.equal(v, resumed[k]) for k, v in whole.items() if "domains." not in k)

    picture = noise().permute(1, 2, 0).numpy()
    before = Predictor.from_run(tmp_path / "a").label(picture)
    as_format_1(tmp_path / "a/model_final.pth")
    assert torch.equal(
        Predictor.from_run(tmp_path / "a").label(picture).confidence, before.confidence
    )
    stored = checkpoint.read(tmp_path / "a/model_final.pth")
    assert list(checkpoint.stored_targets(stored)) == list(targets)
