"""Weights load as transformers and PEFT write them, and adapters go back to PEFT."""

import copy
import json
import re
import subprocess
from pathlib import Path

import peft
import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file
from torch import nn

import berth
from berth._state.model import ModelState
from berth._weights.files import WeightFile
from berth._weights.filling import Filler
from berth._weights.layout import Layout
from berth._weights.libraries import LibraryFiles
from berth._weights.regions import numbered, regions_in

TOKENS = torch.arange(8).view(1, 8) * 7 % 64
BATCH = {"input_ids": TOKENS, "labels": TOKENS.clone()}
SIZES = {
    "vocab_size": 64,
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "initializer_range": 0.2,
}
DECODER = SIZES | {"num_key_value_heads": 1, "use_cache": False}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def train(*arguments):
    command = ["berth", "train", "program/model.mlir", "--data=program/inputs.safetensors"]
    command += ["--steps=1", "--threads=1", *map(str, arguments)]
    return subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ).stdout


def assert_loss(printed, model, batch=BATCH):
    found = re.search(r"  loss (\S+)", printed)
    assert found, printed
    with torch.no_grad():
        assert float(found[1]) == pytest.approx(model(**batch).loss.item(), rel=2e-5)


def edit(path, change):
    save_file(change({name: x.clone() for name, x in load_file(path).items()}), path)


def without(word):
    return lambda tensors: {name: x for name, x in tensors.items() if word not in name}


def llama():
    return hf.LlamaForCausalLM(hf.LlamaConfig(**DECODER, tie_word_embeddings=True))


def mixtral():
    config = hf.MixtralConfig(**DECODER, num_local_experts=11)
    return hf.AutoModelForCausalLM.from_config(config, experts_implementation="batched_mm")


def lora(base, **settings):
    settings = {"r": 2, "init_lora_weights": False, "target_modules": ["q_proj"]} | settings
    return peft.get_peft_model(base, peft.LoraConfig(**settings)).eval()


def load_by_layouts(model, path):
    """As an exported program would, but with no build."""
    state, file = ModelState(model), WeightFile(path)
    stored = file.match(LibraryFiles(state).layouts, state.tensors, (), ignore_extra=False)
    for entry in stored:
        entry.get().data.fill_(7)
        Filler(state, file, None).fill(entry, mmap=False)
    return {entry.name for entry in stored}


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_a_base_and_an_adapter_come_in_and_the_adapter_goes_out():
    llama().to(torch.bfloat16).save_pretrained("base", max_shard_size="3KB")
    base = hf.LlamaForCausalLM.from_pretrained("base", dtype=torch.float32)
    model = lora(copy.deepcopy(base))
    berth.export(model, BATCH, "program", weights=False)
    assert not Path("program/weights.safetensors").exists()
    assert_loss(train("--weights=base"), model)
    assert_loss(train("--weights=base", "--map-weights"), model)
    quantized = berth.quantize(copy.deepcopy(model), "int8")
    assert_loss(train("--weights=base", "--quantize=int8"), quantized)

    printed = train("--weights=base", "--lr=0.1", "--save-adapter=tuned", "--save=run")
    tuned = peft.PeftModel.from_pretrained(copy.deepcopy(base), "tuned")
    trained = {name: x for name, x in tuned.named_parameters() if "lora_" in name}
    assert_same(trained, {name: load_file("run")[name] for name in trained})
    assert tuned(**BATCH).loss < model(**BATCH).loss - 0.01, printed
    assert_loss(train("--weights=tuned", "--weights=base"), tuned)
    assert_loss(train("--weights=base", "--weights=run"), tuned)
    model.save_pretrained("fresh")
    assert_loss(train("--weights=base", "--weights=tuned", "--weights=fresh"), model)

    assert "would replace 'tuned/adapter_model" in train("--weights=base", "--save-adapter=tuned")
    again = "--weights=base", "--weights=tuned", "--save-adapter=tuned", "--overwrite"
    assert "which is given as --weights" in train(*again)
    assert "no part of the adapter" in train("--train=*", "--weights=base", "--save-adapter=new")
    assert re.search(r"'tuned' lacks frozen parameter '\S+embed_tokens", train("--weights=tuned"))

    edit("fresh/adapter_model.safetensors", without("lora_B"))
    assert re.search(
        r"'fresh' lacks .*q_proj\.lora_B\.weight", train("--weights=base", "--weights=fresh")
    )
    settings = Path("tuned/adapter_config.json")
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"lora_alpha": 32}))
    printed = train("--weights=base", "--weights=tuned")
    assert "has 32 as its 'lora_alpha', but the model was compiled for 8" in printed


