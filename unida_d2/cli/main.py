"""Arguments, and errors as one line."""

import argparse
import io
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from .. import __version__
from ..utils.allocator import reuse_freed_memory
from ..utils.compat import import_detectron2
from ..utils.errors import UserError
from .imports import import_files

_RUN = "a training's OUTPUT_DIR, or one checkpoint"
_DOMAIN = 'whose memory to use: "source", or a target\'s name or part of it'


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _path(text: str) -> Path:
    return Path(text).expanduser()  # a shell leaves the ~ in --output=~/out


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "unida-d2", description="Domain-adaptive panoptic segmentation."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary)
        added.add_argument(
            "--import",
            dest="imports",
            action="append",
            default=[],
            metavar="FILE",
            type=_path,
            help="a Python file that registers your datasets, networks or methods; may be repeated",
        )
        return added

    train = command("train", "train on a labelled source, adapt to unlabelled targets, and score")
    train.add_argument(
        "--config-file",
        required=True,
        metavar="FILE",
        help="a path, or a shipped config such as small.yaml",
    )
    train.add_argument("--resume", action="store_true", help="continue the run in OUTPUT_DIR")
    train.add_argument(
        "--eval-only",
        action="store_true",
        help="only score MODEL.WEIGHTS, or else OUTPUT_DIR's model",
    )
    train.add_argument(
        "--num-gpus", type=int, default=1, help="GPUs per machine; without any, processes"
    )
    train.add_argument("--num-machines", type=int, default=1)
    train.add_argument("--machine-rank", type=int, default=0, help="this machine's number, from 0")
    train.add_argument(
        "--dist-url", default="auto", help="tcp://HOST:PORT of machine 0, if there are several"
    )
    train.add_argument("opts", nargs="*", metavar="KEY VALUE", help="config values to override")

    check = command("check", "say what a dataset holds, and what is wrong with it")
    check.add_argument(
        "datasets",
        metavar="DATASET",
        nargs="+",
        help="a catalog name, a folder, or a JSON, YAML or video file",
    )
    check.add_argument(
        "--output",
        default="output/check",
        metavar="OUT",
        type=_path,
        help="the folder for contact sheets; default: %(default)s",
    )

    labels = command("labels", "score a model's pseudo-labels, before and after each stage of HMC")
    labels.add_argument("run", metavar="RUN", help=_RUN)
    labels.add_argument("dataset", metavar="DATASET", help="a labelled set, taken for the target")
    labels.add_argument(
        "--images", metavar="N", type=_positive, default=50, help="default: %(default)s"
    )
    labels.add_argument("opts", nargs="*", metavar="KEY VALUE", help="config values to override")

    predict = command("predict", "write panoptic labels and overlays for pictures and video")
    predict.add_argument("run", metavar="RUN", help=_RUN)
    predict.add_argument(
        "images", metavar="IMAGES", nargs="+", type=_path, help="pictures, folders of them, videos"
    )
    predict.add_argument(
        "--output", required=True, metavar="OUT", type=_path, help="a new or empty folder"
    )
    predict.add_argument("--semantic", action="store_true", help="also PNGs of category ids")
    predict.add_argument("--instances", action="store_true", help="also COCO instance results")
    predict.add_argument(
        "--format",
        dest="formats",
        action="append",
        default=[],
        choices=("coco", "yolo", "labelme", "label-images"),
        help="also a dataset for your labelling tool, in OUT/FORMAT; may be repeated",
    )
    predict.add_argument(
        "--no-overlays", dest="overlays", action="store_false", help="draw nothing"
    )
    predict.add_argument(
        "--ids-from", metavar="JSON", type=_path, help="a COCO file to take image ids from"
    )
    predict.add_argument(
        "--every", metavar="N", type=_positive, default=1, help="take every Nth frame of a video"
    )
    predict.add_argument(
        "--tile",
        metavar="N",
        type=int,
        help="predict each N x N pixels as one picture; 0: no tiles; default: as in training",
    )
    predict.add_argument("--domain", help=f"{_DOMAIN}; default: chosen for each picture")
    predict.add_argument(
        "--compare", action="store_true", help="draw without and with the memory, side by side"
    )
    predict.add_argument("--device", help="cpu, cuda, cuda:1...; default: a GPU if there is one")
    predict.add_argument("--precision", choices=("float32", "bfloat16"), help="default: the run's")
    predict.add_argument(
        "--batch-size", metavar="N", type=_positive, help="default: 8 on a GPU, 1 on a CPU"
    )

    estimate = command("estimate", "estimate PQ on pictures that have no labels, and rank runs")
    estimate.add_argument("runs", metavar="RUN", nargs="+", help=_RUN)
    estimate.add_argument(
        "--on", dest="images", required=True, metavar="IMAGES", help="a folder, or a dataset"
    )
    estimate.add_argument("--json", metavar="FILE", type=_path, help="also write the estimates")

    pick = command("pick", "choose the pictures most worth labelling, and label them by the model")
    pick.add_argument("run", metavar="RUN", help=_RUN)
    pick.add_argument("images", metavar="IMAGES", help="a folder, a video, or a dataset")
    pick.add_argument("--count", required=True, metavar="N", type=_positive, help="how many")
    pick.add_argument(
        "--output", required=True, metavar="OUT", type=_path, help="a new or empty folder"
    )

    export = command("export", "save a model for deployment")
    export.add_argument("run", metavar="RUN", help=_RUN)
    export.add_argument(
        "--output",
        required=True,
        metavar="FILE",
        type=_path,
        help=".onnx; .pth, our weights without the training state; or .pkl, for plain Detectron2",
    )
    export.add_argument("--domain", help=f"{_DOMAIN}, which is folded in")
    export.add_argument(
        "--check-with",
        metavar="PICTURE",
        nargs="+",
        type=_path,
        help="to compare the ONNX model on; default: one that the run kept",
    )

    report = command("report", "write one HTML page on runs, finished or not")
    report.add_argument(
        "runs", metavar="RUN", nargs="+", type=_path, help="a training's OUTPUT_DIR"
    )
    report.add_argument(
        "--output",
        metavar="FILE",
        type=_path,
        help="default: report.html in RUN, or here for several",
    )

    demo = command("demo", "train, adapt and score on generated toy streets")
    demo.add_argument(
        "--output", default="output/demo", metavar="OUT", type=_path, help="default: %(default)s"
    )
    demo.add_argument("opts", nargs="*", metavar="KEY VALUE", help="config values to override")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a name may not fit the terminal's encoding
            stream.reconfigure(errors="backslashreplace")
    parser = build_parser()
    args, rest = parser.parse_known_args(argv)
    if rest and (not hasattr(args, "opts") or any(word.startswith("--") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:  # argparse gives `opts` only the first unbroken run of values
        args.opts += rest
    try:
        if args.command != "report":
            import_detectron2()
        import_files(args.imports)
        reuse_freed_memory()
        import_module(f"{__package__}.{args.command}").run(args)
    except (UserError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
