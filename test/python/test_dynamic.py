"""One plan for every size up to the example's."""

import copy
import itertools
import subprocess

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import berth
import supported
import varying_cases
from berth import BerthError
from opinfo import ENTRIES, importable_cases
from support import (
    VOCABULARY,
    Formula,
    assert_step_matches_eager,
    gpt2,
    llama,
    with_lora,
)


@pytest.fixture(autouse=True)
def poisoned(monkeypatch):
    monkeypatch.setenv("BERTH_POISON_ARENA", "1")


def assert_matches_at(model, batches, **options):
    return assert_step_matches_eager(model, *batches, dynamic=True, **options)


def tokens(rows, length, *, masked=True):
    ids = torch.randint(1, VOCABULARY, (rows, length))
    if not masked:
        return {"input_ids": ids, "labels": ids}
    mask = (torch.arange(length) < torch.randint(2, max(length, 2) + 1, (rows, 1))).long()
    return {"input_ids": ids, "attention_mask": mask, "labels": ids.masked_fill(mask == 0, -100)}


def scaled(function):
    """A model of one parameter, by which it multiplies its first input."""
    return Formula(lambda self, x, *rest: function(x * self.w, *rest), w=torch.tensor(1.5))


def inputs_of(*shapes):
    return [tuple(torch.randn(shape) for shape in each) for each in shapes]


@pytest.mark.parametrize("budget", [None, "min"])
def test_a_language_model_at_many_sizes(target, budget):
    batches = [tokens(*shape) for shape in [(4, 32), (4, 27), (1, 32), (3, 2), (2, 19)]]
    assert_matches_at(with_lora(llama()), batches, budget=budget)


@pytest.mark.parametrize("skips_rows", [False, True])
def test_pieces_take_more_samples_when_they_are_short(target, skips_rows, monkeypatch):
    if skips_rows:
        monkeypatch.setenv("BERTH_SKIP_ALL_ROWS", "1")
    batches = [tokens(*x) for x in [(7, 96), (7, 49), (7, 48), (6, 32), (7, 13), (7, 2), (1, 20)]]
    model = llama()
    whole = berth.plan(model, batches[0], dynamic=True, budget="1GiB", target=target)
    budget = whole.persistent_bytes + whole.step_bytes // 3
    step = assert_matches_at(model, batches, budget=budget)
    assert "or in fewer if its samples are short" in step.memory._ask()
    assert step.memory.total_bytes <= budget


def test_a_last_batch_of_one_sample(target):
    """With neither a mask nor a cache, transformers has a branch for it."""
    model = llama()
    model.config.use_cache = False
    assert_matches_at(model, [tokens(*x, masked=False) for x in [(3, 16), (1, 9), (2, 5), (1, 16)]])


def test_a_branch_for_one_sample():
    model = scaled(lambda x: (x - x.mean(0) if len(x) > 1 else x).square().sum())
    assert_matches_at(model, inputs_of([(4, 3)], [(1, 2)], [(2, 3)]))


def test_a_branch_decides_no_shortcut_of_pytorchs():
    def formula(x):
        x = x if x.shape[1] == 1 else x.clone()
        return x.T[:, 1:].contiguous().view(-1).square().sum()

    assert_matches_at(scaled(formula), inputs_of([(4, 3)], [(3, 1)]))


def test_one_token_and_no_mask():
    model = Formula(lambda self, ids: self.lm(ids).logits.square().mean(), lm=gpt2())
    shapes = [(3, 32), (1, 1), (2, 9), (3, 1)]
    assert_matches_at(model, [(torch.randint(VOCABULARY, shape),) for shape in shapes])


def test_lengths_that_are_equal_in_the_example_stay_independent():
    from transformers import T5Config, T5ForConditionalGeneration

    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 1, "num_heads": 2}
    config = T5Config(vocab_size=VOCABULARY, dropout_rate=0.0, decoder_start_token_id=0, **sizes)

    def batch(rows, source, target):
        return tokens(rows, source) | {"labels": tokens(rows, target)["input_ids"]}

    batches = [batch(3, 12, 12), batch(2, 12, 5), batch(3, 4, 11), batch(1, 2, 1)]
    assert_matches_at(T5ForConditionalGeneration(config), batches, budget="min")


