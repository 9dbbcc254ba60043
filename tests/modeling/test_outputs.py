import numpy as np
import pytest
import torch
from detectron2.data import MetadataCatalog
from detectron2.utils.visualizer import Visualizer

from tests.helpers import CLASSES, KEEP_UNSURE, NETWORKS, ROAD, noise, street, tiny_network
from unida_d2.modeling.postprocess import detectron2_outputs
from unida_d2.structures import UNKNOWN, Classes

ROAD_BIAS = {
    "centers": ("head.dense_classifier.bias", ROAD),
    "mask_decoder": ("head.dense_classifier.bias", ROAD),
    "detr": ("head.dense_classifier.bias", ROAD),
    "eomt": ("head.dense_classifier.bias", ROAD),
    "deeplab": ("heads.0.branches.0.bias", ROAD),
    "panoptic_fpn": ("sem_seg_head.predictor.bias", 2),
}


@pytest.mark.parametrize("kind", NETWORKS)
def test_confidence_is_zero_exactly_where_the_label_is_unknown(kind):
    network, partly_known = tiny_network(kind, KEEP_UNSURE), False
    if kind == "detr":  # its masks start empty
        network.head.mask_head.to_logit.bias.data.zero_()
    output = network.run([noise()])
    highest = float(output.predict(threshold=0)[0].confidence.max())
    for threshold in np.linspace(0, highest + 0.01, 12):
        (label,) = output.predict(threshold=threshold)
        assert torch.equal(label.confidence == 0, label.ids == UNKNOWN)
        partly_known |= bool(label.ids.any() and not label.ids.all())
    assert partly_known


@pytest.mark.parametrize("kind", NETWORKS)
def test_void_pixels_have_their_most_likely_class_in_sem_seg(kind):
    network, (name, channel) = tiny_network(kind), ROAD_BIAS[kind]
    network.get_parameter(name).data[channel] += 100
    (label,) = network.run([noise()]).predict([(50, 70)], threshold=1)
    outputs = detectron2_outputs(label, CLASSES)
    assert not outputs["panoptic_seg"][0].any()
    assert outputs["sem_seg"].shape == (4, 50, 70)
    assert (outputs["sem_seg"].argmax(0) == ROAD).all()
    assert outputs["classes"] is CLASSES


def test_void_without_a_likely_class_is_a_plane_that_the_visualiser_leaves_out():
    label = street().erase(torch.arange(96).expand(64, -1) >= 48)
    classes = detectron2_outputs(label, CLASSES)["sem_seg"].argmax(0)
    assert torch.equal(classes, label.paint(label.classes, len(CLASSES)))
    metadata = MetadataCatalog.get("void_plane").set(**CLASSES.to_metadata())
    drawn = Visualizer(np.zeros((64, 96, 3), np.uint8), metadata).draw_sem_seg(classes).get_image()
    MetadataCatalog.remove("void_plane")
    assert drawn[:, :40].any(2).mean() > 0.9 and not drawn[:, 70:].any()
    assert len(detectron2_outputs(street(), CLASSES)["sem_seg"]) == len(CLASSES)


def test_the_hidden_background_is_not_a_thing_in_sem_seg():
    network = tiny_network("deeplab", classes=Classes(c for c in CLASSES if c.isthing)).eval()
    network.heads[0].branches[0].bias.data[2] += 100
    (outputs,) = network([{"image": noise()}])
    assert (outputs["sem_seg"].argmax(0) == 2).all()
    assert not network.predict(noise(), (64, 96)).confidence.any()
