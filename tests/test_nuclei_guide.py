"""Follows docs/nuclei.md on a few pictures in the download's layout."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

from tests.helpers import KEEP_UNSURE
from tests.test_manual import follow


def write_folder(folder, ground, seed):
    picture = np.random.default_rng(seed).integers(20, size=(64, 80, 1), dtype="u1") + ground
    for name in ("images", "masks"):
        (folder / name).mkdir(parents=True)
    for left in (5, 40):
        mask = np.zeros((64, 80), bool)
        mask[10 + seed : 40 + seed, left : left + 30] = True
        picture[mask] = 255 - picture[mask]
        Image.fromarray(mask).convert("L").save(folder / "masks" / f"{left}.png")
    Image.fromarray(picture).save(folder / "images" / f"{folder.name}.png")


def test_the_guide_leads_from_the_download_to_datasets_of_predictions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, ground in enumerate([(10, 10, 10)] * 2 + [(220, 180, 220)] * 3):
        write_folder(Path(f"bowl/stage1_train/id{seed}"), np.array(ground, "u1"), seed)
    follow("docs/nuclei.md", KEEP_UNSURE)
    results = json.loads(Path("nuclei_run/results.json").read_text())
    assert "PQ-nucleus" in results["nuclei/tissue_scored"]["panoptic_seg"]
    assert Path("predicted/labelme/labels.txt").read_text().split()[-1] == "nucleus"
    masks = sorted(path.name for path in Path("predicted/label-images").glob("*.tif"))
    assert masks == ["id2_masks.tif", "id4_masks.tif"]
