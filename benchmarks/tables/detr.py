"""Shows on a CPU that the paper's network learns."""

import json

from benchmarks.runner import Runner
from unida_d2.data.io.folders import datasets_root

from .common import Table

DETR_IMAGES = 3


def detr(run: Runner) -> Table:
    """PQ of the `detr` head on the few images that it is trained on, and after adapting to fog."""
    day, few = (
        (datasets_root() / "mini_streets" / "day_train").resolve(),
        run.output / "detr_images",
    )
    content = json.loads((day / "panoptic.json").read_text())
    few.mkdir(parents=True, exist_ok=True)
    for key, folder in (("images", "images"), ("annotations", "panoptic")):
        content[key] = content[key][:: len(content[key]) // DETR_IMAGES][:DETR_IMAGES]
        if not (few / folder).exists():
            (few / folder).symlink_to(day / folder)
    (few / "panoptic.json").write_text(json.dumps(content))
    data: dict[str, object] = {"DATASETS.TRAIN": (str(few),), "DATASETS.TEST": (str(few),)}
    results = {"detr, overfitted": run("detr", "detr_overfit", data)}
    adapt = {
        "MODEL.WEIGHTS": run.output / "detr" / "model_final.pth",
        "UDA.TARGETS": "mini_streets_fog_train",
        "UDA.SOURCE_ITERS": 0,
        "SOLVER.MAX_ITER": 20,
        "SOLVER.IMS_PER_BATCH": 2,
        "UDA.HMC.CENTROID_IMAGES": 16,
    }
    results["then 20 steps of HMC"] = run("detr_hmc", "detr_overfit", data | adapt)
    return {
        title: {f"its {DETR_IMAGES} images": done.scores()[str(few)]}
        for title, done in results.items()
    }
