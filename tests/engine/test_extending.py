"""What Detectron2 users do with a trainer."""

import json
import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import get_cfg
from detectron2.data import DatasetCatalog, MetadataCatalog, build_detection_train_loader
from detectron2.data import transforms as T
from detectron2.engine import DefaultTrainer, HookBase, hooks
from detectron2.evaluation import DatasetEvaluator
from detectron2.modeling import build_model

from tests.helpers import (
    CATEGORIES,
    CLASSES,
    NETWORKS,
    PlainTrainer,
    final_state,
    same_state,
    street,
    tiny_config,
    trainer_for,
    write_dataset,
)
from unida_d2 import HMCHook, PanopticMapper, Predictor, Trainer, add_unida_config
from unida_d2.checkpoint import file as checkpoint
from unida_d2.data.catalog import labelled_records
from unida_d2.modeling.wrappers.panoptic_fpn import with_class_counts
from unida_d2.utils.errors import UserError

TWO_STAGES = {"UDA.SOURCE_ITERS": 3, "SOLVER.MAX_ITER": 5}


def train(kind, settings, folder, resume=False):
    trainer = trainer_for(settings, folder, resume, kind)
    trainer.train()
    return trainer


def test_every_override_is_called(data, tmp_path):
    calls = []

    def recorded(name):
        def method(cls, cfg, *args):
            calls.append((name, cfg.SOLVER.MAX_ITER, cfg.UDA.TARGETS))
            return getattr(super(mine, cls), name)(cfg, *args)

        return classmethod(method)

    names = ["model", "optimizer", "lr_scheduler", "train_loader", "test_loader", "evaluator"]
    names = ["test", "build_stages", *(f"build_{name}" for name in names)]
    mine = type("Mine", (Trainer,), {name: recorded(name) for name in names})
    train(mine, {**data, **TWO_STAGES}, tmp_path)
    assert {name for name, *_ in calls} == set(names)
    for name in ("build_optimizer", "build_lr_scheduler"):
        assert [c[1:] for c in calls if c[0] == name] == [(3, ()), (2, (data["UDA.TARGETS"],))]


def test_stock_builders_train_and_resume(data, tmp_path):
    class Stock(Trainer):
        build_optimizer = DefaultTrainer.build_optimizer
        build_lr_scheduler = DefaultTrainer.build_lr_scheduler

        @classmethod
        def build_model(cls, cfg):
            return build_model(with_class_counts(cfg, CLASSES))

    values = {**data, **NETWORKS["panoptic_fpn"], **TWO_STAGES, "SOLVER.CHECKPOINT_PERIOD": 4}
    values |= {"SOLVER.WARMUP_ITERS": 0, "SOLVER.STEPS": (1,)}
    whole = train(Stock, values, tmp_path)
    rates = [rate for rate, _ in whole.storage.history("lr").values()]
    assert rates == pytest.approx([2e-3, 2e-4, 2e-4, 4e-4, 4e-5])
    assert whole.scheduler.optimizer is whole.optimizer
    (tmp_path / "model_final.pth").unlink()
    resumed = train(Stock, values, tmp_path, resume=True)
    assert resumed.start_iter == 4
    assert same_state(whole.adaptation.state_dict(), resumed.adaptation.state_dict())


def test_a_loader_of_dicts_is_the_source(data, tmp_path):
    seen = []

    class Mine(Trainer):
        @classmethod
        def build_train_loader(cls, cfg):
            mapper = PanopticMapper(cfg, augmentations=[T.Resize((32, 64))])
            return build_detection_train_loader(cfg, mapper=mapper)

    trainer = trainer_for({**data, **TWO_STAGES}, tmp_path, kind=Mine)
    trainer.adaptation.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].samples))
    trainer.train()
    assert [list(map(len, samples.values())) for samples in seen] == [[2]] * 3 + [[1, 1]] * 2
    assert {x.image.shape for samples in seen for x in samples["source"]} == {(3, 32, 64)}


def test_a_loader_without_panoptic_labels_names_the_mapper(data, tmp_path):
    class Mine(Trainer):
        @classmethod
        def build_train_loader(cls, cfg):
            return [[{"image": torch.zeros(3, 8, 8)}]]

    with pytest.raises(UserError, match=r"mapper=unida_d2\.PanopticMapper"):
        train(Mine, data, tmp_path)


def test_a_wrapped_loader_resumes_exactly(data, tmp_path):
    class Mine(Trainer):
        @classmethod
        def build_train_loader(cls, cfg):
            yield from super().build_train_loader(cfg)

    values = {**data, **TWO_STAGES, "SOLVER.CHECKPOINT_PERIOD": 4}
    whole = final_state(values, tmp_path)
    (tmp_path / "model_final.pth").unlink()
    assert same_state(whole, train(Mine, values, tmp_path, resume=True).adaptation.state_dict())


