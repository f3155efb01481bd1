"""What each of the two ranks of test_distributed.py runs, under torchrun."""

import copy
import os
import signal

import pytest
import torch
import torch.distributed as dist
from torch import nn

import berth
from support import Tagger, assert_match, in_f64, references


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=0.3, momentum=0.9)


def on_each_rank(value):
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def check_against_joined_batch(step, model, others, batches):
    norms, losses = [step.grad_norm], [step.mean_loss]
    for (other, optimizer), widen in zip(others, (tuple, in_f64), strict=True):
        losses.append(other(*widen(Tagger.join(batches))))
        losses[-1].backward()
        norms.append(nn.utils.clip_grad_norm_(other.parameters(), step.clip_norm))
        optimizer.step()
        optimizer.zero_grad()
    assert_match(*({"norm": norm} for norm in norms))
    assert_match(*({"loss": loss.detach()} for loss in losses))
    assert_match(model.state_dict(), *(other.state_dict() for other, _ in others))
    torch.testing.assert_close(*on_each_rank(model.state_dict()), rtol=0, atol=0)


def check_dropout(rank):
    torch.manual_seed(0)
    model, batch = Tagger(nn.Dropout()), Tagger.batch()
    model.head.requires_grad_(rank == 0)
    with pytest.raises(berth.BerthError, match="the ranks' models differ"):
        berth.compile(model, batch)
    model.head.requires_grad_(True)
    step = berth.compile(model, batch)
    assert len(set(on_each_rank(step(*batch).item()))) == 2
    torch.testing.assert_close(*on_each_rank(model.first.weight.grad), rtol=0, atol=0)
    assert model.first.weight.grad.any()


def check_interrupt(step, batch):
    """Ctrl-C in the middle of a call must not look like a bucket that was added up."""
    all_reduce = dist.all_reduce

    def interrupted(*args, **kwargs):
        signal.raise_signal(signal.SIGINT)
        return all_reduce(*args, **kwargs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dist, "all_reduce", interrupted)
        with pytest.raises(KeyboardInterrupt):
            step(*batch)


def main():
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    check_dropout(rank)

    # The ranks start from different weights, and are compiled for different shapes.
    torch.manual_seed(rank)
    model, rows = Tagger(), (4, 2)
    options = {"optimizer": sgd(model), "clip_norm": 0.7, "skip_nonfinite": True}
    step = berth.compile(model, Tagger.batch(rows[rank]), **options)
    others = [(other, sgd(other)) for other in references(model)]
    torch.manual_seed(2)

    def batches_of(*counts):
        return [Tagger.batch(*sizes) for sizes in zip(rows, counts, strict=True)]

    for counts in ((19, 2), (0, 7), (3, 10)):
        batches = batches_of(*counts)
        step(*batches[rank])
        check_against_joined_batch(step, model, others, batches)

    batches = batches_of(8, 5)
    check_interrupt(step, batches[rank])
    check_against_joined_batch(step, model, others, batches)

    # A rank that has run out of data keeps up with the other.
    if rank == 0:
        step(*batches[0])
    else:
        assert step.update()
    assert not step.update()
    check_against_joined_batch(step, model, others, batches[:1])

    before = copy.deepcopy(model.state_dict())
    batches[1][1].fill_(torch.nan)
    step(*batches[rank])
    assert step.skipped

    dist.barrier()
    if rank == 1:
        os._exit(0)  # With any other status, torchrun would end the survivor itself.
    with pytest.raises(berth.BerthError, match="rank 0 cannot add up gradients with the others"):
        step(*batches[0])
    with pytest.raises(berth.BerthError, match="an earlier reduction failed"):
        step(*batches[0])
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    print("rank 0 outlived rank 1", flush=True)


if __name__ == "__main__":
    main()
