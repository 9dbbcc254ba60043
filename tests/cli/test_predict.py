import json
import shutil
import signal

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tests.helpers import (
    CAR,
    CLASSES,
    edit_json,
    street,
    trainer_for,
    write_dataset,
    write_pictures,
)
from tests.limits import file_size_limit
from unida_d2.cli.main import main
from unida_d2.data.catalog import labelled_records
from unida_d2.data.formats.coco.panoptic import Writer, read_label
from unida_d2.data.io.id_maps import colour_ids
from unida_d2.data.io.images import pictures_below, read_picture
from unida_d2.data.io.video import Video, VideoWriter
from unida_d2.evaluation.evaluator import PanopticEvaluator
from unida_d2.inference.inputs import find_inputs, read_items
from unida_d2.inference.predictor import Predictor
from unida_d2.inference.writers import WRITERS
from unida_d2.modeling.postprocess import detectron2_outputs
from unida_d2.utils.errors import raise_error

EVERY_FORMAT = [word for name in WRITERS for word in ("--format", name)]


def predict(run, images, output, *flags):
    return main(["predict", *map(str, (run, images, "--output", output, *flags))])


def test_predictions_score_what_evaluation_did(trained, data, tmp_path):
    name = data["DATASETS.TEST"]
    assert predict(trained / "model_final.pth", name, tmp_path, "--device", "cpu") == 0
    content = json.loads((tmp_path / "panoptic.json").read_text())
    assert {s["category_id"] for a in content["annotations"] for s in a["segments_info"]} == {
        3,
        7,
        20,
    }
    records, evaluator = labelled_records(str(tmp_path)), PanopticEvaluator(name)
    evaluator.process(records, [detectron2_outputs(read_label(r), CLASSES) for r in records])
    expected = json.loads((trained / "results.json").read_text())[name]["panoptic_seg"]["PQ"]
    assert evaluator.evaluate()["panoptic_seg"]["PQ"] == expected


def test_each_picture_gets_its_own_result_and_a_broken_one_is_named(trained, tmp_path, capsys):
    sizes = {"a/x.jpg": (50, 40), "b/x.jpg": (1, 1), "b/x.png": (900, 3), "b/v1.2.png": (33, 77)}
    for name, size in sizes.items():
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", size).save(tmp_path / "in" / name)
    (tmp_path / "in/broken.jpg").write_text("no picture")
    assert predict(trained, tmp_path / "in", tmp_path / "out") == 1
    assert "broken.jpg" in capsys.readouterr().err
    content = json.loads((tmp_path / "out/panoptic.json").read_text())
    assert [image["id"] for image in content["images"]] == ["a/x", "b/v1.2", "b/x.jpg", "b/x.png"]
    for image in content["images"]:
        for made in (f"panoptic/{image['id']}.png", f"overlays/{image['id']}.jpg"):
            assert Image.open(tmp_path / "out" / made).size == sizes[image["file_name"]]


def test_a_datasets_labels_are_never_overwritten(trained, data, capsys):
    assert predict(trained, data["DATASETS.TEST"], data["DATASETS.TEST"]) == 1
    assert "nothing is overwritten" in capsys.readouterr().err


def test_foreign_weights_are_an_error(data, tmp_path, capsys):
    torch.save({"model": {"x": torch.zeros(1)}}, tmp_path / "other.pth")
    assert predict(tmp_path / "other.pth", data["UDA.TARGETS"], tmp_path / "out") == 1
    assert "not a unida_d2 checkpoint" in capsys.readouterr().err


def test_instances_are_scored_by_pycocotools_and_semantic_maps_hold_category_ids(trained, tmp_path):
    name, out = write_dataset(tmp_path / "set", [street()]), tmp_path / "out"
    edit_json(tmp_path / "set", lambda c: c["images"][0].update(id=42))
    assert predict(trained, name, out, "--instances", "--semantic", "--no-overlays") == 0
    car = coco_mask.encode(np.asfortranarray(street().ids == 3, np.uint8))
    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": 42, "height": 64, "width": 96}],
        "categories": [{"id": 7}],
        "annotations": [
            {
                "id": 1,
                "image_id": 42,
                "category_id": 7,
                "segmentation": car,
                "area": 1,
                "iscrowd": 0,
            }
        ],
    }
    truth.createIndex()
    scorer = COCOeval(truth, truth.loadRes(str(out / "instances.json")), "segm")
    for step in (scorer.evaluate, scorer.accumulate, scorer.summarize):
        step()
    assert scorer.stats[1] > 0.99  # AP at IoU 0.5
    expected = street().paint(torch.tensor([3, 20, 7]), 255).numpy()
    assert (np.array(Image.open(out / "semantic/0.png")) == expected).mean() > 0.9
    assert not (out / "overlays").exists()


