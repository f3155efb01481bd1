"""Quantized frozen weights, against eager on the weights that their codes stand for."""

import copy
import io
import json
import subprocess
import weakref

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import nn
from transformers import LlamaConfig, LlamaForCausalLM
from transformers.pytorch_utils import Conv1D

import berth
from support import Formula, assert_match, call, gpt2, gradients, token_batch, with_lora


def frozen(layer, format=None):
    layer.requires_grad_(False)
    return berth.quantize(layer, format) if format else layer


def assert_matches_dequantized(model, inputs, **options):
    eager = berth.dequantize(copy.deepcopy(model))
    exact = copy.deepcopy(eager).double()
    step = berth.compile(model, inputs, **options)
    losses = [call(each, inputs) for each in (step, eager, exact)]
    for loss in losses[1:]:
        loss.backward()
    assert_match(*({"loss": loss} for loss in losses))
    assert_match(*map(gradients, (model, eager, exact)))
    return step


class Uses(nn.Module):
    """Each way to use a quantized weight, with sizes that end inside blocks, tiles and pairs."""

    def __init__(self, format, dtype):
        super().__init__()
        self.wide = nn.Linear(837, 211)
        self.conv = Conv1D(77, 128)
        self.embed = nn.Embedding(45, 100)
        self.head = nn.Linear(100, 45, bias=False)
        self.head.weight = self.embed.weight
        self.register_buffer("tokens", torch.randint(45, (3, 7)))
        frozen(self.to(dtype), format)
        shapes = (2, 9, 837), (128, 50), (100,), (837, 3), (5, 211), (4, 100), (1, 837)
        self.x = nn.ParameterList(torch.randn(shape, dtype=dtype) for shape in shapes)

    def forward(self):
        x, w = self.x, self.wide.weight
        results = [
            self.wide(x[0]),
            self.conv(x[1].t()),
            self.head(self.embed(self.tokens) * x[2] / 8),
            w @ x[3],
            x[4] @ w[:, 70:700:3],
            F.linear(x[5], w[5:200:2, 130:330:2]),
            x[6] * w[3:5],
        ]
        return sum(each.float().sin().sum() for each in results)


def test_every_use_matches_eager(target):
    cases = [Uses(f, dtype) for f in ("int8", "nf4") for dtype in (torch.float32, torch.bfloat16)]
    model = Formula(lambda m: sum(case() for case in m.cases), cases=nn.ModuleList(cases))
    assert_matches_dequantized(model, (), threads=2)


def test_a_streamed_and_redone_model_with_a_tied_head_matches_eager(target):
    model = berth.quantize(with_lora(gpt2(n_embd=128, n_layer=1), fan_in_fan_out=True), "nf4")
    inputs = token_batch()
    step = assert_matches_dequantized(model, inputs, budget="min", threads=1)
    assert step.memory.extra_flops > 0
    assert model.lm_head.weight_codes is model.transformer.wte.weight_codes


@pytest.mark.parametrize(("format", "size", "error"), [("int8", 68, 0.007), ("nf4", 36, 0.1)])
def test_the_weight_is_freed_and_its_codes_are_near_it(format, size, error):
    layer = frozen(nn.Linear(256, 96))
    nn.init.normal_(layer.weight)[0] = 0
    before, old = layer.weight.clone(), weakref.ref(layer.weight)
    berth.quantize(layer, format)
    assert old() is None
    assert sum(p.nbytes for p in layer.parameters()) == 96 * 4 * size + layer.bias.nbytes
    assert (layer.weight - before).norm() < error * before.norm()
    assert not layer.weight[0].any()
    x = torch.randn(3, 256, requires_grad=True)
    layer(x).sum().backward()
    torch.testing.assert_close(x.grad[0], layer.weight.sum(0))


def test_state_dicts_copies_and_conversions_keep_the_codes():
    plain = frozen(gpt2(n_embd=64, n_layer=1).eval())
    model, inputs = berth.quantize(copy.deepcopy(plain), "nf4"), token_batch()
    loss = call(model, inputs)
    assert "transformer.h.0.mlp.c_fc.weight" not in model.state_dict()

    # Quantized or not, weights load into a model that never held any whole.
    for weights in (model.state_dict(), plain.state_dict()):
        with torch.device("meta"):
            empty = berth.quantize(frozen(gpt2(n_embd=64, n_layer=1).eval()), "nf4")
        empty.load_state_dict(weights, assign=True)
        assert call(empty, inputs) == loss
        assert empty.lm_head.weight_codes is empty.transformer.wte.weight_codes

    file = io.BytesIO()
    torch.save(model, file)
    file.seek(0)
    assert call(torch.load(file, weights_only=False), inputs) == loss

    half = copy.deepcopy(model).bfloat16()
    assert half.lm_head.weight_scales is half.transformer.wte.weight_scales
    assert torch.equal(half.lm_head.weight, model.lm_head.weight.bfloat16())

    berth.dequantize(model)
    assert list(model.state_dict()) == list(plain.state_dict())
    assert model.lm_head.weight is model.transformer.wte.weight
    torch.testing.assert_close(call(model, inputs), loss)


def test_an_adapter_is_added_to_a_quantized_model_and_merged_only_into_an_ordinary_one():
    base = berth.quantize(frozen(gpt2(n_embd=64, n_layer=1).eval()), "int8")
    model, inputs = with_lora(base, fan_in_fan_out=True).eval(), token_batch()
    loss = call(model, inputs)
    with pytest.raises(berth.BerthError, match=r"call berth\.dequantize"):
        model.merge_adapter()
    torch.testing.assert_close(call(berth.dequantize(model).merge_and_unload(), inputs), loss)


