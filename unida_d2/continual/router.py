"""Classifies a picture by domain, from statistics of fixed features.

The features are those of two layers of random filters. They depend on no trained weight, so the
statistics of a domain stay true long after its pictures are gone.
"""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_THUMBNAIL = 64, 128
_CHANNELS = 32
WIDTH = 2 * (3 * 4 + 2 * _CHANNELS)
_RIDGE = 0.01  # of each feature's variance: 200 pictures are too few for the covariance alone
_NEVER = -1e30  # a bias; an infinite one would not survive the teacher's moving average


class Router(nn.Module):
    """Linear discriminant analysis, grown one domain at a time."""

    fine: Tensor
    coarse: Tensor
    means: Tensor  # (domains, WIDTH); zero for a domain whose pictures it has never seen
    covariance: Tensor  # (WIDTH, WIDTH) the sum of the domains'
    weights: Tensor  # (domains, WIDTH + 1) with the bias

    def __init__(self, domains: int = 0) -> None:
        super().__init__()
        generator = torch.Generator().manual_seed(0)
        for name, inputs in (("fine", 3), ("coarse", _CHANNELS)):
            filters = torch.randn(_CHANNELS, inputs, 3, 3, generator=generator)
            self.register_buffer(name, filters - filters.mean((2, 3), keepdim=True))
        self.register_buffer("means", torch.zeros(domains, WIDTH))
        self.register_buffer("covariance", torch.zeros(WIDTH, WIDTH))
        self.register_buffer("weights", torch.zeros(domains, WIDTH + 1))

    def describe(self, image: Tensor) -> Tensor:
        """Return (WIDTH,) colour and edge statistics of a (3, H, W) RGB image."""
        small = F.interpolate(image[None].cpu(), _THUMBNAIL, mode="bilinear", antialias=True)
        small = small.to(self.fine) / 255
        fine = F.conv2d(small, self.fine, stride=2).relu_()
        coarse = F.conv2d(fine, self.coarse, stride=2).relu_()
        grey = small.mean(1, keepdim=True)
        bands = torch.cat([grey, small[:, ::2] - grey], 1).reshape(3 * 4, -1)
        spread = [bands.std(1), *(f(x[0].flatten(1), 1) for x in (fine, coarse) for f in _MOMENTS)]
        return torch.cat([bands.mean(1), (torch.cat(spread) + 1e-3).log()])

    def learn(self, index: int, images: Iterable[Tensor]) -> None:
        """Add a domain, or update the one at `index`."""
        vectors = torch.stack([self.describe(image) for image in images])
        mean = vectors.mean(0, keepdim=True)
        self.means = torch.cat([self.means[:index], mean, self.means[index + 1 :]])
        self.covariance += (vectors - mean).T @ (vectors - mean) / len(vectors)
        seen = self.means.any(1)
        centre = self.means[seen].double().mean(0)
        weights = self._times_precision(self.means[seen] - centre)
        bias = -(weights * (self.means[seen] + centre)).sum(1, keepdim=True) / 2
        self.weights = F.pad(torch.zeros_like(self.means), (0, 1), value=_NEVER)
        self.weights[seen] = torch.cat([weights, bias], 1).float()

    def forward(self, image: Tensor) -> int:
        return int(self.classify(self.describe(image)))

    def classify(self, vectors: Tensor) -> Tensor:
        """Return the index of the domain of each (..., WIDTH) vector from `describe`."""
        return (vectors @ self.weights[:, :-1].T + self.weights[:, -1]).argmax(-1)

    def is_close(self, vector: Tensor, index: int, among: int | None = None) -> bool:
        """Return whether a dataset's mean `vector` belongs to a domain, and is not just nearest.

        Its Mahalanobis distance must be under half of that domain's distance to any other
        of the first `among` domains.
        """
        gaps = self.means[:among].double() - self.means[index]
        gaps[index] = vector - self.means[index]
        squares = (self._times_precision(gaps) * gaps).sum(1)
        others = self.means[:among].any(1)
        others[index] = False
        return bool(others.any() and 4 * squares[index] < squares[others].min())

    def _times_precision(self, vectors: Tensor) -> Tensor:
        covariance = self.covariance.double()
        ridge = _RIDGE * covariance.diagonal() + 1e-6
        return torch.linalg.solve(covariance + ridge.diag(), vectors.T).T


_MOMENTS = (torch.mean, torch.std)