def test_each_format_is_a_dataset_of_the_predictions(trained, tmp_path):
    name, out = write_dataset(tmp_path / "set", [street()]), tmp_path / "out"
    edit_json(tmp_path / "set", lambda c: c["images"][0].update(id=42))
    assert predict(trained, name, out, *EVERY_FORMAT) == 0
    predicted = Predictor.from_run(trained).label(read_picture(f"{name}/images/0.png"))
    for form in ("coco", "yolo", "labelme"):
        (record,) = labelled_records(str(out / form))
        assert torch.equal(read_label(record).class_map(), predicted.class_map())
    assert labelled_records(str(out / "coco"))[0]["image_id"] == 42
    cars = tifffile.imread(out / "label-images/0_masks.tif") > 0
    assert cars.any() and np.array_equal(cars, predicted.class_map() == CAR)


def test_the_tile_size_reaches_the_predictor(trained, data, tmp_path, capsys):
    picture = read_picture(f"{data['DATASETS.TRAIN']}/images/0.png")
    Image.fromarray(mosaic := np.tile(picture, (1, 6, 1))).save(file := tmp_path / "x.png")
    assert predict(trained, file, tmp_path / "out", "--tile", 96) == 0
    found = colour_ids(Image.open(tmp_path / "out/panoptic/x.png"))
    tiled, whole = (Predictor.from_run(trained, tile=n).label(mosaic) for n in (96, 0))
    assert np.array_equal(found, tiled.ids) and not np.array_equal(found, whole.ids)
    assert predict(trained, file, tmp_path / "other", "--tile", -5) == 1
    assert "tile size" in capsys.readouterr().err and not (tmp_path / "other").exists()


def test_ids_can_come_from_any_coco_file(trained, tmp_path, capsys):
    pictures, ids = write_pictures(tmp_path / "in", 2), tmp_path / "ids.json"
    images = [{"id": 7, "file_name": "val/0.png"}, {"id": 8, "file_name": "1.png"}]
    ids.write_text(json.dumps({"images": images[:1]}))
    assert predict(trained, pictures, tmp_path / "out", "--ids-from", ids) == 1
    assert "does not list 1.png" in capsys.readouterr().err
    ids.write_text(json.dumps({"images": images}))
    assert predict(trained, pictures, tmp_path / "out", "--ids-from", ids) == 0
    content = json.loads((tmp_path / "out/panoptic.json").read_text())
    assert [a["image_id"] for a in content["annotations"]] == [7, 8]


def test_a_video_gives_a_label_per_frame_and_an_overlay_video(trained, data, tmp_path, capsys):
    picture = read_picture(f"{data['DATASETS.TRAIN']}/images/0.png")
    writer = VideoWriter(tmp_path / "clip.mp4", 10, picture)
    for _ in range(5):
        writer.add(picture)
    writer.close()
    (tmp_path / "bad.mp4").write_text("no video")
    flags = "--every", 2, "--batch-size", 2
    assert predict(trained, tmp_path / "clip.mp4", tmp_path / "out", *flags) == 0
    images = json.loads((tmp_path / "out/panoptic.json").read_text())["images"]
    assert [(i["id"], i["frame"]) for i in images] == [(f"clip.mp4/00000{n}", n) for n in (0, 2, 4)]
    drawn = Video(tmp_path / "out/overlays/clip.mp4")
    assert (drawn.rate, len(list(drawn.frames()))) == (5, 3)
    assert predict(trained, tmp_path / "bad.mp4", tmp_path / "other") == 1
    assert "bad.mp4: not a video" in capsys.readouterr().err


def test_batches_change_neither_order_nor_result(trained, data):
    predictor = Predictor.from_run(trained)
    pictures = [read_picture(f"{data['DATASETS.TRAIN']}/images/{n}.png") for n in (0, 0, 0, 1, 0)]
    pictures[1] = pictures[1][:, ::-1]
    results = list(predictor.stream(enumerate(pictures), batch_size=2))
    assert [key for key, *_ in results] == list(range(5))
    assert all(torch.equal(x.ids, predictor.label(pictures[key]).ids) for key, x, _ in results)


