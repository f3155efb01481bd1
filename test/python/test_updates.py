"""Clipping, accumulating and skipping, against eager PyTorch on the joined batch."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.optim import SGD, AdamW

import berth
from support import Formula, Tagger, assert_match, gradients, in_f64, references


def tensors_of(model, optimizer):
    state = optimizer.state_dict()["state"]
    slots = {f"{i}.{key}": x for i in state for key, x in state[i].items()}
    return copy.deepcopy(model.state_dict() | slots)


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


class Comparison:
    """A compiled step, beside eager in f32 and in f64."""

    def __init__(self, model, example, make_optimizer, **options):
        self.runs = [(m, make_optimizer(m.parameters())) for m in (model, *references(model))]
        self.step = berth.compile(model, example, optimizer=self.runs[0][1], **options)

    def tensors(self):
        return tensors_of(*self.runs[0])

    def check_update(self, batches, weights=None):
        """Makes eager's update, from one joined batch unless there are weights, and compares."""
        if weights is None:
            batches, weights = [Tagger.join(batches)], [1]
        norms, losses = [self.step.grad_norm], [self.step.mean_loss]
        for (model, optimizer), widen in zip(self.runs[1:], (tuple, in_f64), strict=True):
            parts = zip(batches, weights, strict=True)
            loss = sum(model(*widen(batch)) * weight for batch, weight in parts) / sum(weights)
            loss.backward()
            losses.append(loss.detach())
            norms.append(nn.utils.clip_grad_norm_(model.parameters(), self.step.clip_norm))
            optimizer.step()
            optimizer.zero_grad()
        assert not self.step.skipped
        assert_match(*({"norm": norm} for norm in norms))
        if self.step.mean_loss is not None:
            assert_match(*({"loss": loss} for loss in losses))
        assert_match(*(tensors_of(*run) for run in self.runs))


def spoiled(batch, value):
    tokens, features, labels = copy.deepcopy(batch)
    features[0, 0, 0] = value
    return tokens, features, labels


def test_clipping_and_skipping_follow_eager(target):
    run = Comparison(
        Tagger(nn.BatchNorm1d(Tagger.WIDTH)),
        Tagger.batch(),
        lambda parameters: AdamW(parameters, lr=0.02, eps=1e-3),
        clip_norm=0.1,
        skip_nonfinite=True,
    )
    assert run.step.grad_norm is None
    for threshold, clips, bad in [(0.1, True, math.nan), (50, False, math.inf), (0.3, True, 1e38)]:
        before = run.tensors()
        run.step(*spoiled(Tagger.batch(), bad))
        assert run.step.skipped
        assert not run.step.grad_norm.isfinite()
        assert_same(run.tensors(), before)

        run.step.clip_norm, batch = threshold, Tagger.batch()
        run.step(*batch)
        assert (run.step.grad_norm > threshold) == clips
        run.check_update([batch])
    assert run.step.pending == 0
    assert not run.step.update()


def test_accumulated_calls_match_the_joined_batch(target):
    run = Comparison(
        Tagger(),
        Tagger.batch(),
        lambda parameters: SGD(parameters, lr=0.5, momentum=0.8, dampening=0.2),
        accumulate=3,
        clip_norm=0.8,
        skip_nonfinite=True,
        budget="min",
        shapes=[Tagger.batch(rows=1)],
    )
    step = run.step

    # One bad call drops its whole group, and no more.
    before = run.tensors()
    for batch in (Tagger.batch(), spoiled(Tagger.batch(), math.nan), Tagger.batch()):
        step(*batch)
    assert step.skipped
    assert_same(run.tensors(), before)

    # Nothing changes until the last call. A call without labels adds nothing, one that fails
    # does not count, and one of another shape joins the rest.
    batches = [Tagger.batch(labels=19), Tagger.batch(labels=0), Tagger.batch(rows=1, labels=3)]
    for number, batch in enumerate(batches):
        with pytest.raises(berth.BerthError, match="out of range"):
            step(batch[0] + 100, *batch[1:])
        assert step.pending == number
        assert_same(run.tensors(), before)
        step(*batch)
    run.check_update(batches)

    batches = [Tagger.batch(labels=count) for count in (2, 11)]
    for batch in batches:
        step(*batch)
    assert step.update()
    assert not step.update()
    run.check_update(batches)

    batches, weights = [Tagger.batch(labels=count) for count in (5, 17, 9)], [4.0, 0.25, 0]
    for step.call_weight, batch in zip(weights, batches, strict=True):
        step(*batch)
    run.check_update(batches, weights)


def test_bf16_gradients_are_summed_in_f32_for_the_masters():
    model = Tagger().bfloat16()
    eager, exact = references(model)
    batches = [Tagger.batch(labels=count) for count in (17, 4)]
    batches = [(tokens, features.bfloat16(), labels) for tokens, features, labels in batches]
    optimizer = SGD(model.parameters(), lr=1)
    options = {"accumulate": 2, "clip_norm": 0.1, "skip_nonfinite": True}
    step = berth.compile(model, batches[0], optimizer=optimizer, **options)
    for batch in batches:
        step(*batch)

    joined = Tagger.join(batches)
    for each, batch in ((eager, joined), (exact, in_f64(joined))):
        each(*batch).backward()
        assert nn.utils.clip_grad_norm_(each.parameters(), 0.1) > 0.1
    applied = {
        name: exact.get_parameter(name) - optimizer.state[parameter]["master"]
        for name, parameter in model.named_parameters()
    }
    assert_match(applied, gradients(eager), gradients(exact))

    before = tensors_of(model, optimizer)
    step(*spoiled(batches[0], math.nan))
    step(*batches[1])
    assert step.skipped
    assert_same(tensors_of(model, optimizer), before)


