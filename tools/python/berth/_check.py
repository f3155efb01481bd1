"""Compares a compiled step with eager PyTorch, on the user's own model."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from ._api import Precision, Target, compile
from ._errors import BerthError
from ._inputs import Inputs, split_inputs
from ._lowering.ir import HALVES, half_named
from ._matching import AllInF64, Difference, differences
from ._outputs import loss_of
from ._shapes import Signatures
from ._spelling import checks_keywords
from ._state.model import ModelState

_MAX_LISTED = 5
_NEARBY_MODELS = 8
_NOISE_IN_F32, _NOISE_IN_BF16 = 1e-4, 2**-6
"""The most that rounding may leave in a tensor that should be zero, beside all the others."""

_Results = tuple[dict[str, Tensor], dict[str, Tensor], dict[str, Tensor]]
"""The loss, the gradients and the buffers. Each group's norm sets an allowance of its own."""


class Comparison:
    """What `berth.check` found. It is true if every tensor matches; print it for more."""

    def __init__(self, found: list[Difference], *, without_dropout: bool) -> None:
        self._found = sorted(found, key=lambda each: -each.share)
        self._without_dropout = without_dropout

    @property
    def worst(self) -> str:
        """The tensor whose error is largest beside what is allowed: "loss", "head.weight.grad"."""
        return self._found[0].name

    def __bool__(self) -> bool:
        return self._found[0].share <= 1

    def __repr__(self) -> str:
        wrong = [each for each in self._found if each.share > 1]
        count = len(self._found)
        if wrong:
            lines = [f"{len(wrong)} of {count} tensors do not match eager PyTorch. The worst:"]
        else:
            lines = [f"All {count} tensors match eager PyTorch. The worst:"]
        lines += [f"  {each}" for each in wrong[:_MAX_LISTED] or self._found[:1]]
        if self._without_dropout:
            lines.append("Dropout was off, since Berth and PyTorch draw different masks.")
        return "\n".join(lines)


@checks_keywords
def check(
    model: nn.Module,
    inputs: Inputs,
    *,
    dynamic: bool = False,
    budget: int | str | None = None,
    target: Target | None = None,
    threads: int | None = None,
    arch: str | None = None,
    precision: Precision | None = None,
) -> Comparison:
    """Runs one step of `model` compiled and in eager, and compares loss, gradients and buffers.

    It works on copies, and leaves the model and the random generator as they were. The truth is
    eager in f64, and eager's own error sets how much is allowed. The options are `compile`'s.
    """
    device = ModelState(model).device_with(Signatures(inputs))
    if device.type == "meta":
        raise BerthError("a model on the meta device has no numbers to check")
    devices = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(devices), torch.inference_mode(False), torch.enable_grad():
        example = _Example(model, inputs, device, precision)
        eager = example.in_eager()
        if eager is None:
            example.without_dropout = True
            eager = example.in_eager()
        if eager is None:
            raise BerthError(
                "the model draws random numbers even in eval mode, and Berth draws others than "
                "PyTorch; pass them in as an input to check it"
            )
        ours = example.copy_model()
        step = compile(
            ours,
            inputs,
            data_parallel=False,
            dynamic=dynamic,
            budget=budget,
            target=target,
            threads=threads,
            arch=arch,
            precision=precision,
        )
        actual = example.results(ours, _call(step, inputs))
        del ours, step
        exact = example.in_f64()
        noise = _NOISE_IN_BF16 if example.half or precision == "tf32" else _NOISE_IN_F32
        groups = zip(actual, eager, exact, strict=True)
        loss, *found = (each for group in groups for each in differences(*group, noise))
        # One number is a single draw of eager's rounding error, and may be near zero by luck.
        if loss.share > 1:
            loss = loss.given_eager_error(example.typical_loss_error())
    return Comparison([loss, *found], without_dropout=example.without_dropout)


