"""Measure one PyTorch training step (fused AdamW); print one JSON line per mode.

    python measure_torch.py gpt2-lora eager checkpoint compile budget=0.5

A mode is one or more of these, joined with "+":
    eager       plain PyTorch
    checkpoint  non-reentrant activation checkpointing around every block
    chunked     language models only: head and loss checkpointed in 128-token chunks
    accumulate  one sample at a time (equivalent only if the loss is a mean over independent
                samples: not for one-row or resnet50-full)
    bf16        the whole model in bf16
    cuda        on the GPU
    small       the workload's version for tests
    channels_last   images and convolutions' weights in that layout
    compile     torch.compile with Inductor
    budget=X    the same with activation_memory_budget=X
    compile blocks  torch.compile of each block, which is how a large model compiles in time

Modes given together are timed in alternation, so their ratios survive a noisy machine.
peak_step_bytes is the high-water mark of allocator events over forward, backward and update:
activations, gradients and temporaries, but no parameters, buffers, optimizer state or inputs.
flops counts executed matmuls, convolutions and attention (dense; backward = 2.5 x forward).
For a cold first_step_s, point TORCHINDUCTOR_CACHE_DIR at an empty directory. For fair times,
preload tcmalloc and set THP_MEM_ALLOC_ENABLE=1: glibc's heap fragments and page-faults badly.
"""

import argparse
import json
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from itertools import accumulate
from math import prod
from statistics import median
from time import perf_counter
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.profiler import profile, record_function
from torch.utils.checkpoint import checkpoint

from workloads import WORKLOADS, build


def chunk_lm_loss(net: Any, tokens: int = 128) -> None:
    """The usual hand optimization: never hold the logits of the whole batch."""
    head, net.lm_head = net.lm_head, nn.Identity()

    def part(hidden: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(head(hidden), labels, reduction="sum")

    def loss(logits: Tensor, labels: Tensor, **_: Any) -> Tensor:
        labels = F.pad(labels[:, 1:], (0, 1), value=-100).flatten()
        chunks = zip(logits.flatten(0, 1).split(tokens), labels.split(tokens), strict=True)
        total = sum(checkpoint(part, *chunk, use_reentrant=False) for chunk in chunks)
        return total / (labels != -100).sum()

    net.loss_function = loss


def compile_with_budget(model: nn.Module, budget: float) -> Callable[..., Tensor]:
    from torch._inductor.compile_fx import compile_fx

    # A backend of its own keeps Dynamo from reusing code compiled for another budget.
    def backend(graph: torch.fx.GraphModule, inputs: list[Tensor]) -> Any:
        with torch._functorch.config.patch(activation_memory_budget=budget):
            return compile_fx(graph, inputs)

    return torch.compile(model, backend=backend, fullgraph=True, dynamic=False)


class Trainer:
    def __init__(self, name: str, mode: str) -> None:
        options = mode.split("+")
        self.device = torch.device("cuda" if "cuda" in options else "cpu")
        with self.device:
            workload = build(name, small="small" in options)
        workload.to(self.device, bf16="bf16" in options)
        self.model = workload.model
        self.forward: Callable[..., Tensor] = workload.model
        self.inputs = workload.inputs
        self.batches = [self.inputs]
        for option in options:
            if option == "checkpoint":
                for block in workload.blocks:
                    block.forward = partial(checkpoint, block.forward, use_reentrant=False)
            elif option == "chunked":
                chunk_lm_loss(self.model.net)
            elif option == "accumulate":
                self.batches = list(zip(*(x.split(1) for x in self.inputs), strict=True))
            elif option == "channels_last":
                for tensor in (*self.model.parameters(), *self.inputs):
                    if tensor.dim() == 4:
                        tensor.data = tensor.data.contiguous(memory_format=torch.channels_last)
            elif option == "compile":
                self.forward = compile_with_budget(self.model, 1.0)
            elif option == "compile blocks":
                for block in workload.blocks:
                    block.compile(fullgraph=True, dynamic=False)
                net: Any = self.model.net
                net.loss_function = torch.compile(net.loss_function, dynamic=False)
            elif option.startswith("budget="):
                self.forward = compile_with_budget(self.model, float(option.split("=")[1]))
            elif option not in ("eager", "bf16", "cuda", "small"):
                raise ValueError(f"unknown mode {option!r}")
        self.trainable = [p for p in self.model.parameters() if p.requires_grad]
        self.optimizer = torch.optim.AdamW(self.trainable, lr=1e-4, fused=True)

    def step(self) -> tuple[float, float]:
        """Run one step; return its loss and its seconds."""
        start = perf_counter()
        # On a GPU, `item` waits for the update too.
        return self._queue_step().item(), perf_counter() - start

    def as_graph(self) -> Callable[[], tuple[float, float]]:
        """The whole step as one CUDA graph, which leaves no work for Python."""
        self.optimizer.param_groups[0]["capturable"] = True
        with torch.cuda.stream(side := torch.cuda.Stream()):
            self._queue_step()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=side):
            loss = self._queue_step()

        def step() -> tuple[float, float]:
            start = perf_counter()
            graph.replay()
            return loss.item(), perf_counter() - start

        return step

    def _queue_step(self) -> Tensor:
        losses = []
        for batch in self.batches:
            with record_function("forward"):
                loss = self.forward(*batch) / len(self.batches)
            loss.backward()
            losses.append(loss.detach())
        self.optimizer.step()
        self.optimizer.zero_grad(set_to_none=True)
        return torch.stack(losses).sum()


