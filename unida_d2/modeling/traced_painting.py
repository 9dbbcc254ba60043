"""Paints masks line by line in an ONNX graph, which then holds no full-size plane of a mask.

A trace cannot record a loop of varying length. It records one node in its place, and
`with_painting_loop` replaces that node by standard operators.

Shapes: K masks of h x w cells, H x W pixels.
"""

from typing import Any

import torch
from torch import Tensor

from .traced import neighbour_cells

_DOMAIN = "unida_d2"
# `_Paint.forward` in ONNX's text syntax. onnxruntime gathers far faster along the first axis.
_LOOP = """
<domain: "unida_d2", opset_import: ["": 18]>
Paint (cells, scores, numbers, above, below, down, left, right, across) => (ids, sums) {
    zero = Constant <value = float {0}> ()
    one = Constant <value = int64 {1}> ()
    first_axis = Constant <value = int64[1] {0}> ()
    last_axis = Constant <value = int64[1] {1}> ()
    three = Constant <value = int64[1] {3}> ()
    count = Shape(scores)
    table_shape = Concat <axis = 0> (three, count)
    no_sums = ConstantOfShape <value = float[1] {0}> (table_shape)
    height = Size(above)
    sums, ids = Loop(height, "", no_sums) <body = paint_line (
        int64 y, bool going, float[3, ?] old_sums
    ) => (bool still_going, float[3, ?] new_sums, int32[?] line_ids) {
        upper_row = Gather(above, y)
        lower_row = Gather(below, y)
        fraction = Gather(down, y)
        upper = Gather(cells, upper_row)
        lower = Gather(cells, lower_row)
        rise = Sub(lower, upper)
        part_of_rise = Mul(rise, fraction)
        line = Add(upper, part_of_rise)

        left_cells = Gather(line, left)
        right_cells = Gather(line, right)
        before = Transpose(left_cells)
        after = Transpose(right_cells)
        slope = Sub(after, before)
        part_of_slope = Mul(slope, across)
        logits = Add(before, part_of_slope)

        positive = Greater(logits, zero)
        inside = Cast <to = 1> (positive)
        probs = Sigmoid(logits)
        probs_inside = Mul(probs, inside)
        score_column = Unsqueeze(scores, last_axis)
        claims = Mul(probs_inside, score_column)
        confidence = ReduceMax <keepdims = 0> (claims, first_axis)
        best = ArgMax <axis = 0, keepdims = 0> (claims)
        claimed = Greater(confidence, zero)
        claimed_flags = Cast <to = 7> (claimed)
        best_ids = Add(best, one)
        long_ids = Mul(best_ids, claimed_flags)
        line_ids = Cast <to = 6> (long_ids)

        winners = Equal(line_ids, numbers)
        won = Cast <to = 1> (winners)
        won_claims = Mul(won, confidence)
        mask_areas = ReduceSum(inside, last_axis)
        areas = ReduceSum(won, last_axis)
        claim_sums = ReduceSum(won_claims, last_axis)
        columns = Concat <axis = 1> (mask_areas, areas, claim_sums)
        line_sums = Transpose(columns)
        new_sums = Add(old_sums, line_sums)
        still_going = Identity(going)
    }>
}
"""


class _Paint(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, cells: Tensor, scores: Tensor, numbers: Tensor, *neighbours: Tensor
    ) -> tuple[Tensor, Tensor]:
        """`cells` is (h, w, K), and `numbers` the (K, 1) ids. Then come each axis's neighbours."""
        above, below, down, left, right, across = neighbours
        lines, sums = [], scores.new_zeros(3, len(scores))
        for line in map(torch.lerp, cells[above], cells[below], down):
            logits = line[left].T.lerp(line[right].T, across)
            confidence, best = (logits.sigmoid() * (logits > 0) * scores[:, None]).max(0)
            lines.append((best.int() + 1) * (confidence > 0))
            won = lines[-1] == numbers
            sums += torch.stack([logits > 0, won, won * confidence]).sum(2)
        return torch.stack(lines), sums

    @staticmethod
    def symbolic(graph: Any, cells: Any, *others: Any) -> Any:
        ids, sums = graph.op(f"{_DOMAIN}::Paint", cells, *others, outputs=2)
        ids.setType(cells.type().with_dtype(torch.int32).with_sizes([None, None]))
        sums.setType(cells.type().with_sizes([3, None]))
        return ids, sums


def traced_paint(
    masks: Tensor, scores: Tensor, stride: int, image_size: Tensor, size: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Give each pixel to the mask that contains it with the highest score x mask probability.

    `masks` are (K, h, w) logits. Return the int32 ids at `size`, and for each mask its area, the
    area that it won, and the sum of that product there.
    """
    rows, columns = (neighbour_cells(image_size[n], size[n], stride) for n in (0, 1))
    numbers = torch.arange(1, scores.shape[0] + 1).int()[:, None]
    ids, sums = _Paint.apply(masks.permute(1, 2, 0), scores, numbers, *rows, *columns)
    return ids, sums[0], sums[1], sums[2]


def with_painting_loop(model: Any) -> Any:
    """Return the traced `onnx.ModelProto` with a loop in place of each `traced_paint`."""
    from onnx import inliner, parser

    model.functions.append(parser.parse_function(_LOOP))
    model = inliner.inline_local_functions(model)
    for opset in [each for each in model.opset_import if each.domain == _DOMAIN]:
        model.opset_import.remove(opset)
    return model