def test_a_checkpoint_holds_an_unfinished_group(tmp_path):
    model, batches = Tagger(), [Tagger.batch(labels=count) for count in (4, 15)]
    optimizer = SGD(model.parameters(), lr=0.5, momentum=0.8)
    options = {"optimizer": optimizer, "clip_norm": 0.8, "skip_nonfinite": True}
    step = berth.compile(model, batches[0], accumulate=3, **options)
    step.save(tmp_path / "between")
    step(*batches[0])
    step.save(tmp_path / "within")

    results = []
    for name, rest in ((None, batches[1:]), ("within", batches[1:]), ("between", batches)):
        if name:
            step(*batches[1])
            step.load(tmp_path / name)
        assert step.pending == len(batches) - len(rest)
        for batch in rest:
            step(*batch)
        step.update()
        results.append(tensors_of(model, optimizer))
    assert_same(results[1], results[0])
    assert_same(results[2], results[0])

    plain = berth.compile(model, batches[0], **options)
    plain.load(tmp_path / "between")
    with pytest.raises(berth.BerthError, match="set of options"):
        plain.load(tmp_path / "within")


def test_without_an_optimizer_the_update_adds_to_grad():
    """The loss is no cross-entropy, so each call counts the same."""
    model = Formula(lambda m, x: m.layer(x).square().mean() * m.gain, layer=nn.Linear(300, 256))
    model.gain = nn.Parameter(torch.tensor(2.0))
    eager, exact = references(model)
    options = {"accumulate": 2, "clip_norm": 0.5, "skip_nonfinite": True}
    step = berth.compile(model, (torch.randn(4, 300),), **options)
    step(torch.full((4, 300), math.inf))
    assert step.update()
    assert step.skipped
    assert not gradients(model)

    batches = [torch.randn(4, 300), torch.randn(4, 300) * 3]
    for batch in batches * 2:
        step(batch)
    for each, widen in ((eager, torch.clone), (exact, in_f64)):
        (sum(each(widen(batch)) for batch in batches) / 2).backward()
        assert nn.utils.clip_grad_norm_(each.parameters(), 0.5) > 0.5
        for parameter in each.parameters():
            parameter.grad *= 2
    assert_match(*map(gradients, (model, eager, exact)))

    for bad in (0, -1, math.nan, "1"):
        with pytest.raises(berth.BerthError, match="must be a positive number"):
            step.clip_norm = bad
    for bad in (-1, math.inf, torch.ones(2)):
        with pytest.raises(berth.BerthError, match="must be a finite number"):
            step.call_weight = bad


def test_other_spellings_of_cross_entropy_are_weighed_by_their_labels():
    class_weights = torch.tensor([0.5, 2.0, 1.0])

    def loss(m, x, labels):
        return F.nll_loss(m.layer(x).log_softmax(1), labels, class_weights.to(x.dtype))

    model = Formula(loss, layer=nn.Linear(5, 3))
    eager, exact = references(model)
    batches = [(torch.randn(3, 5), torch.tensor(each)) for each in ([0, -100, 0], [1, 1, 2])]
    step = berth.compile(model, batches[0], accumulate=2)
    for batch in batches:
        step(*batch)
    joined = [torch.cat(parts) for parts in zip(*batches, strict=True)]
    eager(*joined).backward()
    exact(*in_f64(joined)).backward()
    assert_match(*map(gradients, (model, eager, exact)))


def test_the_report_counts_what_the_options_hold():
    with torch.device("meta"):
        layers = nn.Sequential(*(nn.Linear(512, 512, bias=False) for _ in range(8)))
        model, inputs = (
            Formula(lambda m, x: m.layers(x).sum(), layers=layers),
            (torch.empty(2, 512),),
        )
    weights = 8 * 512 * 512 * 4

    def plan(**options):
        return berth.plan(model, inputs, optimizer=AdamW(model.parameters()), threads=1, **options)

    plain, clipped = plan(), plan(clip_norm=1, skip_nonfinite=True)
    summed = plan(clip_norm=1, skip_nonfinite=True, accumulate=4, data_parallel=True)
    # All gradients must exist before any is applied, but none twice.
    assert plain.step_bytes < weights / 2
    assert weights <= clipped.step_bytes < weights * 1.125
    assert 0 <= summed.persistent_bytes - plain.persistent_bytes - weights < 100
    assert summed.step_bytes < weights / 8
    assert summed.entries["update"].step_bytes < weights / 100


@pytest.mark.parametrize(
    "options, message",
    [
        ({"clip_norm": 0}, "clip_norm is 0, but must be a positive number"),
        ({"clip_norm": True}, "clip_norm is True"),
        ({"accumulate": 0}, "accumulate is 0, but must be a positive integer"),
        ({"accumulate": 2.0}, "accumulate is 2.0"),
        ({"data_parallel": True}, "needs torch.distributed.init_process_group"),
        ({"data_parallel": 2}, "must be True, False or a process group"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(berth.BerthError, match=message):
        berth.compile(Tagger(), Tagger.batch(), **options)
