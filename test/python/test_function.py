"""`berth.function`: forward and backward apart, under torch.autograd."""

import gc
import itertools

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef

import berth
from berth import BerthError
from support import Formula, assert_match, gradients, in_f64, llama, references, token_batch


class TwoLosses(nn.Module):
    """Also has a buffer that forward changes and backward reads, and results with no gradient."""

    def __init__(self):
        super().__init__()
        self.trunk = nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.GELU())
        self.classify, self.regress = nn.Linear(8, 3), nn.Linear(8, 2)
        self.teacher = nn.Linear(8, 2)
        self.register_buffer("level", torch.ones(8))

    def forward(self, x, labels, target):
        shared = self.trunk(x) * self.level.clone()
        with torch.no_grad():
            self.level.add_(0.5)
            guess = self.teacher(shared)
        logits = self.classify(shared)
        second = (self.regress(shared) + guess - target).square().sum().sqrt()
        return F.cross_entropy(logits, labels), second, {"logits": logits.detach(), "note": "ok"}


def batch():
    x, target = torch.randn(5, 6, requires_grad=True), torch.randn(5, 2, requires_grad=True)
    return x, torch.randint(3, (5,)), target


def assert_script_matches_eager(f, model, script, *batches):
    """`script` takes a model and batches, runs backward, and returns tensors to compare."""
    model.zero_grad()
    eager, exact = references(model)
    found = []
    for owner, callee in ((model, f), (eager, eager), (exact, exact)):
        copies = [
            [x.detach().clone().requires_grad_(x.requires_grad) for x in each]
            for each in (in_f64(batches) if owner is exact else batches)
        ]
        results = script(callee, *copies)
        inputs = enumerate(itertools.chain(*copies))
        found.append(
            (
                {f"result {i}": x for i, x in enumerate(results)} | dict(owner.named_buffers()),
                gradients(owner) | {f"input {i}": x.grad for i, x in inputs if x.grad is not None},
            )
        )
    for compared in zip(*found, strict=True):
        assert_match(*compared)


def test_two_losses_in_every_order(target):
    def first(f, inputs):
        loss, _, more = f(*inputs)
        (2 * loss).backward()
        assert not more["logits"].requires_grad
        assert more["note"] == "ok"
        return [loss, more["logits"]]

    def second(f, inputs):
        loss = f(*inputs)[1]
        loss.backward()
        return [loss]

    def both(f, inputs):
        one, two, _ = f(*inputs)
        (one * two).backward()
        return [one, two]

    def in_turn(f, inputs):
        one, two, _ = f(*inputs)
        one.backward(retain_graph=True)
        two.backward(retain_graph=True)
        one.backward()
        return [one, two]

    def many_forwards(f, *batches):
        losses = torch.stack([loss for inputs in batches for loss in f(*inputs)[:2]])
        losses.logsumexp(0).backward()
        return [losses]

    def only_an_input(f, inputs):
        f(*inputs)[0].backward(inputs=inputs[:1])
        return torch.autograd.grad(f(*inputs)[1], inputs[2])

    def between_eager_ops(f, inputs):
        x, labels, goal = inputs
        one, two, _ = f(x.t().contiguous().t().tanh(), labels, goal[:1].expand(5, 2))
        (one + two).backward()
        return [one, two]

    model = TwoLosses()
    f = berth.function(model, batch())
    for script in (first, second, both, in_turn, only_an_input, between_eager_ops):
        assert_script_matches_eager(f, model, script, batch())
    assert_script_matches_eager(f, model, many_forwards, batch(), batch(), batch())


class Ladder(nn.Module):
    """Three results in a chain, and two beside it. The last has no finite derivative."""

    def __init__(self):
        super().__init__()
        self.rungs = nn.ModuleList(nn.Linear(4, 4) for _ in range(5))

    def forward(self, x):
        chain = [x]
        for rung in self.rungs[:3]:
            chain.append(rung(chain[-1]).tanh())
        return [*chain[1:], self.rungs[3](x).sin(), (self.rungs[4](chain[1]) * 0).sqrt()]


