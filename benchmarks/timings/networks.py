"""A supervised step and a prediction, against Mask2Former and PanopticFPN.

All three have a ResNet-50 with random weights, the same precision, and 100 queries or detections
(200 for 200 segments). Each reads or prepares its data, and post-processes, in its own way.
"""

import copy
import tempfile
from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from detectron2.data import DatasetMapper
from detectron2.engine import DefaultPredictor
from detectron2.modeling import build_model
from detectron2.utils.events import EventStorage
from PIL import Image
from pycocotools import mask as coco_mask

from unida_d2 import Predictor, Trainer, load_config
from unida_d2.data.builtin.classes import CITYSCAPES
from unida_d2.data.catalog import labelled_records
from unida_d2.data.formats.coco.panoptic import read_label
from unida_d2.modeling import build_network
from unida_d2.modeling.network import autocast
from unida_d2.modeling.unidaformer.mask_decoder import EmbeddedQueries
from unida_d2.modeling.wrappers.panoptic_fpn import with_class_counts
from unida_d2.structures import PanopticLabel

from . import scenes
from .clock import Options, Row, Work, apart
from .scenes import Dimensions


def config(file: str, options: Options, size: Dimensions, settings: dict[str, Any]) -> CfgNode:
    """For whole pictures of `size`, one a step, and no download."""
    fixed = {
        "MODEL.WEIGHTS": "",
        "MODEL.DEVICE": options.device,
        "UDA.TIMM.PRETRAINED": False,
        "INPUT.CROP.ENABLED": False,
        "INPUT.MIN_SIZE_TRAIN": (size[1], size[1]),
        "INPUT.MIN_SIZE_TEST": size[1],
        "INPUT.MAX_SIZE_TRAIN": size[0],
        "INPUT.MAX_SIZE_TEST": size[0],
        "DATASETS.TEST": (),
        "DATALOADER.NUM_WORKERS": 0,
        "SOLVER.IMS_PER_BATCH": 1,
        "OUTPUT_DIR": tempfile.mkdtemp(dir=options.folder),
    }
    return load_config(file, [word for pair in (fixed | settings).items() for word in pair])


def precision(options: Options) -> Any:
    return autocast(torch.device(options.device), "auto")


def trainer_step(trainer: Any) -> Work:
    trainer._hooks.clear()

    def step() -> None:
        with EventStorage() as trainer.storage:
            trainer.before_step()
            trainer.run_step()
        trainer.iter += 1

    return step


def _our_config(options: Options, size: Dimensions, segments: int, **more: Any) -> CfgNode:
    queries = {"MODEL.UNIDAFORMER.NUM_QUERIES": max(100, segments)}
    return config("mini_streets/source_r50.yaml", options, size, queries | more)


