"""Products, normalization, dropout and losses."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..registry import defines
from .reductions import log_softmax

_NO_LABEL = -(2**63)
"""For a loss that ignores none, since PyTorch's always ignores one."""


@defines("MatMul")
def matmul(x: Tensor, y: Tensor) -> Tensor:
    return x @ y


@defines("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
) -> Tensor:
    product = (a.mT if transA else a) @ (b.mT if transB else b)
    result = product if alpha == 1 else alpha * product
    if c is not None and beta != 0:
        result = result + (c if beta == 1 else beta * c)
    return result.to(a.dtype)


@defines("Einsum")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    return torch.einsum(equation, *operands).to(operands[0].dtype)


def _per_channel(values: Tensor, like: Tensor) -> Tensor:
    return values.reshape(-1, *[1] * (like.ndim - 2))


@defines("BatchNormalization", statistics=[3, 4])
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float,
    momentum: float,
    outputs: int,
    training: bool,
    training_mode: int = 0,
) -> tuple[Tensor, Tensor, Tensor]:
    """Before `training_mode` came, a node that trains was one with more outputs."""
    if not (training and (training_mode or outputs > 1)):
        return F.batch_norm(x, mean, variance, scale, bias, eps=epsilon), mean, variance
    # PyTorch would keep the unbiased variance.
    seen = torch.var_mean(x.detach(), [0, *range(2, x.ndim)], correction=0)
    for running, latest in zip((variance, mean), seen, strict=True):
        running.copy_(running * momentum + latest * (1 - momentum))
    return F.batch_norm(x, None, None, scale, bias, training=True, eps=epsilon), mean, variance


@defines("InstanceNormalization")
def instance_normalization(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float) -> Tensor:
    normal = F.layer_norm(x, x.shape[2:], eps=epsilon)
    return normal * _per_channel(scale, x) + _per_channel(bias, x)


@defines("GroupNormalization")
def group_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float, num_groups: int, opset: int
) -> Tensor:
    if opset < 21:  # These were given for each group.
        scale, bias = (each.repeat_interleave(x.shape[1] // num_groups) for each in (scale, bias))
    return F.group_norm(x, num_groups, scale, bias, epsilon)


@defines("LayerNormalization")
def layer_normalization(
    x: Tensor, scale: Tensor, bias: Tensor | None = None, *, axis: int, epsilon: float, outputs: int
) -> tuple[Tensor, ...]:
    shape = x.shape[axis:]
    if all(each is None or each.shape == shape for each in (scale, bias)):
        result = F.layer_norm(x, shape, scale, bias, epsilon)
    else:
        result = F.layer_norm(x, shape, eps=epsilon) * scale + (0 if bias is None else bias)
    if outputs == 1:
        return (result,)
    axes = list(range(axis % x.ndim, x.ndim))
    variance, mean = torch.var_mean(x.float(), axes, correction=0, keepdim=True)
    return result, mean, (variance + epsilon).rsqrt()


@defines("RMSNormalization")
def rms_normalization(x: Tensor, scale: Tensor, *, axis: int, epsilon: float) -> Tensor:
    return F.rms_norm(x, list(x.shape[axis:]), eps=epsilon).to(scale.dtype) * scale


@defines("LRN")
def local_response(x: Tensor, *, alpha: float, beta: float, bias: float, size: int) -> Tensor:
    squares = F.pad(x * x, [0, 0] * (x.ndim - 2) + [(size - 1) // 2, size // 2])
    return x / (bias + alpha / size * squares.unfold(1, size, 1).sum(-1)).pow(beta)


@defines("Dropout", known=[1, 2])
def dropout(
    x: Tensor,
    ratio: float | None = None,
    training_mode: bool | None = False,
    *,
    outputs: int,
    training: bool,
    seed: int = 0,
) -> tuple[Tensor, ...]:
    """The numbers come from the run's own seed."""
    rate = (0.5 if ratio is None else ratio) if training and training_mode else 0.0
    if outputs == 1:
        return (F.dropout(x, rate),)
    factors = F.dropout(torch.ones_like(x), rate)
    return x * factors, factors != 0


@defines("NegativeLogLikelihoodLoss")
def negative_log_likelihood(
    x: Tensor,
    labels: Tensor,
    weights: Tensor | None = None,
    *,
    reduction: str,
    ignore_index: int = _NO_LABEL,
) -> Tensor:
    weights = None if weights is None else weights.detach()
    return F.nll_loss(x, labels.long(), weights, ignore_index=ignore_index, reduction=reduction)


@defines("SoftmaxCrossEntropyLoss")
def softmax_cross_entropy(
    x: Tensor,
    labels: Tensor,
    weights: Tensor | None = None,
    *,
    outputs: int,
    reduction: str,
    ignore_index: int = _NO_LABEL,
) -> tuple[Tensor, ...]:
    """Unless the probabilities are asked for, it is one op, which need not store them."""
    weights = None if weights is None else weights.detach()
    options: dict[str, Any] = {"ignore_index": ignore_index, "reduction": reduction}
    if outputs == 1:
        return (F.cross_entropy(x, labels.long(), weights, **options),)
    logarithms = log_softmax(x, 1)
    return F.nll_loss(logarithms, labels.long(), weights, **options), logarithms
