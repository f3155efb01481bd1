"""What the importer writes, and what it refuses."""

import inspect
import re
import subprocess

import pytest
import torch
from torch import nn

import berth
from support import Classifier, Formula, gpt2, token_batch


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(offset for offset, line in enumerate(lines) if text in line)


def exported(model, inputs, folder):
    berth.export(model, inputs, folder)
    subprocess.run(["berth-opt", folder / "model.mlir", "-o", folder / "parsed.mlir"], check=True)
    return (folder / "model.mlir").read_text()


def test_composites_stay_whole_and_tied_weights_are_one_parameter(tmp_path):
    ir = exported(gpt2(), token_batch(), tmp_path)
    counts = {"attention": 2, "normalize": 5, "cross_entropy": 1, "embedding": 2, "matmul": 9}
    assert {op: ir.count(f"graph.{op} ") for op in counts} == counts
    assert re.search(r'@"transformer.wte.weight" trainable .*aliases = \["lm_head.weight"\]', ir)
    assert '@"lm_head.weight"' not in ir
    assert re.findall(r'graph.name = "(\w+)"', ir) == ["input_ids", "labels"]


def test_ops_carry_their_module_and_line(tmp_path):
    ir = exported(Classifier(), Classifier.batch(), tmp_path)
    alias = re.search(r"graph\.embedding .* loc\((#\w+)\)", ir)[1]
    line = line_of(Classifier.forward, "self.embed")
    assert re.search(rf'{alias} = loc\("embed"\(".*support\.py":{line}:1\)\)', ir)


def test_names_stay_text(tmp_path):
    name = 'größe "$0" \\ %1'
    model = Formula(lambda m: m.layers[name].weight.sum(), layers=nn.ModuleDict())
    model.layers[name] = nn.Linear(2, 2)
    berth.compile(model, ())()
    assert model.layers[name].weight.grad.tolist() == [[1, 1], [1, 1]]


class Unsupported(nn.Module):
    def __init__(self):
        super().__init__()
        self.w = nn.Parameter(torch.randn(3, 3))

    def forward(self, x):
        self.w.sort()  # Nothing needs this one.
        inverse = torch.linalg.inv(self.w)
        special = inverse.lgamma()
        rows = x.unique()
        return special.sum() + rows.sum() + x.short().sum()


def test_one_error_lists_all_that_is_unsupported():
    with pytest.raises(berth.BerthError) as error:
        berth.plan(Unsupported(), (torch.ones(3),))
    _, *lines = str(error.value).splitlines()
    expected = {"linalg.inv": "linalg_inv", "lgamma": "lgamma", "unique": "unique"}
    for source, name in (expected | {"short": "int16"}).items():
        place = f"test_import.py:{line_of(Unsupported.forward, source)}"
        assert any(place in line and name in line for line in lines), (source, lines)
    assert len(lines) == 4


def branch(m, x):
    if x.sum() > 0:
        return m.w.sum()
    return -m.w.sum()


def write_weight(m, x):
    with torch.no_grad():
        m.w.mul_(2)
    return m.w.sum()


@pytest.mark.parametrize(
    "function, message",
    [
        (branch, rf"test_import\.py:{line_of(branch, 'if')}: control flow .* tensor's values"),
        (lambda m, x: m.w * x, r"scalar loss.*not a torch\.float32 tensor of shape \[3\]"),
        (lambda m, x: {"logits": m.w}, "dict without a loss"),
        (lambda m, x: m.w @ x[:2], r"test_import\.py:\d+: cannot trace the model"),
        (lambda m, x: m.w @ x.add_(1), r"aten\.add_\.Tensor in place on an input"),
        (lambda m, x: m.w.sum() ** x.sum().item(), "a number depends on a tensor"),
        (write_weight, "in place"),
        (lambda m, x: m.w.data.clamp_(0, 1) @ m.w, "in place on a parameter"),
        (lambda m, x: m.w.sum() * (m.w.grad is None), r"a parameter's \.grad"),
    ],
)
def test_models_that_cannot_be_imported(function, message):
    with pytest.raises(berth.BerthError, match=message):
        berth.plan(Formula(function, w=torch.ones(3)), (torch.ones(3),))


def test_unsupported_weights_are_named_by_type():
    with pytest.raises(berth.BerthError, match=r"the type torch\.float8_e5m2"):
        model = Formula(lambda m: m.w.float().sum(), w=torch.ones(3).to(torch.float8_e5m2))
        berth.plan(model, ())


@pytest.mark.parametrize(
    "inputs, message",
    [
        (torch.ones(3), "must be a tuple of arguments or a dict"),
        ((torch.ones(3, requires_grad=True),), "'input0' requires a gradient"),
        ((torch.ones(3, device="meta"),), "'w' is on cpu, but 'input0' is on meta"),
        ((object(),), "'input0' has the type object"),
    ],
)
def test_inputs_that_cannot_be_compiled_for(inputs, message):
    with pytest.raises(berth.BerthError, match=message):
        berth.plan(Formula(lambda m, x: m.w @ x, w=torch.ones(3)), inputs)
