"""Train on large pictures of small shapes, and predict a mosaic and far larger pictures."""

import argparse
import json
import math
import os
import sys
import time
from collections.abc import Iterable, Sequence
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from benchmarks import machine  # noqa: E402
from unida_d2 import Predictor  # noqa: E402
from unida_d2.data.catalog import labelled_records  # noqa: E402
from unida_d2.data.formats.coco.panoptic import writing  # noqa: E402
from unida_d2.data.io.images import read_picture  # noqa: E402
from unida_d2.evaluation.evaluator import PanopticEvaluator  # noqa: E402
from unida_d2.structures import Classes, PanopticLabel, Size  # noqa: E402

Scene = tuple[np.ndarray, PanopticLabel]
CLASSES = Classes.from_coco(
    [
        {"id": number + 1, "name": name, "isthing": int(number > 0)}
        for number, name in enumerate(("ground", "disc", "square"))
    ]
)
SIZE, THINGS, WIDTH = (1024, 1536), 200, 40
PARTS = 3  # along each side of the mosaic


def scene(size: Size, seed: int) -> Scene:
    """Discs and squares of any colour on a noisy ground. They may touch and overlap a little."""
    rng, ids, radius = np.random.default_rng(seed), np.ones(size, np.int32), WIDTH // 2
    classes = [0, *rng.integers(1, 3, round(THINGS * math.prod(size) / math.prod(SIZE)))]
    for id_, number in enumerate(classes[1:], 2):
        while True:
            y, x = rng.integers(radius, np.subtract(size, radius)).tolist()
            box = ids[y - radius : y + radius, x - radius : x + radius]
            if (box > 1).mean() < 0.15:
                break
        if number == 1:
            cv2.circle(ids, (x, y), radius, id_, -1)
        else:
            box[:] = id_
    colours = rng.integers(90, 230, (len(classes) + 1, 3), np.uint8)
    colours[1] = rng.integers(20, 60, 3)
    picture = colours[ids] + rng.integers(0, 25, (*size, 3), np.uint8)
    return picture, PanopticLabel.of(torch.from_numpy(ids), classes)


def mosaic(parts: Sequence[Scene]) -> Scene:
    side, classes = len(parts[0][0]), torch.cat([label.classes for _, label in parts])
    picture = np.empty((PARTS * side, PARTS * side, 3), np.uint8)
    ids, first = torch.empty(picture.shape[:2], dtype=torch.int64), 0
    for (row, column), (part, label) in zip(product(range(PARTS), repeat=2), parts, strict=True):
        window = np.s_[row * side : (row + 1) * side, column * side : (column + 1) * side]
        picture[window], ids[window], first = part, label.ids + first, first + len(label)
    return picture, PanopticLabel.of(ids, classes).merge_stuff(torch.tensor(CLASSES.isthing))


def write(folder: Path, scenes: Iterable[Scene]) -> str:
    if not (folder / "panoptic.json").exists():
        (folder / "images").mkdir(parents=True, exist_ok=True)
        with writing(folder, CLASSES) as writer:
            for number, (picture, label) in enumerate(scenes):
                Image.fromarray(picture).save(folder / "images" / f"{number}.jpg", quality=95)
                writer.add(str(number), f"{number}.jpg", label)
    return str(folder)


def things_pq(predictor: Predictor, dataset: str) -> float:
    evaluator = PanopticEvaluator(dataset, classes=predictor.classes)
    for record in labelled_records(dataset):
        evaluator.add(record, predictor.label(read_picture(record["file_name"])))
    return (evaluator.evaluate() or {})["panoptic_seg"]["PQ_th"]


def command(*words: object) -> tuple[float, float]:
    """Run `unida-d2`, and return its seconds on the processor and its peak memory in GB."""
    code = f"import sys; sys.path.insert(0, {str(ROOT)!r}); from unida_d2.cli.main import main"
    given = [sys.executable, "-c", f"{code}; sys.exit(main())", *map(str, words)]
    _, status, usage = os.wait4(os.posix_spawn(sys.executable, given, os.environ), 0)
    if status:
        sys.exit(f"unida-d2 {words[0]} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("output/large_pictures"))
    parser.add_argument("--megapixels", type=int, nargs="*", default=[25, 100])
    parser.add_argument("--json", type=Path, metavar="FILE")
    parser.add_argument("opts", nargs="*", metavar="KEY VALUE", help="config values for the run")
    args = parser.parse_args()
    folder, run = args.output, args.output / "run"

    train = write(folder / "train", (scene(SIZE, seed) for seed in range(20)))
    test = write(folder / "test", (scene(SIZE, seed) for seed in range(20, 24)))
    settings = ["DATASETS.TRAIN", train, "DATASETS.TEST", test, "SOLVER.MAX_ITER", 300, *args.opts]
    command("train", "--config-file", "small.yaml", "--resume", *settings, "OUTPUT_DIR", run)
    scores = json.loads((run / "results.json").read_text())[test]["panoptic_seg"]
    predictor = Predictor.from_run(run)
    parts = [scene((predictor.tile, predictor.tile), 100 + seed) for seed in range(PARTS**2)]
    figures = {
        "things' PQ": scores["PQ_th"],
        "things' PQ without tiles": things_pq(Predictor.from_run(run, tile=0), test),
        "things' PQ of the parts": things_pq(predictor, write(folder / "parts", parts)),
        "things' PQ of their mosaic": things_pq(
            predictor, write(folder / "mosaic", [mosaic(parts)])
        ),
    }
    for megapixels in args.megapixels:
        side, file = math.isqrt(megapixels * 10**6), folder / f"{megapixels}_megapixels.jpg"
        part = scene(SIZE, 200)[0]  # repeated, so that this process stays smaller than its child
        cv2.imwrite(str(file), np.pad(part, [(0, side), (0, side), (0, 0)], "wrap")[:side, :side])
        output = folder / f"predicted_{time.time_ns()}"
        seconds, memory = command("predict", run, file, "--output", output)
        figures |= {f"seconds for {megapixels} MP": seconds, f"GB for {megapixels} MP": memory}
    print(*(f"{name}: {value:.1f}" for name, value in figures.items()), sep="\n")
    print(machine.describe())
    if args.json:
        args.json.write_text(json.dumps({"machine": machine.describe(), **figures}, indent=1))


if __name__ == "__main__":
    main()
