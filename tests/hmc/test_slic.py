import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage import color, segmentation

from tests.helpers import noise
from unida_d2.data.builtin import toy_streets
from unida_d2.hmc.slic import _lab, slic


def test_lab_is_scikit_images():
    image = noise(20, 20)
    theirs = color.rgb2lab(image.permute(1, 2, 0).numpy()).reshape(-1, 3) + np.array([16, 0, 0])
    assert np.abs(_lab(image.flatten(1)).T.numpy() - theirs).max() < 0.05


@given(st.integers(1, 40), st.integers(1, 40), st.integers(1, 12))
def test_every_pixel_joins_a_centre_at_a_corner_of_its_block(height, width, size):
    numbers, columns = slic(noise(height, width), size), -(-width // size) + 1
    assert numbers.shape == (height, width)
    assert set((numbers // columns - torch.arange(height)[:, None] // size).unique().tolist()) <= {
        0,
        1,
    }
    assert set((numbers % columns - torch.arange(width) // size).unique().tolist()) <= {0, 1}


def test_superpixels_follow_edges_as_well_as_scikit_images():
    picture, label = toy_streets.scene(np.random.default_rng(0))

    def purity(numbers):
        table = np.zeros((numbers.max() + 1, len(label) + 1))
        np.add.at(table, (numbers, label.ids.numpy()), 1)
        return table.max(1).sum() / table.sum()

    ours = purity(slic(torch.from_numpy(picture).permute(2, 0, 1)).numpy())
    assert ours > purity(segmentation.slic(picture, picture[..., 0].size // 64, 20)) - 0.01
    assert ours > purity(slic(torch.zeros(3, *label.size, dtype=torch.uint8)).numpy()) + 0.04
