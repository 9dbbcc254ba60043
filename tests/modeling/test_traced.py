import io
import warnings

import onnxruntime
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from unida_d2.modeling.traced import traced_enlarge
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
