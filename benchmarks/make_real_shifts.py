"""Build the benchmarks whose shift is not simulated, in COCO panoptic format.

datasets/README.md says where each download is from, and who labelled it.
"""

import argparse
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from PIL import Image

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks import make_cells
from benchmarks.coarse_classes import CAMVID, IDD_LITE
from unida_d2.data.builtin.classes import CITYSCAPES
from unida_d2.data.catalog import labelled_records
from unida_d2.data.formats.coco.panoptic import writing
from unida_d2.data.pairs import read_pair
from unida_d2.structures import Classes, PanopticLabel

VOID = 255
# The number among Cityscapes' 19 of each IDDA id that has one. All its vehicles are called cars.
IDDA = {1: 2, 2: 4, 4: 11, 5: 5, 6: 0, 7: 0, 8: 1, 9: 8, 10: 13, 11: 3, 12: 7, 13: 6}
IDDA |= {16: 18, 17: 17, 18: 12, 19: 9, 20: 10}
IDDA_BOX, IDDA_SIZE = (0, 0, 1920, 940), (512, 251)  # without the bonnet, which is called a car

Frame = tuple[str, Image.Image, np.ndarray]  # name, picture, and each pixel's class number


def write(folder: Path, frames: Iterable[Frame], names: Sequence[str] = ()) -> None:
    """Write the classes that occur as stuff. Without `names`, write the pictures only."""
    frames = list(frames)
    used = sorted({int(n) for *_, pixels in frames for n in np.unique(pixels) if n < len(names)})
    classes = Classes.from_coco({"id": n + 1, "name": names[n], "isthing": 0} for n in used)
    ids = np.zeros(VOID + 1, np.int64)
    ids[used] = range(1, len(used) + 1)
    (folder / "images").mkdir(parents=True)
    with writing(folder, classes) if names else nullcontext() as writer:
        for name, picture, pixels in frames:
            picture.save(folder / "images" / f"{name}.jpg", quality=92)
            if writer:
                label = PanopticLabel.of(torch.from_numpy(ids[pixels]), range(len(used)))
                writer.add(name, f"{name}.jpg", label.drop_empty())


def write_target(
    out: Path, name: str, train: list[Frame], val: list[Frame], names: Sequence[str]
) -> None:
    write(out / f"{name}_train", train)
    write(out / f"{name}_labelled", train, names)
    write(out / f"{name}_val", val, names)


def synthetic(idda: Path, mini_streets: Path, out: Path) -> None:
    numbers = np.array([IDDA.get(id_, VOID) for id_ in range(VOID + 1)])

    def rendered(listing: str) -> Iterator[Frame]:
        for name in (idda / listing).read_text().split():
            picture = Image.open(idda / "images" / f"{name}.jpg")
            label = Image.open(idda / "labels" / f"{name}.png").crop(IDDA_BOX)
            yield (
                name,
                picture.resize(IDDA_SIZE, Image.Resampling.LANCZOS, IDDA_BOX),
                numbers[np.array(label.resize(IDDA_SIZE, Image.Resampling.NEAREST))],
            )

    def real(split: str) -> Iterator[Frame]:
        for record in sorted(
            labelled_records(str(mini_streets / split)), key=lambda x: x["file_name"]
        ):
            picture, label = read_pair(record)
            pixels = label.paint(label.classes, VOID).numpy()
            shared = np.where(np.isin(pixels, numbers), pixels, VOID)
            yield Path(record["file_name"]).stem, Image.fromarray(picture), shared

    names = [category.name for category in CITYSCAPES]
    write(out / "carla_train", rendered("train.txt"), names)
    write(out / "carla_val", rendered("test_same_dom.txt"), names)
    write_target(
        out, "city", list(islice(real("day_train"), 0, None, 2)), list(real("day_val")), names
    )


def dusk(camvid: Path, out: Path) -> None:
    def frames(part: str) -> list[Frame]:
        return [
            (x.stem, Image.open(x), np.array(Image.open(camvid / f"{part}annot" / x.name)))
            for x in sorted((camvid / part).glob("0001TP*.png"))
        ]

    write_target(out, "dusk", frames("train"), frames("test"), CAMVID.names)


def india(idd: Path, out: Path) -> None:
    def frames(part: str, chosen: slice) -> list[Frame]:
        found: list[Frame] = []
        for file in sorted((idd / "leftImg8bit" / part).glob("*/*.jpg"), key=str)[chosen]:
            drive, label = file.parent.name, file.name.replace("_image.jpg", "_label.png")
            pixels = np.array(Image.open(idd / "gtFine" / part / drive / label))
            found.append((f"{drive}_{file.stem}", Image.open(file), pixels))
        return found

    # The other half of the val pictures is held out.
    train, val = frames("train", slice(0, 1400, 7)), frames("val", slice(0, 200, 2))
    write_target(out, "india", train, val, IDD_LITE.names)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--cells", type=Path, metavar="stage1_train")
    parser.add_argument("--synthetic", type=Path, metavar="idda", help="needs mini_streets")
    parser.add_argument("--dusk", type=Path, metavar="CamVid")
    parser.add_argument("--india", type=Path, metavar="idd20k_lite")
    args = parser.parse_args()
    for folder in (args.cells, args.synthetic, args.dusk, args.india):
        if folder and not folder.is_dir():
            parser.error(f"{folder}: no such folder")
    if args.cells:
        make_cells.build(args.cells, args.output)
    if args.synthetic:
        synthetic(args.synthetic, args.output.parent / "mini_streets", args.output)
    if args.dusk:
        dusk(args.dusk, args.output)
    if args.india:
        india(args.india, args.output)


if __name__ == "__main__":
    main()
