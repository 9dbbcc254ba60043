"""Paints masks one at a time in an ONNX graph, whose memory then does not grow with their number.

A trace cannot record a loop of varying length. It records one node in its place, and
`with_painting_loop` replaces that node by standard operators.
"""

from typing import Any

import torch
from torch import Tensor

from .traced import cells_and_factors, enlarge_cells

_DOMAIN = "unida_d2"
_LOOP = """
<domain: "unida_d2", opset_import: ["": 18]>
Paint (masks, scores, factors, size) => (ids, confidence, mask_areas) {
    zero = Constant <value = float {0}> ()
    one = Constant <value = int32 {1}> ()
    origin = Constant <value = int64[2] {0, 0}> ()
    leading = Constant <value = int64[2] {0, 1}> ()
    count = Size(scores)
    no_ids = ConstantOfShape <value = int32[1] {0}> (size)
    no_claims = ConstantOfShape <value = float[1] {0}> (size)
    ids, confidence, mask_areas = Loop(count, "", no_ids, no_claims) <body = paint_one (
        int64 row, bool going, int32[?, ?] old_ids, float[?, ?] best
    ) => (bool still_going, int32[?, ?] new_ids, float[?, ?] new_best, float area) {
        cells = Gather(masks, row)
        batch = Unsqueeze(cells, leading)
        enlarged = Resize <mode = "linear"> (batch, "", factors)
        plane = Squeeze(enlarged, leading)
        logits = Slice(plane, origin, size)
        positive = Greater(logits, zero)
        inside = Cast <to = 1> (positive)
        area = ReduceSum <keepdims = 0> (inside)

        probs = Sigmoid(logits)
        probs_inside = Mul(probs, inside)
        score = Gather(scores, row)
        claim = Mul(probs_inside, score)
        wins = Greater(claim, best)
        new_best = Max(claim, best)

        short_row = Cast <to = 6> (row)
        id = Add(short_row, one)
        won = Cast <to = 6> (wins)
        won_ids = Mul(won, id)
        new_ids = Max(won_ids, old_ids)
        still_going = Identity(going)
    }>
}
"""


class _Paint(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, masks: Tensor, scores: Tensor, factors: Tensor, size: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        best, areas = masks.new_zeros(size.tolist()), torch.zeros_like(scores)
        ids = best.int()
        for row, cells in enumerate(masks):
            logits = enlarge_cells(cells[None], factors, size)[0]
            claim, areas[row] = logits.sigmoid() * (logits > 0) * scores[row], (logits > 0).sum()
            ids, best = ids.masked_fill(claim > best, row + 1), torch.maximum(best, claim)
        return ids, best, areas

    @staticmethod
    def symbolic(graph: Any, masks: Any, scores: Any, factors: Any, size: Any) -> Any:
        results = graph.op(f"{_DOMAIN}::Paint", masks, scores, factors, size, outputs=3)
        kinds = (torch.int32, 2), (torch.float32, 2), (torch.float32, 1)
        for result, (dtype, axes) in zip(results, kinds, strict=True):
            result.setType(masks.type().with_dtype(dtype).with_sizes([None] * axes))
        return results


def traced_paint(
    masks: Tensor, scores: Tensor, stride: int, image_size: Tensor, size: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Give each pixel to the mask that contains it with the highest score x mask probability.

    `masks` are (K, h, w) logits. Return at `size` the ids and that product, and the (K,) areas of
    the whole masks.
    """
    cells, factors = cells_and_factors(masks, stride, image_size, size)
    return _Paint.apply(cells, scores, factors, size)


def with_painting_loop(model: Any) -> Any:
    """Return the traced `onnx.ModelProto` with a loop in place of each `traced_paint`."""
    from onnx import inliner, parser

    model.functions.append(parser.parse_function(_LOOP))
    model = inliner.inline_local_functions(model)
    for opset in [each for each in model.opset_import if each.domain == _DOMAIN]:
        model.opset_import.remove(opset)
    return model
