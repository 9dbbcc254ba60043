"""`unida-d2 export`."""

import logging
from argparse import Namespace
from pathlib import Path

import numpy as np

from ..checkpoint import run_folder
from ..checkpoint.contents import MODEL_KEYS, stored_config, stored_network
from ..checkpoint.file import save
from ..data.builtin import toy_streets
from ..data.io.images import read_picture
from ..estimation.calibration import exported_calibrations
from ..export.onnx_file import write_onnx
from ..export.weights import write_for_detectron2
from ..report.examples import example_pictures
from ..utils.errors import UserError, check_choice
from .console import log_to_console

logger = logging.getLogger(__name__)


def run(args: Namespace) -> None:
    path: Path = args.output
    kind = path.suffix.lower()
    check_choice("the suffix of --output", kind, (".onnx", ".pth", ".pkl"))
    for made in (path, path.with_suffix(".yaml") if kind == ".pkl" else path):
        if made.exists():
            raise UserError(f"{made} exists; nothing is overwritten")
    with log_to_console():
        file, stored = run_folder.read_model(args.run)
        if kind == ".pth":
            if args.domain:
                raise UserError("a .pth file keeps every memory: give --domain to predict instead")
            model = {key: stored[key] for key in MODEL_KEYS if key in stored}
            save(path, model | exported_calibrations(file, stored))
        else:
            cfg = stored_config(stored)
            cfg.MODEL.DEVICE, cfg.UDA.PRECISION = "cpu", "float32"
            network = stored_network(file, stored, cfg, args.domain).eval()
            if kind == ".pkl":
                write_for_detectron2(cfg, network, args.domain, path)
                logger.info("Its config is %s", path.with_suffix(".yaml"))
            else:
                files = args.check_with or example_pictures(Path(file).parent)[:1]
                pictures = [read_picture(each) for each in files]
                pictures = pictures or [toy_streets.scene(np.random.default_rng(0), False)[0]]
                share = write_onnx(cfg, network, args.domain, path, pictures)
                logger.info("In onnxruntime, at two sizes, %.3f%% of pixels agree", 100 * share)
        logger.info("Wrote %s (%.1f MB)", path, path.stat().st_size / 1e6)
