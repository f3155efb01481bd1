"""Several shapes share the weights, the optimizer's state and one arena."""

import copy
import json
import subprocess

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import berth
from berth._runtime.bindings import Binding
from berth._runtime.slots import FixedSlots
from support import Classifier, Formula, assert_match, gradients, references


def batch(rows, length):
    return torch.randint(11, (rows, length)), torch.randint(3, (rows,))


def mlp():
    layers = nn.Sequential(*(x for _ in range(4) for x in (nn.Linear(64, 64), nn.Tanh())))
    return Formula(lambda self, x: self.layers(x).square().mean(), layers=layers)


def rows(count):
    return (torch.empty(count, 64),)


def test_mixed_shapes_and_evaluation_follow_eager(target):
    model = Classifier()
    eager, exact = references(model)
    optimizers = [torch.optim.AdamW(m.parameters(), lr=0.01) for m in (model, eager, exact)]
    sizes = [(6, 4), (6, 7), (3, 4)]
    shapes = (batch(*size) for size in sizes)
    step = berth.compile(model, batch(6, 4), shapes=shapes, optimizer=optimizers[0], evaluate=True)
    names = [kind + suffix for kind in ("train", "evaluate") for suffix in ("", "_1", "_2")]
    assert list(step.memory.entries) == names

    for number in (1, 0, 2, 2, 1, 0):
        inputs, held_out = batch(*sizes[number]), batch(*sizes[number - 1])
        losses = [{"train": step(*inputs), "evaluate": step.evaluate(*held_out)}]
        for each, optimizer in zip((eager, exact), optimizers[1:], strict=True):
            loss = each.train()(*inputs)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append({"train": loss, "evaluate": each.eval()(*held_out)})
        assert_match(*losses)
    assert_match(*(dict(each.named_parameters()) for each in (model, eager, exact)))
    assert model.norm.num_batches_tracked == 6
    assert {float(state["step"]) for state in optimizers[0].state.values()} == {6}

    before = copy.deepcopy(model.state_dict())
    for call in (step, step.evaluate):
        with pytest.raises(berth.BerthError, match=r"inputs input0: int64\[3, 7\]") as error:
            call(*batch(3, 7))
        assert all(f"\n  input0: int64{list(size)}" in str(error.value) for size in sizes)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_a_mask_does_not_depend_on_the_other_shapes():
    def loss(self, x):
        return F.dropout(self.w[: len(x)] * x, 0.5).sum()

    def masks(step, model, *counts):
        torch.manual_seed(1)
        found = []
        for count in counts:
            model.w.grad = None
            step(torch.ones(count))
            found.append(model.w.grad[:count] != 0)
        return found

    model = Formula(loss, w=torch.ones(96))
    alone = masks(berth.compile(model, (torch.ones(64),)), model, 64, 64, 64)
    step = berth.compile(model, (torch.ones(96),), shapes=[(torch.ones(64),)])
    mixed = masks(step, model, 64, 96, 64)
    assert torch.equal(mixed[0], alone[0])
    assert torch.equal(mixed[2], alone[2])
    assert not torch.equal(mixed[1][:64], mixed[0])


def test_calls_of_a_function_with_different_shapes_meet_in_one_backward(target):
    model = nn.Sequential(nn.Linear(5, 7), nn.GELU(), nn.Linear(7, 3))
    eager, exact = references(model)
    samples = [torch.randn(count, 5) for count in (2, 9, 2)]
    f = berth.function(
        model, (samples[0].clone().requires_grad_(),), shapes=[(torch.ones(9, 5).requires_grad_(),)]
    )
    found = []
    for call, each in ((f, model), (eager, eager), (exact, exact)):
        inputs = [x.to(each[0].weight.dtype, copy=True).requires_grad_() for x in samples]
        torch.cat([call(x) for x in inputs]).logsumexp(0).sum().backward()
        found.append(gradients(each) | {str(i): x.grad for i, x in enumerate(inputs)})
    assert_match(*found)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("budget", [None, "min"])
def test_all_shapes_take_what_the_largest_does(device, budget):
    model = mlp()
    options = {"target": device, "budget": budget, "threads": 1}
    largest = berth.plan(model, rows(4096), **options)
    memory = berth.plan(model, rows(16), shapes=[rows(4096), rows(3000)], evaluate=True, **options)
    assert memory.total_bytes == largest.total_bytes
    assert memory.entries["train"].step_bytes < memory.entries["train_1"].step_bytes


