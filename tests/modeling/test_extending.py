import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import torch
from detectron2.config import configurable
from torch import nn

from tests.helpers import CLASSES, noise, street, tiny_network, trainer_for, write_pictures
from tests.modeling.small_network import SmallNet
from unida_d2.cli.main import main
from unida_d2.data.io.images import read_picture
from unida_d2.inference.predictor import Predictor
from unida_d2.modeling import (
    HEAD_REGISTRY,
    Head,
    HeadOutput,
    MaskDecoderHead,
    PanopticLabel,
    TimmBackbone,
    UniDAformer,
)
from unida_d2.modeling.pixel_logits import channel_probabilities, pixel_loss
from unida_d2.modeling.unidaformer.transformer import LayerSpec
from unida_d2.structures import enlarge
from unida_d2.utils.errors import UserError

SMALL = {"MODEL.META_ARCHITECTURE": SmallNet.__name__}


@HEAD_REGISTRY.register(name="pixels")
class PixelHead(Head):
    """A head without queries."""

    class_layers = ("classifier",)

    @configurable
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.feature_width = self.memory_width = self.channels[0]
        self.classifier = nn.Conv2d(self.feature_width, self.num_classes, 1)

    def forward(self, maps, sizes, memory):
        features = maps[0] if memory is None else maps[0] + memory(maps[0])
        logits = self.classifier(features)
        return HeadOutput(list(zip(logits.float(), sizes, strict=True)), features, logits)

    def losses(self, images, labels):
        logits = [enlarge(cells, 4, size, size) for cells, size in images]
        labels = [label.to(self.isthing.device) for label in labels]
        channels = torch.arange(self.num_classes, device=self.isthing.device)
        return {"loss_pixels": pixel_loss(logits, labels, channels)}

    def predict(self, image, size, threshold):
        logits = enlarge(image[0], 4, image[1], size)
        classes = logits.argmax(0)
        probs = channel_probabilities(logits, classes)
        return PanopticLabel.of(classes + 1, range(self.num_classes), probs=probs).drop_empty()


def adapt_to_two_targets(settings, data, folder):
    targets = data["UDA.TARGETS"], write_pictures(folder / "second", seed=9)
    values = {**data, "UDA.TARGETS": targets, "UDA.SOURCE_ITERS": 60, "SOLVER.MAX_ITER": 66}
    values |= {"UDA.MEMORY.SHARE": 0.3, "SOLVER.BASE_LR": 0.01}
    trainer = trainer_for({**values, **settings}, folder / "run")
    trainer.train()
    return trainer, folder / "run"


@pytest.mark.parametrize(
    ("settings", "loss"),
    [(SMALL, "loss_sem_seg"), ({"MODEL.UNIDAFORMER.HEAD": "pixels"}, "loss_pixels")],
)
def test_a_new_network_or_head_adapts_with_memories_and_predicts(settings, loss, data, tmp_path):
    trainer, run = adapt_to_two_targets(settings, data, tmp_path)
    assert trainer.storage.history(f"{loss}_target").latest() > 0
    predictor = Predictor.from_run(run, domain="source")
    memories = predictor.network.domains.memories.values()
    assert [any(x.up.any() for x in m.adapters.values() if x.low_rank) for m in memories] == [1, 1]
    label = predictor.label(read_picture(f"{data['DATASETS.TRAIN']}/images/0.png"))
    assert (label.class_map().cpu() == street().class_map()).float().mean() > 0.9


def test_a_new_semantic_network_exports_to_onnx(data, tmp_path):
    _, run = adapt_to_two_targets(SMALL, data, tmp_path)
    file = str(tmp_path / "m.onnx")
    assert main(["export", str(run), "--output", file, "--domain", "second"]) == 0
    picture = read_picture(f"{data['DATASETS.TRAIN']}/images/1.png")
    ids, categories, *_ = onnxruntime.InferenceSession(file).run(None, {"picture": picture})
    expected = Predictor.from_run(run, "cpu", "second").label(picture).class_map()
    assert (categories[ids - 1] == np.array([c.id for c in CLASSES])[expected]).mean() > 0.999


def test_a_head_without_an_onnx_form_is_refused_in_one_line(data, tmp_path, capsys):
    trainer_for({**data, "MODEL.UNIDAFORMER.HEAD": "pixels"}, tmp_path / "run").train()
    assert main(["export", str(tmp_path / "run"), "--output", str(tmp_path / "m.onnx")]) == 1
    assert capsys.readouterr().err.endswith("PixelHead has no ONNX form: export to .pth\n")


def test_logits_at_another_stride_than_declared_are_refused():
    network = tiny_network(settings=SMALL)
    network.backbone[2].stride = (1, 1)
    with pytest.raises(UserError, match=r"shape \(4, 32, 48\).*stride of 4 need \(4, 16, 24\)"):
        network.run([noise()])


def test_an_unknown_head_is_refused_with_the_choices():
    with pytest.raises(UserError, match=r"MODEL.UNIDAFORMER.HEAD: 'nope' is not one of .*eomt"):
        tiny_network(settings={"MODEL.UNIDAFORMER.HEAD": "nope"})


def test_a_network_is_built_from_named_arguments_without_a_config():
    backbone = TimmBackbone(name="test_resnet")
    head = MaskDecoderHead(
        backbone=backbone, classes=CLASSES, layer=LayerSpec(32), num_queries=5, decoder_layers=1
    )
    network = UniDAformer(backbone=backbone, head=head, classes=CLASSES)
    assert sum(network([{"image": noise(), "label": street()}]).values()) > 0
    assert network.predict(noise(), (20, 30)).size == (20, 30)


def test_a_users_file_can_import_modeling_before_anything_else():
    code = "from unida_d2.modeling import META_ARCH_REGISTRY as r; print('UniDAformer' in r)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "True"
