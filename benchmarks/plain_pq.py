"""Score the output of `unida-d2 predict` on a set with one thing class and a background.

It shares no code with the package, so that it can check the package's own PQ.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from PIL import Image


def id_maps(folder: Path) -> dict[str, np.ndarray]:
    annotations = json.loads((folder / "panoptic.json").read_text())["annotations"]
    return {
        str(a["image_id"]): np.asarray(
            Image.open(folder / "panoptic" / a["file_name"]).convert("RGB")
        )
        @ np.array([1, 256, 65536])
        for a in annotations
    }


def panoptic_quality(truth: Path, predictions: Path) -> dict[str, float]:
    found, ious, objects, predicted = id_maps(predictions), [], 0, 0
    for image, true_ids in id_maps(truth).items():
        ids = found[image]
        objects += len(np.unique(true_ids[true_ids > 0]))
        for id_ in np.unique(ids[ids > 0]):
            predicted += 1
            mask = ids == id_
            for true_id in np.unique(true_ids[mask & (true_ids > 0)]):
                iou = (mask & (true_ids == true_id)).sum() / (mask | (true_ids == true_id)).sum()
                ious += [iou] * int(iou > 0.5)
    return {
        "PQ": 100 * float(sum(ious)) / ((objects + predicted) / 2),
        "TP": len(ious),
        "FP": predicted - len(ious),
        "FN": objects - len(ious),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("truth", type=Path, help="a folder with panoptic.json and panoptic/")
    parser.add_argument("predictions", type=Path)
    args = parser.parse_args()
    print(json.dumps(panoptic_quality(args.truth, args.predictions)))