def test_only_the_shapes_that_need_to_give_way_to_the_budget():
    layers = nn.Sequential(*(x for _ in range(8) for x in (nn.Linear(64, 64), nn.BatchNorm1d(64))))
    model = Formula(lambda self, x: self.layers(x).square().mean(), layers=layers)
    budget = berth.plan(model, rows(4096), budget="min").total_bytes
    memory = berth.plan(model, rows(512), shapes=[rows(4096)], budget=budget)
    assert memory.total_bytes <= budget
    assert memory.entries["train"].extra_flops == 0 < memory.entries["train_1"].extra_flops
    with pytest.raises(berth.BerthError, match=rf"the best needs .* \({budget:,} bytes\)"):
        berth.plan(model, rows(512), shapes=[rows(4096)], budget=budget - 1)


def test_all_shapes_must_train_the_same_parameters():
    def loss(self, x):
        return (x * self.w + (self.extra if len(x) > 4 else 0)).square().sum()

    model = Formula(loss, w=torch.ones(64), extra=torch.ones(64))
    with pytest.raises(berth.BerthError, match="only @train_1 changes 'extra'"):
        berth.plan(model, rows(3), shapes=[rows(8)], optimizer=torch.optim.Adam(model.parameters()))


def test_accumulating_over_shapes_equals_one_joined_batch():
    layer = nn.Linear(5, 3)
    model = Formula(lambda self, x, labels: F.cross_entropy(self.layer(x), labels), layer=layer)
    eager, exact = references(model)
    x, labels = torch.randn(9, 5), torch.randint(3, (9,))
    first, second = zip(x.split(7), labels.split(7), strict=True)
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    step = berth.compile(model, first, shapes=[second], optimizer=optimizer, accumulate=2)
    step(*first)
    step(*second)
    for each in (eager, exact):
        each(x.to(each.layer.weight.dtype), labels).backward()
        torch.optim.SGD(each.parameters(), lr=1).step()
    assert_match(*(dict(each.named_parameters()) for each in (model, eager, exact)))


def test_inputs_that_move_pass_through_one_slot_for_all_shapes():
    inputs = [Binding(name, 0, n, "", "x", -1) for name, n in [("train.x", 24), ("train_1.x", 40)]]
    slots, addresses = FixedSlots(torch.device("cpu"), inputs), set()
    batches = [(name, torch.randn(n, 2)) for name, n in [("train.x", 3), ("train_1.x", 5)] * 3]
    for number, (name, x) in enumerate(batches):
        with slots.holding({name: x}, ()) as bound:
            assert torch.equal(bound[name], x)
            if number >= 2:
                addresses.add(bound[name].data_ptr())
    assert len(addresses) == 1


def test_the_driver_plans_exported_shapes(tmp_path):
    berth.export(mlp(), rows(8), tmp_path, shapes=[rows(3)])
    command = ["berth", "plan", tmp_path / "model.mlir", "--json", "--evaluate"]
    report = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert [(x["name"], x["type"]) for entry in report["entries"] for x in entry["inputs"]] == [
        ("train.input0", "f32[8, 64]"),
        ("train_1.input0", "f32[3, 64]"),
        ("evaluate.input0", "f32[8, 64]"),
        ("evaluate_1.input0", "f32[3, 64]"),
    ]
    assert report["kinds"]["input"] == 8 * 64 * 4


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"x": torch.ones(1)}, "shapes must be a list of examples like inputs, not a dict"),
        (rows(3), r"shapes\[0\]: inputs must be a tuple"),
        ([rows(3), (4, 64)], r"shapes\[1\]: it holds no tensor"),
        ([(torch.ones(3, 5),)], r"for the inputs input0: float32\[3, 5\] on cpu: .*cannot trace"),
        ([(torch.ones(3, 64, device="meta"),)], "a step runs on one device"),
    ],
)
def test_bad_shapes_are_named(shapes, message):
    with pytest.raises(berth.BerthError, match=message):
        berth.plan(mlp(), rows(8), shapes=shapes)
