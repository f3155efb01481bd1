"""Data parallelism: the C API's reducer, on `torch.distributed`."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, pairwise
from typing import TYPE_CHECKING, Any, TypeAlias

import torch
import torch.distributed as dist
from torch import Tensor, nn

from .._errors import BerthError
from .._layouts import bytes_of, order_of
from .._runtime.instance import Instance

if TYPE_CHECKING:  # PyTorch can be built without it.
    from torch.distributed import ProcessGroup

DataParallel: TypeAlias = "bool | ProcessGroup | None"


def is_parallel(choice: DataParallel) -> bool:
    """By default, a process that is one of several ranks trains with the others."""
    if choice is None:
        return dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1
    if isinstance(choice, bool):
        return choice
    if not (dist.is_available() and isinstance(choice, dist.ProcessGroup)):
        raise BerthError(
            f"data_parallel is {choice!r}, but must be True, False or a process group that this "
            "process belongs to"
        )
    return True


def group_of(choice: DataParallel) -> "ProcessGroup | None":
    if not is_parallel(choice):
        return None
    if not (dist.is_available() and dist.is_initialized()):
        raise BerthError("data_parallel needs torch.distributed.init_process_group first")
    return dist.group.WORLD if choice is None or isinstance(choice, bool) else choice


def copy_from_first_rank(model: nn.Module, group: "ProcessGroup", device: torch.device) -> None:
    tensors = dict(chain(model.named_parameters(), model.named_buffers()))
    outline = [
        (name, x.shape, x.dtype, x.requires_grad, x.is_meta, order_of(x))
        for name, x in tensors.items()
    ]
    digest = zlib.crc32(repr(outline).encode())
    extremes = torch.tensor([digest, -digest], device=device)
    try:
        # A transport may end the process if the sizes of a broadcast disagree.
        dist.all_reduce(extremes, dist.ReduceOp.MAX, group)
        if extremes.tolist() != [digest, -digest]:
            raise BerthError(
                "the ranks' models differ in the names, shapes, types or requires_grad of their "
                "parameters and buffers"
            )
        for tensor in tensors.values():
            if tensor.numel() and not tensor.is_meta:
                _broadcast(tensor.detach(), group, device)
    except RuntimeError as error:
        raise BerthError(f"cannot copy the first rank's weights: {error}") from error


def _broadcast(tensor: Tensor, group: "ProcessGroup", device: torch.device) -> None:
    is_dense = tensor.is_contiguous() or order_of(tensor)
    sent = tensor.to(device) if is_dense else tensor.to(device).contiguous()
    dist.broadcast(bytes_of(sent), group=group, group_src=0)
    if sent is not tensor and not torch.equal(sent.to(tensor.device), tensor):
        tensor.data.copy_(sent)


class Reducer:
    """Adds up or gathers an instance's buckets over a process group, while backward goes on."""

    def __init__(self, instance: Instance, group: "ProcessGroup") -> None:
        self._group = group
        self._in_flight: dict[int, list[Any]] = {}
        self._failure: BaseException | None = None
        instance.set_reducer(group.rank(), group.size(), self._start, self._wait)

    @contextmanager
    def attending(self) -> Iterator[None]:
        """Surrounds each call that may reduce, and raises what the hooks could not."""
        if self._failure:
            raise BerthError(
                "an earlier reduction failed, so the ranks may be out of step; the step can still "
                "evaluate and save, but to train, compile it again on every rank"
            ) from self._failure
        try:
            yield
        except BerthError:
            if self._failure is None:
                raise
            raise BerthError(
                f"rank {self._group.rank()} cannot add up gradients with the others: "
                f"{self._failure}\nIts weights and optimizer state are as the last update "
                "left them."
            ) from self._failure

    def _start(self, index: int, bucket: Tensor, starts: Sequence[int] | None) -> bool:
        def add_up() -> None:
            self._in_flight[index] = [dist.all_reduce(bucket, group=self._group, async_op=True)]

        def gather() -> None:
            """The parts are of any sizes, which only a broadcast takes on every backend."""
            self._in_flight[index] = [
                dist.broadcast(bucket[begin:end], group=self._group, async_op=True, group_src=rank)
                for rank, (begin, end) in enumerate(pairwise(starts or ()))
                if begin < end
            ]

        return self._succeeds(gather if starts else add_up)

    def _wait(self, index: int, _bucket: Tensor, _starts: Sequence[int] | None) -> bool:
        return self._succeeds(lambda: [work.wait() for work in self._in_flight.pop(index)])

    def _succeeds(self, action: Callable[[], object]) -> bool:
        try:
            action()
        except BaseException as error:  # None can pass through the runtime's frames.
            self._failure = self._failure or error
            return False
        return True
