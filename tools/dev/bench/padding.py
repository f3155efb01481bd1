"""Measures what padding costs: steps of smollm-lora's model, of one shape, with fewer real tokens.

The batches take turns on one thread, and each is timed by the CPU time of the process, so that
other work on the machine changes the ratios little.
"""

import argparse
from collections.abc import Callable
from functools import partial
from statistics import median
from time import process_time

import torch
from torch import Tensor, nn

import berth
from turns import in_turns, ratios
from workloads import HfLoss, smollm_lora_of

FULL = "no padding"


class Unskipped(nn.Module):
    """Adds a buffer of zero to the mask and labels, which then prove nothing about any row."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model, self.zero = model, nn.Buffer(torch.tensor(0))

    def forward(self, tokens: Tensor, mask: Tensor, labels: Tensor) -> object:
        return self.model(tokens, mask + self.zero, labels + self.zero)


def batch(tokens: Tensor, real: Tensor, labelled: Tensor | bool = True) -> tuple[Tensor, ...]:
    real = real.expand_as(tokens)
    return tokens, real.long(), tokens.masked_fill(~(real & labelled), -100)


def model_and_tokens(layers: int) -> tuple[nn.Module, Tensor]:
    workload = smollm_lora_of(layers)
    net = workload.model.get_submodule("net")
    return HfLoss(net, "input_ids", "attention_mask", "labels"), workload.inputs[0]


def contestants(layers: int) -> dict[str, Callable[[], object]]:
    torch.manual_seed(0)
    model, tokens = model_and_tokens(layers)
    place = torch.arange(tokens.shape[1]) / tokens.shape[1]
    batches = {
        FULL: batch(tokens, place < 1),
        "a quarter real, padded on the right": batch(tokens, place < 0.25),
        "a quarter real, padded on the left": batch(tokens, place >= 0.75),
        "no padding, a quarter labelled": batch(tokens, place < 1, labelled=place >= 0.75),
    }

    def compiled(model: nn.Module) -> berth.Step:
        optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
        return berth.compile(model, batches[FULL], optimizer=optimizer, threads=1)

    skipping, whole = compiled(model), compiled(Unskipped(model))
    mebibytes = (step.memory.step_bytes / 2**20 for step in (skipping, whole))
    print("A step takes {:.1f} MiB, or {:.1f} without skipping.\n".format(*mebibytes))
    return {"no padding, planned without skipping": partial(whole, *batches[FULL])} | {
        name: partial(skipping, *inputs) for name, inputs in batches.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=30)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    torch.set_num_threads(1)
    seconds = in_turns(contestants(args.layers), args.rounds, process_time)
    print("| batch | step, s | of a full batch | range |\n|---|---|---|---|")
    for name, times in seconds.items():
        shares = ratios(times, seconds[FULL])
        spread = f"{min(shares):.1%} to {max(shares):.1%}"
        print(f"| {name} | {median(times):.2f} | {median(shares):.1%} | {spread} |")


if __name__ == "__main__":
    main()