@pytest.mark.parametrize("budget", [None, "min"])
def test_images_and_batch_norm(target, budget):
    layers = nn.Sequential(
        *(nn.Conv2d(3, 4, 3, stride=2, padding=1), nn.BatchNorm2d(4), nn.ReLU()),
        *(nn.MaxPool2d(3, 2, 1), nn.Conv2d(4, 4, 3, padding=1), nn.AdaptiveAvgPool2d(2)),
        *(nn.Flatten(), nn.Linear(16, 5)),
    )
    model = Formula(lambda self, x, y: F.cross_entropy(self.layers(x), y), layers=layers)
    shapes = [(4, 3, 20, 24), (3, 3, 17, 9), (1, 3, 20, 24), (2, 3, 1, 6)]
    batches = [(torch.randn(shape), torch.randint(5, shape[:1])) for shape in shapes]
    assert_matches_at(model, batches, budget=budget)


FORMULAS = {
    "len": lambda x: x.sum() / len(x) + x.sum() * torch.tensor(x.numel()).rsqrt(),
    "size as a number": lambda x: x.sum() / x.numel() + x.square().mean() * x.shape[1] ** -0.5,
    "isinstance": lambda x: x.sum() * (2 if isinstance(x.shape[0], int) else 3),
    "shifted": lambda x: (x[:, 1:] * x[:, :-1]).sum() + x[:, -1].sum(),
    "cut at the bound": lambda x: x[:, :7].square().sum(),
    "every other": lambda x: x[:, ::2].sin().sum() + x[:, 1::3].cos().sum(),
    "square": lambda x: (x @ x.T).softmax(1).diagonal().sum() + (x.T @ x).tril().mean(),
    "variance": lambda x: x.var(1, correction=0).sum() + F.pad(x, (0, 1)).std(1).sum(),
    "positions": lambda x: (x.cumsum(1).flip(1) * torch.arange(x.size(1))).sum(),
    "joined": lambda x: torch.cat([x, x.exp(), x[:, :1]], 1).logsumexp(1).sum(),
    "sorted": lambda x: (x.sort(1).values * torch.arange(x.size(1))).sum(),
    "rolled": lambda x: (x.roll(2, 0) * x.roll(-3, 1)).sum(),
    "squeezed": lambda x: x.square().squeeze().mean(0).sin().sum(),
    "a branch that changes nothing": lambda x: x.sum() * (1.0 if x.shape[0] > 2 else 1),
}


def test_formulas_of_sizes():
    model = scaled(lambda x: sum(formula(x) for formula in FORMULAS.values()))
    assert_matches_at(model, inputs_of([(5, 7)], [(3, 4)], [(1, 6)], [(2, 1)], [(1, 1)]))


def test_attention_on_inputs():
    model = scaled(lambda *three: F.scaled_dot_product_attention(*three).square().sum())
    larger, smaller = [(2, 5, 4), (2, 7, 4), (2, 7, 3)], [(1, 3, 4), (1, 2, 4), (1, 2, 3)]
    assert_matches_at(model, inputs_of(larger, smaller))


def test_halves_of_a_batch():
    model = scaled(lambda x: torch.sub(*x.chunk(2)).square().sum())
    assert_matches_at(model, inputs_of([(8, 3)], [(2, 2)], [(6, 1)]))


def test_sizes_that_follow_from_each_other():
    model = scaled(lambda x, y, z: (x.view(len(x), -1, 2).sum(2) * y[:, 1:]).flatten() @ z)
    shapes = [(4, 12), (4, 7), (24,)], [(3, 4), (3, 3), (6,)], [(1, 2), (1, 2), (1,)]
    step = assert_matches_at(model, inputs_of(*shapes))
    with pytest.raises(BerthError, match=r"size 5 along axis 1.* needs 2, 4 and so on"):
        step(*inputs_of([(3, 5), (3, 3), (6,)])[0])
    with pytest.raises(BerthError, match=r"'input1' has the size 2 along axis 0.* needs 3, which"):
        step(*inputs_of([(3, 4), (2, 3), (6,)])[0])


@pytest.mark.parametrize(
    ("formula", "shape", "message"),
    [
        (lambda x: x.sum(), (6, 7), "size 6 along axis 0, but the step was compiled for at most 5"),
        (lambda x: x.sum(), (0, 7), "empty along axis 0"),
        (lambda x: x.sum(), (7,), r"is float32\[7\] on cpu, but"),
        (lambda x: (x @ torch.ones(7)).sum(), (5, 6), r"test_dynamic.py:\d+: .* needs 7"),
        (lambda x: sum(row.max() for row in x), (4, 7), r"test_dynamic.py:\d+: .* needs 5"),
        (lambda x: x[:, 3].sum(), (5, 3), r"test_dynamic.py:\d+: .* needs 4 or more"),
        (lambda x: x.sum() * {5: 2.0}.get(len(x), 3.0), (4, 7), "needs 5"),
        (lambda x: x.sum() if len(x) > 2 else x.mean(), (2, 7), "unless input0.dim0 > 2"),
    ],
)
def test_a_call_outside_the_plan_changes_nothing(formula, shape, message):
    model = scaled(formula)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    step = berth.compile(model, (torch.ones(5, 7),), dynamic=True, optimizer=optimizer)
    for _ in range(2):
        with pytest.raises(BerthError, match=message):
            step(torch.ones(shape))
    assert model.w == 1.5
    assert step(torch.ones(5, 7)) == formula(torch.full((5, 7), 1.5))


