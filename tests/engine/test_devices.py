"""What GPUs need, as far as a CPU can show it."""

import pytest
import torch
from detectron2.layers import DeformConv
from detectron2.utils import comm
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import noise, tiny_config, tiny_network, train_command
from unida_d2.cli.main import main
from unida_d2.data.loading.loader import TrainLoader
from unida_d2.data.loading.stages import build_stages
from unida_d2.modeling.unidaformer.network import UniDAformer


@given(st.integers(1, 9), st.integers(1, 6))
def test_any_number_of_devices_shares_a_batch(data, devices, half):
    cfg = tiny_config(data | {"SOLVER.IMS_PER_BATCH": 2 * half})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(comm, "get_world_size", lambda: devices)
        loader = TrainLoader(cfg, build_stages(cfg))
    counts = loader.counts(loader.stages[-1])
    assert counts["source"] == counts["target"]
    assert half <= counts["source"] < half + devices
    assert len(loader[3]) * devices == sum(counts.values())


def test_out_of_memory_is_one_line_with_the_remedy(data, trained, tmp_path, monkeypatch, capsys):
    def run(*args):
        raise torch.OutOfMemoryError("CUDA out of memory.\nTried to allocate 2 GiB")

    monkeypatch.setattr(UniDAformer, "run", run)
    assert train_command(data | {"OUTPUT_DIR": tmp_path / "run"}) == 1
    assert "UDA.IMS_PER_PASS" in capsys.readouterr().err.splitlines()[-1]
    words = [str(trained), data["UDA.TARGETS"], "--output", str(tmp_path / "out")]
    assert main(["predict", *words]) == 1
    assert "--batch-size" in capsys.readouterr().err.splitlines()[-1]


def test_deformable_convolutions_get_contiguous_float32():
    deformed = {"MODEL.RESNETS.DEFORM_ON_PER_STAGE": [False, True, False, False]}
    network = tiny_network("panoptic_fpn", deformed | {"UDA.PRECISION": "bfloat16"}).eval()
    given = []
    for layer in (x for x in network.modules() if isinstance(x, DeformConv)):
        layer.register_forward_pre_hook(lambda layer, inputs: given.extend((*inputs, layer.weight)))
    network.predict(noise(), (64, 96))
    assert {(x.dtype, x.is_contiguous()) for x in given} == {(torch.float32, True)}
