import io
import subprocess
import sys
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from unida_d2.modeling.traced import areas_and_sums, traced_enlarge
from unida_d2.modeling.traced_painting import traced_paint, with_painting_loop
from unida_d2.structures import enlarge


class Enlarge(torch.nn.Module):
    def forward(self, maps, image_size, size):
        return traced_enlarge(maps, 4, image_size, size)


@pytest.fixture(scope="module")
def session():
    file, inputs = io.BytesIO(), (torch.zeros(2, 10, 10), *torch.tensor([[30, 40], [50, 60]]))
    with warnings.catch_warnings(action="ignore"):
        names = ["maps", "image_size", "size"]
        torch.onnx.export(
            Enlarge(), inputs, file, input_names=names, opset_version=18, dynamo=False
        )
    return onnxruntime.InferenceSession(file.getvalue())


@example(sides=(37, 37, 10, 10))
@example(sides=(37, 20, 10, 33))
@example(sides=(40, 40, 10, 10))
@given(sides=st.tuples(*[st.integers(1, 40)] * 4))
def test_onnx_enlarges_as_torch_does(session, sides):
    maps = torch.randn(2, 10, 10, generator=torch.Generator().manual_seed(0))
    image_size, size = torch.tensor(sides).view(2, 2).numpy()
    (found,) = session.run(None, {"maps": maps.numpy(), "image_size": image_size, "size": size})
    assert torch.allclose(
        torch.from_numpy(found), enlarge(maps, 4, sides[:2], sides[2:]), atol=1e-4
    )


class Paint(torch.nn.Module):
    def forward(self, masks, scores, image_size, size):
        return traced_paint(masks, scores, 4, image_size, size)


@pytest.fixture(scope="module")
def painter(tmp_path_factory):
    file, names = io.BytesIO(), ["masks", "scores", "image_size", "size"]
    inputs = torch.zeros(2, 10, 10), torch.ones(2), *torch.tensor([[30, 40], [50, 60]])
    options = {"dynamic_axes": {"masks": [0], "scores": [0]}, "opset_version": 18, "dynamo": False}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(Paint(), inputs, file, input_names=names, **options)
    path = tmp_path_factory.mktemp("painter") / "paint.onnx"
    onnx.save(with_painting_loop(onnx.load_from_string(file.getvalue())), path)
    return path


def test_the_painting_loop_is_standard_onnx(painter):
    model = onnx.load(painter)
    onnx.checker.check_model(model)
    assert [opset.domain for opset in model.opset_import] == [""] and not model.functions


@example(count=3, sides=(37, 37, 10, 10))
@given(count=st.integers(1, 6), sides=st.tuples(*[st.integers(1, 40)] * 4))
def test_painting_line_by_line_equals_painting_all_at_once(painter, count, sides):
    generator = torch.Generator().manual_seed(sum(sides))
    masks = 5 * torch.randn(count, 10, 10, generator=generator) - 2
    scores, (image_size, size) = (
        torch.rand(count, generator=generator),
        torch.tensor(sides).view(2, 2),
    )
    planes = enlarge(masks, 4, sides[:2], sides[2:])
    confidence, best = (planes.sigmoid() * (planes > 0) * scores[:, None, None]).max(0)
    ids = (best + 1) * (confidence > 0)
    won = ids == torch.arange(1, count + 1)[:, None, None]
    sums = [x.sum((1, 2)) for x in (planes > 0, won, won * confidence)]

    inputs = {"masks": masks, "scores": scores, "image_size": image_size, "size": size}
    exported = onnxruntime.InferenceSession(painter).run(
        None, {k: v.numpy() for k, v in inputs.items()}
    )
    for results in (exported, Paint()(**inputs)):
        for found, expected in zip(results, (ids, *sums), strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-3)
    np.testing.assert_allclose(areas_and_sums(ids, confidence, scores), sums[1:], atol=1e-3)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_twelve_masks_of_twelve_megapixels_take_under_half_a_gigabyte(painter):
    code = """
import re, sys, numpy as np, onnxruntime
inputs = {"masks": np.ones((12, 10, 10), "f4"), "scores": np.linspace(0.1, 1, 12, dtype="f4")}
inputs |= {"image_size": np.array([40, 40]), "size": np.array([3000, 4000])}
areas = onnxruntime.InferenceSession(sys.argv[1]).run(None, inputs)[2]
print(int(areas[-1]), re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
    area, kilobytes = map(
        int, subprocess.check_output([sys.executable, "-c", code, painter]).split()
    )
    assert area == 12_000_000
    assert kilobytes < 500_000
