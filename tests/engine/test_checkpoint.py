import pytest
import torch
from detectron2.checkpoint import DetectionCheckpointer

from tests.helpers import CLASSES, same_state, tiny_config, tiny_network
from unida_d2.data.classes import Classes
from unida_d2.engine import checkpoint
from unida_d2.errors import UserError


def test_a_run_loads_as_weights_also_through_detectron2(trained):
    ours, theirs = tiny_network(), tiny_network()
    checkpoint.load_weights(str(trained), ours)
    DetectionCheckpointer(theirs).load(str(trained / "model_final.pth"))
    assert same_state(ours.state_dict(), theirs.state_dict())
    assert not same_state(ours.state_dict(), tiny_network().state_dict())


def test_a_detectron2_file_with_a_backbone_starts_a_run(tmp_path):
    network = tiny_network()
    state = {
        k: torch.ones_like(v) for k, v in network.state_dict().items() if k.startswith("backbone")
    }
    torch.save({"model": state}, tmp_path / "backbone.pth")
    checkpoint.load_weights(str(tmp_path / "backbone.pth"), network)
    assert all((p == 1).all() for p in network.backbone.parameters())


def test_weights_that_do_not_fit_are_errors(trained, tmp_path):
    with pytest.raises(UserError, match="other classes"):
        checkpoint.load_weights(str(trained), tiny_network(classes=Classes(reversed(CLASSES))))
    with pytest.raises(UserError, match="do not fit"):
        checkpoint.load_weights(str(trained), tiny_network("detr"))
    torch.save(
        {f"student.{k}": v for k, v in tiny_network().state_dict().items()}, tmp_path / "x.pth"
    )
    with pytest.raises(UserError, match="lacks"):
        checkpoint.load_weights(str(tmp_path / "x.pth"), tiny_network())


def test_damaged_and_newer_files_are_named(trained, tmp_path):
    (tmp_path / "cut.pth").write_bytes((trained / "model_final.pth").read_bytes()[:9999])
    with pytest.raises(UserError, match=r"cut.pth.*damaged"):
        checkpoint.read(tmp_path / "cut.pth")
    torch.save({"format_version": checkpoint.FORMAT_VERSION + 1}, tmp_path / "new.pth")
    with pytest.raises(UserError, match=r"new.pth.*newer"):
        checkpoint.read(tmp_path / "new.pth")


def test_a_failed_save_leaves_the_previous_checkpoint(tmp_path, monkeypatch):
    path = tmp_path / "model.pth"
    checkpoint.save(path, tiny_config(), tiny_network(), "first", {})

    def disk_full(_, file):
        file.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(torch, "save", disk_full)
    with pytest.raises(UserError, match="No space left"):
        checkpoint.save(path, tiny_config(), tiny_network(), "second", {})
    assert checkpoint.read(checkpoint.find(tmp_path))["model_name"] == "first"
    assert sorted(p.name for p in tmp_path.iterdir()) == ["last_checkpoint", "model.pth"]