def test_experts_are_stacked_as_they_load():
    model = mixtral().eval()
    model.save_pretrained("saved")
    berth.export(model, BATCH, "program")
    assert_loss(train("--weights=saved"), model)
    assert_loss(train("--weights=program/weights.safetensors"), model)
    edit("saved/model.safetensors", lambda tensors: tensors | {"stray": torch.ones(1)})
    assert "holds 'stray', which the model lacks" in train("--weights=saved")
    edit("saved/model.safetensors", without("experts.10.w3"))
    assert re.search(r"lacks '\S+10\.w3\.weight', which is a part of", train("--weights=saved"))


def test_the_driver_sums_the_gradients_of_every_expert():
    """Its models can pause within a product, and a grouped one is several."""
    model = hf.AutoModelForCausalLM.from_config(hf.MixtralConfig(**DECODER)).eval()
    model.save_pretrained("saved")
    berth.export(model, BATCH, "program", weights=False)
    train("--weights=saved", "--optimizer=sgd", "--lr=1", "--accumulate=2", "--save=run")
    model(**BATCH).loss.backward()
    expected = {name: x.data - x.grad for name, x in model.named_parameters()}
    torch.testing.assert_close({name: load_file("run")[name] for name in expected}, expected)


def test_an_old_file_for_another_head_loads_and_the_new_head_is_carried():
    hf.BertForPreTraining(hf.BertConfig(**SIZES)).half().save_pretrained("old")
    edit(
        "old/model.safetensors", lambda x: {n.replace("Norm.weight", "Norm.gamma"): x[n] for n in x}
    )
    model = hf.BertForSequenceClassification.from_pretrained("old", dtype=torch.float32)
    model.classifier.bias.requires_grad_(False)
    batch = {"input_ids": TOKENS, "labels": torch.tensor([1])}
    berth.export(model, batch, "program", weights=False)
    assert_loss(train("--weights=old", "--map-weights"), model, batch)
    edit("old/model.safetensors", without("pooler.dense.bias"))
    assert "lacks trainable parameter 'bert.pooler.dense.bias'" in train("--weights=old")


def test_weights_are_left_out_only_if_the_files_give_the_model():
    llama().save_pretrained("base")

    def refuses(model, message):
        with pytest.raises(berth.BerthError, match=message):
            berth.export(model, BATCH, "program", weights=False)
        assert not Path("program").exists()

    model = hf.LlamaForCausalLM.from_pretrained("base")
    refuses(lora(copy.deepcopy(model), init_lora_weights="pissa"), "has changed the base model")
    model.model.norm.weight.data[3] += 1
    refuses(model, r"'model\.norm\.weight' is not as 'base/model\.safetensors' has it")


def test_a_step_loads_a_file_that_its_model_never_saw():
    config = hf.GPT2Config(vocab_size=64, n_embd=16, n_layer=1, n_head=2, use_cache=False)
    hf.GPT2Model(config).half().save_pretrained("base")
    edit("base/model.safetensors", lambda x: x | {"h.0.attn.bias": torch.ones(1, 1, 4, 4)})
    settings = {"target_modules": ["c_attn"], "fan_in_fan_out": True}
    expected = lora(hf.GPT2LMHeadModel.from_pretrained("base", dtype=torch.float32), **settings)
    expected.save_pretrained("adapter")

    model = lora(hf.GPT2LMHeadModel(config), **settings)
    step = berth.compile(model, BATCH, threads=1)
    step.load("base", mmap=True)
    step.load("adapter")
    assert_same(model.state_dict(), expected.state_dict())
    edit("base/model.safetensors", lambda x: x | {"h.1.ln_1.bias": torch.ones(16)})
    with pytest.raises(berth.BerthError, match=r"holds 'h\.1\.ln_1\.bias', which the model lacks"):
        step.load("base")


@pytest.mark.parametrize(
    "config",
    [
        peft.LoraConfig(r=2, use_dora=True, bias="all", modules_to_save=["norm"]),
        peft.LoraConfig(r=2, target_modules=["embed_tokens", "v_proj"]),
        peft.IA3Config(),
        peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2),
    ],
    ids=["dora", "embedding", "ia3", "prompt"],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_other_adapters_and_their_base_fill_every_weight(config):
    base = llama()
    base.save_pretrained("base")
    model = peft.get_peft_model(base, config)
    model.save_pretrained("adapter")
    before = copy.deepcopy(model.state_dict())
    filled = load_by_layouts(model, "base") | load_by_layouts(model, "adapter")
    assert filled == dict(model.named_parameters()).keys()
    assert_same(model.state_dict(), before)


