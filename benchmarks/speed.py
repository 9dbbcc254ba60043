"""Time HMC, SLIC included and features given, against scikit-image's SLIC plus per-mask code."""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from skimage import data, segmentation
from tabulate import tabulate
from threadpoolctl import threadpool_limits

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks import machine
from benchmarks.reference_hmc import ReferenceHMC, masks_of
from unida_d2 import hmc
from unida_d2.data.downloads.classes import CITYSCAPES
from unida_d2.data.images import read_picture
from unida_d2.structures import PanopticLabel

CASES = [
    ((512, 256), 100),
    ((1024, 512), 10),
    ((1024, 512), 100),
    ((1024, 512), 400),
    ((2048, 1024), 100),
]
WIDTH, CELL = 256, 8  # channels of the features, and pixels per cell


def make_case(picture: np.ndarray, masks: int) -> tuple[PanopticLabel, torch.Tensor, hmc.Centroids]:
    """Masks along the picture's edges, a fifth of it unknown, and features near their class."""
    torch.manual_seed(0)
    regions = segmentation.slic(picture, masks * 2, 30, enforce_connectivity=False, start_label=0)
    ids = torch.from_numpy(regions) * round(masks * 1.25) // (int(regions.max()) + 1)
    rows = torch.randperm(round(masks * 1.25)) + 1
    probs = (2 * torch.randn(masks, len(CITYSCAPES))).softmax(1)
    label = PanopticLabel.of(
        (rows * (rows <= masks))[ids], probs.argmax(1), probs=probs
    ).drop_empty()
    cells = label.paint(label.classes, 0)[::CELL, ::CELL]
    vectors = 0.2 * torch.randn(len(CITYSCAPES), WIDTH)[cells] + torch.randn(*cells.shape, WIDTH)
    centroids = hmc.Centroids(len(CITYSCAPES), WIDTH)
    centroids.start([(vectors.flatten(0, 1), cells.flatten())])
    return label, vectors.permute(2, 0, 1), centroids


def milliseconds(work: Callable[[], object], repeats: int) -> list[float]:
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        work()
        times.append(1000 * (time.perf_counter() - start))
    return times[1:]  # the first warms up


def measure(picture: np.ndarray, masks: int, repeats: int) -> dict[str, list[float]]:
    label, features, centroids = make_case(picture, masks)
    image, rules = torch.from_numpy(picture).permute(2, 0, 1), hmc.Rules()
    isthing, plain_masks = torch.tensor(CITYSCAPES.isthing), masks_of(label)

    def their_slic(**options: object) -> np.ndarray:
        count = picture[..., 0].size // rules.superpixel_size**2
        return segmentation.slic(picture, count, rules.compactness, **options)

    def theirs(**options: object) -> object:
        superpixels = their_slic(**options)
        reference = ReferenceHMC(
            features.numpy(), superpixels, centroids, CITYSCAPES.isthing, rules
        )
        return reference(plain_masks, tuple(hmc.STAGES))

    works: dict[str, Callable[[], object]] = {
        "HMC": lambda: hmc.calibrate(label, hmc.Evidence(image, features, centroids, isthing)),
        "reference": theirs,
        # scikit-image cut down to our SLIC's work: as few iterations, and no connectivity pass.
        "trimmed reference": lambda: theirs(max_num_iter=3, enforce_connectivity=False),
    }
    return {name: milliseconds(work, repeats) for name, work in works.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--image", type=Path, help="default: a photograph that scikit-image ships")
    parser.add_argument("--threads", type=int, default=1, help="for both sides")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--json", type=Path, metavar="FILE")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    original = Image.fromarray(read_picture(args.image) if args.image else data.astronaut())
    rows, results = [], []
    for size, masks in CASES:
        with threadpool_limits(args.threads):
            times = measure(np.array(original.resize(size)), masks, args.repeats)
        median = {name: statistics.median(values) for name, values in times.items()}
        row = {"size": f"{size[0]}x{size[1]}", "masks": str(masks)}
        for name, values in times.items():
            row[name] = f"{median[name]:.0f} ({min(values):.0f}-{max(values):.0f})"
            if name != "HMC":
                row[name] += f", {median[name] / median['HMC']:.1f}x"
        rows.append(row)
        results.append({"size": size, "masks": masks, "milliseconds": times})
    print(tabulate(rows, "keys", tablefmt="github"))
    print(f"Milliseconds, median (range), on {args.threads} CPU thread(s). {machine.describe()}")
    if args.json:
        args.json.write_text(
            json.dumps({"machine": machine.describe(), "cases": results}, indent=1)
        )


if __name__ == "__main__":
    main()