def test_shapes_gives_more_bounds():
    model = scaled(lambda x: x.sum() if len(x) > 2 else x.mean())
    others = inputs_of([(2, 20)], [(9, 3)])
    batches = inputs_of([(5, 7)], [(2, 7)], [(1, 13)], [(7, 2)], [(3, 3)])
    step = assert_matches_at(model, batches, shapes=others)
    assert list(step.memory.entries) == ["train", "train_1", "train_2"]


def test_what_forward_keeps_has_the_sizes_of_the_call(recwarn):
    def forward(self, x):
        self.last = (x * self.w).detach()
        return (x * self.w).sum()

    model = Formula(forward, w=torch.tensor(2.0))
    step = berth.compile(model, (torch.ones(20, 3),), dynamic=True)
    for rows in range(20, 0, -1):
        step(torch.ones(rows, 3))
        assert torch.equal(model.last, torch.full((rows, 3), 2.0))
    assert not recwarn.list


@pytest.mark.parametrize("keep", [lambda x: len(x), lambda x: torch.arange(len(x))])
def test_a_size_that_forward_remembers_is_fixed(keep):
    def forward(self, x):
        self.first = self.__dict__.get("first", keep(x))
        return (x.T * self.w * self.first).sum()

    model = Formula(forward, w=torch.tensor(2.0))
    step = assert_matches_at(model, inputs_of([(4, 3)], [(4, 2)]))
    with pytest.raises(BerthError, match="needs 4"):
        step(torch.ones(1, 3))


def test_accumulation_evaluation_and_dropout(target):
    model, batches = gpt2(), [tokens(*shape) for shape in [(3, 16), (2, 5), (1, 11), (3, 9)]]
    eager = copy.deepcopy(model)
    optimizers = [torch.optim.SGD(each.parameters(), 0.5) for each in (model, eager)]
    options = {"accumulate": 2, "evaluate": True, "budget": "min"}
    step = berth.compile(model, batches[0], dynamic=True, optimizer=optimizers[0], **options)
    for pair in batches[:2], batches[2:]:
        count = sum((batch["labels"][:, 1:] != -100).sum() for batch in pair)
        for batch in pair:
            step(**batch)
            eager(**batch, num_items_in_batch=count).loss.backward()
        optimizers[1].step()
        optimizers[1].zero_grad()
    torch.testing.assert_close(model.state_dict(), eager.state_dict())
    torch.testing.assert_close(step.evaluate(**batches[1]), eager(**batches[1]).loss.detach())


@pytest.mark.parametrize("budget", [None, "min"])
def test_dropout_is_the_same_in_backward(target, budget):
    model = Formula(lambda self, x: F.dropout(x * self.w, 0.25).sum(), w=torch.ones(64))
    step = berth.compile(model, (torch.ones(9, 33, 64),), dynamic=True, budget=budget)
    for shape in (9, 33), (4, 21):
        model.w.grad = None
        loss = step(torch.ones(*shape, 64))
        torch.testing.assert_close(loss, model.w.grad.sum())
        assert loss / (shape[0] * shape[1] * 64) == pytest.approx(1, abs=0.03)


def test_a_function_keeps_each_call_at_its_sizes(target):
    model = nn.Sequential(nn.Linear(6, 8), nn.GELU(), nn.Linear(8, 2))
    eager = copy.deepcopy(model)
    function = berth.function(model, (torch.randn(5, 9, 6, requires_grad=True),), dynamic=True)
    inputs = [torch.randn(shape, requires_grad=True) for shape in [(2, 9, 6), (5, 1, 6), (3, 4, 6)]]
    found = []
    for run, owner in (function, model), (eager, eager):
        outputs = list(map(run, inputs))
        loss = sum(output.square().sum() for output in outputs)
        found.append([outputs, torch.autograd.grad(loss, [*inputs, *owner.parameters()])])
    torch.testing.assert_close(*found)