def test_a_file_that_fits_two_parts_of_a_model_is_refused():
    pair = nn.ModuleDict({"student": llama(), "teacher": llama()})
    pair["teacher"].save_pretrained("saved")
    with pytest.raises(berth.BerthError, match=r"fits two parts .* 'student\..* or 'teacher\."):
        load_by_layouts(pair, "saved")


def test_floats_convert_as_pytorch_converts_them():
    every = torch.arange(1 << 16).to(torch.int16)
    stored = [every.view(torch.float16), every.view(torch.bfloat16), torch.randn(1 << 16)]
    for source in (*stored, torch.randn(1 << 16, dtype=torch.float64)):
        save_file({"x": source}, "file")
        for dtype in (torch.bfloat16, torch.float32, torch.float64):
            model = nn.ParameterDict({"x": torch.empty(1 << 16, dtype=dtype)})
            load_by_layouts(model, "file")
            torch.testing.assert_close(
                model["x"].data, source.to(dtype), rtol=0, atol=0, equal_nan=True
            )


@pytest.mark.parametrize(
    "move",
    [
        lambda x, y: torch.cat([x, y], 1),
        lambda x, y: torch.stack([x.t(), y.t()], 2),
        lambda x, y: y.chunk(3, 1)[1],
        lambda x, y: x.view(4, 250, 2, -1).transpose(1, 2).reshape(x.shape),
    ],
    ids=["joined", "interleaved", "cut", "permuted"],
)
def test_any_strided_move_is_found_and_made_again(move):
    """The larger results span several of the chunks in which weights are read."""
    shapes = [[2000, 600]] * 2
    stored = {"x": torch.randn(shapes[0]), "y": torch.randn(shapes[1])}
    save_file(stored, "file")
    regions = regions_in(move(*numbered(shapes)), shapes)
    parts = [{"name": "xy"[n], "shape": shapes[n], **region} for n, region in regions.items()]
    expected = move(*stored.values())
    state = ModelState(nn.ParameterDict({"w": torch.zeros(expected.shape)}))

    def load():
        file, layout = WeightFile("file"), Layout([{"weight": "w", "parts": parts}])
        (found,) = file.match([layout], state.tensors, (), ignore_extra=True)
        Filler(state, file, None).fill(found, mmap=False)

    load()
    assert_same(state.tensors[0].get().data, expected)
    parts[-1]["to"] += 1
    with pytest.raises(berth.BerthError, match="the parts of 'w' do not make"):
        load()


def test_what_is_no_strided_move_is_not_taken_for_one():
    (x,) = numbered(shapes := [[6]])
    for moved in (x[[0, 1, 3, 2, 4, 5]], x[[0, 0]], x * 0.5, x + 1):
        assert regions_in(moved, shapes) is None


def test_tensors_outside_the_state_dict_are_carried():
    class Net(nn.Linear):
        def __init__(self):
            super().__init__(3, 3)
            self.mask = nn.Buffer(torch.tensor([[True, False, True]] * 3), persistent=False)
            self.all = nn.Buffer(torch.ones(3, dtype=torch.bool), persistent=False)
            self.order = nn.Buffer(torch.tensor([2, 0, 1]), persistent=False)
            self.shift = torch.randn(3).bfloat16()
            self.gain = nn.Buffer(torch.full([3], -0.3), persistent=False)

        def forward(self, x):
            y = super().forward(x)[:, self.order] * self.mask * self.all + self.shift
            return hf.utils.ModelOutput(loss=(y * self.gain).square().sum())

    model, batch = Net(), {"x": torch.randn(3, 3)}
    berth.export(model, batch, "program", weights=False)
    save_file(model.state_dict(), "saved")
    assert_loss(train("--weights=saved"), model, batch)


def published():
    text = {"input_ids": TOKENS * 100, "labels": TOKENS * 100}
    image = {"pixel_values": torch.randn(1, 3, 64, 64), "labels": torch.tensor([3])}
    return {
        "HuggingFaceTB/SmolLM2-135M-Instruct": (hf.AutoModelForCausalLM, text),
        "openai-community/gpt2": (hf.AutoModelForCausalLM, text),
        "google-bert/bert-base-uncased": (hf.AutoModelForMaskedLM, text),
        "microsoft/resnet-50": (hf.AutoModelForImageClassification, image),
    }


@pytest.mark.published
@pytest.mark.parametrize("name", published())
def test_a_published_folder_loads_untouched(name):
    from huggingface_hub import snapshot_download

    kind, batch = published()[name]
    folder = snapshot_download(name, allow_patterns=["config.json", "model.safetensors"])
    model = kind.from_pretrained(name, dtype=torch.float32)
    berth.export(model, batch, "program", weights=False)
    printed = train(f"--weights={folder}")
    print(printed, model(**batch).loss.item())
    assert_loss(printed, model, batch)
