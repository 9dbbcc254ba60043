"""The losses against values worked out from the paper's formulas."""

import math

import pytest
import torch

from tests.helpers import DEEPLAB, noise, street, tiny_config, tiny_network
from unida_d2.continual.memory import MemorySpec
from unida_d2.data.loading.samples import Batch, Sample
from unida_d2.methods.adaptsegnet import AdaptSegNet
from unida_d2.methods.dha import DoubleHinge
from unida_d2.methods.discriminators import conv_discriminator
from unida_d2.methods.distillation import Distillation, soft_cross_entropy


def test_dha_values():
    source, target = torch.tensor([2.0, -0.5]), torch.tensor([-3.0, 0.5, 1.0])
    assert DoubleHinge.segmenter_loss(source, target) == 0.75 + 0.5
    assert DoubleHinge.segmenter_loss(target, source) == 0  # one hinge, after the means
    assert DoubleHinge.discriminator_loss(source, target) == pytest.approx(1.5 / 2 + 3.5 / 3)


def test_gan_values():
    three_to_one = torch.tensor([math.log(3)])  # the odds of being source
    assert AdaptSegNet.segmenter_loss(None, three_to_one) == pytest.approx(math.log(4 / 3))
    both = AdaptSegNet.discriminator_loss(three_to_one, three_to_one)
    assert both == pytest.approx((math.log(4 / 3) + math.log(4)) / 2)


def test_distillation_value():
    old, new = (torch.tensor([2 * math.log(odds), 0.0]).view(2, 1, 1) for odds in (3, 4))
    expected = -(0.75 * math.log(0.8) + 0.25 * math.log(0.2))
    assert soft_cross_entropy([new], [old], 2.0) == pytest.approx(expected)


def test_the_published_shapes():
    discriminator = conv_discriminator(18, 64).to("meta")
    assert discriminator(torch.empty(1, 18, 512, 1024, device="meta")).shape == (1, 1, 16, 32)
    assert [layer.out_channels for layer in discriminator[::2]] == [64, 128, 256, 512, 1]


def reaches(loss, tensors):
    gradients = torch.autograd.grad(loss, tensors, allow_unused=True, retain_graph=True)
    return any(g is not None and g.any() for g in gradients)


@pytest.mark.parametrize(("kind", "through_source"), [(DoubleHinge, True), (AdaptSegNet, False)])
def test_which_side_gets_a_gradient(kind, through_source):
    network = tiny_network(settings=DEEPLAB)
    method = kind(tiny_config(DEEPLAB), network)
    source, target = network.run([noise()]), network.run([noise(seed=1) // 4])
    of_segmenter, of_discriminator = method.losses(
        None, {"source": source, "target": target}
    ).values()
    if not of_segmenter:  # the hinge is open for one of the two orders
        source, target = target, source
        of_segmenter, of_discriminator = method.losses(
            None, {"source": source, "target": target}
        ).values()
    weights = list(method.parameters())
    assert [reaches(of_segmenter, x) for x in (source.logits, target.logits, weights)] == [
        through_source,
        True,
        False,
    ]
    assert reaches(of_discriminator, weights) and not reaches(
        of_discriminator, source.logits + target.logits
    )


def test_distillation_starts_at_the_second_target_and_spares_the_memory():
    network = tiny_network(settings=DEEPLAB).eval()
    method = Distillation(tiny_config(DEEPLAB), network)
    batch, found = Batch({"source": [Sample("", noise(), None, street())]}), []
    network.domains.add_domain("source", [noise()])
    for name in ("first", "second"):
        network.domains.add_domain(name, [noise()], network.new_memory(MemorySpec()))
        method.start_stage(network, None)
        network.heads[0].branches[0].bias.data[0] += 1
        output = network.run([noise()], network.domains.memory(name))
        found.append(method.losses(batch, {"source": output}))
    assert found[0] == {}
    loss, old = found[1]["loss_distillation"], method.previous.run([noise()]).pixel_logits()
    main, auxiliary = map(soft_cross_entropy, network.run([noise()]).pixel_logits(), old, [2, 2])
    assert torch.allclose(loss, 0.2 * main + 0.02 * auxiliary)
    assert reaches(loss, list(network.backbone.parameters())[:1])
    assert not reaches(loss, list(network.domains.parameters()))
