"""Scores do not depend on how a model or a test set numbers its classes."""

import copy
import json
import tempfile
import uuid
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from detectron2.data.datasets.coco_panoptic import register_coco_panoptic_separated
from detectron2.modeling.meta_arch.panoptic_fpn import combine_semantic_and_instance_outputs
from detectron2.structures import Instances
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import CAR, CATEGORIES, CLASSES, PERSON, ROAD, SKY, street, write_dataset
from unida_d2.data.catalog import labelled_records
from unida_d2.evaluation.evaluator import PanopticEvaluator
from unida_d2.evaluation.matching import scored_classes
from unida_d2.structures import Classes, PanopticLabel
from unida_d2.utils.errors import UserError


def scores(name, outputs, **options):
    evaluator = PanopticEvaluator(name, **options)
    evaluator.process(labelled_records(name), outputs)
    results = evaluator.evaluate()
    return results["panoptic_seg"] | results["sem_seg"]


def output(label, numbers, isthing=True):
    """Return a bare output in which class n of `CLASSES` has the number `numbers[n]`."""
    segments = [
        {"id": id_, "category_id": numbers[n]}
        | ({"isthing": CLASSES[n].isthing} if isthing else {})
        for id_, n in enumerate(label.classes.tolist(), 1)
    ]
    return {"panoptic_seg": (label.ids, segments)}


def output_with_classes(label, classes):
    """Return an output that names its class table, as this package's models do."""
    segments = [
        {"id": id_, "category_id": n, "isthing": classes[n].isthing}
        for id_, n in enumerate(label.classes.tolist(), 1)
    ]
    return {"panoptic_seg": (label.ids, segments), "classes": classes}


def stock_output(label, numbers):
    """Return what Detectron2's PanopticFPN gives for a label."""
    things = [row for row, n in enumerate(label.classes) if CLASSES[n].isthing]
    numbered = torch.tensor(numbers)[label.classes]
    instances = Instances(
        label.size,
        scores=torch.ones(len(things)),
        pred_classes=numbered[things],
        pred_masks=label.ids == torch.tensor(things).view(-1, 1, 1) + 1,
    )
    semantic = label.paint(numbered.index_fill(0, torch.tensor(things).long(), 0), 0)
    return {"panoptic_seg": combine_semantic_and_instance_outputs(instances, semantic, 0.5, 1, 0.5)}


def with_ids(ids):
    return [{**category, "id": id_} for category, id_ in zip(CATEGORIES, ids, strict=True)]


@given(
    seed=st.integers(0, 9999),
    ids=st.lists(st.integers(0, 300), min_size=4, max_size=4, unique=True),
    listed=st.permutations(range(4)),
    learnt=st.permutations(range(4)),
    things_only=st.booleans(),
)
def test_renumbering_or_reordering_classes_changes_no_score(seed, ids, listed, learnt, things_only):
    torch.manual_seed(seed)
    fields = F.interpolate(torch.randn(2, 8, 4, 4), (20, 20), mode="bicubic")
    numbers = torch.tensor([SKY, ROAD, CAR, CAR, CAR, PERSON, PERSON])
    truth = PanopticLabel.of(fields[0].argmax(0), numbers).drop_empty()
    if things_only:
        truth = truth.select(torch.tensor(CLASSES.isthing)[truth.classes])
    guessed = torch.where(torch.rand(7) < 0.3, torch.randint(4, (7,)), numbers)
    predicted = PanopticLabel.of((fields[0] + fields[1] / 2).argmax(0), guessed).drop_empty()

    def reordered(label, order):
        return replace(label, classes=torch.tensor(order).argsort()[label.classes])

    model = Classes(replace(CLASSES[n], id=id_) for n, id_ in zip(learnt, ids, strict=True))
    with tempfile.TemporaryDirectory() as root:
        plain = write_dataset(Path(root, "a"), [truth])
        categories = [with_ids(ids)[n] for n in listed]
        other = write_dataset(Path(root, "b"), [reordered(truth, listed)], categories)
        expected = scores(plain, [output_with_classes(predicted, CLASSES)])
        keyed = output_with_classes(reordered(predicted, learnt), model)
        bare = {"panoptic_seg": keyed["panoptic_seg"]}
        for got in (scores(other, [keyed]), scores(other, [bare], classes=model)):
            assert got == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize("ids", [(3, 7, 20, 41), (3, 1, 4, 2), (1, 3, 2, 4)])
