import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from PIL import ExifTags, Image

from tests.helpers import (
    CLASSES,
    KEEP_UNSURE,
    NETWORKS,
    noise,
    street,
    tiny_config,
    tiny_network,
    trainer_for,
    write_dataset,
    write_pictures,
)
from tests.limits import file_size_limit
from unida_d2.cli.main import main
from unida_d2.data.catalog import dataset_classes, dataset_has_background, labelled_records
from unida_d2.data.formats.coco.panoptic import read_label
from unida_d2.data.io.images import read_picture
from unida_d2.data.io.video import VideoWriter
from unida_d2.engine.picking import pick_pictures
from unida_d2.engine.picture_features import PictureFeatures
from unida_d2.inference.inputs import dataset_inputs
from unida_d2.inference.picked_set import write_picked_set
from unida_d2.inference.predictor import Predictor
from unida_d2.utils.errors import UserError


def pick(run, images, count, output):
    return main(["pick", *map(str, (run, images, "--count", count, "--output", output))])


def originals(folder):
    return {k: Path(v) for k, v in yaml.safe_load((folder / "picked.yaml").read_text()).items()}


def save_noise(path, seed, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(noise(40, 60, seed).permute(1, 2, 0).numpy()).save(path, **options)


def assert_read_as_predicted(folder, predictor):
    assert dataset_classes(str(folder)).same_as(predictor.classes)
    for record in labelled_records(str(folder)):
        read, predicted = read_label(record), predictor.label(read_picture(record["file_name"]))
        assert torch.equal(read.paint(read.classes, -1), predicted.paint(predicted.classes, -1))
        pairs = torch.stack([read.ids.flatten(), predicted.ids.flatten()]).unique(dim=1)
        assert pairs.shape[1] == len(read.ids.unique()) == len(predicted.ids.unique())


@pytest.fixture(scope="module")
def streets(tmp_path_factory):
    labels = [street(64, 96 + 16 * n) for n in range(6)]
    for n, label in enumerate(labels):
        label.ids[:] = label.ids.roll(9 * n, 1)
    return write_dataset(tmp_path_factory.mktemp("streets"), labels)


@pytest.fixture(scope="module")
def picked(trained, streets, tmp_path_factory):
    folder = tmp_path_factory.mktemp("picked")
    assert pick(trained, streets, 2, folder) == 0
    return folder


def test_the_output_is_a_dataset_of_the_predictions(trained, streets, picked, tmp_path):
    chosen = [source.path for source in pick_pictures(trained, streets, 2)]
    assert originals(picked) == {path.name: path for path in chosen} and len(set(chosen)) == 2
    assert all((picked / path.name).read_bytes() == path.read_bytes() for path in chosen)
    assert_read_as_predicted(picked, Predictor.from_run(trained))  # no person is predicted
    assert not dataset_has_background(str(picked))
    assert main(["check", str(picked), "--output", str(tmp_path)]) == 0


def test_corrections_in_labelme_are_read_and_trained_on(picked, streets, data, tmp_path):
    folder = shutil.copytree(picked, tmp_path / "corrected")
    labelled_records(str(folder))  # fills the cache
    for file in folder.glob("*.json"):
        person = {"label": "person", "shape_type": "rectangle", "points": [[0, 0], [9, 9]]}
        content = json.loads(file.read_text())
        file.write_text(json.dumps(content | {"shapes": [*content["shapes"], person]}))
    for record in labelled_records(f"{folder}/"):  # a name that this process has not yet loaded
        label = read_label(record)
        assert (label.paint(label.classes, -1) == CLASSES.names.index("person")).sum() == 100
    settings = {"DATASETS.TEST": (), "UDA.TARGETS": streets, "UDA.TARGET_LABELS": str(folder)}
    trainer = trainer_for(data | settings, tmp_path / "run")
    trainer.train()
    assert (tmp_path / "run/model_final.pth").is_file()


def test_the_archive_for_cvat_has_the_same_labels(trained, picked, tmp_path):
    with zipfile.ZipFile(picked / "for_cvat.zip") as archive:
        archive.extractall(tmp_path)
    file = tmp_path / "annotations/instances_default.json"
    content = json.loads(file.read_text())
    assert [image["file_name"] for image in content["images"]] == list(originals(picked))
    for category in content["categories"]:
        del category["isthing"]  # CVAT's export has none
    file.write_text(json.dumps(content))
    shutil.copy(picked / "classes.yaml", tmp_path)
    assert_read_as_predicted(tmp_path, Predictor.from_run(trained))


def test_a_model_of_things_keeps_its_background(tmp_path):
    network = tiny_network("mask_decoder", KEEP_UNSURE, CLASSES.things).eval()
    predictor = Predictor(tiny_config(), network)
    inputs = dataset_inputs(write_pictures(tmp_path / "in", 2))
    write_picked_set(predictor, inputs, inputs, tmp_path / "out")
    assert_read_as_predicted(tmp_path / "out", predictor)
    assert dataset_has_background(str(tmp_path / "out"))


def test_every_readable_picture_is_copied_once_under_its_own_name(trained, tmp_path, capsys):
    turned = Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    names = ["a/x.png", "b/x.png", "b/x.jpg", "a/panoptic.jpg", "b/rare.gif", "turned.jpg"]
    for seed, name in enumerate(names):
        save_noise(tmp_path / "in" / name, seed, **{"exif": turned} if "turned" in name else {})
    shutil.copy(tmp_path / "in/a/x.png", tmp_path / "in/copy.png")
    (tmp_path / "in/broken.jpg").write_text("no picture")
    out = tmp_path / "out"
    assert pick(trained, tmp_path / "in", 5000, out) == 0
    printed = capsys.readouterr()
    assert all(f"  {name}\n" in printed.out for name in names)
    assert "broken.jpg" in printed.err and "only 6 readable pictures that differ" in printed.err
    assert sorted(originals(out).values()) == sorted(tmp_path / "in" / name for name in names)
    assert all((out / n).read_bytes() == path.read_bytes() for n, path in originals(out).items())
    assert {Path(r["file_name"]).name for r in labelled_records(str(out))} == set(originals(out))
    assert {"a_x.png", "rare.gif", "turned.jpg"} < set(originals(out))
    assert_read_as_predicted(out, Predictor.from_run(trained))


def test_frames_are_named_after_their_video(trained, tmp_path):
    for seed, folder in enumerate("ab"):
        frames = [noise(64, 96, 2 * seed + n).permute(1, 2, 0).numpy() for n in range(2)]
        video = VideoWriter(tmp_path / "in" / folder / "drive.mp4", 10, frames[0])
        for frame in frames:
            video.add(frame)
        video.close()
    assert pick(trained, tmp_path / "in", 4, tmp_path / "out") == 0
    names = [f"{folder}_drive.mp4_000{n}.jpg" for folder in "ab" for n in range(2)]
    assert sorted(originals(tmp_path / "out")) == names
    (only,) = pick_pictures(trained, tmp_path / "in/a/drive.mp4", 1)
    assert only.relative.startswith("drive.mp4_000")


def test_bad_input_is_named_and_nothing_is_lost(trained, streets, tmp_path, capsys, monkeypatch):
    (tmp_path / "broken.jpg").write_text("no picture")
    for images, output, message in (
        (streets, tmp_path, "nothing is overwritten"),
        (tmp_path / "missing", tmp_path / "out", "missing: no such folder"),
        (tmp_path, tmp_path / "out", "none of its 1 pictures can be read"),
    ):
        assert pick(trained, images, 2, output) == 1
        assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["broken.jpg"]
    monkeypatch.setattr("unida_d2.engine.picking.MAX_COUNT", 3)
    for count in (0, 4):
        with pytest.raises(UserError, match="from 1 to 3"):
            pick_pictures(trained, streets, count)


def test_a_full_disk_leaves_an_empty_folder(trained, tmp_path):
    images = write_pictures(tmp_path / "in")
    with file_size_limit(5000), pytest.raises(UserError, match="cannot write"):
        pick_pictures(trained, images, 2, tmp_path / "out")
    assert not any((tmp_path / "out").iterdir())


def test_a_run_with_memories_and_tiles(data, streets, tmp_path):
    settings = {"UDA.MEMORY.SHARE": 0.2, "UDA.TILES.SIZE": 48, "UDA.HMC.FEATURES": "teacher"}
    settings |= {"DATASETS.TEST": (), "UDA.MEMORY.KIND": "isolated", **KEEP_UNSURE}
    trainer_for(data | settings, tmp_path / "run").train()
    predictor = Predictor.from_run(tmp_path / "run")
    assert predictor.tile and predictor.network.domains.memories
    assert len(pick_pictures(tmp_path / "run", streets, 2, tmp_path / "out")) == 2
    assert_read_as_predicted(tmp_path / "out", predictor)


@pytest.mark.parametrize("name", NETWORKS)
def test_without_frozen_features_the_network_gives_them(name, caplog):
    cfg = tiny_config({"UDA.HMC.FEATURES": "teacher", "UDA.HMC.FROZEN.MODEL": "no such model"})
    network = tiny_network(name).eval()
    features_of = PictureFeatures(cfg, Predictor(cfg, network))
    first, second = (
        features_of(noise(*size).permute(1, 2, 0).numpy()) for size in ((1, 1), (3, 900))
    )
    assert first.shape == second.shape == (network.feature_width,)
    assert np.isfinite([first, second]).all() and (first != second).any()
    assert "no such model" not in caplog.text


def test_a_frozen_model_that_cannot_be_loaded_gives_a_warning(caplog):
    cfg = tiny_config({"UDA.HMC.FROZEN.MODEL": "no such model"})
    network = tiny_network().eval()
    features = PictureFeatures(cfg, Predictor(cfg, network))(np.zeros((9, 9, 3), np.uint8))
    assert features.shape == (network.feature_width,) and "own features" in caplog.text


def test_an_export_unpacked_over_the_picked_files_is_refused(picked, tmp_path):
    folder = shutil.copytree(picked, tmp_path / "both")
    shutil.unpack_archive(folder / "for_cvat.zip", folder)
    with pytest.raises(UserError, match="either could hold your corrections"):
        labelled_records(str(folder))
