"""TRL runs the output layer in chunks that it cuts by hand. A trace gets the plain formula instead,
and the plan cuts that to fit."""

import inspect
import sys
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .._capture.frames import is_tracing
from .._errors import BerthError

_MODULE, _NAME = "trl.trainer.utils", "_ChunkedLogProbFunction"


def _per_token(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    targets: Tensor,
    temperature: float,
    chunk_size: int,
    final_logit_softcapping: float | None,
    logit_scale: float,
    outputs: tuple[str, ...],
    support_ids: Tensor | None,
    score_ids: Tensor | None,
    vocab_size: int | None,
) -> tuple[Tensor | None, ...]:
    if support_ids is not None or score_ids is not None:
        raise BerthError("TRL's support_ids and score_ids are not supported")
    bias = None if bias is None else bias[:vocab_size].to(hidden.dtype)
    logits = F.linear(hidden, weight[:vocab_size].to(hidden.dtype), bias).float()
    logits = logits if logit_scale == 1 else logits * logit_scale
    if cap := final_logit_softcapping:
        logits = cap * torch.tanh(logits / cap)
    logits = logits if temperature == 1 else logits / temperature

    logs, fixed = logits.log_softmax(-1), logits.detach()
    optional = {
        "entropy": -(logs.exp() * logs).sum(-1),
        "log_sum_sq_probs": (2 * logs.detach()).logsumexp(-1),
        "mean_logits": fixed.mean(-1),
        "is_top1": fixed.argmax(-1) == targets,
    }
    chosen = (x if name in outputs else None for name, x in optional.items())
    return -F.cross_entropy(logits, targets, reduction="none"), *chosen, None


class _PlainInTraces:
    def __init__(self, chunked: Any) -> None:
        self.chunked = chunked

    def apply(self, *args: Any) -> Any:
        return _per_token(*args) if is_tracing() else self.chunked.apply(*args)


def leave_chunking_to_the_plan() -> None:
    module = sys.modules.get(_MODULE)
    chunked = getattr(module, _NAME, None)
    if chunked is None or isinstance(chunked, _PlainInTraces):
        return
    _, *theirs = inspect.signature(chunked.forward).parameters
    if theirs != list(inspect.signature(_per_token).parameters):
        raise BerthError(
            f"Berth does not know the output layer of TRL {sys.modules['trl'].__version__}; "
            "install the extra berth-compiler[trl]"
        )
    setattr(module, _NAME, _PlainInTraces(chunked))
