"""Rules for matrix products and attention."""

from dataclasses import replace
from typing import NamedTuple

import openvino as ov

from ..hosted import HOSTED, Hosted
from .expressions import Tensor, counting, joined, matmul, op, tensor
from .reductions import through_softmax
from .step import Rules, Step

_MASKED = -1e30  # finite, so that a row that is all padding gives no NaN


def _operands(s: Step) -> tuple[Tensor, Tensor, bool, bool]:
    if min(each.rank for each in s.inputs) < 2:
        raise s.unknown("a vector")
    left, right = (each.apart((-2, -1)) for each in s.inputs)
    return left, right, s.attributes["transpose_a"], s.attributes["transpose_b"]


def _of_left(s: Step) -> Tensor:
    left, right, left_turned, right_turned = _operands(s)
    if left_turned:
        return matmul(right, s.gradient, right_turned, True).summed_to(left)
    return matmul(s.gradient, right, False, not right_turned).summed_to(left)


def _of_right(s: Step) -> Tensor:
    (left, right, left_turned, right_turned), gradient = _operands(s), s.gradient
    if right.rank == 2 and not left_turned:  # one product over all the batch
        left, gradient = (each.reshape([-1], each.shape([-1])) for each in (left, gradient))
    if right_turned:
        return matmul(gradient, left, True, left_turned).summed_to(right)
    return matmul(left, gradient, not left_turned, False).summed_to(right)


class _Attention(NamedTuple):
    shares: Tensor
    of_scores: Tensor  # the gradient
    scale: Tensor


def _masked(s: Step, scores: Tensor) -> Tensor:
    if s.attributes["causal"]:
        rows, columns = (counting(each.shape([-2])) for each in s.inputs[:2])
        return tensor(_MASKED).where(columns > rows.reshape([-1, 1]), scores)
    if len(s.inputs) < 4:
        return scores
    if (mask := s.inputs[3]).output.get_element_type().is_real():
        return scores + op("Maximum", mask, _MASKED)
    return scores.where(mask, _MASKED)


def _attention(s: Step) -> _Attention:
    queries, keys, values = s.inputs[:3]
    if len({each.sizes[-3] for each in s.inputs[:3]} - {None, 1}) > 1:
        raise s.unknown("fewer heads for keys than for queries")
    scale = s.inputs[4] if len(s.inputs) > 4 else queries.shape([-1]).cast("f32") ** -0.5
    scores = _masked(s, matmul(queries * scale, keys, False, True))
    if len(s.inputs) > 5:  # a sink takes a share, and adds nothing
        sinks = op("Broadcast", s.inputs[5], joined(scores.shape(range(scores.rank - 1)), [1]))
        shares = op("Slice", op("Softmax", joined(scores, sinks, axis=-1), axis=-1), [0], [-1], [1], [-1])
    else:
        shares = op("Softmax", scores, axis=-1)
    return _Attention(shares, through_softmax(matmul(s.gradient, values, False, True), shares, -1), scale)


def _of_attention(s: Step, port: int) -> Tensor:
    shares, of_scores, scale = s.once(_attention)
    if port > 3:
        raise s.unknown("a scale or a sink that is computed")
    if port < 2:
        return (matmul(of_scores, s.inputs[1 - port], port == 1) * scale).summed_to(s.inputs[port])
    return (matmul(shares, s.gradient, True) if port == 2 else of_scores).summed_to(s.inputs[port])


def _of_routed_rows(s: Step) -> Tensor:
    work, (_, chosen, stack) = s.node.work, s.node.input_values()
    shape = ov.PartialShape([1, -1, work.shape[2]])
    by_slot = Tensor(Hosted([s.gradient.output, chosen, stack], replace(work, is_reversed=True), [shape]).output(0))
    return (
        by_slot.reshape([1], Tensor(chosen).shape(), [work.shape[2]]).sum([2], keep=False)
        if work.of_tokens
        else by_slot
    )


RULES: Rules = {"MatMul": [_of_left, _of_right], HOSTED: [_of_routed_rows], "ScaledDotProductAttention": _of_attention}
