"""bf16 models, f32 adapters over them, and mixed precision, against eager in the same precision."""

import copy
import io
import subprocess

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import nn

import berth
from support import (
    Formula,
    assert_match,
    assert_step_matches_eager,
    call,
    gpt2,
    gradients,
    in_f64,
    llama,
    references,
    token_batch,
    with_lora,
)

BF16 = torch.bfloat16


def halves(*shape):
    return torch.randn(shape).to(BF16)


def test_a_model_in_bf16_matches_eager(target):
    comparison = berth.check(gpt2().to(BF16), token_batch(padded=True))
    assert comparison


def test_f32_adapters_over_a_bf16_base_match_eager(target):
    model = with_lora(llama().to(BF16), target_modules=["q_proj", "v_proj"])
    assert {p.dtype for p in model.parameters() if p.requires_grad} == {torch.float32}
    comparison = berth.check(model, token_batch())
    assert comparison


def convolutional():
    """Nothing rounded goes into the maximum, where rounding could pick another winner."""
    layers = [nn.MaxPool2d(2), nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.Tanh()]
    layers += [nn.ConvTranspose2d(8, 4, 2), nn.AvgPool2d(2), nn.Flatten(), nn.Linear(16, 5)]
    return Formula(lambda m, x, y: F.cross_entropy(m.net(x), y), net=nn.Sequential(*layers))


def assert_matches_autocast(model, inputs, **options):
    eager, exact = references(model)
    step = berth.compile(model, inputs, precision="bf16", **options)
    with torch.autocast("cpu", BF16):
        losses = [call(step, inputs), call(eager, inputs)]
    losses.append(call(exact, in_f64(inputs)))
    for loss in losses[1:]:
        loss.backward()
    assert losses[0].item() == pytest.approx(losses[2].item(), rel=2**-8)
    assert_match(*map(gradients, (model, eager, exact)))
    return step


def test_mixed_precision_matches_autocast(target):
    model, batch = llama(), token_batch()
    step = assert_matches_autocast(model, batch, budget="min")
    assert step.memory.precision == "bf16"
    assert {p.grad.dtype for p in model.parameters()} == {torch.float32}


def test_convolutions_and_pools_take_bf16(target):
    def loss(m, x, labels):
        return m.mixed(x, labels) + m.loaded(x.to(BF16), labels)

    model = Formula(loss, mixed=convolutional(), loaded=convolutional().to(BF16))
    x, labels = torch.randn(6, 3, 8, 8), torch.randint(5, (6,))
    eager, exact = references(model)
    berth.compile(model, (x, labels), precision="bf16")(x, labels)
    with torch.autocast("cpu", BF16):
        mixed = eager.mixed(x, labels)
    (mixed + eager.loaded(x.to(BF16), labels)).backward()
    (exact.mixed(x.double(), labels) + exact.loaded(x.to(BF16).double(), labels)).backward()
    assert_match(*map(gradients, (model, eager, exact)))
    assert_match(*(dict(each.loaded.named_buffers()) for each in (model, eager, exact)))


def test_only_the_products_that_autocast_would_round_are_rounded():
    """1 + 2^-10 is not a bf16, so each buffer shows whether its product was rounded."""

    def loss(m, x):
        m.plain.copy_((x @ m.w).detach())
        m.table.copy_(x @ m.frequencies)
        with torch.autocast("cpu", BF16):
            m.asked.copy_(F.linear(x, m.w).detach())
            with torch.autocast("cpu", enabled=False):
                m.refused.copy_((x @ m.w.t()).detach())
        return m.w.sum()

    names = ["plain", "table", "asked", "refused"]
    model, x = Formula(loss, w=torch.eye(2)), torch.full((2, 2), 1 + 2**-10)
    for name in names:
        model.register_buffer(name, torch.zeros(2, 2))
    model.register_buffer("frequencies", torch.eye(2))
    for precision, expected in ((None, ["asked"]), ("bf16", ["plain", "asked"])):
        berth.compile(model, (x,), precision=precision)(x)
        results = {name: model.get_buffer(name).unique().item() for name in names}
        assert results == {name: 1 if name in expected else 1 + 2**-10 for name in names}


def test_autocast_in_the_model_is_followed():
    def loss(m, tokens):
        with torch.autocast("cpu", BF16):
            return m.net(input_ids=tokens, labels=tokens).loss

    step = assert_step_matches_eager(Formula(loss, net=gpt2(n_layer=1)), (token_batch()["labels"],))
    assert step.memory.precision == "bf16"


