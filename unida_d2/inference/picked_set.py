"""The output folder of `pick`: a LabelMe dataset, with a copy for CVAT that no reader opens."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from tqdm import tqdm

from ..data.formats import class_file
from ..data.formats.coco.panoptic import write_label
from ..data.formats.labelme import PICKED
from ..data.io.images import read_picture
from ..utils.files import write_errors
from .inputs import Input, Item
from .item_files import ItemFiles
from .job import check_output_folder
from .predictor import Predictor
from .writers.coco import CocoWriter
from .writers.labelme import LabelMeWriter

CVAT_ARCHIVE = "for_cvat.zip"


def write_picked_set(
    predictor: Predictor, picked: Sequence[Input], inputs: Sequence[Input], folder: Path
) -> None:
    """Write the `picked` pictures, model-labelled. After an error, `folder` is left empty.

    A picture keeps its file name, unless another of the `inputs` has the same stem.
    """
    check_output_folder(folder)
    with write_errors(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(".partial", ".", folder) as partial:
            for file in _write_files(predictor, picked, inputs, Path(partial)):
                file.rename(folder / file.name)


def _write_files(
    predictor: Predictor, picked: Sequence[Input], inputs: Sequence[Input], partial: Path
) -> list[Path]:
    classes = predictor.classes
    labelme = LabelMeWriter(partial / "labelme", classes, inputs)
    coco = CocoWriter(partial / "coco", classes, inputs)
    for writer in (labelme, coco):
        writer.always_copies = True  # a picture's target is recognised by its bytes
        writer.start()
    try:
        for source in tqdm(picked, "writing", leave=False, delay=1, disable=None):
            item = Item(source, read_picture(source.path))
            label = predictor.label(item.picture).to("cpu")
            segments = write_label(label, classes, partial / "ids.png")
            for writer in (labelme, coco):
                writer.add(item, label, segments, ItemFiles())
    finally:
        coco.finish()
    archive = labelme.folder / CVAT_ARCHIVE
    shutil.make_archive(str(archive.with_suffix("")), "zip", coco.folder)

    # Also for a model without stuff, so that the file can always be copied to CVAT's export.
    labelme.write_yaml(class_file.NAME, {"stuff": [c.name for c in classes if not c.isthing]})
    originals = zip(labelme.picture_names, (str(source.path) for source in picked), strict=True)
    labelme.write_yaml(PICKED, dict(originals))
    return sorted(labelme.folder.iterdir())
