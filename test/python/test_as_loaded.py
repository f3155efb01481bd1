"""Models as their users have them: in float16, with strided weights, or from bitsandbytes."""

import copy

import bitsandbytes as bnb
import pytest
import torch
import torch.nn.functional as F
import transformers
from safetensors.torch import load_file
from torch import nn
from torch.amp import GradScaler

import berth
from berth import BerthError
from support import (
    Formula,
    Tagger,
    assert_match,
    assert_step_matches_eager,
    call,
    gradients,
    llama,
    references,
    token_batch,
    with_lora,
)


def convolutional():
    layers = nn.Sequential(nn.Conv2d(3, 3, 3), nn.BatchNorm2d(3), nn.Tanh(), nn.Conv2d(3, 5, 2))
    return Formula(lambda m, x: m.layers(x).square().mean(), layers=layers)


def test_a_model_in_f16_matches_eager(target):
    assert berth.check(llama().half(), token_batch(padded=True))
    assert berth.check(convolutional(), (torch.randn(2, 3, 6, 6),), precision="f16")


@pytest.mark.parametrize("accumulate", [1, 2])
def test_the_loss_is_scaled_as_by_a_grad_scaler(target, accumulate, tmp_path):
    model = Tagger()
    eager = copy.deepcopy(model)
    optimizers = [torch.optim.SGD(x.parameters(), 0.1, momentum=0.9) for x in (model, eager)]
    scalers = [GradScaler("cpu", 2.0**26, 4.0, 2.0**-5, growth_interval=2) for _ in range(2)]
    options = {"precision": "f16", "clip_norm": 0.5, "accumulate": accumulate}
    batch = Tagger.batch()
    step = berth.compile(model, batch, optimizer=optimizers[0], scaler=scalers[0], **options)
    skipped = []
    for _ in range(5):
        for _ in range(accumulate):
            step(*batch)
        with torch.autocast("cpu", torch.float16):
            loss = eager(*batch)
        scalers[1].scale(loss).backward()
        scalers[1].unscale_(optimizers[1])
        nn.utils.clip_grad_norm_(eager.parameters(), 0.5)
        scalers[1].step(optimizers[1])
        scalers[1].update()
        optimizers[1].zero_grad()
        assert scalers[0].state_dict() == scalers[1].state_dict()
        skipped.append(step.skipped)
    assert skipped == [True, True, False, False, False]
    torch.testing.assert_close(model.state_dict(), eager.state_dict(), rtol=0, atol=1e-4)

    step.save(tmp_path / "step.safetensors")
    scalers[0].update(1.0)
    step.load(tmp_path / "step.safetensors")
    assert scalers[0].state_dict() == scalers[1].state_dict()


def test_without_an_optimizer_the_gradients_stay_scaled():
    model, batch = Tagger(), Tagger.batch()
    others = references(model)
    berth.compile(model, batch, scaler=GradScaler("cpu", 64.0))(*batch)
    (64 * others[0](*batch)).backward()
    (64 * others[1](batch[0], batch[1].double(), batch[2])).backward()
    assert_match(*map(gradients, (model, *others)))


def test_a_model_imports_under_a_default_device():
    with torch.device("meta"):
        model = Formula(lambda m, x: F.pad((m.w * x).diff(), (1, 0)).sum(), w=torch.ones(3))
        assert berth.plan(model, (torch.ones(2, 3),)).persistent_bytes > 0


def test_rotations_by_complex_numbers_match_eager():
    def loss(m, x, spoils=False):
        turns = 0.5 * torch.polar(m.length, m.angle)[:, None]
        pairs = (x * m.gain).view(3, 4, 5, 2)
        numbers = torch.view_as_complex(pairs)
        if spoils:
            pairs.add_(1)
        return torch.view_as_real(numbers * turns * turns.detach()).flatten(2).sin().mean()

    weights = {"length": torch.rand(3, 5), "angle": torch.randn(3, 5), "gain": torch.randn(10)}
    model, x = Formula(loss, **weights), torch.randn(3, 4, 10)
    assert_step_matches_eager(model, (x,))
    with pytest.raises(BerthError, match="in place under a view of complex numbers"):
        berth.plan(model, (x, True))