def test_every_subset_of_many_outputs(target):
    model, x = Ladder(), torch.randn(3, 4, requires_grad=True)
    f = berth.function(model, (x,))
    assert len(f.memory.entries) == 1 + 1 + 5
    for size in range(1, 5):
        for chosen in itertools.combinations(range(4), size):

            def script(f, inputs, chosen=chosen):
                outputs = f(*inputs)
                sum(outputs[i].square().sum() for i in chosen).backward()
                return outputs

            assert_script_matches_eager(f, model, script, (x,))


def test_each_forward_keeps_its_own_dropout_mask(target):
    model = Formula(lambda self, x: F.dropout(x * self.w, 0.5), w=torch.full((512,), 3.0))
    xs = [torch.ones(512, requires_grad=True) for _ in range(2)]
    f = berth.function(model, (xs[0],))
    assert f.memory.saved_bytes <= 256
    outputs = [f(x) for x in xs]
    assert not torch.equal(*outputs)
    sum(outputs).sum().backward()
    for x, output in zip(xs, outputs, strict=True):
        assert torch.equal(x.grad, output)
    assert torch.equal(model.w.grad, sum(outputs) / 3)


class TwoHeads(nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        layers = (nn.Sequential(nn.Linear(16, 16), nn.Tanh(), nn.Dropout(dropout)) for _ in "abc")
        self.trunk = nn.Sequential(*layers)
        self.classify, self.regress = nn.Linear(16, 40), nn.Linear(16, 2)

    def forward(self, x, labels):
        shared = self.trunk(x)
        return F.cross_entropy(self.classify(shared), labels), self.regress(shared)

    @staticmethod
    def batch():
        return torch.randn(1021, 16, requires_grad=True), torch.randint(40, (1021,))

    @staticmethod
    def script(f, first, second):
        (one, two), (three, four) = f(*first), f(*second)
        one.backward(retain_graph=True)
        two.square().mean().backward()
        (three * four.sum()).backward()
        return [one, two, three, four]


def test_a_budget_shrinks_the_block_and_every_backward(target):
    model = TwoHeads()
    f = berth.function(model, model.batch(), budget="min", threads=1)
    assert f.memory.saved_bytes < 4 * 1021 * 16
    assert f.memory.extra_flops > 0
    assert_script_matches_eager(f, model, model.script, model.batch(), model.batch())


def test_a_backward_that_redoes_forward_draws_the_same_masks():
    model, batches = TwoHeads(dropout=0.3), [TwoHeads.batch(), TwoHeads.batch()]
    roomy, tight = (berth.function(model, batches[0], budget=b, threads=1) for b in (None, "min"))
    assert tight.memory.total_bytes < roomy.memory.total_bytes
    found = []
    for f in (tight, roomy):
        torch.manual_seed(1)
        model.zero_grad()
        model.script(f, *batches)
        found.append(gradients(model))
    assert_match(found[0], found[1], found[1])


def test_a_hugging_face_model_returns_its_own_output():
    def script(f, inputs):
        output = f(input_ids=inputs[0], labels=inputs[1])
        output.loss.backward(retain_graph=True)
        output.logits[:, -1].logsumexp(-1).mean().backward()
        return [output.loss, output.logits]

    model, inputs = llama(), token_batch()
    assert_script_matches_eager(berth.function(model, inputs), model, script, [*inputs.values()])


def test_outputs_that_are_inputs_weights_or_empty():
    def script(f, inputs):
        same, again, weight, empty, count = f(*inputs)
        assert empty.shape == (0,)
        (same.square().sum() + again.sum() + (weight * count).sum() + empty.sum()).backward()
        return [same, weight, count]

    model = Formula(lambda self, x: (x, x, self.w, x[:0], (x > 0).sum()), w=torch.randn(2))
    x = torch.randn(3, requires_grad=True)
    assert_script_matches_eager(berth.function(model, (x,)), model, script, (x,))


@pytest.fixture(scope="module")
def compiled():
    model = TwoLosses()
    return model, berth.function(model, batch())


@pytest.fixture
def f(compiled):
    compiled[0].zero_grad()
    return compiled[1]


@pytest.fixture
def model(compiled):
    return compiled[0]


def block_of(output):
    return output.grad_fn.saved_tensors[0]


def test_backward_leaves_the_block_as_it_is(f):
    one, two, _ = f(*batch())
    before = block_of(one).clone()
    assert before.nbytes == f.memory.saved_bytes > 0
    for loss in (one, two, one + two):
        loss.backward(retain_graph=True)
        assert torch.equal(block_of(one), before)


def test_the_block_and_the_inputs_are_freed_with_the_last_output_or_by_backward(f):
    def run():
        x, labels, target = batch()
        one, two, _ = f(x.detach(), labels, target)
        return one, two, [StorageWeakRef(each.untyped_storage()) for each in (block_of(one), x)]

    gc.disable()  # Nothing may wait for the collector.
    try:
        one, two, storages = run()
        del one
        assert not any(storage.expired() for storage in storages)
        del two
        assert all(storage.expired() for storage in storages)

        one, two, storages = run()
        one.backward()
        assert all(storage.expired() for storage in storages)
    finally:
        gc.enable()
    with pytest.raises(BerthError, match=r"released the block.*retain_graph=True"):
        two.backward()


def test_one_loss_does_none_of_the_others_work(f):
    flops = {name: entry.flops for name, entry in f.memory.entries.items()}
    whole = flops["function.backward"]
    assert flops["function.backward.output0"] == whole - 2 * (2 * 5 * 8 * 2)
    assert flops["function.backward.output1"] == whole - 2 * (2 * 5 * 8 * 3)
    assert f.memory.flops == flops["function.forward"] + whole


@pytest.mark.filterwarnings("ignore:grad and param do not obey")
def test_gradients_go_straight_into_grad_unless_someone_wants_to_see_them(f, model):
    weight = model.classify.weight
    loss = f(*batch())[0]
    (expected,) = torch.autograd.grad(loss, weight, retain_graph=True)
    assert not gradients(model)

    handed = []
    node = torch.autograd.graph.get_gradient_edge(weight).node
    with node.register_prehook(handed.extend):
        loss.backward(retain_graph=True)
    assert handed == [None]
    assert torch.equal(weight.grad, expected)

    with weight.register_hook(lambda gradient: 2 * gradient):
        loss.backward(retain_graph=True)
    torch.testing.assert_close(weight.grad, 3 * expected)

    weight.grad = expected.t().contiguous().t()
    loss.backward()
    torch.testing.assert_close(weight.grad, 2 * expected)


def test_the_block_can_be_moved_by_saved_tensor_hooks(f, model):
    def script(f, inputs):
        with torch.autograd.graph.saved_tensors_hooks(torch.clone, torch.clone):
            one, two, _ = f(*inputs)
        (one + two).backward()
        return [one, two]

    assert_script_matches_eager(f, model, script, batch())


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_without_gradients_nothing_is_kept(f, mode):
    with mode():
        assert f(*batch())[0].grad_fn is None


def test_what_backward_reads_may_not_change_before_it(f, model):
    x, labels, target = batch()
    one, two, _ = f(x, labels, target)
    with torch.no_grad():
        model.classify.weight.mul_(1)
    two.backward(retain_graph=True)
    with pytest.raises(BerthError, match=r"'classify\.weight' was changed in place after forward"):
        one.backward()

    one = f(x, labels, target)[0]
    with torch.no_grad():
        x.mul_(1)
    with pytest.raises(BerthError, match=r"an input .* was changed in place"):
        one.backward()


def test_a_forward_that_fails_leaves_earlier_ones_usable(f, model):
    def script(callee, inputs):
        loss = callee(*inputs)[0]
        if callee is f:
            with pytest.raises(BerthError, match="index 7"):
                f(inputs[0], torch.full((5,), 7), inputs[2])
        loss.backward()
        return [loss]

    assert_script_matches_eager(f, model, script, batch())


def test_a_second_derivative_is_refused(f):
    inputs = batch()
    with pytest.raises(BerthError, match="no second derivative"):
        torch.autograd.grad(f(*inputs)[0], inputs[0], create_graph=True)


def test_what_cannot_be_compiled_or_called_is_named():
    x = torch.ones(2, requires_grad=True)
    with pytest.raises(BerthError, match="must return tensors"):
        berth.function(Formula(lambda _, x: [x.dim()]), (x,))
    with pytest.raises(BerthError, match="no plan found within"):
        berth.function(TwoLosses(), batch(), budget=64)

    f = berth.function(Formula(lambda _, x: x + 1), (x.detach(),))
    assert not f(x.detach()).requires_grad
    with pytest.raises(BerthError, match="'input0' requires a gradient, but its example did not"):
        f(x)
