"""Importing this module registers the built-in datasets. No file is read until one is used."""

from .builtin.classes import CITYSCAPES
from .builtin.downloads import DownloadedSplit
from .builtin.layouts import SPLITS
from .builtin.mini_streets import MiniStreets
from .catalog import register_lazily
from .formats.base import panoptic_metadata

PREFIX = "uda_"  # other projects register names such as cityscapes_train


def _register() -> None:
    for domain in ("day", "fog", "night", "kitti"):
        for use in ("train", "val"):
            mini = MiniStreets(f"{domain}_{use}")
            metadata = panoptic_metadata(CITYSCAPES) if mini.labelled else {}
            register_lazily(f"mini_streets_{mini.split}", mini, metadata)
    for split in map(DownloadedSplit, SPLITS):
        metadata = split.class_metadata() if split.labelled else {}
        register_lazily(PREFIX + split.name, split, metadata)


_register()
