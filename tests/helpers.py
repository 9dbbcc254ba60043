"""Small inputs that several test files use."""

import atexit
import json
import shutil
import tempfile
from itertools import chain

import numpy as np
import timm
import torch
from detectron2.data import build_detection_train_loader
from detectron2.engine import DefaultTrainer
from PIL import Image

from unida_d2 import PanopticMapper, load_config
from unida_d2.cli.main import main
from unida_d2.engine.trainer import Trainer
from unida_d2.modeling import build_network
from unida_d2.structures import Classes, PanopticLabel

CATEGORIES = [
    {"id": 3, "name": "sky", "isthing": 0},
    {"id": 7, "name": "car", "isthing": 1},
    {"id": 20, "name": "road", "isthing": 0},
    {"id": 41, "name": "person", "isthing": 1},
]
CLASSES = Classes.from_coco(CATEGORIES)
SKY, CAR, ROAD, PERSON = range(4)
QUERY_HEADS = ["mask_decoder", "detr"]
HEADS = ["centers", *QUERY_HEADS]
ALL_HEADS = [*HEADS, "eomt"]
VIT = {"UDA.VIT.NAME": "test_vit"}


def _save_tiny_vit():
    """A transformer with fixed random weights, in place of the download of DINOv2."""
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(1)
        timm.models.save_for_hf(timm.create_model("test_vit"), folder, safe_serialization=True)
    return folder


# Only sizes change, and nothing is downloaded. Thresholds, precision and methods stay as shipped.
TINY = {
    "MODEL.DEVICE": "cpu",
    "MODEL.BACKBONE.NAME": "build_unida_timm_backbone",
    "MODEL.UNIDAFORMER.WIDTH": 32,
    "MODEL.UNIDAFORMER.FEEDFORWARD_WIDTH": 32,
    "MODEL.UNIDAFORMER.NUM_QUERIES": 10,
    "MODEL.UNIDAFORMER.DETR.ENCODER_LAYERS": 1,
    "MODEL.UNIDAFORMER.DETR.PRETRAINED": "",
    "MODEL.UNIDAFORMER.LOSS.NUM_POINTS": 256,
    "INPUT.MIN_SIZE_TRAIN": (64, 80),
    "INPUT.MIN_SIZE_TEST": 64,
    "INPUT.CROP.SIZE": (64, 96),
    "DATALOADER.NUM_WORKERS": 0,
    "SOLVER.IMS_PER_BATCH": 2,
    "SOLVER.MAX_ITER": 4,
    "UDA.TIMM.NAME": "test_resnet",
    "UDA.TIMM.PRETRAINED": False,
    "UDA.VIT.NAME": "",
    "UDA.HMC.FROZEN.MODEL": f"local-dir:{_save_tiny_vit()}",
    "UDA.HMC.FROZEN.BLOCKS": (1, 2),
    "UDA.HMC.FROZEN.WIDTH": 16,
    "UDA.HMC.CENTROID_IMAGES": 3,
    "UDA.RESTYLE.IMAGES": 2,
    "UDA.ADVERSARIAL.WIDTH": 4,
}


TINY_FPN = {
    "MODEL.WEIGHTS": "",
    "MODEL.BACKBONE.NAME": "build_resnet_fpn_backbone",
    "MODEL.BACKBONE.FREEZE_AT": 0,
    "MODEL.RESNETS.DEPTH": 50,
    "MODEL.RESNETS.NORM": "BN",
    "MODEL.RESNETS.STEM_OUT_CHANNELS": 8,
    "MODEL.RESNETS.RES2_OUT_CHANNELS": 8,
    "MODEL.RESNETS.WIDTH_PER_GROUP": 2,
    "MODEL.FPN.OUT_CHANNELS": 16,
    "MODEL.RPN.POST_NMS_TOPK_TRAIN": 30,
    "MODEL.RPN.POST_NMS_TOPK_TEST": 20,
    "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE": 16,
    "MODEL.ROI_BOX_HEAD.FC_DIM": 16,
    "MODEL.ROI_MASK_HEAD.NUM_CONV": 0,
    "MODEL.ROI_MASK_HEAD.CONV_DIM": 8,
    "MODEL.SEM_SEG_HEAD.CONVS_DIM": 32,
    "SOLVER.BASE_LR": 0.002,
}
# For a test that needs segments from an untrained network, which is sure of none.
KEEP_UNSURE = {
    "MODEL.UNIDAFORMER.SCORE_THRESHOLD": 0.1,
    "MODEL.UNIDAFORMER.MASK_THRESHOLD": 0,
    "MODEL.UNIDAFORMER.CENTERS.STUFF_THRESHOLD": 0,
    "MODEL.PANOPTIC_FPN.COMBINE.INSTANCES_CONFIDENCE_THRESH": 0.2,
    "UDA.SELF_TRAINING.THRESHOLD": 0.1,
}
# For a test that compares with a float32 result. By default some processors compute in bfloat16.
FLOAT32 = {"UDA.PRECISION": "float32"}
STOCK_FPN = "COCO-PanopticSegmentation/panoptic_fpn_R_50_1x.yaml"
DEEPLAB = {"MODEL.META_ARCHITECTURE": "DeepLabV2"}
NETWORKS = {
    "centers": {},
    "mask_decoder": {"MODEL.UNIDAFORMER.HEAD": "mask_decoder"},
    "detr": {"MODEL.UNIDAFORMER.HEAD": "detr"},
    "eomt": {"MODEL.UNIDAFORMER.HEAD": "eomt", **VIT},
    "deeplab": DEEPLAB,
    "panoptic_fpn": {"MODEL.META_ARCHITECTURE": "PanopticFPN", **TINY_FPN},
}