def _fpn_config(options: Options, size: Dimensions, segments: int) -> CfgNode:
    settings = {
        "INPUT.MASK_FORMAT": "bitmask",
        "TEST.DETECTIONS_PER_IMAGE": segments - min(scenes.STUFF, segments // 2),
        "MODEL.ROI_HEADS.SCORE_THRESH_TEST": 0,
        "MODEL.PANOPTIC_FPN.COMBINE.INSTANCES_CONFIDENCE_THRESH": 0,
        "MODEL.PIXEL_STD": [5800.0] * 3,  # keeps random weights under frozen norms finite
    }
    stock = config("COCO-PanopticSegmentation/panoptic_fpn_R_50_1x.yaml", options, size, settings)
    return with_class_counts(stock, CITYSCAPES)


def _mask2former(options: Options, segments: int) -> tuple[Any, Any]:
    if not find_spec("transformers"):
        raise SystemExit('Mask2Former is needed: pip install ".[benchmarks]"')
    transformers = import_module("transformers")
    transformers.logging.set_verbosity_error()
    resnet = transformers.ResNetConfig(out_features=[f"stage{n}" for n in (1, 2, 3, 4)])
    settings = transformers.Mask2FormerConfig(
        backbone_config=resnet, num_queries=max(100, segments), num_labels=len(CITYSCAPES)
    )
    model = transformers.Mask2FormerForUniversalSegmentation(settings).to(options.device)
    return model, transformers.Mask2FormerImageProcessor(do_resize=False, ignore_index=0)


def our_step(options: Options, size: Dimensions, segments: int) -> Work:
    source = {"DATASETS.TRAIN": scenes.dataset(options, size, segments)}
    return trainer_step(Trainer(_our_config(options, size, segments, **source)))


def mask2former_step(options: Options, size: Dimensions, segments: int) -> Work:
    model, processor = _mask2former(options, segments)
    optimizer = torch.optim.AdamW(model.train().parameters(), 1e-5)
    (record,) = labelled_records(scenes.dataset(options, size, segments))
    classes = {s["id"]: s["category_id"] for s in record["segments_info"]}

    def step() -> None:
        ids = np.array(Image.open(record["pan_seg_file_name"]))[..., 0]
        given = processor(
            [Image.open(record["file_name"])],
            [ids],
            instance_id_to_semantic_id=classes,
            return_tensors="pt",
        )
        labels = {
            k: [x.to(options.device) for x in given[k]] for k in ("mask_labels", "class_labels")
        }
        with precision(options):
            loss = model(given["pixel_values"].to(options.device), **labels).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def fpn_step(options: Options, size: Dimensions, segments: int) -> Work:
    cfg = _fpn_config(options, size, segments)
    model, mapper = build_model(cfg).train(), DatasetMapper(cfg, is_train=True)
    optimizer = torch.optim.SGD(model.parameters(), 1e-6, 0.9)
    (record,) = labelled_records(scenes.dataset(options, size, segments))
    truth, stuff = read_label(record), Path(cfg.OUTPUT_DIR, "stuff.png")
    numbers = torch.where(truth.classes < scenes.STUFF, truth.classes + 1, 0)
    Image.fromarray(truth.paint(numbers, 255).byte().numpy()).save(stuff)
    things = [
        {
            "bbox": box,
            "bbox_mode": 0,
            "category_id": number - scenes.STUFF,
            "segmentation": coco_mask.encode(np.asfortranarray(truth.ids == id_, np.uint8)),
        }
        for id_, (number, box) in enumerate(
            zip(truth.classes.tolist(), truth.boxes().tolist(), strict=True), 1
        )
        if number >= scenes.STUFF
    ]
    entry = {
        "file_name": record["file_name"],
        "sem_seg_file_name": str(stuff),
        "annotations": things,
    }

    def step() -> None:
        with EventStorage(), precision(options):
            losses = model([mapper(entry)])
        torch.stack(list(losses.values())).sum().backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def _as_if_trained(truth: PanopticLabel, queries: int, device: str) -> tuple[torch.Tensor, ...]:
    """Class and mask logits that find `truth`. Random ones would give post-processing no work."""
    classes = F.pad(truth.classes, (0, queries - len(truth)), value=len(CITYSCAPES))
    cells = truth.ids[2::4, 2::4] == torch.arange(1, queries + 1)[:, None, None]
    return (12.0 * F.one_hot(classes, len(CITYSCAPES) + 1)).to(device), (16.0 * cells - 8).to(
        device
    )


def our_prediction(options: Options, size: Dimensions, segments: int) -> Work:
    cfg, picture = _our_config(options, size, segments), scenes.picture(options, size)
    network: Any = build_network(cfg, CITYSCAPES).eval()
    truth = scenes.label(options, size, segments)
    classes, masks = _as_if_trained(truth, max(100, segments), options.device)

    class Trained(EmbeddedQueries):
        def mask_logits(self, queries: torch.Tensor) -> torch.Tensor:
            super().mask_logits(queries)  # for its cost
            return masks[queries]

    def swap(module: Any, inputs: Any, output: Any) -> Any:
        return [Trained(**vars(output[0][0]) | {"class_logits": classes[None]})], *output[1:]

    network.head.register_forward_hook(swap)
    predictor = Predictor(cfg, network)
    assert len(predictor.label(picture)) > 0.9 * len(truth)
    return lambda: predictor.label(picture)


def mask2former_prediction(options: Options, size: Dimensions, segments: int) -> Work:
    (model, processor), picture = _mask2former(options, segments), scenes.picture(options, size)
    classes, masks = _as_if_trained(
        scenes.label(options, size, segments), max(100, segments), options.device
    )
    model.eval()

    @torch.no_grad()
    def predict() -> object:
        with precision(options):
            output = model(
                processor([picture], return_tensors="pt")["pixel_values"].to(options.device)
            )
        output.class_queries_logits, output.masks_queries_logits = classes[None], masks[None]
        return processor.post_process_panoptic_segmentation(
            output, label_ids_to_fuse=set(range(scenes.STUFF)), target_sizes=[size[::-1]]
        )

    return predict


def fpn_prediction(options: Options, size: Dimensions, segments: int) -> Work:
    cfg, picture = (
        copy.deepcopy(_fpn_config(options, size, segments)),
        scenes.picture(options, size),
    )
    cfg.DATASETS.TEST = ("speed",)
    predictor = DefaultPredictor(cfg)

    def predict() -> object:
        with precision(options):
            return predictor(picture)

    return predict


def _rows(sides: dict[str, Any], options: Options) -> Iterator[Row]:
    for size in options.sizes:
        for segments in scenes.SEGMENTS:
            timings = {name: apart(make, options, size, segments) for name, make in sides.items()}
            yield Row(scenes.title(size, segments), timings)


def step(options: Options) -> Iterator[Row]:
    """A supervised step on one picture, data included"""
    return _rows(
        {"ours": our_step, "Mask2Former": mask2former_step, "PanopticFPN": fpn_step}, options
    )


def prediction(options: Options) -> Iterator[Row]:
    """From a picture to its panoptic map"""
    peers = {"Mask2Former": mask2former_prediction, "PanopticFPN": fpn_prediction}
    return _rows({"ours": our_prediction, **peers}, options)
