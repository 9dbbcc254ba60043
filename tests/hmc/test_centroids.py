import math

import torch

from unida_d2.hmc import Centroids, class_examples
from unida_d2.structures import PanopticLabel


def test_start_and_update_follow_equations_5_and_6():
    centroids = Centroids(4, 1, "l1")
    centroids.start(
        [
            (torch.tensor([[1.0], [7]]), torch.tensor([0, 1])),
            (torch.tensor([[3.0]]), torch.tensor([0])),
        ]
    )
    assert centroids.means[:2, 0].tolist() == [2, 7]
    centroids.update(torch.tensor([[4.0], [8], [5]]), torch.tensor([0, 0, 2]), momentum=0.75)
    assert centroids.means[:3, 0].tolist() == [3, 7, 5]
    assert centroids.scores(torch.tensor([[4.0]])).tolist() == [[-1, -3, -1, -math.inf]]


def test_whitening_sees_past_a_loud_channel():
    torch.manual_seed(0)
    classes = torch.arange(400) % 2
    vectors = torch.stack([3 * torch.randn(400), classes + 0.1 * torch.randn(400)], 1)
    centroids = Centroids(2, 2)
    centroids.start([(vectors, classes)])
    assert (centroids.scores(vectors).argmax(1) == classes).float().mean() > 0.99


def test_a_mask_smaller_than_a_cell_takes_that_cells_features():
    ids = torch.zeros(8, 16, dtype=torch.int64)
    ids[1, 9] = 1
    vectors, _ = class_examples(
        PanopticLabel.of(ids, [0]), torch.tensor([[[2.0, 5]]]), per_mask=True
    )
    assert vectors.tolist() == [[5]]
