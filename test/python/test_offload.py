"""Budgets below the weights: the same results, from tensors that wait in files or on the host."""

import copy
import os

import peft
import pytest
import torch
import transformers
from torch import nn

import berth
import trainers
from berth import BerthError
from support import Formula, assert_match, call, gradients, in_f64, references

WORDS, WIDTH = 1500, 64


def configuration():
    sizes = {"vocab_size": WORDS, "hidden_size": WIDTH, "intermediate_size": 192}
    return transformers.LlamaConfig(num_hidden_layers=2, num_attention_heads=4, **sizes)


def llama():
    return transformers.LlamaForCausalLM(configuration())


def adapted(model):
    torch.manual_seed(1)
    return peft.get_peft_model(model, peft.LoraConfig(r=4, target_modules=["q_proj", "v_proj"]))


def batch():
    tokens = torch.randint(WORDS, (2, 16))
    return {"input_ids": tokens, "labels": tokens}


def momentum(model):
    return torch.optim.SGD([x for x in model.parameters() if x.requires_grad], 0.3, momentum=0.9)


def weight_bytes(model):
    return sum(x.nbytes for x in model.parameters())


@pytest.mark.parametrize(
    ("target", "space"), [("cpu", None), ("cuda", None), ("cuda", "host")], indirect=["target"]
)
def test_all_weights_train_in_less_than_they_take(target, space, tmp_path, monkeypatch):
    monkeypatch.setenv("BERTH_POISON_ARENA", "1")
    model = llama()
    others = references(model)
    optimizers = list(map(momentum, (model, *others)))
    budget = weight_bytes(model) * 2 // 3
    step = berth.compile(
        model, batch(), optimizer=optimizers[0], budget=budget, offload=space or tmp_path, threads=1
    )
    assert step.memory.total_bytes <= budget < step.memory.offloaded_bytes
    assert step.memory.transfer_bytes > step.memory.offloaded_bytes
    for inputs in (batch(), batch()):
        losses = [step(**inputs), *(call(other, inputs) for other in others)]
        for loss, optimizer in zip(losses[1:], optimizers[1:], strict=True):
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        assert_match(*({"loss": loss.detach()} for loss in losses))
    assert_match(*(each.state_dict() for each in (model, *others)))
    assert not list(tmp_path.iterdir())


def test_nothing_moves_that_the_budget_has_room_for(tmp_path):
    model = adapted(llama())
    plain = berth.plan(model, batch(), threads=1)
    plans = [
        berth.plan(model, batch(), budget=budget, offload=tmp_path, threads=1)
        for budget in (plain.total_bytes, plain.total_bytes * 3 // 4, "min")
    ]
    assert 0 == plans[0].transfer_bytes < plans[1].transfer_bytes < plans[2].transfer_bytes
    assert "fetched" in plans[2].why("lm_head")


def test_eager_and_checkpoints_see_what_is_offloaded(tmp_path):
    model, inputs = llama(), batch()
    optimizer = torch.optim.AdamW(model.parameters())
    options = {"budget": "min", "offload": tmp_path, "threads": 1}
    step = berth.compile(model, inputs, optimizer=optimizer, **options)
    step(**inputs)
    step.save(tmp_path / "first.safetensors")
    expected = call(model, inputs).detach()
    kept = optimizer.state_dict()["state"][0]["exp_avg"]
    torch.testing.assert_close(step(**inputs), expected)
    after = copy.deepcopy(model.state_dict())

    values = kept.clone()
    optimizer.state.clear()
    with torch.no_grad():
        model.lm_head.weight.zero_()
    assert step(**inputs).item() == pytest.approx(torch.tensor(WORDS).log().item())
    assert torch.equal(kept, values)

    step.load(tmp_path / "first.safetensors")
    step(**inputs)
    torch.testing.assert_close(model.state_dict(), after, rtol=0, atol=0)


@pytest.mark.parametrize("format", [None, "nf4"])
def test_a_model_on_meta_trains_from_its_files(format, tmp_path):
    def prepared(model):
        return berth.quantize(adapted(model), format) if format else adapted(model)

    whole, inputs, folder = llama(), batch(), tmp_path / "base"
    whole.save_pretrained(folder)
    whole = prepared(whole)
    with torch.device("meta"):
        model = llama()
    model = prepared(model)
    step = berth.compile(model, inputs, budget="min", offload=tmp_path, threads=1)
    with pytest.raises(BerthError, match="is on the meta device, and has no value"):
        step(**inputs)
    step.load(folder)
    whole.load_state_dict({n: x for n, x in model.state_dict().items() if "lora" in n}, False)
    exact = copy.deepcopy(whole).double()
    losses = [step(**inputs), call(whole, inputs), call(exact, in_f64(inputs))]
    for loss in losses[1:]:
        loss.backward()
    assert_match(*({"loss": loss.detach()} for loss in losses))
    assert_match(*map(gradients, (model, whole, exact)))

    assert model.get_input_embeddings().weight.is_meta
    os.truncate(folder / "model.safetensors", 4096)
    with pytest.raises(BerthError, match="changed"):
        step(**inputs)


def test_a_transposed_weight_is_quantized_as_it_loads(tmp_path):
    from safetensors.torch import save_file

    def make():
        layer = transformers.pytorch_utils.Conv1D(9000, 200).requires_grad_(False)
        return Formula(lambda m, x: m.layer(x * m.gain).mean(), layer=layer, gain=torch.ones(200))

    stored, model = make(), berth.quantize(make(), "int8")
    save_file(stored.state_dict(), tmp_path / "weights.safetensors")
    berth.compile(model, (torch.randn(2, 200),)).load(tmp_path / "weights.safetensors")
    expected = berth.quantize(stored, "int8").state_dict()
    torch.testing.assert_close(model.state_dict(), expected, rtol=0, atol=0)


def test_weights_that_share_memory_are_not_parted(tmp_path):
    model = Formula(lambda m, x: (x @ m.a @ m.b).sum(), a=torch.randn(64, 32))
    model.b = nn.Parameter(model.a.detach().t())
    options = {"optimizer": momentum(model), "budget": "min", "offload": tmp_path}
    with pytest.raises(BerthError, match="share memory"):
        berth.compile(model, (torch.ones(2, 64),), **options)
    assert model.a.data_ptr() == model.b.data_ptr()


def test_a_trainer_offloads_its_frozen_weights(tmp_path):
    runs = [trainers.plain(tmp_path / name) for name in ("ours", "theirs")]
    for trainer in runs:
        trainer.model = trainer.model_wrapped = adapted(
            trainers.llama(hidden_size=64, intermediate_size=512)
        )
    attachment = berth.attach(runs[0], budget="min", offload=tmp_path, threads=1)
    for trainer in runs:
        trainer.train()
    assert attachment.memory.offloaded_bytes > weight_bytes(runs[0].model) // 2
    torch.testing.assert_close(*(x.model.state_dict() for x in runs), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("space", "cause"),
    [("host", "name a folder"), (3, "must be"), (__file__, "test_offload.py")],
)
def test_a_space_that_cannot_serve_is_refused(space, cause):
    model = Formula(lambda m, x: m.layer(x).sum(), layer=nn.Linear(512, 512))
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(BerthError, match=cause):
        optimizer = momentum(model)
        berth.compile(model, (torch.ones(512),), optimizer=optimizer, budget="min", offload=space)
    torch.testing.assert_close(model.state_dict(), before)
