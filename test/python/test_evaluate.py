"""`step.evaluate`: the loss in eval mode, on the weights and arena of training."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import berth
from berth import BerthError
from support import Classifier, Formula, assert_match, references


class Noisy(Classifier):
    def __init__(self):
        super().__init__()
        self.embed = nn.Sequential(self.embed, nn.Dropout(0.5))
        self.frozen.eval()


def modes(model):
    return [module.training for module in model.modules()]


def test_evaluation_follows_training_and_changes_nothing(target):
    model = Noisy()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    before = modes(model)
    step = berth.compile(model, model.batch(), optimizer=optimizer, evaluate=True)
    assert modes(model) == before

    for _ in range(3):
        step(*model.batch())
        batch = model.batch()
        state, random = copy.deepcopy(model.state_dict()), torch.get_rng_state()
        losses = [step.evaluate(*batch), *(each.eval()(*batch) for each in references(model))]
        assert_match(*({"loss": loss} for loss in losses))
        torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
        assert torch.equal(torch.get_rng_state(), random)

    with torch.inference_mode():
        model.eval()
        assert step.evaluate(*batch) == losses[0]
    with pytest.raises(BerthError, match="train/eval mode"):
        step(*batch)
    with pytest.raises(BerthError, match=r"index 11 .* of 'evaluate\.input0'"):
        step.evaluate(torch.full((6, 4), 11), batch[1])


def test_evaluation_saves_nothing_and_adds_only_its_inputs_and_loss():
    x = torch.empty(512, 64, device="meta")

    def plan(depth, **options):
        layers = nn.Sequential(*(nn.Sequential(nn.Linear(64, 64), nn.Tanh()) for _ in range(depth)))
        model = Formula(lambda self, x: self.layers(x).square().mean(), layers=layers)
        return berth.plan(model.to("meta"), (x,), threads=1, **options)

    alone, both = plan(12), plan(12, evaluate=True)
    evaluation = both.entries["evaluate"]
    assert evaluation.saved_bytes == 0
    assert evaluation.flops == 12 * 2 * 512 * 64 * 64
    assert evaluation.step_bytes < both.entries["train"].step_bytes
    assert both.total_bytes <= alone.total_bytes + x.nbytes + 64
    assert "'evaluate': " in str(both)


def test_each_mode_has_its_own_constants_buffers_and_random_numbers():
    scales = {True: torch.tensor([2.0]), False: torch.tensor([5.0])}

    def loss(self):
        if self.training:
            return self.w * scales[True]
        self.calls.add_(1)
        return self.w * scales[False] + F.dropout(torch.ones(4096), 0.5).mean()

    model = Formula(loss, w=torch.ones(1))
    model.register_buffer("calls", torch.zeros(()))
    step = berth.compile(model, (), evaluate=True)
    losses = [step.evaluate().item() for _ in range(4)]
    assert step() == 2
    assert losses == pytest.approx([6] * 4, abs=0.1)
    assert len(set(losses)) > 1
    assert model.calls == 4


def test_an_export_has_the_entry_too(tmp_path):
    model = Noisy()
    berth.export(model, model.batch(), tmp_path, evaluate=True)
    train, evaluation = (tmp_path / "model.mlir").read_text().split("func.func @evaluate")
    for op in ("graph.dropout", "graph.write"):
        assert op in train
        assert op not in evaluation


def test_evaluation_must_be_asked_for():
    step = berth.compile(Formula(lambda self: self.w.sum(), w=torch.ones(1)), ())
    with pytest.raises(BerthError, match="compile it with evaluate=True"):
        step.evaluate()


class Merging(Classifier):
    def train(self, mode=True):
        if not mode:
            self.head.weight.data += 1
        return super().train(mode)


def test_an_eval_mode_that_changes_weights_is_refused():
    model = Merging()
    weight = model.head.weight.clone()
    with pytest.raises(BerthError, match=r"model\.eval\(\) changes a tensor"):
        berth.plan(model, model.batch(), evaluate=True)
    assert torch.equal(model.head.weight, weight)
    assert all(modes(model))