def test_a_plan_for_all_sizes_is_as_small_as_one_for_the_bound():
    model, batch = with_lora(llama()), tokens(8, 256)
    for budget in None, "min":
        static, dynamic = (
            berth.plan(model, batch, budget=budget, dynamic=x) for x in (False, True)
        )
        assert dynamic.step_bytes <= 1.1 * static.step_bytes


def test_an_exported_model_has_the_ranges_that_its_branches_need(tmp_path):
    model = scaled(lambda x: x.sum() if x.shape[1] > 2 else x.mean())
    berth.export(model, (torch.ones(5, 7),), tmp_path, dynamic=True)
    text = (tmp_path / "model.mlir").read_text()
    assert "!bounded.tensor<input0.dim0[5] x input0.dim1[3, 7] x f32>" in text
    subprocess.run(["berth", "plan", tmp_path / "model.mlir"], check=True, capture_output=True)


def assigned(x, mask):
    y = x.clone()
    y[mask] = x[mask].square()
    y[~mask] = x[0] * 2
    return y.sin().sum()


MASKED = {
    "rows": lambda x, mask: x[mask].square().sum(),
    "elements": lambda x, mask: x[x > 0.5].sum() / (1 + len(x[x > 0.5])),
    "a later axis": lambda x, mask: x.T[:, mask].sin().sum(),
    "masked_select": lambda x, mask: x.masked_select(mask[:, None]).exp().sum(),
    "masked_scatter": lambda x, mask: x.masked_scatter(mask[:, None], x[mask].cos()).square().sum(),
    "nonzero": lambda x, mask: (x > 0).nonzero().sum() * x[mask.nonzero()[:, 0]].sum(),
    "where": lambda x, mask: x[torch.where(x < 0)].square().sum(),
    "two equal masks": lambda x, mask: (x[mask & mask] * x[mask | mask].tanh()).sum(),
    "labels": lambda x, mask: F.cross_entropy(x[mask], (x > 0).sum(1)[mask] % 3, reduction="sum"),
    "assigned": assigned,
}


@pytest.mark.parametrize("budget", [None, "min"])
def test_sizes_that_the_step_computes(target, budget):
    model = scaled(lambda x, mask: sum(formula(x, mask) for formula in MASKED.values()))
    masks = [torch.rand(9) < 0.5, torch.zeros(9), torch.ones(9), torch.eye(4)[2], torch.ones(1)]
    assert_matches_at(model, [(torch.randn(len(x), 3), x.bool()) for x in masks], budget=budget)


def test_a_computed_size_needs_no_dynamic_input():
    model = scaled(lambda x, mask: x[mask].mean())
    step = berth.compile(model, (torch.ones(4), torch.ones(4, dtype=torch.bool)))
    assert step(torch.arange(4.0), torch.tensor([False, True, False, True])) == 3
    assert step(torch.arange(4.0), torch.zeros(4, dtype=torch.bool)).isnan()


def test_counts_that_must_agree_are_checked():
    model = scaled(lambda x, first, second: (x[first] * x[second]).sum())
    step = berth.compile(model, (torch.ones(4), *torch.ones(2, 4, dtype=torch.bool)))
    with pytest.raises(BerthError, match=r"support\.py:\d+.*count of a mask"):
        step(torch.ones(4), torch.arange(4) < 2, torch.arange(4) < 3)
    assert model.w.grad is None or model.w.grad == 0


def test_a_result_cannot_have_a_computed_size():
    with pytest.raises(BerthError, match="whose size is data"):
        berth.function(scaled(lambda x: x[x > 0]), (torch.ones(4),))


BY_SIZES = ["cross", "cummax", "grid_sampler_2d", "slice_scatter", "nn.functional.conv2d"]
BY_SIZES += ["nn.functional.pad.replicate_negative"]
HAVE_COMPUTED_SIZES = {"argwhere", "masked_select", "nonzero"}
# With fewer classes its labels are out of range, which eager does not notice.
UNCHECKED_IN_EAGER = {"nn.functional.ctc_loss"}


@pytest.mark.filterwarnings("ignore")
def test_operators_at_smaller_sizes(request):
    """Some functions, or with `--samples=all` each."""
    names = [name for name in supported.names() if name in ENTRIES]
    names = names if request.config.getoption("samples") == "all" else names[::40] + BY_SIZES
    names = [name for name in names if name not in HAVE_COMPUTED_SIZES | UNCHECKED_IN_EAGER]
    cases = (case for name in names for case in itertools.islice(importable_cases(name), 1))
    found = varying_cases.failures(cases)
    assert not found, "\n".join(found)