def test_autocast_to_float16_rounds_as_eager_does():
    def loss(m):
        with torch.autocast("cpu", torch.float16):
            return (m.w @ m.w).sum()

    model = Formula(loss, w=torch.eye(2) * 1.2345678)
    assert torch.equal(berth.compile(model, ())(), model())


def test_sums_and_norms_accumulate_in_f32(target):
    """In bf16, 256 + 1 is 256, so any of these would stall there."""
    count = 4096

    def loss(m, x, zeros):
        m.total.copy_(x.sum())
        m.running.copy_(x.flatten().cumsum(0)[-1])
        m.norm.copy_(torch.linalg.vector_norm(x))
        hidden = F.linear(x, m.weight, m.bias).tanh() + F.embedding(zeros, m.table)
        return F.pad(hidden, (0, 1)).float().sum()

    parameters = {
        "weight": torch.zeros(64, 1),
        "bias": torch.zeros(64),
        "table": torch.zeros(2, 64),
    }
    inputs = torch.ones(count, 1, dtype=BF16), torch.zeros(count, dtype=torch.int64)
    model = Formula(loss, **parameters)
    for name in ("total", "running", "norm"):
        model.register_buffer(name, torch.zeros(()))
    berth.compile(model.to(BF16), inputs)(*inputs)
    assert [model.total, model.running, model.norm] == [count, count, 64]
    for gradient in (model.weight.grad, model.bias.grad, model.table.grad[0]):
        assert gradient.unique().tolist() == [count]


def test_a_sum_over_pieces_accumulates_in_f32(target):
    """The first row gives 2^14, beside which a bf16 would lose each other piece."""
    rows = 1 + 16384

    def loss(m, x):
        return ((x @ m.first) @ m.second).float().sum()

    model = Formula(loss, first=torch.zeros(2, 256), second=torch.eye(256)).to(BF16)
    model.second.requires_grad_(False)
    x = torch.full((rows, 2), 2**-7, dtype=BF16)
    x[0] = 2**14
    step = berth.compile(model, (x,), budget="min")
    assert step.memory.step_bytes < rows * 256 * 2 / 4, "the rows must run in pieces"
    step(x)
    assert model.first.grad.unique().tolist() == [2**14 + 16384 * 2**-7]


def test_each_op_rounds_as_in_eager_however_it_is_fused(target):
    def loss(m, x, y):
        m.result.copy_(((x * y + x) * 0.3).exp() / y - x)
        return (m.w * 1.1).amax()

    x, y = halves(9, 67), halves(9, 67)
    x[0, :4] = torch.tensor([torch.nan, torch.inf, -torch.inf, 3e38])
    model = Formula(loss, w=torch.tensor([1.8203125, 1.828125, 1.0], dtype=BF16))
    model.register_buffer("result", torch.zeros_like(x))
    eager = copy.deepcopy(model)
    berth.compile(model, (x, y))(x, y)
    eager(x, y).backward()
    torch.testing.assert_close(model.result, eager.result, rtol=0, atol=0, equal_nan=True)
    assert torch.equal(model.w.grad, eager.w.grad)


def test_functions_in_bf16_match_eager():
    from cases import failures
    from opinfo import cases_of

    names = ["asinh", "atan", "cosh", "cumprod", "index_add", "logsumexp", "prod", "std", "where"]
    names += [
        f"nn.functional.{name}"
        for name in ("celu", "cross_entropy", "gelu", "group_norm", "mish", "rms_norm", "softplus")
    ]
    found = failures(dict(next(cases_of(name, BF16)) for name in names))
    assert not found, "\n".join(found)


def test_forward_and_backward_apart_take_bf16_with_a_learned_mask(target):
    def attend(m, x):
        return F.scaled_dot_product_attention(x, x[:, :1], x[:, 1:], m.bias, enable_gqa=True)

    model = Formula(attend, bias=halves(2, 9, 9))
    x, direction = halves(1, 2, 9, 8).requires_grad_(), halves(1, 2, 9, 8)
    models = model, *references(model)
    results = []
    for each, run in zip(models, (berth.function(model, (x,)), *models[1:]), strict=True):
        own = x.detach().to(each.bias.dtype).requires_grad_()
        out = run(own)
        out.backward(direction.to(out.dtype))
        results.append({"out": out, "x": own.grad, "bias": each.bias.grad})
    assert_match(*results)


class WithMasters:
    """The oracle: eager, with an optimizer that works on f32 copies."""

    def __init__(self, model, make_optimizer):
        self.model = model
        self.masters = [p.detach().float() for p in model.parameters()]
        self.optimizer = make_optimizer(self.masters)

    def step(self, *inputs):
        found = torch.autograd.grad(self.model(*inputs), list(self.model.parameters()))
        for master, gradient in zip(self.masters, found, strict=True):
            master.grad = gradient.float()
        self.optimizer.step()
        for parameter, master in zip(self.model.parameters(), self.masters, strict=True):
            parameter.data.copy_(master)