def words(settings=None):
    """Command-line words for a tiny model that downloads nothing."""
    return [str(word) for word in chain.from_iterable({**TINY, **(settings or {})}.items())]


def tiny_config(settings=None):
    stock = (settings or {}).get("MODEL.META_ARCHITECTURE") == "PanopticFPN"
    return load_config(STOCK_FPN if stock else "resnet18.yaml", words(settings))


class PlainTrainer(DefaultTrainer):
    """Detectron2's own trainer, with only what it needs for our networks."""

    build_lr_scheduler = Trainer.build_lr_scheduler

    @classmethod
    def build_train_loader(cls, cfg):
        return build_detection_train_loader(cfg, mapper=PanopticMapper(cfg))


def train_command(settings, *flags):
    """Run `unida-d2 train` on a tiny ResNet, and return its exit status."""
    return main(["train", "--config-file", "resnet18.yaml", *flags, *words(settings)])


def trainer_for(settings, folder, resume=False, kind=Trainer):
    trainer = kind(tiny_config({"SEED": 0, **settings, "OUTPUT_DIR": folder}))
    trainer.resume_or_load(resume)
    return trainer


def final_state(settings, folder, resume=False):
    trainer = trainer_for(settings, folder, resume)
    trainer.train()
    return trainer.adaptation.state_dict()


def tiny_network(head="centers", settings=None, classes=CLASSES):
    torch.manual_seed(0)
    return build_network(tiny_config({**NETWORKS[head], **(settings or {})}), classes)


def noise(height=64, width=96, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(256, (3, height, width), generator=generator, dtype=torch.uint8)


def street(height=64, width=96):
    """Sky over road, with a car at the left."""
    ids = torch.ones(height, width, dtype=torch.int64)
    ids[height // 2 :] = 2
    ids[height // 3 : 2 * height // 3, 4 : width // 4] = 3
    return PanopticLabel.of(ids, [SKY, ROAD, CAR])


def save_ids(ids, path):
    ids = np.asarray(ids)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.stack([ids % 256, ids // 256 % 256, ids // 65536], -1).astype("u1")).save(
        path
    )


def write_dataset(folder, labels, categories=CATEGORIES, names=None):
    """A COCO panoptic folder, written without the package's writer. Each class has a colour."""
    images, annotations = [], []
    palette = np.random.default_rng(0).integers(256, size=(len(categories) + 1, 3), dtype=np.uint8)
    for index, label in enumerate(labels):
        name = names[index] if names else str(index)
        picture = folder / "images" / f"{name}.png"
        picture.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(palette[label.paint(label.classes, -1).numpy()]).save(picture)
        save_ids(label.ids.numpy() * 4099, folder / "panoptic" / f"{name}.png")
        rows = zip(
            label.classes.tolist(), label.crowd.tolist(), label.areas().tolist(), strict=True
        )
        segments = [
            {
                "id": row * 4099,
                "category_id": categories[c]["id"],
                "iscrowd": int(crowd),
                "area": area,
            }
            for row, (c, crowd, area) in enumerate(rows, 1)
        ]
        images.append({"id": name, "file_name": f"{name}.png"})
        annotations.append(
            {"image_id": name, "file_name": f"{name}.png", "segments_info": segments}
        )
    content = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "panoptic.json").write_text(json.dumps(content))
    return str(folder)


def edit_json(folder, change):
    content = json.loads((folder / "panoptic.json").read_text())
    change(content)
    (folder / "panoptic.json").write_text(json.dumps(content))


def write_pictures(folder, count=3, seed=0):
    folder.mkdir(parents=True, exist_ok=True)
    for index in range(count):
        picture = noise(48 + 8 * index, 80, seed + index).permute(1, 2, 0).numpy()
        Image.fromarray(picture).save(folder / f"{index}.png")
    return str(folder)


def same_state(a, b):
    return a.keys() == b.keys() and all(torch.equal(a[key], b[key]) for key in a)
