"""The report and its questions from Python, and progress on a terminal."""

import dataclasses
import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

import berth
from support import VOCABULARY, Classifier, Formula, gpt2, with_lora

TRANSFORMER = Path(__file__).parents[2] / "docs/examples/transformer.mlir"


def squeezed(text):
    return " ".join(text.split())


def tokens(batch):
    ids = torch.randint(VOCABULARY, (batch, 32))
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids), "labels": ids}


@pytest.fixture(scope="module")
def lora():
    model = with_lora(gpt2(n_embd=64), fan_in_fan_out=True)
    # As many samples as heads, so that the batch cannot be found by its size.
    return model, berth.plan(model, tokens(2), threads=1)


def test_a_compiled_step_prints_its_report_and_says_why():
    model = Classifier()
    step = berth.compile(model, Classifier.batch())
    text = str(step.memory)
    for part in ("trainable weights", "The largest at the peak", "keeping every activation"):
        assert part in text
    assert "(support.py:" in text
    assert len(text.splitlines()) <= 45
    assert "a frozen weight" in step.memory.why("frozen.weight")
    assert "graph." not in json.dumps(dataclasses.asdict(step.memory))
    with pytest.raises(berth.BerthError, match="only figures"):
        step.memory.entries["train"].why("head")


def test_why_traces_a_tensor_to_the_gradient_that_needs_it(lora):
    _, memory = lora
    why = squeezed(memory.why("h.1.mlp"))
    assert "h.1.mlp.c_fc (pytorch_utils.py:" in why
    assert "leave out 'base_model.model.transformer.'" in why
    assert "on the way to the gradient of h.1.attn.c_attn.lora_" in why
    assert "h.1.mlp.c_proj.weight, which is frozen" in why
    with pytest.raises(berth.BerthError, match=r"did you mean 'h\.1\.mlp'"):
        memory.why("h.1.mpl")


def test_a_function_says_why_it_saves():
    model = nn.Sequential(nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 4))
    memory = berth.function(model, (torch.randn(16, 32),)).memory
    assert "kept, 2.0 KiB: the backward of" in memory.why("*")
    assert "keeping every activation" in str(memory)


def test_what_if_agrees_with_freezing_the_model():
    model, batch = Classifier(), Classifier.batch()
    memory = berth.plan(model, batch)
    guess = memory.what_if(freeze=["embed", "norm"])
    assert "Training these parameters saves" in str(guess)
    assert "which is frozen" in squeezed(guess.why("*"))
    model.embed.requires_grad_(False)
    model.norm.requires_grad_(False)
    assert guess == berth.plan(model, batch)
    assert guess == memory.what_if(train="head,unused")
    with pytest.raises(berth.BerthError, match="did you mean 'embed'"):
        memory.what_if(freeze="embd")


def assert_largest(batch, budget, model, inputs_for):
    """Against the model traced anew at that size, and at the next."""
    assert berth.plan(model, inputs_for(batch), budget=budget, threads=1).total_bytes <= budget
    with pytest.raises(berth.BerthError, match="no plan found"):
        berth.plan(model, inputs_for(batch + 1), budget=budget, threads=1)


def test_the_largest_batch_of_a_language_model(lora):
    model, memory = lora
    budget = berth.plan(model, tokens(3), budget="min", threads=1).total_bytes
    batch = memory.largest_batch(budget)
    assert batch >= 3
    assert_largest(batch, budget, model, tokens)


def test_the_largest_batch_where_samples_mix_and_are_not_the_first_axis():
    def loss(m, images):
        rows = m.norm(m.conv(images)).relu().flatten(2).permute(2, 0, 1)
        features = m.attention(rows, rows, rows, need_weights=False)[0].mean(0)
        return nn.functional.cross_entropy(features @ features.T, torch.arange(len(images)))

    layers = {"conv": nn.Conv2d(4, 8, 3), "norm": nn.BatchNorm2d(8)}
    model = Formula(loss, attention=nn.MultiheadAttention(8, 4), **layers)
    memory = berth.plan(model, (torch.randn(4, 4, 6, 6),), threads=1)
    budget = 2 * memory.total_bytes
    batch = memory.largest_batch(budget)
    assert_largest(batch, budget, model, lambda count: (torch.randn(count, 4, 6, 6),))


def test_each_point_of_the_curve_is_a_budget_that_fits():
    def plan(budget):
        command = ["berth", "plan", TRANSFORMER, "--threads=1", "--json", *budget]
        return json.loads(subprocess.check_output(command))

    curve = plan(["--curve"])["curve"]
    sizes, times = ([point[key] for point in curve] for key in ("total_bytes", "estimated_seconds"))
    assert len(curve) > 3
    assert sizes == sorted(set(sizes), reverse=True)
    assert times == sorted(times)
    assert sizes[-1] == plan(["--budget=min"])["total_bytes"]
    for size, time in zip(sizes[::3], times[::3], strict=True):
        assert plan([f"--budget={size}"])["estimated_seconds"] <= time


def test_the_curve_from_python(lora):
    fastest, *_, smallest = lora[1].curve()
    assert smallest.total_bytes < fastest.total_bytes
    assert smallest.estimated_seconds > fastest.estimated_seconds


def shown_on_terminal(action):
    """What `action` writes to the terminal that it is given."""
    ours, theirs = pty.openpty()
    action(theirs)
    os.close(theirs)
    shown = b""
    try:
        while more := os.read(ours, 4096):
            shown += more
    except OSError:  # Linux ends a terminal's output with an error.
        os.close(ours)
    return shown.decode()


def test_progress_shows_on_a_terminal_and_is_wiped(monkeypatch):
    def plan(*flags):
        command = ["berth", "plan", TRANSFORMER, *flags]
        return shown_on_terminal(lambda fd: subprocess.run(command, stdout=fd, stderr=fd))

    monkeypatch.setenv("TERM", "xterm")
    progress, _, report = plan().rpartition("\r\x1b[K")
    assert "berth: planning: trying way 1" in progress
    assert "\n" not in progress
    assert "in all" in report.splitlines()[0]
    assert plan("--freeze=nothing").split("error")[0].count("\r\x1b[K") == 1

    assert not subprocess.run(["berth", "plan", TRANSFORMER], capture_output=True).stderr
    monkeypatch.setenv("TERM", "dumb")
    assert "planning" not in plan()


def test_progress_of_a_build_reaches_the_terminal_of_python(monkeypatch):
    def compile_with(descriptor):
        with open(descriptor, "w", closefd=False) as stream, monkeypatch.context() as patch:
            patch.setattr(sys, "stderr", stream)
            berth.compile(Formula(lambda m: (m.w * factor).sum(), w=torch.ones(3)), ())

    factor = int.from_bytes(os.urandom(3))  # A program that no cache holds.
    monkeypatch.setenv("TERM", "xterm")
    shown = shown_on_terminal(compile_with)
    assert "berth: planning" in shown
    assert "berth: compiled 1 of" in shown
    assert shown.endswith("\r\x1b[K")