def test_the_truth_scores_100_in_each_of_detectron2s_numberings(ids, tmp_path):
    name = write_dataset(tmp_path, [street()], with_ids(ids))
    shared, separate = [sorted(ids).index(id_) for id_ in ids], [1, 0, 2, 1]
    encoded = street().paint(torch.tensor(shared)[street().classes] * 1000, -1)
    outputs = [
        stock_output(street(), separate),
        output(street(), separate),
        output(street(), shared),
        output(street(), shared, isthing=False),
        {"panoptic_seg": (encoded, None)},
    ]
    assert [scores(name, [x])["PQ"] for x in outputs] == [100] * 5


def test_segments_without_isthing_may_have_the_datasets_ids(tmp_path):
    bare = output(street(), [c.id for c in CLASSES], isthing=False)
    assert scores(write_dataset(tmp_path, [street()]), [bare])["PQ"] == 100


def test_a_separated_set_is_read_in_the_order_of_its_metadata(tmp_path):
    path, name = write_dataset(tmp_path, [street()]), uuid.uuid4().hex
    metadata = {"thing_classes": ["person", "car"], "stuff_classes": ["things", "road", "sky"]}
    files = (f"{path}/{part}" for part in ("images", "panoptic", "panoptic.json", "sem", "i.json"))
    register_coco_panoptic_separated(name, metadata, *files)
    outputs = [stock_output(street(), [2, 1, 1, 0])]
    assert scores(f"{name}_separated", outputs)["PQ"] == 100
    assert scores(path, outputs, classes=f"{name}_separated")["PQ"] == 100


@pytest.fixture
def things_first(tmp_path):
    """Two pictures. In the first, the number 2 could be sky (shared) or road (PanopticFPN)."""
    labels = [PanopticLabel.of(torch.ones(8, 8), [ROAD]), street()]
    return write_dataset(tmp_path, labels, with_ids((3, 1, 4, 2))), labels


def test_a_later_image_settles_the_numbering_of_an_earlier_one(things_first):
    name, labels = things_first
    assert scores(name, [output(label, [1, 0, 2, 1]) for label in labels])["PQ"] == 100


def test_an_unclear_numbering_asks_for_the_classes(things_first):
    name, (road, _) = things_first
    evaluator = PanopticEvaluator(name)
    evaluator.process(labelled_records(name)[:1], [output(road, [1, 0, 2, 1])])
    with pytest.raises(UserError, match=r"could follow .* classes="):
        evaluator.evaluate()
    with pytest.raises(UserError, match=r"fit no numbering .* classes="):
        evaluator.process(labelled_records(name)[:1], [output(road, [50] * 4)])
    evaluator.reset()
    evaluator.process(labelled_records(name)[:1], [stock_output(road, [1, 0, 2, 1])])
    assert evaluator.evaluate()["panoptic_seg"]["PQ"] == 100


def test_a_reset_copy_is_independent(tmp_path):
    name = write_dataset(tmp_path, [street()])
    first = PanopticEvaluator(name)
    second = copy.copy(first)
    second.reset()
    first.add(labelled_records(name)[0], street())
    second.add(labelled_records(name)[0], PanopticLabel.of(torch.zeros(64, 96), []))
    assert [x.evaluate()["panoptic_seg"]["PQ"] for x in (first, second)] == [100, 0]


def test_a_class_that_the_model_lacks_gets_a_warning_with_the_near_name(tmp_path, caplog):
    plural = [{**c, "name": c["name"] + "s" * c["isthing"]} for c in CATEGORIES]
    name = write_dataset(tmp_path, [street()], plural)
    assert scored_classes(name, CLASSES).names == ["sky", "road"]
    assert caplog.records[-1].levelname == "WARNING"
    assert "cars (did you mean car?), persons (did you mean person?)" in caplog.text
    with pytest.raises(UserError, match=r"did you mean car\?"):
        scored_classes(name, CLASSES.things)


def score_on_rank(rank, name, folder):
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    evaluator, model = PanopticEvaluator(name), Classes([CLASSES[CAR], CLASSES[SKY]])
    if rank == 1:
        label = PanopticLabel.of(torch.tensor([0, 1, 0, 2])[street().ids], [1, 0])
        evaluator.process(labelled_records(name), [output_with_classes(label, model)])
    (folder / f"{rank}.json").write_text(json.dumps(evaluator.evaluate()))
    dist.destroy_process_group()


def test_the_main_process_may_have_no_image(tmp_path):
    name = write_dataset(tmp_path / "data", [street()])
    torch.multiprocessing.spawn(score_on_rank, (name, tmp_path), nprocs=2)
    main, other = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    assert (main["panoptic_seg"]["PQ"], main["panoptic_seg"]["num_classes"], other) == (
        100,
        2,
        None,
    )
    assert {type(value) for task in main.values() for value in task.values()} == {int, float}
