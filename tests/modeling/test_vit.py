import pytest
import torch

from tests.helpers import VIT, noise, street, tiny_config, tiny_network, trainer_for
from unida_d2.modeling import build_network
from unida_d2.modeling.unidaformer.eomt import masked_share
from unida_d2.utils.errors import UserError


@pytest.mark.parametrize("name", ["test_vit", "vit_small_patch14_reg4_dinov2"])
def test_the_last_map_is_timms_own_at_its_native_size(name):
    backbone = tiny_network(settings={"UDA.VIT.NAME": name}).backbone.eval()
    images = torch.randn(1, 3, *(16 * n for n in backbone.vit.patch_embed.grid_size))
    with torch.no_grad():
        expected = backbone.vit.forward_features(backbone.convert_input(images))
        expected = expected[:, backbone.vit.num_prefix_tokens :]
        found = backbone(images)["patches"][:, -backbone.width :].flatten(2).mT
    assert torch.allclose(found, expected, atol=1e-4)


def test_quick_attention_agrees_with_the_plain_one():
    attention, x = tiny_network(settings=VIT).backbone.vit.blocks[0].attn, torch.randn(2, 600, 64)
    with torch.autocast("cpu", torch.bfloat16):
        quick = attention(5 * x)
    plain = attention(5 * x)
    assert (quick - plain).abs().max() < 0.05 * plain.abs().max()


@pytest.mark.parametrize(("share", "trained"), [(0, 6), (0.5, 3), (1, 0)])
def test_the_first_blocks_are_frozen(share, trained):
    network = tiny_network(settings={**VIT, "UDA.VIT.FROZEN_SHARE": share})
    sum(network.run([noise()]).losses([street()]).values()).backward()
    vit = network.backbone.vit
    moved = [block.attn.qkv.weight.grad is not None for block in vit.blocks]
    assert moved == [False] * (6 - trained) + [True] * trained
    assert (vit.pos_embed.grad is not None) == (share == 0)
    assert all(weight.grad is not None for weight in network.backbone.detail.parameters())


def test_each_block_has_a_rate_of_its_own(data, tmp_path):
    trainer = trainer_for({**data, **VIT, "SOLVER.BASE_LR": 1}, tmp_path)
    groups = trainer.optimizer.param_groups
    rates = {weight: group["lr"] for group in groups for weight in group["params"]}
    backbone = trainer.adaptation.network.backbone
    found = [rates[block.attn.qkv.weight] for block in backbone.vit.blocks]
    assert found == pytest.approx([0.2 * 0.8**n for n in range(5, -1, -1)])
    assert {rates[weight] for weight in backbone.detail.parameters()} == {2}


def test_eomts_masks_go_block_by_block_and_are_gone_before_the_end():
    assert [masked_share(block, 3, 0.1) for block in range(3)] == [1, 1, 1]
    assert [masked_share(block, 3, 0.5) for block in range(3)] == pytest.approx([0, 0.5**0.9, 1])
    assert [masked_share(block, 3, 0.9) for block in range(3)] == [0, 0, 0]


def test_eomt_ends_its_training_as_it_predicts():
    network = tiny_network("eomt")

    def logits(progress, training):
        network.set_progress(progress)
        return network.train(training).run([noise()]).images[0].class_logits[-1]

    assert torch.allclose(logits(1, True), logits(0, False), atol=1e-5)
    assert not torch.allclose(logits(0, True), logits(0, False), atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"MODEL.UNIDAFORMER.HEAD": "eomt"}, "set UDA.VIT.NAME"),
        ({"UDA.VIT.NAME": "test_resnet"}, "UDA.VIT.NAME"),
        ({**VIT, "UDA.TIMM.NAME": "test_vit"}, "no stage of stride 8"),
    ],
)
def test_parts_that_do_not_go_together_are_refused(settings, message):
    with pytest.raises(UserError, match=message):
        build_network(tiny_config(settings), tiny_network().classes)
