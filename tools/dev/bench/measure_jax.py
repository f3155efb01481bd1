"""The small workloads in JAX: the same weights and inputs, and one jitted step with AdamW."""

from collections.abc import Callable
from time import perf_counter
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from workloads import build

Weights = dict[str, Array]


def _linear(w: Weights, name: str, x: Array) -> Array:
    return x @ w[f"{name}.weight"].T + w.get(f"{name}.bias", 0)


def _cross_entropy(logits: Array, labels: Array) -> Array:
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], axis=1).mean()


def _lora_mlp(w: Weights, x: Array, target: Array) -> Array:
    for block in (f"net.{i}.0" for i in range(8)):
        update = _linear(w, f"{block}.up", _linear(w, f"{block}.down", x))
        x = jax.nn.relu(_linear(w, f"{block}.base", x) + update)
    return jnp.square(x - target).mean()


def _cnn(w: Weights, x: Array, labels: Array) -> Array:
    x = x.transpose(0, 2, 3, 1)  # XLA's CPU convolutions want the channels last.
    for block in (f"net.{i}" for i in range(8)):
        layouts = "NHWC", "OIHW", "NHWC"
        x = jax.lax.conv_general_dilated(
            x, w[f"{block}.0.weight"], (1, 1), "SAME", dimension_numbers=layouts
        )
        scale = w[f"{block}.1.weight"] * jax.lax.rsqrt(w[f"{block}.1.running_var"] + 1e-5)
        x = jax.nn.relu((x - w[f"{block}.1.running_mean"]) * scale + w[f"{block}.1.bias"])
    return _cross_entropy(_linear(w, "net.10", x.mean((1, 2))), labels)


def _two_losses(w: Weights, x: Array, labels: Array, target: Array) -> Array:
    for i in range(4):
        x = jax.nn.gelu(_linear(w, f"trunk.{i}.0", x), approximate=False)
    first = _cross_entropy(_linear(w, "classify", x), labels)
    return 2 * first + 3 * jnp.square(_linear(w, "regress", x) - target).mean()


def _one_row(w: Weights, x: Array) -> Array:
    for _ in range(10):
        x = _linear(w, "layer", x)
    return x[0].sum()


LOSSES: dict[str, Callable[..., Array]] = {
    "lora-mlp": _lora_mlp,
    "frozen-middle-cnn": _cnn,
    "frozen-prefix": _cnn,
    "two-losses": _two_losses,
    "one-row": _one_row,
}


def _adamw(weight: Array, m: Array, v: Array, gradient: Array, step: Array) -> tuple[Array, ...]:
    m, v = 0.9 * m + 0.1 * gradient, 0.999 * v + 0.001 * gradient * gradient
    direction = m / (1 - 0.9**step) / (jnp.sqrt(v / (1 - 0.999**step)) + 1e-8)
    return weight - 1e-4 * (direction + 0.01 * weight), m, v


class JaxTrainer:
    def __init__(self, name: str) -> None:
        workload = build(name)
        frozen = {n: jnp.array(x.numpy()) for n, x in workload.model.state_dict().items()}
        self._state = {
            n: (frozen.pop(n), jnp.zeros(p.shape), jnp.zeros(p.shape))
            for n, p in workload.model.named_parameters()
            if p.requires_grad
        }
        self._given = frozen, [jnp.array(x.numpy()) for x in workload.inputs]
        self._steps = 0

        def step(state: Any, frozen: Weights, inputs: list[Array], count: Array) -> Any:
            loss, gradients = jax.value_and_grad(lambda w: LOSSES[name](frozen | w, *inputs))(
                {n: slots[0] for n, slots in state.items()}
            )
            return loss, {n: _adamw(w, m, v, gradients[n], count) for n, (w, m, v) in state.items()}

        start = perf_counter()
        lowered = jax.jit(step, donate_argnums=0).lower(self._state, *self._given, jnp.float32(1))
        compiled: Any = lowered.compile()
        self._step = compiled
        self.facts: dict[str, Any] = {
            "compile_s": perf_counter() - start,
            "step_bytes": compiled.memory_analysis().temp_size_in_bytes,
        }

    def step(self) -> tuple[float, float]:
        self._steps += 1
        count, start = jnp.float32(self._steps), perf_counter()
        loss, self._state = self._step(self._state, *self._given, count)
        jax.block_until_ready(self._state)  # type: ignore[no-untyped-call]
        return float(loss), perf_counter() - start
