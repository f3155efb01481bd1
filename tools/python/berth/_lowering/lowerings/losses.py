"""Classification losses: a loss for each row, divided once by the weight of all labels."""

import torch

from ..._sizes.symbolic import Size
from .. import ops
from ..ir import Value
from ..registry import Call, lowers
from .elementwise import log_sigmoid

_NONE, _MEAN = 0, 1  # ATen's reductions; 2 is the sum.


def _total(x: Value) -> Value:
    return ops.reduce("sum", x, range(x.rank))


def _reduced(losses: Value, reduction: int, weights: Value | None = None) -> Value:
    if reduction == _NONE:
        return losses
    if reduction != _MEAN:
        return _total(losses)
    if weights is None:
        return ops.reduce("mean", losses, range(losses.rank))
    return ops.div(_total(losses), _total(weights))


def _classes_last(x: Value) -> Value:
    return ops.move_axis(x, min(1, x.rank - 1), x.rank - 1)


def _pick(x: Value, labels: Value, counted: Value) -> Value:
    """Each row's element at its label, or 0 where the label is not counted."""
    x = ops.reshape(x, (1,) * (labels.rank + 1 - x.rank) + x.shape)
    indices = ops.reshape(ops.select(counted, labels, 0), (*labels.shape, 1))
    return ops.select(counted, ops.reshape(ops.gather(x, indices, labels.rank), labels.shape), 0)


def _label_weights(call: Call, weight: Value | None, labels: Value, counted: Value) -> Value:
    return _pick(weight, labels, counted) if weight else ops.cast(counted, call.dtype)


def _share(total: float, parts: Size) -> ops.Operand:
    return (
        total / parts if isinstance(parts, int) else ops.div(total, ops.cast(parts, torch.float64))
    )


def _soft_losses(logits: Value, targets: Value | None, weight: Value | None) -> Value:
    terms = ops.emit(f"log_softmax $0 axis {logits.rank - 1}", [logits])
    for factor in (targets, weight):
        terms = ops.mul(terms, factor) if factor else terms
    return ops.unary("neg", ops.reduce("sum", terms, [logits.rank - 1]))


@lowers("cross_entropy_loss")
def cross_entropy(
    call: Call,
    logits: Value,
    labels: Value,
    weight: Value | None = None,
    reduction: int = _MEAN,
    ignored: int = -100,
    smoothing: float = 0.0,
) -> Value:
    logits = _classes_last(logits)
    classes = logits.shape[-1]
    if labels.dtype.is_floating_point:
        targets = _classes_last(labels)
        if smoothing:
            targets = ops.add(ops.mul(targets, 1 - smoothing), _share(smoothing, classes))
        return _reduced(_soft_losses(logits, targets, weight), reduction)

    labels = ops.reshape(ops.cast(labels, torch.int64), logits.shape[:-1])
    counted = ops.compare("ne", labels, ignored)
    weights = _label_weights(call, weight, labels, counted)
    losses = ops.emit(f"cross_entropy $0, $1 ignoring {ignored}", [logits, labels], labels.shape)
    losses = ops.mul(losses, weights) if weight else losses
    if smoothing:
        uniform = ops.select(counted, _soft_losses(logits, None, weight), 0)
        losses = ops.add(
            ops.mul(losses, 1 - smoothing), ops.mul(uniform, _share(smoothing, classes))
        )
    return _reduced(losses, reduction, weights)


@lowers("nll_loss", "nll_loss_nd", "nll_loss2d")
def negative_log_likelihood(
    call: Call,
    x: Value,
    labels: Value,
    weight: Value | None = None,
    reduction: int = _MEAN,
    ignored: int = -100,
) -> Value:
    x = _classes_last(x)
    labels = ops.reshape(ops.cast(labels, torch.int64), x.shape[:-1])
    counted = ops.compare("ne", labels, ignored)
    weights = _label_weights(call, weight, labels, counted)
    losses = ops.unary("neg", ops.mul(_pick(x, labels, counted), weights))
    return _reduced(losses, reduction, weights)


@lowers("binary_cross_entropy_with_logits")
def binary_cross_entropy_with_logits(
    call: Call,
    x: Value,
    targets: Value,
    weight: Value | None = None,
    positive_weight: Value | None = None,
    reduction: int = _MEAN,
) -> Value:
    x, targets = call.promote(x, targets)
    log_likelihood = log_sigmoid(call, x)
    if positive_weight:
        boost = ops.add(ops.mul(ops.sub(positive_weight, 1), targets), 1)
        log_likelihood = ops.mul(log_likelihood, boost)
    losses = ops.sub(ops.mul(ops.sub(1, targets), x), log_likelihood)
    return _reduced(ops.mul(losses, weight) if weight else losses, reduction)
