"""A save loses nothing, and a load takes nothing that it should leave."""

import copy
import subprocess

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import nn
from torch.optim import Adam, AdamW

import berth

BATCH = torch.linspace(-1, 1, 24).view(6, 4), torch.arange(6) % 3


class Net(nn.Module):
    """Has a head that forward does not use, and state of kinds that no program has."""

    def __init__(self):
        super().__init__()
        self.body, self.head, self.other = nn.Linear(4, 8), nn.Linear(8, 3), nn.Linear(8, 3)
        self.rates = nn.Buffer(torch.ones(8), persistent=False)
        self.flags = nn.Buffer(torch.randint(255, (5,), dtype=torch.int16))
        self.phases = nn.Buffer(torch.randn(2, dtype=torch.complex128))
        self.notes = {"best": torch.rand(()).item(), "history": [torch.randn(2)]}

    def forward(self, x, y):
        return F.cross_entropy(self.head(self.body(x) * self.rates), y)

    def get_extra_state(self):
        return self.notes

    def set_extra_state(self, state):
        self.notes = state


def compiled(model, kind=AdamW):
    optimizer = kind([p for p in model.parameters() if p.requires_grad], lr=0.1)
    return berth.compile(model, BATCH, optimizer=optimizer, threads=1)


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


class Run:
    def __init__(self):
        self.model, self.outside = Net(), nn.Parameter(torch.randn(2))
        groups = [{"params": x.parameters()} for x in self.model.children()]
        self.optimizer = AdamW([*groups, {"params": [self.outside]}])
        self.step = berth.compile(self.model, BATCH, optimizer=self.optimizer, threads=1)

    def train_the_rest_in_eager(self):
        (self.model.other.weight.sum() + self.outside.sum()).backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

    def state(self):
        return copy.deepcopy([self.model.state_dict(), self.optimizer.state_dict(), self.outside])


def test_all_state_of_any_type_comes_back(target, path):
    first, second = Run(), Run()
    before = first.state()
    first.step.save(early := path.with_name("early"))
    first.train_the_rest_in_eager()
    first.step(*BATCH)
    first.optimizer.param_groups[2].update(lr=0.5, initial_lr=0.7)
    first.optimizer.state[first.model.head.bias]["average"] = torch.randn(3)
    first.step.save(path)
    second.step.load(path)
    assert_same(second.state(), first.state())
    assert load_file(path)["flags"].dtype == torch.int16

    second.step.load(early)
    assert_same(second.state()[0], before[0])
    assert not second.optimizer.state


def test_the_driver_carries_state_that_it_does_not_use(tmp_path, path):
    first, second = Run(), Run()
    first.train_the_rest_in_eager()
    first.step.save(path)
    berth.export(first.model, BATCH, tmp_path, optimizer=first.optimizer)
    files = ["model.mlir", "--weights=weights.safetensors", "--data=inputs.safetensors"]
    command = ["berth", "train", *files, f"--resume={path}", "--save=later", "--steps=2"]
    subprocess.run(command, check=True, cwd=tmp_path)
    second.step.load(tmp_path / "later")
    assert_same(second.model.notes, first.model.notes)
    assert_same(*(x.optimizer.state[x.model.other.weight] for x in (second, first)))


def test_the_base_models_file_is_not_replaced(path):
    model = Net()
    model.body.requires_grad_(False)
    save_file(dict(Net().named_parameters()), path)
    step, before = compiled(model), path.read_bytes()
    step.load(path)
    with pytest.raises(berth.BerthError, match=r"saving would lose 'body\."):
        step.save(path)
    assert path.read_bytes() == before
    step.save(small := path.with_name("small"))
    assert "body.weight" not in load_file(small)


def test_what_was_trained_and_then_frozen_is_saved(path):
    model = Net()
    compiled(model)(*BATCH)
    for _ in ("after training", "after resuming"):
        model.body.requires_grad_(False)
        compiled(model).save(path)
        trained, model = model, Net()
        model.body.requires_grad_(False)
        compiled(model).load(path)
        assert_same(model.state_dict(), trained.state_dict())
        path.unlink()


def test_nans_do_not_replace_a_good_checkpoint(path):
    step = compiled(Net())
    step.save(path)
    before = path.read_bytes()
    step(BATCH[0] * torch.nan, BATCH[1])
    with pytest.raises(berth.BerthError, match="holds NaN"):
        step.save(path)
    assert path.read_bytes() == before


def test_another_rule_other_state_and_damage_are_refused_before_anything_changes(path):
    compiled(Net()).save(path)
    model = Net()

    def refuses(step, message, **options):
        before = copy.deepcopy(model.state_dict())
        with pytest.raises(berth.BerthError, match=message):
            step.load(path, **options)
        assert_same(model.state_dict(), before)

    refuses(compiled(model, Adam), "the optimizer 'adamw', and this run has 'adam'")
    step, flags = compiled(model), model.flags
    model.flags = flags[:2]
    refuses(step, r"holds 'flags' as torch\.int16 \[5\]")
    model.flags = flags
    damaged = bytearray(path.read_bytes())
    damaged[damaged.index(load_file(path)["head.bias"].numpy().tobytes())] ^= 1
    path.write_bytes(damaged)
    for options in ({}, {"weights_only": True}):
        refuses(step, r"checksum of 'head\.bias'", **options)


def test_one_element_of_a_large_frozen_weight_shows(path):
    model = Net()
    model.table = nn.Parameter(torch.zeros(10_000), requires_grad=False)
    step = compiled(model)
    step.save(path)
    model.table.data[333] = 1
    with pytest.raises(berth.BerthError, match="other frozen weights: its 'table'"):
        step.load(path)


def test_weights_alone_are_what_load_state_dict_takes(path):
    saved, model = Net(), Net()
    compiled(saved).save(path)
    model.rates = torch.full([1], 0.5)
    compiled(model).load(path, weights_only=True)
    assert_same(model.state_dict(), saved.state_dict())
    assert model.rates == 0.5
