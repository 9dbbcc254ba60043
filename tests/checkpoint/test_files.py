import os
import resource

import pytest
import torch

from tests.helpers import final_state, same_state
from unida_d2.checkpoint import file as checkpoint
from unida_d2.checkpoint import run_folder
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