def nbytes(tensors: Iterable[Tensor]) -> int:
    return sum(tensor.nbytes for tensor in tensors)


def event_flops(event: Any) -> int:
    name: str = event.name().removeprefix("aten::")
    shapes: list[list[int]] = event.shapes()
    if name in ("mm", "bmm"):
        return 2 * prod(shapes[0]) * shapes[1][-1]
    if name in ("addmm", "baddbmm"):
        return 2 * prod(shapes[1]) * shapes[2][-1]
    if name == "convolution":
        (batch, _, *image), weight = shapes[:2]
        dims = zip(image, weight[2:], *event.concrete_inputs()[3:6], strict=True)
        pixels: int = prod((n + 2 * pad - d * (k - 1) - 1) // s + 1 for n, k, s, pad, d in dims)
        return 2 * batch * pixels * prod(weight)
    if name == "convolution_backward":
        gradients: int = sum(event.concrete_inputs()[-1][:2])
        return 2 * prod(shapes[0]) * prod(shapes[2][1:]) * gradients
    if name == "_scaled_dot_product_flash_attention_for_cpu":
        return 4 * prod(shapes[0]) * shapes[1][-2]
    if name == "_scaled_dot_product_flash_attention_for_cpu_backward":
        return 10 * prod(shapes[1]) * shapes[2][-2]
    return 0


def profile_step(trainer: Trainer) -> dict[str, Any]:
    if trainer.device.type == "cuda":
        before = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        trainer.step()
        return {"peak_step_bytes": torch.cuda.max_memory_allocated() - before}
    with profile(profile_memory=True, record_shapes=True) as profiler:
        trainer.step()
    events = sorted(profiler.profiler.kineto_results.events(), key=lambda e: e.start_ns())
    forward_end = next(e.end_ns() for e in events if e.name() == "forward")
    forward = [e for e in events if e.start_ns() <= forward_end]  # Of the first batch.
    deltas = [e.nbytes() for e in events if e.name() == "[memory]"]
    live = list(accumulate(deltas))
    at_peak: Counter[int] = Counter()
    for delta in deltas[: live.index(max(live)) + 1]:
        at_peak[abs(delta)] += 1 if delta > 0 else -1
    return {
        "peak_step_bytes": max(live),
        "after_forward_bytes": sum(e.nbytes() for e in forward if e.name() == "[memory]"),
        "after_step_bytes": live[-1],  # Near zero, or the accounting is off.
        "peak_blocks": sorted((+at_peak).items(), key=prod, reverse=True)[:8],  # [size, count]
        "flops": sum(map(event_flops, events)),
        "forward_flops": sum(map(event_flops, forward)) * len(trainer.batches),
    }


def measure(trainer: Trainer) -> dict[str, Any]:
    loss, seconds = trainer.step()
    state = [t for slots in trainer.optimizer.state.values() for t in slots.values()]
    return {
        "first_loss": loss,
        "first_step_s": round(seconds, 3),
        "persistent_bytes": nbytes([*trainer.model.parameters(), *trainer.model.buffers(), *state]),
        "trainable_bytes": nbytes(trainer.trainable),
        "input_bytes": nbytes(trainer.inputs),
        **profile_step(trainer),
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("modes", nargs="+")
    parser.add_argument("--steps", type=int, default=5, help="timed steps per mode (0: none)")
    args = parser.parse_args()

    trainers = {mode: Trainer(args.workload, mode) for mode in args.modes}
    rows = {}
    for mode, trainer in trainers.items():
        rows[mode] = {"workload": args.workload, "mode": mode, **measure(trainer)}
        print("measured", json.dumps(rows[mode]), file=sys.stderr, flush=True)
    rounds = [{mode: t.step()[1] for mode, t in trainers.items()} for _ in range(args.steps)]
    for mode, row in rows.items():
        if rounds:
            row["steps"] = args.steps
            row["median_step_s"] = round(median(r[mode] for r in rounds), 4)
            row["min_step_s"] = round(min(r[mode] for r in rounds), 4)
            row["time_vs"] = args.modes[0]
            row["time_ratio"] = round(median(r[mode] / r[args.modes[0]] for r in rounds), 2)
        row["torch"], row["threads"] = torch.__version__, torch.get_num_threads()
        row["load_average"] = round(os.getloadavg()[0], 1)
        print(json.dumps(row))


if __name__ == "__main__":
    main()
