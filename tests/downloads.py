"""Small frames in each download's real layout and encoding, written from the formats' own rules.

Every frame is `scene()`: sky over road, two cars, a crowd of persons, and a truck.
"""

import json

import cv2
import numpy as np
import torch
from PIL import Image

from tests.helpers import write_dataset, write_pictures
from unida_d2.data.builtin.classes import CITYSCAPES
from unida_d2.structures import PanopticLabel

HEIGHT, WIDTH = 48, 96
# left, top, right, bottom; the last two are not included
BOXES = [
    (0, 0, 96, 24),  # sky
    (0, 24, 96, 44),  # road; below it is void
    (4, 20, 20, 32),  # car
    (20, 20, 30, 32),  # car
    (60, 16, 70, 30),  # persons
    (76, 14, 92, 34),  # truck
]


def scene(values, void=0, dtype=np.uint8):
    pixels = np.full((HEIGHT, WIDTH, *np.shape(values[0])), void, dtype)
    for (left, top, right, bottom), value in zip(BOXES, values, strict=True):
        pixels[top:bottom, left:right] = value
    return pixels


def save(path, pixels=None, palette=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    picture = Image.fromarray(
        scene([(9 * i, 40 * i, 99) for i in range(6)]) if pixels is None else pixels
    )
    if palette:
        picture.putpalette(palette)
    picture.save(path)


def write_cityscapes(root, splits=("train", "val"), labelled=True):
    for split in splits:
        for number in range(2):
            frame = f"{split}/ulm/ulm_00000{number}_000019"
            save(root / f"leftImg8bit/{frame}_leftImg8bit.png")
            for beta in (0.005, 0.01, 0.02):
                save(root / f"leftImg8bit_foggy/{frame}_leftImg8bit_foggy_beta_{beta}.png")
            if labelled:
                ids = scene([23, 7, 26000, 26001, 24, 27000], 1, np.uint16)
                ids[-1, :4] = 29000  # a caravan has instances, but is void
                save(root / f"gtFine/{frame}_gtFine_instanceIds.png", ids)
                save(root / f"gtFine/{frame}_gtFine_color.png")
    return root


def write_synthia(root):
    save(root / "RGB/0000000.png")
    bgr = scene([(0, 0, 1), (0, 0, 3), (0, 0, 8), (0, 256, 8), (0, 976, 10), (0, 1, 22)], 0, "u2")
    bgr[:4, :, 1] = 5  # stuff has instance numbers too
    (root / "GT/LABELS").mkdir(parents=True)
    cv2.imwrite(str(root / "GT/LABELS/0000000.png"), bgr)


def write_viper(root):
    for split in ("train", "val"):
        for frame in ("00010", "00011"):
            save(root / f"{split}/img/001/001_{frame}.jpg")
        ids = scene([(2, 0, 0), (3, 0, 0), (24, 1, 2), (24, 2, 1), (20, 0, 0), (27, 0, 9)])
        ids[44:, 30:70] = 24, 0, 7  # the bonnet
        save(root / f"{split}/cls/001/001_00010.png", ids[..., 0].copy(), [5] * 768)
        save(root / f"{split}/inst/001/001_00010.png", ids)


def write_gta5(root):
    palette = np.zeros((256, 3), int)
    palette[[c.id for c in CITYSCAPES]] = [c.color for c in CITYSCAPES]
    ids = scene([23, 7, 26, 26, 24, 27], 34)
    for name, scale in (("00001", 1), ("15188", 1), ("20801", 2)):
        save(root / f"images/{name}.png")
        larger = ids.repeat(scale, 0).repeat(scale, 1)
        save(root / f"labels/{name}.png", larger, palette.ravel().tolist())


def write_idd(root, lite):
    names = ["sky", "road", "car", "car", "persongroup", "truck"]
    objects = [
        {"label": name, "polygon": [[x, y], [r - 1, y], [r - 1, b - 1], [x, b - 1]]}
        for name, (x, y, r, b) in zip(names, BOXES, strict=True)
    ]
    objects += [{**objects[0], "label": "bus", "deleted": 1}, {"label": "bus", "polygon": [[1, 1]]}]
    objects.insert(0, {"label": "autorickshaw", "polygon": [[0, 40], [9, 40], [9, 47]]})
    for frame in ("train/0/024541", "val/3/009742", "val/167/009742"):
        save(root / f"leftImg8bit/{frame}_leftImg8bit.png")
        file = root / f"gtFine/{frame}_gtFine_polygons.json"
        file.parent.mkdir(parents=True)
        file.write_text(json.dumps({"imgWidth": WIDTH, "imgHeight": HEIGHT, "objects": objects}))
        save(lite / f"leftImg8bit/{frame}_image.jpg")
        for ending in ("label", "inst_label"):
            save(lite / f"gtFine/{frame}_{ending}.png", scene([6, 0, 3, 3, 2, 3], 255))


def write_downloads(root):
    write_cityscapes(root / "cityscapes")
    write_synthia(root / "RAND_CITYSCAPES")
    write_viper(root / "VIPER")
    write_gta5(root / "GTA5")
    write_idd(root / "IDD_Segmentation", root / "idd20k_lite")
    for city in (root / "NTHU_Datasets" / name for name in ("Rio", "Rome", "Taipei", "Tokyo")):
        save(city / "Images/Train/pano_00001_0_0.jpg")
        save(city / "Images/Test/pano_00001_0_0.jpg")
        save(city / "Labels/Test/pano_00001_0_0_eval.png", scene([23, 7, 26, 26, 24, 27]))
    kitti = root / "kitti_semantics"
    for part in ("training", "testing"):
        save(kitti / part / "image_2/000000_10.png")
    ids = [23 * 256, 7 * 256, 26 * 256 + 1, 26 * 256 + 2, 24 * 256, 27 * 256 + 1]
    save(kitti / "training/instance/000000_10.png", scene(ids, 0, np.uint16))
    for domain in ("day", "fog", "night", "kitti"):
        for split in (f"{domain}_train", f"{domain}_val"):
            if split == "day_train" or split.endswith("val"):
                write_dataset(root / "mini_streets" / split, [truth()], CITYSCAPES.to_coco())
            else:
                write_pictures(root / "mini_streets" / split / "images")
    return root


def truth():
    """The scene in Cityscapes' classes."""
    numbers = [CITYSCAPES.names.index(n) for n in ("sky", "road", "car", "car", "person", "truck")]
    return PanopticLabel.of(
        torch.from_numpy(scene(range(1, 7))), numbers, crowd=torch.arange(6) == 4
    )