def linear_loss():
    """Its gradient is its input, so every implementation has the same one."""
    return Formula(lambda m, x: (m.w * x).sum(), w=torch.ones(70, dtype=BF16))


@pytest.mark.parametrize(
    "make_optimizer",
    [
        lambda parameters: torch.optim.SGD(parameters, lr=1e-4),
        lambda parameters: torch.optim.AdamW(parameters, lr=1e-4),
    ],
    ids=["sgd", "adamw"],
)
def test_small_updates_add_up_in_master_copies(target, make_optimizer):
    model, x = linear_loss(), (1 + torch.rand(70)).to(BF16)
    oracle = WithMasters(copy.deepcopy(model), make_optimizer)
    optimizer = make_optimizer(model.parameters())
    step = berth.compile(model, (x,), optimizer=optimizer)
    for _ in range(60):
        step(x)
        oracle.step(x)
    state = optimizer.state[model.w]
    assert (model.w < 1).all()
    assert torch.equal(model.w, state["master"].to(BF16))
    expected = {"master": oracle.masters[0], **oracle.optimizer.state[oracle.masters[0]]}
    torch.testing.assert_close(state, expected, rtol=1e-5, atol=0)


def test_accumulated_and_clipped_gradients_reach_the_master_in_f32():
    """In bf16, 256 + 1 is 256."""
    model = Formula(lambda m, x: (x @ m.w).float().sum(), w=torch.zeros(4, 3, dtype=BF16))
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    large, small = (torch.full((1, 4), value, dtype=BF16) for value in (256, 1))
    step = berth.compile(model, (large,), optimizer=optimizer, accumulate=2, clip_norm=1e4)
    step.call_weight = 1
    step(large)
    step(small)
    assert optimizer.state[model.w]["master"].unique().tolist() == [-128.5]


def test_masters_follow_the_user_and_survive_a_state_dict():
    def start():
        model = linear_loss()
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
        return model, optimizer, berth.compile(model, (x,), optimizer=optimizer)

    x = (1 + torch.rand(70)).to(BF16)
    model, optimizer, step = start()
    model(x).backward()
    optimizer.step()  # Leaves its state in bf16.
    step(x)
    model.w.data[0] = 5
    step(x)
    master = optimizer.state[model.w]["master"]
    assert master[:2].tolist() == pytest.approx([5 - 1e-4, 1 - 2e-4], abs=1e-5)

    file = io.BytesIO()
    torch.save([model.state_dict(), optimizer.state_dict()], file)
    *resumed, resumed_step = start()
    for each, saved in zip(resumed, torch.load(io.BytesIO(file.getvalue())), strict=True):
        each.load_state_dict(saved)
    step(x)
    resumed_step(x)
    torch.testing.assert_close(
        resumed[1].state_dict()["state"], optimizer.state_dict()["state"], rtol=0, atol=0
    )


def test_masters_and_converted_copies_count():
    count = 1 << 20
    with torch.device("meta"):
        model = Formula(lambda m, x: (x @ m.w @ m.v).sum(), v=torch.empty(1024, 1))
        model.w = nn.Parameter(torch.empty(1024, 1024), requires_grad=False)
        x = torch.empty(8, 1024)
    plain, mixed = (berth.plan(model, (x,), threads=1, precision=p) for p in ("f32", "bf16"))
    assert (plain.precision, mixed.precision) == ("f32", "bf16")
    on_gpu = berth.plan(model, (x,), precision="bf16", target="cuda")
    assert max(plain.step_bytes, mixed.step_bytes) < 2 * count < on_gpu.step_bytes

    model.to(BF16).requires_grad_(True)
    memory = berth.plan(model, (x.to(BF16),), optimizer=torch.optim.AdamW(model.parameters()))
    assert memory.persistent_bytes == pytest.approx((2 + 3 * 4) * count, rel=0.01)


def test_the_driver_trains_an_exported_model(tmp_path):
    model, x = linear_loss(), torch.ones(1, 70, dtype=BF16)
    berth.export(model, (x,), tmp_path)
    command = "berth train model.mlir --weights weights.safetensors --data inputs.safetensors"
    command += " --optimizer sgd --lr 0.001 --steps 8 --save trained.safetensors"
    log = subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True, text=True)
    assert "loss 70.0" in log.stdout
    trained = load_file(tmp_path / "trained.safetensors")["w"]
    assert torch.equal(trained, torch.full_like(model.w, 1 - 8e-3))