def test_the_mappers_augmentations_move_picture_and_label_together(data):
    moves = [T.RandomFlip(1.0), T.Resize((48, 64)), T.FixedSizeCrop((60, 80))]
    mapper = PanopticMapper(tiny_config(data), augmentations=moves)
    label = mapper(labelled_records(data["DATASETS.TRAIN"])[0])["label"]
    expected = street().warp(lambda ids: ids.flip(1)).resized((48, 64)).class_map()
    assert (label.class_map()[:48, :64] == expected).float().mean() > 0.95
    assert not label.ids[48:].any() and not label.ids[:, 64:].any()


def test_every_random_generator_is_seeded_for_each_step(data, tmp_path):
    def draws(folder):
        found, trainer = [], trainer_for(data, folder)
        draw = lambda _: found.append((random.random(), np.random.rand(), torch.rand(()).item()))  # noqa: E731
        trainer.register_hooks([hooks.CallbackHook(before_step=draw)])
        trainer.train()
        return found

    first = draws(tmp_path / "a")
    assert first == draws(tmp_path / "b") and len(set(first)) == 4


class Counter(HookBase):
    steps = 0

    def after_step(self):
        self.steps += 1

    def state_dict(self):
        return {"steps": self.steps}

    def load_state_dict(self, state):
        self.steps = state["steps"]


def test_hooks_and_checkpointables_are_saved_and_restored(data, tmp_path):
    class Mine(Trainer):
        def build_hooks(self):
            self.counter, self.extra = Counter(), Counter()
            self.checkpointer.add_checkpointable("extra", self.extra)
            return [self.counter, *super().build_hooks()]

    values = {**data, "SOLVER.CHECKPOINT_PERIOD": 2}
    trainer = trainer_for(values, tmp_path, kind=Mine)
    trainer.extra.steps = 7
    trainer.train()
    for name in ("model_final.pth", "model_source.pth"):
        (tmp_path / name).unlink()
    resumed = trainer_for(values, tmp_path, True, Mine)
    assert (resumed.counter.steps, resumed.extra.steps, resumed.start_iter) == (2, 7, 2)
    assert isinstance(resumed.checkpointer, DetectionCheckpointer)


def test_state_that_could_not_be_read_back_is_refused_when_saving(data, tmp_path):
    trainer = trainer_for(data, tmp_path)
    with pytest.raises(UserError, match="could not be read back"):
        trainer.checkpointer.save("mine", score=np.float64(1))
    assert not list(tmp_path.glob("*.pth"))


def test_the_stock_evaluation_and_best_checkpoint_hooks(data, tmp_path):
    trainer = trainer_for({**data, "TEST.EVAL_PERIOD": 2}, tmp_path)
    trainer.register_hooks(
        [
            hooks.BestCheckpointer(2, trainer.checkpointer, "panoptic_seg/PQ"),
            hooks.EvalHook(3, lambda: Trainer.test(trainer.cfg, trainer.model)),
        ]
    )
    trainer.train()
    assert Predictor.from_run(tmp_path / "model_best.pth").classes == CLASSES
    assert "panoptic_seg/PQ-sky" in trainer.storage.latest()


class ClassNames(DatasetEvaluator):
    """Reads outputs as Detectron2's evaluators do: by the test set's numbers."""

    def __init__(self, name):
        self.metadata, self.found = MetadataCatalog.get(name), {}

    def process(self, inputs, outputs):
        (output,) = outputs
        for number in output["instances"].pred_classes.tolist():
            self.found[f"thing {self.metadata.thing_classes[number]}"] = 1
        for number in output["sem_seg"].argmax(0).unique().tolist():
            self.found[f"pixels {self.metadata.stuff_classes[number]}"] = np.float32(1)

    def evaluate(self):
        return {"names": self.found}


def test_another_evaluator_gets_its_own_sets_numbers_and_needs_no_panoptic_labels(
    trained, data, tmp_path
):
    class Mine(Trainer):
        @classmethod
        def build_evaluator(cls, cfg, dataset_name):
            return ClassNames(dataset_name)

    record = {"file_name": f"{data['DATASETS.TRAIN']}/images/0.png", "image_id": 0}
    DatasetCatalog.register("boxes_only", lambda: [record])
    MetadataCatalog.get("boxes_only").set(
        thing_classes=["bus", "person", "car"], stuff_classes=["things", "road", "sky"]
    )
    values = {**data, "MODEL.WEIGHTS": trained, "DATASETS.TEST": "boxes_only"}
    try:
        train(Mine, {**values, "UDA.SOURCE_ITERS": 0, "SOLVER.MAX_ITER": 1}, tmp_path)
    finally:
        DatasetCatalog.remove("boxes_only")
    found = json.loads((tmp_path / "results.json").read_text())["boxes_only"]["names"]
    assert set(found) == {"thing car", "pixels things", "pixels road", "pixels sky"}