@pytest.mark.parametrize("name", ["x.tga", "x.jp2", "x.pgm", "x.jpg"])
def test_the_size_is_the_one_that_a_viewer_shows(name, trained, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("L", (30, 50)).save(tmp_path / name, exif=exif)
    assert predict(trained, tmp_path / name, tmp_path / "out") == 0
    assert (
        Image.open(tmp_path / "out/panoptic/x.png").size == (30, 50)[:: -1 if "jpg" in name else 1]
    )


def test_a_domain_can_be_named_and_compared_with_no_memory(trained, data, tmp_path, capsys):
    pictures = write_pictures(tmp_path / "later", 1, seed=5)
    values = {**data, "MODEL.WEIGHTS": trained, "UDA.TARGETS": pictures, "UDA.MEMORY.SHARE": 0.2}
    trainer_for(values, tmp_path / "run").train()
    assert (
        predict(tmp_path / "run", pictures, tmp_path / "out", "--domain", "later", "--compare") == 0
    )
    assert (
        json.loads((tmp_path / "out/panoptic.json").read_text())["images"][0]["domain"] == pictures
    )
    assert Image.open(tmp_path / "out/overlays/0.jpg").size == (160, 48)
    assert predict(tmp_path / "run", pictures, tmp_path / "other", "--domain", "mars") == 1
    assert "not one of this model's domains" in capsys.readouterr().err


def listed_ids(out, reason=None):
    """The image ids in panoptic.json, after checking that the folder holds just their files."""
    content = json.loads((out / "panoptic.json").read_text())
    assert content["info"] == (
        {"partial": True, "reason": reason} if reason else {"partial": False}
    )
    ids = [image["id"] for image in content["images"]]
    assert ids == [annotation["image_id"] for annotation in content["annotations"]]
    id_maps = {out / "panoptic" / a["file_name"] for a in content["annotations"]}
    assert id_maps == set(out.glob("panoptic/**/*.png"))
    assert not list(out.rglob("*.partial"))
    if (out / "instances.json").exists():
        assert {r["image_id"] for r in json.loads((out / "instances.json").read_text())} == set(ids)
    return ids


def copies(data, folder, count):
    folder.mkdir()
    for number in range(count):
        shutil.copy(f"{data['DATASETS.TRAIN']}/images/0.png", folder / f"{number:02d}.png")
    return folder


def write_video(path, count=2):
    pictures = np.random.default_rng(0).integers(256, size=(count, 64, 96, 3), dtype=np.uint8)
    writer = VideoWriter(path, 10, pictures[0])
    for picture in pictures:
        writer.add(picture)
    writer.close()
    return path


def before_third_prediction(monkeypatch, action):
    stream = Predictor.stream

    def disturbed(*args):
        for number, result in enumerate(stream(*args)):
            if number == 2:
                action()
            yield result

    monkeypatch.setattr(Predictor, "stream", disturbed)


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_leaves_valid_partial_output(
    stop, status, trained, data, tmp_path, capsys, monkeypatch, request
):
    previous = signal.signal(stop, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(stop, previous))
    before_third_prediction(monkeypatch, lambda: signal.raise_signal(stop))
    try:
        result = predict(trained, copies(data, tmp_path / "in", 6), tmp_path / "out", "--instances")
    except SystemExit as exit_:
        result = exit_.code
    assert result == status
    assert listed_ids(tmp_path / "out", f"stopped by {stop.name}") == ["00", "01"]
    assert f"is partial: stopped by {stop.name}" in capsys.readouterr().err
    assert signal.getsignal(stop) is signal.default_int_handler


def test_a_crash_leaves_valid_partial_output_and_a_playable_overlay(trained, tmp_path, monkeypatch):
    before_third_prediction(monkeypatch, lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        predict(trained, write_video(tmp_path / "x.mp4", 5), tmp_path / "out")
    assert listed_ids(tmp_path / "out", "stopped by an error") == ["x.mp4/000000", "x.mp4/000001"]
    assert len(list(Video(tmp_path / "out/overlays/x.mp4").frames())) == 2


def test_a_failed_overlay_is_named_and_earlier_results_are_listed(trained, data, tmp_path, capsys):
    pictures, out = copies(data, tmp_path / "in", 4), tmp_path / "out"
    Image.effect_noise((300, 300), 80).save(pictures / "02.png")
    with file_size_limit(15_000):
        assert predict(trained, pictures, out, "--instances", "--semantic") == 1
    errors = capsys.readouterr().err
    assert f"cannot write {out / 'overlays/02.jpg'}" in errors and "is partial" in errors
    assert listed_ids(out, "stopped by an error") == ["00", "01"]
    assert {path.stem for path in out.glob("*/*")} == {"00", "01"}


def test_a_failed_write_leaves_each_format_with_the_earlier_pictures(trained, data, tmp_path):
    pictures, out = copies(data, tmp_path / "in", 3), tmp_path / "out"
    enter = Writer.enter

    def disk_full_at_the_last(writer, name, *args):
        if name == "02":
            raise OSError("no space")
        enter(writer, name, *args)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Writer, "enter", disk_full_at_the_last)
        assert predict(trained, pictures, out, *EVERY_FORMAT) == 1
    assert listed_ids(out, "stopped by an error") == ["00", "01"] and not list(out.rglob("02*"))
    assert [len(labelled_records(str(out / name))) for name in WRITERS] == [2] * 4
    coco = COCO(out / "coco/annotations/instances_default.json")
    assert set(coco.imgs) == set(coco.imgToAnns) == {1, 2}


def test_the_json_stays_valid_when_it_cannot_grow(trained, data, tmp_path, capsys):
    pictures, out = copies(data, tmp_path / "in", 20), tmp_path / "out"
    with file_size_limit(4000):
        assert predict(trained, pictures, out, "--instances", "--no-overlays") == 1
    assert f"cannot write {out / 'panoptic.json'}" in capsys.readouterr().err
    assert 0 < len(listed_ids(out, "stopped by an error")) < 20


def test_a_failed_overlay_video_is_an_error(trained, tmp_path, capsys):
    video, out = write_video(tmp_path / "x.mp4", 20), tmp_path / "out"
    with file_size_limit(20_000):
        assert predict(trained, video, out) == 1
    assert f"cannot write {out / 'overlays/x.mp4'}" in capsys.readouterr().err
    assert listed_ids(out, "stopped by an error")


def test_an_unreadable_file_marks_the_output_as_partial(trained, data, tmp_path):
    (copies(data, tmp_path / "in", 1) / "broken.png").touch()
    assert predict(trained, tmp_path / "in", tmp_path / "out") == 1
    assert listed_ids(tmp_path / "out", "1 input files could not be read") == ["00"]


def test_earlier_outputs_in_the_folder_are_not_predicted_on(trained, data, tmp_path):
    pictures = copies(data, tmp_path / "in", 2)
    shutil.copytree(trained, pictures / "run", ignore=shutil.ignore_patterns("*.pth"))
    assert list(pictures.glob("run/**/*.jpg"))
    for name, *flags in (("a", "--semantic"), ("b", "--no-overlays", *EVERY_FORMAT), ("c",)):
        assert predict(trained, pictures, pictures / "out" / name, *flags) == 0
        assert listed_ids(pictures / "out" / name) == ["00", "01"]
    assert pictures_below(pictures) == ["00.png", "01.png"]


def test_each_page_of_a_tiff_is_predicted(trained, tmp_path):
    tifffile.imwrite(tmp_path / "x.tif", np.ones((3, 20, 30), "u2"), photometric="minisblack")
    assert predict(trained, tmp_path / "x.tif", tmp_path / "out") == 0
    assert listed_ids(tmp_path / "out") == [f"x.tif/00000{n}" for n in range(3)]
    assert len(list(tmp_path.glob("out/overlays/x.tif/*.jpg"))) == 3


def test_a_deep_picture_has_the_same_pixels_alone_in_its_folder_and_in_training(tmp_path):
    for name, top in (("a.tif", 1000), ("b.tif", 60000)):
        tifffile.imwrite(tmp_path / name, np.linspace(0, top, 600).astype("u2").reshape(20, 30))
    for given in (tmp_path, tmp_path / "a.tif"):
        item = next(read_items(find_inputs([given]), 1, raise_error))
        assert np.array_equal(item.picture, read_picture(tmp_path / "a.tif"))
        assert item.picture.max() == 255


def test_overlay_videos_keep_a_suffix_only_to_tell_them_apart(trained, tmp_path):
    videos = [write_video(tmp_path / name) for name in ("a.mov", "b.mov", "b.mp4", "c.mp4")]
    Image.new("RGB", (8, 8)).save(tmp_path / "c.png")
    arguments = [trained, *videos, tmp_path / "c.png", "--output", tmp_path / "out"]
    assert main(["predict", *map(str, arguments)]) == 0
    names = {path.name for path in tmp_path.glob("out/overlays/*")}
    assert names == {"a.mp4", "b.mov.mp4", "b.mp4.mp4", "c.mp4", "c.jpg"}


def numbered_set(folder):
    write_dataset(folder, [street(), street()], names=["a", "sub/b"])
    edit_json(folder, lambda c: [i.update(id=n) for n, i in enumerate(c["images"], 7)])
    return folder


def test_listed_pictures_keep_their_ids_beside_unlisted_ones(tmp_path, caplog):
    folder = numbered_set(tmp_path / "set")
    for path in (folder / "images/new.png", folder / "images/7.png", tmp_path / "other.png"):
        shutil.copy(folder / "images/a.png", path)
    assert [source.id for source in find_inputs([folder])] == ["7.png", 7, "new", 8]
    assert "does not list 2 of the pictures" in caplog.text
    given = [folder / "images/sub", tmp_path / "other.png"]
    assert [source.id for source in find_inputs(given)] == [8, "other"]


def test_sets_with_the_same_ids_get_names_and_a_warning(tmp_path, caplog):
    inputs = find_inputs([numbered_set(tmp_path / "x"), numbered_set(tmp_path / "y")])
    assert [source.id for source in inputs] == [source.name for source in inputs]
    assert "are not unique" in caplog.text
