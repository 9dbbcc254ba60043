"""`unida-d2 pick`."""

import logging
from argparse import Namespace

from ..engine.picking import pick_pictures
from ..inference.picked_set import CVAT_ARCHIVE
from .console import log_to_console

logger = logging.getLogger(__name__)


def run(args: Namespace) -> None:
    with log_to_console():
        picked = pick_pictures(args.run, args.images, args.count, args.output)
        logger.info("Wrote %d pictures, model-labelled, to %s:", len(picked), args.output)
        for source in picked:
            logger.info("  %s", source.relative)
        logger.info(
            "Correct them there with LabelMe, and name that folder in UDA.TARGET_LABELS. "
            "For CVAT, import %s, and unpack the corrected export in a new folder.",
            CVAT_ARCHIVE,
        )
