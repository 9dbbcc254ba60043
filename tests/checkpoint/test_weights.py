import os
import pickle
from dataclasses import replace

import pytest
import timm
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.modeling import build_model

from tests.helpers import CLASSES, NETWORKS, same_state, tiny_config, tiny_network, trainer_for
from unida_d2 import load_config
from unida_d2.checkpoint.weights import load_weights
from unida_d2.modeling import build_network
from unida_d2.structures import Classes
from unida_d2.utils.errors import UserError

FPN = NETWORKS["panoptic_fpn"]


def zoo_file(path, settings=None, keep=lambda key: True):
    """A stock model with COCO's classes, in the form of Detectron2's model zoo."""
    state = build_model(tiny_config({**FPN, **(settings or {})})).state_dict()
    arrays = {key: value.numpy() for key, value in state.items() if keep(key)}
    path.write_bytes(pickle.dumps({"model": arrays, "__author__": "Detectron2 Model Zoo"}))
    return state


def test_a_run_loads_as_weights_also_through_detectron2(trained):
    ours, theirs = tiny_network(), tiny_network()
    assert load_weights(str(trained), ours) == []
    DetectionCheckpointer(theirs).load(str(trained / "model_final.pth"))
    assert same_state(ours.state_dict(), theirs.state_dict())
    assert not torch.equal(
        ours.head.thing_predictor.weight, tiny_network().head.thing_predictor.weight
    )


def test_a_detectron2_file_with_a_backbone_starts_a_run(tmp_path):
    network = tiny_network()
    state = {
        k: torch.ones_like(v) for k, v in network.backbone.state_dict(prefix="backbone.").items()
    }
    torch.save({"model": state}, tmp_path / "backbone.pth")
    assert load_weights(str(tmp_path / "backbone.pth"), network) == ["head"]
    assert all((p == 1).all() for p in network.backbone.parameters())


def test_new_classes_get_new_class_layers_and_a_warning(trained, data, tmp_path, caplog):
    renamed = Classes(replace(c, name=f"other {c.name}") for c in CLASSES)
    old, new = tiny_network(), tiny_network(classes=renamed)
    for network in (old, new):
        load_weights(str(trained), network)
    assert torch.equal(old.head.thing_predictor.weight, new.head.thing_predictor.weight)
    assert not torch.equal(old.head.dense_classifier.weight, new.head.dense_classifier.weight)
    assert "other classes: head.dense_classifier" in caplog.text
    one_thing = tiny_network(classes=Classes(CLASSES.things[:1]))  # it has one class layer less
    assert load_weights(str(trained), one_thing) == ["head.dense_classifier"]

    state, network = zoo_file(tmp_path / "coco.pkl"), tiny_network(settings=FPN)
    assert load_weights(str(tmp_path / "coco.pkl"), network) == list(network.class_layers)
    assert torch.equal(
        network.roi_heads.box_head.fc1.weight, state["roi_heads.box_head.fc1.weight"]
    )
    values = {**data, **FPN, "MODEL.WEIGHTS": tmp_path / "coco.pkl", "UDA.SOURCE_ITERS": 0}
    with pytest.raises(UserError, match="cannot label a target"):
        trainer_for(values, tmp_path / "run")


def test_weights_that_do_not_fit_are_errors(trained, tmp_path):
    with pytest.raises(UserError, match="do not fit"):
        load_weights(str(trained), tiny_network("detr"))
    torch.save(tiny_network().state_dict(prefix="student."), tmp_path / "x.pth")
    with pytest.raises(UserError, match="lacks"):
        load_weights(str(tmp_path / "x.pth"), tiny_network())


@pytest.mark.parametrize(
    "change",
    [
        {"settings": {"MODEL.RESNETS.DEPTH": 101}},
        {"settings": {"MODEL.ROI_BOX_HEAD.FC_DIM": 8}},
        {"keep": lambda key: "fc2" not in key},
    ],
)
def test_a_stock_file_of_another_model_is_an_error(change, tmp_path):
    zoo_file(tmp_path / "x.pkl", **change)
    with pytest.raises(UserError, match="do not fit"):
        load_weights(str(tmp_path / "x.pkl"), tiny_network(settings=FPN))


@pytest.mark.parametrize("name", ["x.pkl", "x.pth"])
def test_no_code_in_a_file_is_run(name, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with (tmp_path / name).open("wb") as file:
        (pickle.dump if name.endswith("pkl") else torch.save)({"model": Trap()}, file)
    with pytest.raises(UserError, match=name):
        load_weights(str(tmp_path / name), tiny_network())
    assert not (tmp_path / "ran").exists()


def test_a_timm_resnet_computes_the_same_in_detectron2s(no_download):
    network = build_network(load_config("mini_streets/panoptic_fpn_source.yaml"), CLASSES).cpu()
    load_weights("timm://resnet18", network)
    image = torch.randn(1, 3, 64, 64)
    expected = timm.create_model("resnet18").eval().forward_features(image)
    assert torch.allclose(network.eval().backbone.bottom_up(image)["res5"], expected, atol=1e-4)