def test_skipping_a_layer_skips_what_is_tied_to_it():
    model = berth.quantize(frozen(gpt2(n_embd=64)), "nf4", skip=["lm_head", "h.1", "c_f*"])
    assert [name for name in model.state_dict() if name.endswith("_codes")] == [
        f"transformer.h.0.{name}.weight_codes"
        for name in ("attn.c_attn", "attn.c_proj", "mlp.c_proj")
    ]


def test_refusals():
    layer = frozen(nn.Linear(64, 8), "nf4")
    broken = frozen(nn.Linear(64, 8))
    broken.weight[2, 3] = torch.inf
    for attempt, message in [
        (lambda: berth.quantize(nn.Linear(64, 8), "nf4"), "freeze the weights first"),
        (lambda: berth.quantize(frozen(nn.Linear(4, 8)), "nf4"), "would become smaller"),
        (lambda: berth.quantize(broken, "fp4"), "'int8' or 'nf4', not 'fp4'"),
        (lambda: berth.quantize(broken, "nf4", skip=["head"]), "cannot skip 'head'"),
        (lambda: berth.quantize(broken, "nf4"), "'weight': it has elements that are not finite"),
        (lambda: layer.load_state_dict({"weight": torch.ones(8, 60)}), r"shape \[8, 64\]"),
        (lambda: layer.weight[0].zero_(), "cannot be changed"),
        (lambda: nn.init.normal_(layer.weight), "cannot be changed"),
        (lambda: setattr(layer.weight, "data", torch.ones(8, 64)), "cannot be changed"),
        (lambda: setattr(layer, "weight", broken.weight), "cannot be changed"),
    ]:
        with pytest.raises(berth.BerthError, match=message):
            attempt()


def run_driver(*arguments):
    return subprocess.run(["berth", *map(str, arguments)], capture_output=True, text=True)


@pytest.mark.parametrize(("format", "dtype"), [("nf4", torch.bfloat16), ("int8", torch.float32)])
def test_the_driver_quantizes_as_python_does(tmp_path, format, dtype):
    def loss(m, x):
        return m.kept(m.long(m.conv(x * m.gain))[:, :64]).float().square().mean()

    # The long one has more codes than the runtime holds at once.
    layers = {"conv": Conv1D(130, 100), "long": nn.Linear(130, 12000), "kept": nn.Linear(64, 8)}
    layers = {name: frozen(layer) for name, layer in layers.items()}
    model = Formula(loss, gain=torch.ones(100), **layers).to(dtype)
    x = torch.randn(4, 100, dtype=dtype)
    berth.export(model, (x,), tmp_path)
    berth.quantize(model, format, skip=["kept"])

    def train(weights):
        return run_driver(
            *("train", tmp_path / "model.mlir", "--data", tmp_path / "inputs.safetensors"),
            *("--weights", tmp_path / weights, "--save", tmp_path / "saved.safetensors"),
            *("--save-frozen", "--overwrite"),
            *("--steps=1", "--lr=0", f"--quantize={format}", "--quantize-skip=kept"),
        )

    save_file(model.state_dict(), tmp_path / "quantized.safetensors")
    for weights in ("weights.safetensors", "quantized.safetensors"):
        done = train(weights)
        assert done.returncode == 0, done.stderr
        saved = load_file(tmp_path / "saved.safetensors")
        assert all(torch.equal(saved[name], x) for name, x in model.state_dict().items())

    weights = load_file(tmp_path / "weights.safetensors")
    weights["long.weight"][7, 9] = torch.nan
    save_file(weights, tmp_path / "broken.safetensors")
    assert "'long.weight': its element [7, 9] is not finite" in train("broken.safetensors").stderr


def test_an_exported_model_reports_its_quantized_weights(tmp_path):
    model = Formula(lambda m: m.layer(m.x).sum(), layer=frozen(nn.Linear(4096, 512), "nf4"))
    model.x = nn.Parameter(torch.ones(2, 4096))
    berth.export(model, (), tmp_path)
    for target in ("cpu", "cuda"):
        flags = ("--json", f"--target={target}", "--threads=1")
        report = json.loads(run_driver("plan", tmp_path / "model.mlir", *flags).stdout)
        assert report["kinds"]["quantized"] == 512 * 64 * 36
        assert report["savings"][0]["saved_bytes"] < 4096 * 512, "a weight is no activation"
        assert report["step_bytes"] < 0.6 * 4096 * 512 * 4


def test_llama_3_8b_with_lora_plans_in_7_gib():
    config = LlamaConfig(
        vocab_size=128256,
        hidden_size=4096,
        intermediate_size=14336,
        num_hidden_layers=32,
        num_attention_heads=32,
        num_key_value_heads=8,
    )
    with torch.device("meta"):
        model = with_lora(LlamaForCausalLM(config).bfloat16(), r=16, target_modules="all-linear")
        tokens = torch.zeros(1, 2048, dtype=torch.int64)
    berth.quantize(model, "nf4", skip=["lm_head"])
    optimizer = torch.optim.AdamW(p for p in model.parameters() if p.requires_grad)
    inputs = {"input_ids": tokens, "labels": tokens}
    memory = berth.plan(model, inputs, optimizer=optimizer, target="cuda", budget="7GiB")
    assert memory.total_bytes <= 7 << 30
    assert memory.extra_flops < 1.1