def test_a_plain_default_trainer_trains_our_network(data, tmp_path):
    values = {**data, "DATASETS.TEST": (), "SOLVER.MAX_ITER": 30, "SOLVER.BASE_LR": 0.005}
    trainer = PlainTrainer(tiny_config({**values, "OUTPUT_DIR": tmp_path}))
    trainer.train()
    losses = [loss for loss, _ in trainer.storage.history("total_loss").values()]
    assert max(losses[-3:]) < 0.7 * losses[0]


@pytest.mark.parametrize("first", [True, False])
def test_with_the_hmc_hook_the_saved_model_is_the_teacher(first, data, tmp_path):
    values = {**data, "DATASETS.TEST": (), "UDA.SOURCE_ITERS": 1, "UDA.EMA_SPAN": 1}
    trainer = PlainTrainer(tiny_config({**values, "OUTPUT_DIR": tmp_path}))
    hook, students = HMCHook(trainer.cfg, trainer.model), []
    bias = trainer.model.head.dense_classifier.bias
    trainer.register_hooks([hooks.CallbackHook(after_step=lambda _: students.append(bias.clone()))])
    trainer.register_hooks([hook])
    if first:
        trainer._hooks = trainer._hooks[-2:] + trainer._hooks[:-2]
    trainer.train()
    saved = torch.load(tmp_path / "model_final.pth")["model"]
    assert same_state(saved, hook.method.teacher.state_dict())
    assert not torch.equal(saved["head.dense_classifier.bias"], students[-1])


def test_the_hmc_hook_refuses_an_untrained_model(data, tmp_path):
    trainer = PlainTrainer(tiny_config({**data, "UDA.SOURCE_ITERS": 0, "OUTPUT_DIR": tmp_path}))
    trainer.register_hooks([HMCHook(trainer.cfg, trainer.model)])
    with pytest.raises(UserError, match="cannot label a target"):
        trainer.train()


def test_a_runs_config_builds_its_model_without_any_dataset(trained):
    cfg = get_cfg()
    add_unida_config(cfg)
    cfg.merge_from_file(str(trained / "config.yaml"))
    cfg.DATASETS.TRAIN = ()
    model = build_model(cfg)
    DetectionCheckpointer(model).load(str(trained / "model_final.pth"))
    assert model.classes == CLASSES
    assert same_state(model.state_dict(), checkpoint.read(trained / "model_final.pth")["model"])


def with_streams(change):
    class Mine(Trainer):
        @classmethod
        def build_stages(cls, cfg):
            return [replace(x, streams=change(x.streams)) for x in super().build_stages(cfg)]

    return Mine


def test_a_stage_without_a_source(trained, data, tmp_path):
    mine = with_streams(lambda streams: {"target": streams["target"]})
    values = {**data, "MODEL.WEIGHTS": trained / "model_source.pth", "UDA.SOURCE_ITERS": 0}
    with pytest.raises(UserError, match="restyle needs the stream 'source'"):
        trainer_for(values, tmp_path, kind=mine)
    values["UDA.METHODS"] = "self_training"
    with pytest.raises(UserError, match="self_training needs the stream 'source'"):
        trainer_for(values, tmp_path, kind=mine)
    trainer = train(mine, {**values, "UDA.HMC.CENTROIDS_FROM": "target"}, tmp_path)
    losses = [name for name in trainer.storage.histories() if name.startswith("loss")]
    assert losses and all(name.endswith("_target") for name in losses)


def test_a_stage_with_two_labelled_streams(data, tmp_path):
    records = labelled_records(write_dataset(tmp_path / "few", [street()], CATEGORIES))

    def with_few(streams):
        few = replace(streams["source"], records=records, seed_id=2, weight=2)
        return {**streams, "few": few}

    values = {**data, **TWO_STAGES, "SOLVER.IMS_PER_BATCH": 12, "UDA.IMS_PER_PASS": 4}
    trainer, seen = trainer_for(values, tmp_path / "run", kind=with_streams(with_few)), []
    trainer.adaptation.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].samples))
    trainer.train()
    assert {name: len(x) for name, x in seen[-1].items()} == {"source": 1, "target": 1, "few": 2}
    assert all(trainer.storage.history(f"loss_dice{x}").latest() > 0 for x in ("", "_few"))
