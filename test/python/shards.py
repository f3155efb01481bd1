"""What each of the four ranks of test_distributed.py runs, under torchrun."""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

import berth
from support import Tagger, assert_match, in_f64, references


def build():
    torch.manual_seed(0)
    layers = (nn.Sequential(nn.Linear(Tagger.WIDTH, Tagger.WIDTH), nn.Tanh()) for _ in range(12))
    return Tagger(nn.Sequential(*layers))


def adamw(model):
    return torch.optim.AdamW(model.parameters(), lr=1e-3, eps=1e-3)


def check(step, model, others, ranks):
    """One update, against one process on the joined batch."""
    batches = [Tagger.batch(labels=5 + rank) for rank in range(ranks)]
    step(*batches[dist.get_rank() % ranks])
    for (other, optimizer), widen in zip(others, (tuple, in_f64), strict=True):
        other(*widen(Tagger.join(batches))).backward()
        nn.utils.clip_grad_norm_(other.parameters(), 0.5)
        optimizer.step()
        optimizer.zero_grad()
    assert_match(model.state_dict(), *(other.state_dict() for other, _ in others))


def main():
    dist.init_process_group("gloo")
    model, path = build(), Path(sys.argv[1], "step.safetensors")
    others = [(other, adamw(other)) for other in references(model)]
    options = {"clip_norm": 0.5, "threads": 1}
    whole = berth.plan(model, Tagger.batch(), optimizer=adamw(model), **options)
    step = berth.compile(model, Tagger.batch(), optimizer=adamw(model), shard=True, **options)
    assert model.first.weight.is_meta
    assert step.memory.persistent_bytes < 0.3 * whole.persistent_bytes, step.memory
    for _ in range(2):
        check(step, model, others, ranks=4)
    step.save(path)
    dist.barrier()

    # The checkpoint opens with two ranks, and with one.
    pair, _ = dist.new_subgroups(2)
    for ranks, sharing in [
        (2, {"shard": True, "data_parallel": pair}),
        (1, {"data_parallel": False}),
    ]:
        model = build()
        step = berth.compile(model, Tagger.batch(), optimizer=adamw(model), **sharing, **options)
        step.load(path)
        check(step, model, others, ranks)
        path = path.with_name(f"{dist.get_rank() // ranks}-of-{ranks}.safetensors")
        step.save(path)
        dist.barrier()
    print("the shards match", flush=True)


if __name__ == "__main__":
    main()