@dataclass
class _Example:
    model: nn.Module
    inputs: Inputs
    device: torch.device
    precision: str | None
    without_dropout: bool = False
    half: torch.dtype | None = None
    """The 16-bit type that the model computes in, if any."""
    _tensors: WeakKeyDictionary[nn.Module, list[Tensor]] = field(default_factory=WeakKeyDictionary)
    """All those of each copy, registered or not."""

    def copy_model(self) -> nn.Module:
        try:
            copies: dict[int, Any] = {}
            model = copy.deepcopy(self.model, copies)
        except Exception as error:
            raise BerthError(f"cannot copy the model to check it: {error}") from error
        self._tensors[model] = [x for x in copies.values() if isinstance(x, Tensor)]
        for tensor in self._tensors[model]:
            tensor.grad = None
        for module in model.modules():
            # A normalization stays as it is: its mode changes what is computed, not what is drawn.
            if self.without_dropout and not hasattr(module, "track_running_stats"):
                module.training = False
        return model

    def in_eager(self) -> _Results | None:
        """None if the model drew random numbers."""
        before = self._random_state()
        model = self.copy_model()
        with _Confined(self.model, self._tensors[model]) as confined:
            loss = self._loss(model)
        self.half = confined.half
        return self._backward(model, loss) if torch.equal(before, self._random_state()) else None

    def in_f64(self) -> _Results:
        model = self.copy_model()
        with _default_dtype(torch.float64):
            return self._backward(model, self._loss_in_f64(model))

    def results(self, model: nn.Module, loss: Tensor) -> _Results:
        names = {id(x): name for name, x in model.named_parameters()}
        gradients = {
            f"{names.get(id(x), f'unregistered tensor {number}')}.grad": x.grad
            for number, x in enumerate(self._tensors[model])
            if x.requires_grad and x.grad is not None
        }
        return {"loss": loss.detach().reshape(())}, gradients, dict(model.named_buffers())

    def _backward(self, model: nn.Module, loss: Tensor) -> _Results:
        if loss.requires_grad:
            loss.backward()
        return self.results(model, loss)

    @torch.no_grad()
    def typical_loss_error(self) -> float:
        """Eager's, as the root mean square over models whose weights differ in their last bit."""
        last_bit = torch.finfo(self.half or torch.bfloat16).eps
        torch.default_generator.manual_seed(0)
        errors = []
        for _ in range(_NEARBY_MODELS):
            model = self.copy_model()
            for weight in filter(torch.is_floating_point, model.parameters()):
                noise = torch.randn(weight.shape, device="cpu") * last_bit
                weight.mul_(1 + noise.to(weight.device))
            rounded = self._loss(copy.deepcopy(model)).item()
            with _default_dtype(torch.float64):
                errors.append(rounded - self._loss_in_f64(model).item())
        return math.hypot(*errors) / math.sqrt(len(errors))

    def _loss(self, model: nn.Module) -> Tensor:
        half = half_named(self.precision)
        with torch.autocast(self.device.type, half, enabled=half is not None):
            return _eager_loss(model, tree_map_only(Tensor, Tensor.clone, self.inputs), "")

    def _loss_in_f64(self, model: nn.Module) -> Tensor:
        """Converts `model`."""
        registered = set(map(id, chain(model.parameters(), model.buffers())))
        for tensor in self._tensors[model]:
            if id(tensor) not in registered:
                tensor.data = _widened(tensor.data)
        model.double()
        inputs = tree_map_only(Tensor, _widened, self.inputs)
        with AllInF64():
            return _eager_loss(model, inputs, " in float64, which is the truth")

    def _random_state(self) -> Tensor:
        on_gpu = [torch.cuda.get_rng_state(self.device)] if self.device.type == "cuda" else []
        return torch.cat([torch.get_rng_state(), *on_gpu])


class _Confined(TorchFunctionMode):
    """A copy shares closures and globals with the model, and so may reach the model's tensors."""

    def __init__(self, original: nn.Module, own: Sequence[Tensor]) -> None:
        super().__init__()
        self._names = {
            id(x): n for n, x in chain(original.named_parameters(), original.named_buffers())
        }
        self._own = set(map(id, own))
        self.half: torch.dtype | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for x in tree_leaves((args, kwargs)):
            trains = isinstance(x, nn.Parameter) and x.requires_grad
            if id(x) in self._names or (trains and id(x) not in self._own):
                name = repr(self._names[id(x)]) if id(x) in self._names else "a parameter"
                raise BerthError(
                    f"cannot copy the model to check it: it reaches {name} through a closure or a "
                    "global, which a copy would share"
                )
        result = func(*args, **kwargs or {})
        if isinstance(result, Tensor) and result.dtype in HALVES:
            self.half = self.half or result.dtype
        return result


def _widened(tensor: Tensor) -> Tensor:
    return tensor.double() if tensor.is_floating_point() else tensor.clone()


@contextmanager
def _default_dtype(dtype: torch.dtype) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


def _call(function: Callable[..., Any], inputs: Inputs) -> Any:
    args, kwargs = split_inputs(inputs)
    return function(*args, **kwargs)


def _eager_loss(model: nn.Module, inputs: Inputs, how: str) -> Tensor:
    try:
        output = _call(model, inputs)
    except BerthError:
        raise
    except Exception as error:
        raise BerthError(f"the model fails in eager PyTorch{how}: {error}") from error
    return loss_of(output)
