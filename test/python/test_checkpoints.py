"""`step.save` and `step.load`, and the driver's use of the same files."""

import copy
import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import nn
from torch.optim import SGD, AdamW

import berth
from support import call, llama, token_batch

OPTIMIZERS = {
    "adamw": partial(AdamW, lr=0.05),
    "momentum": partial(SGD, lr=0.1, momentum=0.8, dampening=0.3),
    "sgd": partial(SGD, lr=0.1),
    "none": lambda groups: None,
}


class Tied(nn.Module):
    """Has a tie, dropout, a buffer that changes, a frozen layer and a weight that is not used."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(11, 8)
        self.norm = nn.BatchNorm1d(8)
        self.dropout = nn.Dropout(0.3)
        self.frozen = nn.Linear(8, 8).requires_grad_(False)
        self.head = nn.Linear(8, 11)
        self.head.weight = self.embed.weight
        self.unused = nn.Parameter(torch.randn(2))

    def forward(self, tokens):
        hidden = self.frozen(self.dropout(self.norm(self.embed(tokens)))).tanh()
        return F.cross_entropy(self.head(hidden), tokens.roll(1))


class Run:
    """Its frozen weights are always the same; all else depends on the seed."""

    def __init__(self, optimizer="adamw", seed=0, dtype=torch.float32, **options):
        torch.manual_seed(seed)
        self.model = Tied()
        for parameter in self.model.frozen.parameters():
            parameter.data = (torch.arange(parameter.numel()) % 7 / 4 - 0.75).view_as(parameter)
        self.model.to(dtype)
        rest = [p for p in self.model.parameters() if p is not self.model.head.bias]
        groups = [{"params": rest}, {"params": [self.model.head.bias], "weight_decay": 0.2}]
        self.optimizer = OPTIMIZERS[optimizer](groups)
        self.step = berth.compile(self.model, self.batch(), optimizer=self.optimizer, **options)

    @staticmethod
    def batch():
        return (torch.randint(11, (6,)),)

    def train(self, steps):
        for _ in range(steps):
            self.step(*self.batch())
            for group in self.optimizer.param_groups if self.optimizer else ():
                group["lr"] *= 0.9
        return self

    def state(self):
        optimizer = self.optimizer.state_dict() if self.optimizer else {}
        gradients = {n: p.grad for n, p in self.model.named_parameters() if p.grad is not None}
        return copy.deepcopy([self.model.state_dict(), optimizer, gradients, torch.get_rng_state()])


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "checkpoint.safetensors"


def test_five_steps_and_five_in_a_new_process_are_ten(path):
    """The fifth leaves a group unfinished."""
    states = []
    for steps in (10, 5):
        run = Run(accumulate=2, clip_norm=9)
        run.step.clip_norm = 0.1
        states.append(run.train(steps).state())
    run.step.save(path)
    script = (
        "import sys, torch; from test_checkpoints import Run; "
        "run = Run(seed=1, accumulate=2, clip_norm=9); "
        "run.step.load(sys.argv[1]); torch.save(run.train(5).state(), sys.argv[1])"
    )
    subprocess.run([sys.executable, "-c", script, path], check=True, cwd=Path(__file__).parent)
    with path.open("rb") as file:
        assert_same(torch.load(file), states[0])


@pytest.mark.parametrize("optimizer", ["adamw", "momentum", "none"])
def test_a_loaded_step_has_the_saved_state_dicts_and_goes_on_alike(optimizer, path):
    first = Run(optimizer).train(3)
    first.step.save(path, metadata={"epoch": "2 ✓"})
    saved, expected = first.state(), first.train(2).state()

    second = Run(optimizer, seed=1)
    assert second.step.load(path) == {"epoch": "2 ✓"}
    assert_same(second.state(), saved)
    assert_same(second.train(2).state(), expected)
    assert second.model.head.weight is second.model.embed.weight


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_master_copies_are_resumed(optimizer, path):
    first = Run(optimizer, dtype=torch.bfloat16).train(3)
    first.step.save(path)
    saved, expected = first.state(), first.train(2).state()
    assert load_file(path)["embed.weight.master"].dtype == torch.float32

    second = Run(optimizer, seed=1, dtype=torch.bfloat16)
    second.step.load(path)
    assert_same(second.state(), saved)
    assert_same(second.train(2).state(), expected)


def test_a_step_can_go_back_even_to_before_it_had_state(target, path):
    run = Run()
    for _ in ("no state", "some"):
        run.step.save(path)
        saved, expected = run.state(), run.train(2).state()
        run.step.load(path)
        assert_same(run.state(), saved)
        assert_same(run.train(2).state(), expected)


def test_the_file_has_pytorchs_names_and_frozen_weights_only_if_asked(path):
    run = Run().train(1)
    run.step.save(path)
    stored = load_file(path)
    assert_same(stored["embed.weight"], run.model.embed.weight.data)
    assert_same(stored["norm.bias.exp_avg"], run.optimizer.state[run.model.norm.bias]["exp_avg"])
    assert run.model.state_dict().keys() - stored == {"head.weight", "frozen.weight", "frozen.bias"}

    run.step.save(path, frozen=True)
    other = Run(seed=1)
    other.model.frozen.weight.data.zero_()
    other.step.load(path)
    assert_same(other.model.state_dict(), run.model.state_dict())


def test_a_file_that_does_not_fit_changes_nothing(path):
    run = Run(seed=1).train(1)

    def refuses(message):
        before = run.state()
        with pytest.raises(berth.BerthError, match=message):
            run.step.load(path)
        assert_same(run.state(), before)

    refuses("No such file")
    Run("momentum").train(1).step.save(path)
    refuses("the optimizer 'momentum', and this run has 'adamw'")
    other = Run()
    other.model.frozen.bias.data[3] += 1
    other.step.save(path)
    refuses("other frozen weights: its 'frozen.bias'")
    path.write_bytes(path.read_bytes().replace(b'"berth.version":"2"', b'"berth.version":"3"'))
    refuses("version 3")
    path.write_bytes(path.read_bytes()[:-1])
    refuses("truncated")
    with pytest.raises(berth.BerthError, match="text to text"):
        run.step.save(path, metadata={"epoch": 2})
    with pytest.raises(berth.BerthError, match="is reserved"):
        run.step.save(path, metadata={"berth.driver.step": "2"})


def test_weights_alone_leave_the_optimizer_as_it_is(path):
    trained, fresh = Run().train(2), Run("momentum", seed=1)
    trained.step.save(path)
    fresh.step.load(path, weights_only=True)
    assert_same(fresh.model.state_dict(), trained.model.state_dict())
    assert not fresh.optimizer.state

    save_file({"unused": torch.ones(2), "model.head.bias": torch.ones(11)}, path)
    with pytest.raises(berth.BerthError, match=r"'model\.head\.bias', which the model lacks"):
        fresh.step.load(path)
    with pytest.warns(UserWarning, match=r"lacks \d+ of the model's \d+ trainable parameters"):
        fresh.step.load(path, ignore_extra=True)


def test_the_driver_and_python_open_each_others_checkpoints(tmp_path, path):
    """Python's next seed is in the file, so the driver's first step drops the same elements."""
    model, batch = Tied(), Run.batch()
    optimizer = AdamW(model.parameters(), lr=0.05, betas=(0.5, 0.8))
    step = berth.compile(model, batch, optimizer=optimizer, threads=1)
    berth.export(model, batch, tmp_path)
    step(*batch)
    step.save(path, metadata={"note": "kept"})
    step(*batch)
    expected = copy.deepcopy([model.state_dict(), optimizer.state_dict()])

    files = ["model.mlir", "--weights=weights.safetensors", "--data=inputs.safetensors"]
    command = ["berth", "train", *files, "--threads=1", f"--resume={path}", f"--save={path}"]
    subprocess.run(command, check=True, cwd=tmp_path)
    step(*batch)
    metadata = step.load(path)
    assert metadata == {"note": "kept"}
    assert_same([model.state_dict(), optimizer.state_dict()], expected)


def test_a_stored_checkpoint_of_version_1_opens():
    """The file was saved after `Run().train(3)`. Never write it again."""
    stored, run = Path(__file__).with_name("checkpoint-1.safetensors"), Run(seed=1)
    run.model.flags = nn.Buffer(torch.ones(3, dtype=torch.uint8))  # Version 1 left these out.
    run.step = berth.compile(run.model, run.batch(), optimizer=run.optimizer)
    assert run.step.load(stored) == {"epoch": "2"}
    assert run.optimizer.param_groups[1]["lr"] == pytest.approx(0.05 * 0.9**3)
    assert run.optimizer.state[run.model.embed.weight]["step"] == 3
    assert run.model.eval()(torch.arange(6)).item() == pytest.approx(3.791607, rel=1e-5)


def is_mapped_from(tensor, folder):
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(address, 16) for address in line.split()[0].split("-"))
        if start <= tensor.data_ptr() < end:
            return str(folder) in line
    return False


def test_hugging_faces_shards_load_and_map(tmp_path):
    pretrained, model, batch = llama(), llama(), token_batch()
    pretrained.save_pretrained(tmp_path, max_shard_size="20KB")
    index = tmp_path / "model.safetensors.index.json"
    assert len(set(json.loads(index.read_text())["weight_map"].values())) > 2
    model.requires_grad_(False).model.norm.requires_grad_(True)
    step = berth.compile(model, batch)
    for source, mmap in ((index, False), (tmp_path, True)):
        for parameter in model.parameters():
            parameter.data.zero_()
        step.load(source, mmap=mmap)
        assert_same(model.state_dict(), pretrained.state_dict())
        assert is_mapped_from(model.lm_head.weight, tmp_path) == mmap
        assert not is_mapped_from(model.model.norm.weight, tmp_path)
        torch.testing.assert_close(step(**batch), call(pretrained, batch))
