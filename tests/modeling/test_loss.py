from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from tests.helpers import CAR, HEADS, QUERY_HEADS, noise, street, tiny_config, tiny_network
from unida_d2.modeling.unidaformer.loss import HungarianLoss, LossWeights
from unida_d2.modeling.unidaformer.mask_decoder import EmbeddedQueries
from unida_d2.modeling.unidaformer.points import Points
from unida_d2.structures import PanopticLabel

WEIGHTS = LossWeights.from_config(tiny_config())


def queries_for(label, order=(0, 1, 2)):
    """One query per segment that predicts it, and a last one that is silent."""
    masks = (label.ids[2::4, 2::4] == torch.tensor([*order, -9])[:, None, None] + 1) * 40.0 - 20
    classes = F.one_hot(torch.cat([label.classes[list(order)], torch.tensor([4])]), 5) * 20.0
    return EmbeddedQueries(
        label.size, classes[None], torch.zeros(4, *masks.shape[1:]), torch.eye(4)[None], masks
    )


def losses(queries, label):
    torch.manual_seed(0)
    return {key: value.item() for key, value in HungarianLoss(WEIGHTS)([queries], [label]).items()}


def test_the_order_of_the_queries_does_not_matter():
    label = street(96, 96)
    right = losses(queries_for(label), label)
    assert right["loss_class"] + right["loss_mask"] + right["loss_dice"] < 0.05
    assert losses(queries_for(label, (2, 0, 1)), label) == pytest.approx(right, abs=1e-6)


@pytest.mark.parametrize("where", ["void", "crowd", "padding", "known"])
def test_logits_deep_inside_void_crowd_or_padding_change_nothing(where):
    label = street(96, 96)
    queries, ids = queries_for(label), label.ids.clone()
    if where == "padding":
        label, queries.size = replace(label, ids=ids[:, :60]), (96, 60)
    elif where != "known":
        ids[:, 60:] = 4 if where == "crowd" else 0
        label = PanopticLabel.of(ids, [*label.classes, CAR], crowd=torch.arange(4) == 3)
    before = losses(queries, label)
    queries.mask_features[:3, :, 17:] *= -1
    queries.dense_logits[1, :, 17:] = 9
    assert (losses(queries, label) == before) == (where != "known")


@pytest.mark.parametrize(("unknown", "punished"), [(True, False), (False, True)])
def test_an_unmatched_query_is_not_punished_on_unknown_pixels(unknown, punished):
    truth = street(96, 96)
    label = truth.warp(lambda ids: ids.masked_fill(ids == 3, 0 if unknown else 2))
    assert (losses(queries_for(truth), label)["loss_class"] > 0.1) == punished


@pytest.mark.parametrize("head", HEADS)
def test_weights_scale_each_segments_losses(head):
    output, label = tiny_network(head).run([noise()]), street()

    def at(*weights):
        torch.manual_seed(0)
        return torch.stack(
            list(output.losses([replace(label, weights=torch.tensor(weights))]).values())
        )

    assert (at(1.0, 1, 0) < at(1.0, 1, 1)).all()
    assert torch.allclose(at(1.0, 1, 0.5), (at(1.0, 1, 0) + at(1.0, 1, 1)) / 2, rtol=1e-4)


@pytest.mark.parametrize("head", HEADS)
def test_an_all_void_batch_teaches_nothing_but_reaches_every_parameter(head):
    network = tiny_network(head)
    total = sum(network.run([noise()]).losses([PanopticLabel.of(torch.zeros(64, 96), [])]).values())
    total.backward()
    assert total == 0
    assert all(p.grad is not None and not p.grad.any() for p in network.parameters())


@pytest.mark.parametrize("head", QUERY_HEADS)
def test_more_segments_than_queries_train_with_one_warning(head, caplog):
    label = PanopticLabel.of((torch.arange(90) // 3 + 1).repeat(64, 1), [CAR] * 30)
    total = sum(tiny_network(head).run([noise(64, 90)] * 2).losses([label] * 2).values())
    total.backward()
    assert total.isfinite()
    (message,) = caplog.messages
    assert all(part in message for part in ("30 segments", "10 queries", "NUM_QUERIES"))


def test_points_read_what_upsampling_gives_and_reach_tiny_segments():
    label, maps = street(), torch.randn(2, 16, 24)
    label.ids[3:5, 90:92] = 4
    points = Points.sample(label.append(torch.tensor([CAR])), 1024)
    enlarged = F.interpolate(maps[None], scale_factor=4, mode="bilinear")[0]
    assert torch.allclose(points.read(maps), enlarged[:, points.y, points.x].T, atol=1e-5)
    assert (points.rows == 3).any()
