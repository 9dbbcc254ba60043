"""What a few labelled target pictures gain, picked or random. They get their true labels."""

import json
import random
import shutil
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from benchmarks.runner import Runner, Settings
from unida_d2.engine.picking import pick_pictures

from .common import Table
from .shifts import SOURCE_ONLY, adaptation, chosen, folder, source_models

SHIFTS = ("cells", "kitti")  # their targets' train pictures have panoptic labels
COUNTS, COMPARED, DRAWS = (1, 5, 20), 5, 3


def write_subset(labelled: Path, names: Collection[str], output: Path) -> str:
    """Copy the pictures with these file names, and their labels, from a COCO panoptic folder."""
    content = json.loads((labelled / "panoptic.json").read_text())
    content["images"] = [x for x in content["images"] if x["file_name"] in names]
    ids = {x["id"] for x in content["images"]}
    content["annotations"] = [x for x in content["annotations"] if x["image_id"] in ids]
    for part, rows in (("images", content["images"]), ("panoptic", content["annotations"])):
        (output / part).mkdir(parents=True, exist_ok=True)
        for row in rows:
            shutil.copy(labelled / part / row["file_name"], output / part)
    (output / "panoptic.json").write_text(json.dumps(content))
    return str(output)


def few_labels(run: Runner) -> Table:
    run = replace(run, shifts=[name for name in run.shifts if name in SHIFTS])
    sources, table = source_models(run), {}
    for name, shift in chosen(run).items():
        source, labelled = sources[shift.source], folder(shift.target, "labelled")
        files = sorted(file.name for file in (labelled / "images").iterdir())
        choices = {
            f"{n} picked": [x.path.name for x in pick_pictures(source.folder, labelled, n)]
            for n in COUNTS
        }
        for draw in range(DRAWS):
            choices[f"{COMPARED} random {draw}"] = random.Random(draw).sample(files, COMPARED)
        sets = {
            title: write_subset(labelled, names, run.output / "labels" / name / title)
            for title, names in choices.items()
        }
        columns: dict[str, Settings] = {"ours": {}}
        columns |= {title: {"UDA.TARGET_LABELS": path} for title, path in sets.items()}
        both = str(folder(shift.source, "train")), sets[f"{COMPARED} picked"]
        columns[f"{COMPARED} picked as a source"] = {**SOURCE_ONLY, "DATASETS.TRAIN": both}
        done = run.all(
            {
                f"{run.recipe}_{name}_{title.replace(' ', '_')}": (
                    f"../{run.recipe}",
                    {**adaptation(shift, source), **settings},
                )
                for title, settings in columns.items()
            }
        )
        table[name] = dict(zip(columns, map(shift.score, done.values()), strict=True))
    return table
