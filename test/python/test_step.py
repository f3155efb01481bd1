"""A compiled step: its inputs, what it writes, and changes to the model after compiling."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import berth
from support import (
    Classifier,
    Formula,
    assert_match,
    assert_step_matches_eager,
    gradients,
    llama,
    references,
    token_batch,
    with_lora,
)


@pytest.fixture(scope="module")
def compiled():
    model = Classifier()
    return model, berth.compile(model, Classifier.batch())


@pytest.fixture
def model():
    return Classifier()


@pytest.fixture
def step(model):
    return berth.compile(model, Classifier.batch())


def test_gradients_add_up_as_with_backward(model, step):
    others = references(model)
    for compiled in (True, False, True):
        batch = Classifier.batch()
        step(*batch) if compiled else model(*batch).backward()
        for each in others:
            each(*batch).backward()
    assert_match(*map(gradients, (model, *others)))
    assert model.unused.grad is None


def test_new_weights_are_followed_however_they_arrive(model, step):
    batch = Classifier.batch()
    step(*batch)
    model.frozen.weight.mul_(2)
    model.frozen.bias.data = torch.randn(9)[1:]
    model.head.weight = nn.Parameter(torch.randn(3, 8))
    assert step(*batch).item() == pytest.approx(model(*batch).item(), rel=1e-5)


def test_inputs_need_not_be_contiguous_and_losses_stay_valid(model, step):
    tokens, labels = Classifier.batch()
    first = step(tokens.t().contiguous().t(), labels.repeat_interleave(2)[::2])
    step(*Classifier.batch())
    assert first.item() == pytest.approx(model(tokens, labels).item(), rel=1e-5)


def misaligned(tensor):
    """As a safetensors file with an odd length of header maps it."""
    memory = torch.frombuffer(bytearray(tensor.nbytes + 1), dtype=tensor.dtype, offset=1)
    return memory.view(tensor.shape).copy_(tensor.detach())


def test_tensors_need_not_be_aligned(model, step):
    batch = Classifier.batch()
    expected = model(*batch).item()
    model.head.weight.data = misaligned(model.head.weight)
    model.head.bias.grad = misaligned(torch.zeros(3))
    assert step(*map(misaligned, batch)).item() == pytest.approx(expected, rel=1e-5)


def test_the_budget_reaches_the_planner(model):
    batch = Classifier.batch()
    least = berth.plan(model, batch, budget="min").total_bytes
    assert least <= berth.plan(model, batch).total_bytes
    assert berth.compile(model, batch, budget=least).memory.total_bytes <= least
    for function in (berth.plan, berth.compile):
        with pytest.raises(berth.BerthError, match="no plan found within 100 B"):
            function(model, batch, budget=100)
    with pytest.raises(berth.BerthError, match="'plenty'"):
        berth.plan(model, batch, budget="plenty")


def test_autograd_notices_that_a_step_changed_a_weight(model):
    batch = Classifier.batch()
    step = berth.compile(model, batch, optimizer=torch.optim.SGD(model.parameters()))
    pending = model.head.weight.square().sum()
    step(*batch)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        pending.backward()


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda m: m.norm.eval(), "train/eval mode of module 'norm' changed"),
        (lambda m: setattr(m.norm, "momentum", 0.5), r"'norm\.momentum' changed from 0\.1 to 0\.5"),
        (lambda m: m.frozen.requires_grad_(), r"requires_grad of 'frozen\.weight' changed"),
        (lambda m: m.head.double(), r"'head\.weight' is float64\[3, 8\].*for float32\[3, 8\]"),
        (lambda m: setattr(m, "head", nn.Linear(8, 3)), "submodules of the model changed"),
        (lambda m: m.head.register_forward_hook(print), "hooks of module 'head' changed"),
        (lambda m: m.head.bias.register_hook(print), r"'head\.bias' has a gradient hook"),
        (lambda m: m.frozen.weight.t_(), r"memory format of 'frozen\.weight' changed"),
        (lambda m: m.frozen.bias.set_(m.norm.running_mean), "share memory"),
    ],
)
def test_other_changes_to_the_model_are_refused(model, step, change, message):
    change(model)
    with pytest.raises(berth.BerthError, match=message):
        step(*Classifier.batch())


@pytest.mark.parametrize(
    "spoil, message",
    [
        (lambda x, y: (x[:5], y), r"'input0' is int64\[5, 4\] on cpu.*for int64\[6, 4\] on cpu"),
        (lambda x, y: (x, y.int()), r"'input1' is int32\[6\]"),
        (lambda x, y: (x.to("meta"), y), "on meta"),
        (lambda x, y: (x, None), "'input1' is None"),
        (lambda x, y: (x,), r"inputs \['input0', 'input1'\], but got \['input0'\]"),
    ],
)
def test_wrong_inputs_are_named(compiled, spoil, message):
    with pytest.raises(berth.BerthError, match=message):
        compiled[1](*spoil(*Classifier.batch()))


def test_keywords_constants_nesting_and_unregistered_tensors():
    def loss(m, pair, power, a, b):
        return (m.w * pair[0][1] * m.scale + a - 2 * b).pow(power).sum()

    model = Formula(loss, w=torch.ones(3))
    model.scale = torch.tensor(2.0)
    x = torch.ones(3)
    step = berth.compile(model, {"pair": [(None, x)], "power": 2, "a": x, "b": x})
    model.scale = torch.tensor(3.0)
    assert step(b=0 * x, a=x, power=2, pair=[(None, 2 * x)]).item() == 3 * 7**2
    with pytest.raises(berth.BerthError, match=r"'power' is 3, but the step was compiled for 2"):
        step(b=x, a=x, power=3, pair=[(None, x)])


def test_only_the_attributes_that_forward_reads_must_stay():
    def loss(m):
        m.calls += 1
        return (m.w * m.scales["w"]).sum()

    model = Formula(loss, w=torch.ones(3), calls=0, epoch=0, scales={"w": 2.0})
    step, function = berth.compile(model, (), evaluate=True), berth.function(model, ())
    model.epoch += 1
    assert model() == step() == function() == 6
    model.scales["w"] = 3.0
    for run in (step, step.evaluate, function):
        with pytest.raises(berth.BerthError, match=r"'scales\['w'\]' changed from 2\.0 to 3\.0"):
            run()


def test_merging_an_adapter_is_noticed():
    model, batch = with_lora(llama()), token_batch()
    step = berth.compile(model, batch)
    model.generate(batch["input_ids"], max_new_tokens=1)
    assert step(**batch).item() == pytest.approx(model(**batch).loss.item(), rel=1e-5)
    model.merge_adapter()
    with pytest.raises(berth.BerthError, match="merged_adapters' changed"):
        step(**batch)


def test_a_stack_of_more_parts_than_a_cuda_kernel_takes(target):
    model = Formula(lambda m, x: (torch.stack([m.w * i for i in range(600)]) * x).sin().sum())
    model.w = nn.Parameter(torch.randn(3) / 600)
    assert_step_matches_eager(model, (torch.randn(600, 3),))


def test_negative_indices_wrap_only_once():
    model = Formula(lambda m, i, j: m.w[i, j].sum(), w=torch.arange(6.0).view(2, 3))
    index = torch.tensor([[0], [1], [-1], [3], [-4]])
    step = berth.compile(model, (index[0], index[0]))
    assert step(index[1], index[2]).item() == 5
    for bad in index[3:]:
        with pytest.raises(berth.BerthError, match=r"support\.py:\d+"):
            step(index[0], bad)


def test_each_batch_norm_keeps_its_own_mode():
    norms = nn.Sequential(nn.BatchNorm1d(4).requires_grad_(False), nn.BatchNorm1d(4).eval())
    norms[1].running_var.uniform_(0.5, 2)
    model = Formula(lambda m, x: m.norms(x * m.w).sin().sum(), norms=norms, w=torch.randn(5))
    assert_step_matches_eager(model, (torch.randn(3, 4, 5),))
    assert [norm.num_batches_tracked for norm in norms] == [1, 0]


def test_dropout_follows_torchs_seed_and_differs_by_step_and_site(target):
    def loss(m):
        return F.dropout(m.a, 0.25).sum() + F.dropout(m.b, 0.25).sum()

    model = Formula(loss, a=torch.ones(4000), b=torch.ones(4000))
    step = berth.compile(model, ())

    def masks():
        model.zero_grad()
        total = step().item()
        assert total == pytest.approx((model.a.grad + model.b.grad).sum().item(), rel=1e-5)
        return torch.stack([model.a.grad, model.b.grad])

    torch.manual_seed(1)
    first, second = masks(), masks()
    torch.manual_seed(1)
    assert torch.equal(masks(), first)
    assert not torch.equal(first, second)
    assert not torch.equal(first[0], first[1])
    assert first.unique().tolist() == pytest.approx([0, 4 / 3])
    assert (first == 0).float().mean().item() == pytest.approx(0.25, abs=0.03)