def test_unsigned_bytes_compare_convert_and_wrap(target):
    def loss(m, x):
        parts = [x, x + 200, x * x, 255 - x, x // 3, x > 130, x.amax(1, keepdim=True), x.flip(1)]
        return sum((m.w * part.float()).sin().mean() for part in parts) + m.table(x.long()).mean()

    model = Formula(loss, w=torch.rand(9) / 50, table=nn.Embedding(256, 2))
    assert_step_matches_eager(model, (torch.randint(256, (4, 9), dtype=torch.uint8),))


def test_a_plan_for_8_bit_adamw_is_that_of_the_step_and_moves_no_weight():
    layers = nn.Conv2d(32, 64, 3).to(memory_format=torch.channels_last)
    model, x = Formula(lambda m, x: m.layers(x).mean(), layers=layers), torch.randn(2, 32, 6, 6)
    optimizer = bnb.optim.AdamW8bit(model.parameters())
    planned = berth.plan(model, (x,), optimizer=optimizer)
    assert not layers.weight.is_contiguous()
    memory = berth.compile(model, (x,), optimizer=optimizer).memory
    assert str(planned) == str(memory)


def test_weights_stay_channels_last_and_files_stay_row_major(tmp_path):
    model, x = convolutional().to(memory_format=torch.channels_last), torch.randn(2, 3, 6, 6)
    plain = copy.deepcopy(model).to(memory_format=torch.contiguous_format)
    assert_step_matches_eager(copy.deepcopy(model), (x,), (x + 1,))
    optimizers = [torch.optim.SGD(m.parameters(), 0.1, momentum=0.9) for m in (model, plain)]
    steps = [
        berth.compile(m, (x,), optimizer=o) for m, o in zip((model, plain), optimizers, strict=True)
    ]
    path = tmp_path / "step.safetensors"
    for first, second in (steps, steps[::-1]):
        first(x)
        first.save(path)
        second.load(path)
        for step in steps:
            step(x)
        torch.testing.assert_close(model.state_dict(), plain.state_dict())
    weight = model.layers[0].weight
    assert weight.is_contiguous(memory_format=torch.channels_last)
    steps[0].load(path, weights_only=True)
    assert torch.equal(weight, load_file(path)["layers.0.weight"])

    model.to(memory_format=torch.contiguous_format)
    with pytest.raises(BerthError, match=r"memory format of 'layers\.0\.weight' changed"):
        steps[0](x)


def test_a_buffer_with_gaps_is_resumed(tmp_path):
    model = Formula(lambda m: (m.w * m.gains).sum(), w=torch.ones(3))
    model.gains = nn.Buffer(torch.arange(6.0)[::2])
    step = berth.compile(model, ())
    step.save(tmp_path / "step.safetensors")
    model.gains.zero_()
    step.load(tmp_path / "step.safetensors")
    assert model.gains.tolist() == [0, 2, 4]


def assert_same_gradients(model, batch):
    """For a model that cannot be copied, or has no form in f64."""
    loss = berth.compile(model, batch)(**batch)
    ours = gradients(model)
    model.zero_grad()
    (expected := call(model, batch)).backward()
    torch.testing.assert_close((loss, ours), (expected, gradients(model)))


def test_tied_adapters_stay_tied():
    base = llama()
    base.config.tie_word_embeddings = True
    base.tie_weights()
    model = with_lora(base, target_modules=["embed_tokens", "lm_head"], ensure_weight_tying=True)
    assert not all(x.is_contiguous() for x in model.parameters())
    assert_same_gradients(model, token_batch())
    assert len({x.data_ptr() for x in model.parameters() if x.requires_grad}) == 2


def in_bits(folder, width=64, **settings):
    sizes = {"vocab_size": 67, "hidden_size": width, "intermediate_size": 2 * width}
    config = transformers.LlamaConfig(num_hidden_layers=1, num_attention_heads=4, **sizes)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    base = transformers.AutoModelForCausalLM.from_pretrained(
        folder, quantization_config=transformers.BitsAndBytesConfig(**settings), device_map="cpu"
    )
    return with_lora(base, target_modules="all-linear").train()


@pytest.mark.parametrize(
    ("format", "nested", "width"), [("nf4", True, 128), ("fp4", False, 64), ("nf4", True, 40)]
)
def test_4_bit_layers_give_the_numbers_of_bitsandbytes(target, format, nested, width, tmp_path):
    settings = {"bnb_4bit_quant_type": format, "bnb_4bit_use_double_quant": nested}
    model, batch = in_bits(tmp_path, width, load_in_4bit=True, **settings), token_batch()
    assert_same_gradients(model, batch)


def test_a_run_over_4_bit_layers_resumes(tmp_path):
    model = in_bits(tmp_path / "base", load_in_4bit=True, bnb_4bit_use_double_quant=True)
    batch, optimizer = token_batch(), torch.optim.AdamW(model.parameters(), 0.1)
    step = berth.compile(model, batch, optimizer=optimizer)
    step(**batch)
    step.save(tmp_path / "step.safetensors")
    expected = step(**batch), step(**batch)
    step.load(tmp_path / "step.safetensors")
    assert (step(**batch), step(**batch)) == expected


def test_4_bit_layers_take_the_memory_of_our_own(tmp_path):
    theirs = in_bits(tmp_path, 512, load_in_4bit=True, bnb_4bit_use_double_quant=True)
    ours = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    ours = berth.quantize(with_lora(ours, target_modules="all-linear").train(), "nf4")
    tokens = torch.randint(67, (4, 256))
    batch = {"input_ids": tokens, "labels": tokens}
    theirs, ours = (berth.plan(x, batch, budget="min", threads=1) for x in (theirs, ours))
    assert theirs.total_bytes < 1.25 * ours.total_bytes


def test_8_bit_layers_are_refused_with_a_way_forward(tmp_path):
    with pytest.raises(BerthError, match="load_in_4bit"):
        berth.plan(in_bits(tmp_path, load_in_8bit=True), token_batch())


def to_nearest_level(values, levels, largest, codes, block):
    """As bitsandbytes rounds on a GPU. On the CPU it looks the level up in a coarser table."""
    blocks = F.pad(values.flatten(), (0, -values.numel() % block)).view(-1, block)
    largest.copy_(blocks.abs().amax(1))
    distances = (blocks / largest[:, None]).view(-1, 1) - levels
    codes.copy_(distances.abs().argmin(1)[: codes.numel()].view_as(codes))


def test_8_bit_adamw_shares_its_state_with_bitsandbytes(target, tmp_path, monkeypatch):
    monkeypatch.setattr(bnb.backends.cpu.ops, "_quant_blockwise_fp32_direct", to_nearest_level)
    layers = nn.Sequential(nn.Linear(70, 90), nn.Tanh(), nn.Linear(90, 3))
    model = Formula(lambda m, x, y: F.cross_entropy(m.layers(x), y), layers=layers)
    eager = copy.deepcopy(model)
    ours, theirs = (bnb.optim.AdamW8bit(x.parameters(), 1e-2) for x in (model, eager))
    batches = [(torch.randn(8, 70), torch.randint(3, (8,))) for _ in range(4)]
    step = berth.compile(model, batches[0], optimizer=ours)

    def in_eager(model, optimizer, batch):
        model(*batch).backward()
        optimizer.step()
        optimizer.zero_grad()

    for number, batch in enumerate(batches):
        in_eager(eager, theirs, batch)
        in_eager(model, ours, batch) if number == 2 else step(*batch)
        step.save(tmp_path / "step.safetensors")
        step.load(tmp_path / "step.safetensors")
        # A moment halfway between two levels may round either way.
        for name in ("state1", "state2"):
            codes = [x.state[next(iter(x.param_groups[0]["params"]))][name] for x in (ours, theirs)]
            assert codes[0].dtype == torch.uint8
            assert (codes[0] != codes[1]).float().mean() < 0.002
        for own, other in zip(model.parameters(), eager.parameters(), strict=True):
            assert (own - other).abs().mean() < 1e-6
