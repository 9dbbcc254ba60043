"""Build the cells benchmark, from fluorescence to stained tissue, in COCO panoptic format.

It reads stage1_train of the 2018 Data Science Bowl (Caicedo et al., Nature Methods 2019; CC0), in
which each picture has a folder with images/ and masks/.
"""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from unida_d2.data.io.id_maps import Runs


def picture_in(folder: Path) -> Image.Image:
    return Image.open(min((folder / "images").glob("*.png"))).convert("RGB")


def microscopy(folder: Path) -> str:
    pixels = np.asarray(picture_in(folder)).astype(int)
    if np.abs(pixels[..., 0] - pixels[..., 1]).mean() > 1:
        return "tissue"
    return "fluorescence" if pixels.mean() < 100 else "brightfield"


def write(split: Path, folders: Sequence[Path], labelled: bool = True) -> None:
    (split / "images").mkdir(parents=True)
    images, annotations = [], []
    for folder in folders:
        name, picture = folder.name[:12], picture_in(folder)
        picture.save(split / "images" / f"{name}.jpg", quality=92)
        if not labelled:
            continue
        ids = np.zeros(picture.size[::-1], int)
        for number, mask in enumerate(sorted((folder / "masks").glob("*.png")), 1):
            ids[np.asarray(Image.open(mask).convert("L")) > 0] = number
        runs = Runs(ids)
        runs.save(runs.values, split / "panoptic" / f"{name}.png")
        segments = [{"id": id_, "category_id": 1} for id_ in runs.values if id_]
        images.append({"id": name, "file_name": f"{name}.jpg"})
        annotations.append(
            {"image_id": name, "file_name": f"{name}.png", "segments_info": segments}
        )
    if labelled:
        categories = [{"id": 1, "name": "nucleus", "isthing": 1}]
        content = {"images": images, "annotations": annotations, "categories": categories}
        (split / "panoptic.json").write_text(json.dumps(content))


def build(stage1_train: Path, output: Path) -> None:
    kinds = {path.parent: microscopy(path.parent) for path in sorted(stage1_train.glob("*/masks"))}
    source, target = ([f for f in kinds if kinds[f] == x] for x in ("fluorescence", "tissue"))
    if not source or not target:
        sys.exit(f"{stage1_train} does not hold the Data Science Bowl's training set")
    write(output / "fluorescence_train", [f for n, f in enumerate(source) if n % 10])
    write(output / "fluorescence_val", source[::10])
    write(output / "tissue_train", target[::2], labelled=False)
    write(output / "tissue_labelled", target[::2])
    write(output / "tissue_val", target[1::4])  # the remaining quarter is held out


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage1_train", type=Path)
    parser.add_argument("output", type=Path, help="a new folder")
    args = parser.parse_args()
    build(args.stage1_train, args.output)


if __name__ == "__main__":
    main()
