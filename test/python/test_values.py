"""Models whose Python looks at the values of tensors: checks, branches and sizes."""

import subprocess

import pytest
import torch
import torch.nn.functional as F
import transformers as hf
from safetensors.torch import save_file
from torch import nn
from torch._dynamo._trace_wrapped_higher_order_op import TransformGetItemToIndex

import berth
from berth import BerthError
from berth._driver import find_driver
from support import Formula, assert_step_matches_eager

X = torch.arange(6.0) / 3
IMAGE = 41
TEXT = {"vocab_size": 42, "hidden_size": 16, "intermediate_size": 8}
TEXT |= {"num_hidden_layers": 1, "num_attention_heads": 2}


def weighted(function, **members):
    return Formula(function, w=torch.linspace(0.5, 1.5, 6), **members)


def checked(m, x, n):
    y = m.w * x
    if y.isnan().any():
        raise ValueError("NaN")
    if n[0].item() >= 5 or not (n[1] >= 0):
        raise ValueError("out of range")
    torch._check(n[2].item() != 7)
    torch._check_tensor_all(n[3:4] < 7)
    torch._assert(n[4] < 7, "too many")
    torch._assert_async(n[5] < 7)
    if torch.equal(n, torch.full_like(n, 3)):
        raise ValueError("all alike")
    return y.square().sum() / (n.sum().item() + 1)


def test_a_check_is_made_in_each_call():
    model, good = weighted(checked), torch.ones(6, dtype=torch.int64)
    step = assert_step_matches_eager(model, (X, good), (X + 1, torch.arange(6)))
    before, lines = model.w.grad.clone(), set()
    wrong = [good.index_fill(0, torch.tensor(n), x) for n, x in enumerate([5, -1, 7, 7, 7, 7])]
    for inputs in [(X / 0, good), (X, good * 3), *((X, n) for n in wrong)]:
        with pytest.raises((ValueError, RuntimeError, AssertionError)):
            model(*inputs)
        with pytest.raises(BerthError, match=r"\.py:\d+:1: a check of the model") as error:
            step(*inputs)
        lines.add(str(error.value))
    assert len(lines) == 7
    assert any(line.endswith("too many") for line in lines)
    assert torch.equal(model.w.grad, before)


def test_a_check_needs_no_example():
    inputs = X.to("meta"), torch.ones(6, dtype=torch.int64, device="meta")
    assert berth.plan(weighted(checked).to("meta"), inputs).total_bytes


def steered(m, x, grid, labels):
    y = m.w * x
    height, width = grid.tolist()
    total = y.view(height, width).softmax(1).square().sum() + y[: grid[0]].sum()
    total = total + y[:2].repeat_interleave(grid).cumsum(0).sum()
    total = total + y[torch.unique(grid)].prod() + y[torch.tensor([grid[0], 1])].sum()
    total = total + y[torch.tensor([0, grid[1].item()])].sum()
    rows = torch.cat([torch.arange(6)[torch.arange(6) < size] for size in grid])
    total = total + y[rows].view(5, 1).cumsum(0).sum()
    places = (labels >= 0).nonzero()
    if len(labels) and places.size(0) > 0 and labels.max() < 4:
        total = total + y[places].square().sum()
    return total


def layout(grid=(2, 3), labels=(0, 1, -1, 2, -1, 3)):
    return torch.randn(6), torch.tensor(grid), torch.tensor(labels)


def test_integer_inputs_decide_and_are_guarded():
    first = layout()
    step = assert_step_matches_eager(weighted(steered), first, layout(labels=(1, *[-1] * 5)))
    first[1][0] = 3
    for inputs, name in [
        (layout((3, 2)), 1),
        (layout(labels=[-1] * 6), 2),
        (layout(labels=[4] * 6), 2),
    ]:
        with pytest.raises(BerthError, match=rf"test_values\.py:\d+: the values of 'input{name}'"):
            step(*inputs)


def test_other_values_get_entries_of_their_own():
    shapes = [layout(), layout((3, 2)), layout((3, 2)), layout(labels=[-1] * 6)]
    step = assert_step_matches_eager(weighted(steered), *shapes, shapes=shapes)
    assert list(step.memory.entries) == ["train", "train_1", "train_2"]


def test_a_new_trace_has_the_examples_values():
    model = weighted(lambda m, *inputs: steered(m, *inputs) * bool(m.note), note="a")
    example = layout()
    step = berth.compile(model, example)
    example[1].zero_()
    model.note = "b"
    inputs = layout()
    torch.testing.assert_close(step(*inputs), model(*inputs))


def test_a_new_trace_must_count_the_same_mask():
    model = weighted(lambda m, n: m.w.sum() * int((n > m.least).nonzero().size(0)), least=1)
    step = berth.compile(model, (torch.tensor([0, 5]),))
    model.least = 2
    with pytest.raises(BerthError, match="'least' changed"):
        step(torch.tensor([0, 2]))


def test_an_exported_model_keeps_its_guards(tmp_path):
    berth.export(weighted(steered), layout(), tmp_path, evaluate=True)

    def run(inputs):
        save_file({f"input{n}": x for n, x in enumerate(inputs)}, tmp_path / "data.safetensors")
        files = ["--weights", "weights.safetensors", "--data", "data.safetensors"]
        command = [find_driver(), "run", "model.mlir", "--entry", "evaluate", *files]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    assert run(layout()).returncode == 0
    assert "the values of 'input1' decide" in run(layout((3, 2))).stderr


def padded(m, images, lengths):
    real = images[(images == 0).sum(1) != images.shape[1]]
    rows = sum(m.w[row] * real[row].sum() for row in range(real.shape[0]))
    return rows * 2 if lengths.max() > 2 else rows


def test_padding_decides_where_sizes_vary():
    def batch(*real):
        return torch.randn(len(real), 3) * torch.tensor(real)[:, None], torch.arange(4)[
            -len(real) :
        ]

    batches = batch(1, 0, 1, 0), batch(0, 1, 1), batch(1, 1)
    step = assert_step_matches_eager(weighted(padded), *batches, dynamic=True)
    with pytest.raises(BerthError, match="the values of 'input0' decide"):
        step(*batch(1, 1, 1))


def counting(m, x, n):
    m.calls += 1
    return m.w.sum() * (2 if m.calls > n[0] else 1)


def keeping(m, x, n):
    m.longest = n.max().item()
    return m.w[: m.longest].sum()


@pytest.mark.parametrize(
    "function, message",
    [
        (lambda m, x, n: m.w[: (x > 0).sum()].sum(), "come from the floats of 'input0'"),
        (lambda m, x, n: m.w[: m.w.argmax()].sum(), "come from the model's weights"),
        (lambda m, x, n: m.w[: torch.randint(3, ()) + n[0]].sum(), "come from random numbers"),
        (lambda m, x, n: m.w.sum() * len([m.w.sum().item()]), "come from the model's weights"),
        (lambda m, x, n: m.w[n.numpy().__iadd__(1)].sum(), "read-only"),
        (counting, "'calls', which change with each step"),
        (keeping, "keeps a number in 'longest'"),
        (lambda m, x, n: torch.vmap(torch.sin)(m.w).sum(), "applies vmap"),
    ],
)
def test_what_no_example_can_decide(function, message):
    model = weighted(function)
    model.register_buffer("calls", torch.tensor(0))
    with pytest.raises(BerthError, match=rf"test_values\.py:\d+.*{message}"):
        berth.plan(model, (X, torch.tensor([2])))


def masked(m, x, groups):
    def attends(sample, query, key):
        return (key <= query) | (groups[sample, query] == groups[sample, key])

    for axes in [(None, None, 0), (None, 0, None), (0, None, None)]:
        attends = torch.vmap(attends, in_dims=axes)
    with TransformGetItemToIndex():
        mask = attends(torch.arange(2), torch.arange(4), torch.arange(4))
    y = m.w * x
    return F.scaled_dot_product_attention(y, y, y, mask).square().sum()


def test_a_mask_from_vmap():
    batches = [(torch.randn(2, 4, 6), torch.randint(2, (2, 4))) for _ in range(3)]
    assert_step_matches_eager(weighted(masked), *batches)


def transcribed(m, x, labels):
    if labels.max() >= 6:
        raise ValueError("a label is not in the vocabulary")
    used = labels >= 0
    log_probs = (m.w * x).log_softmax(2)
    return F.ctc_loss(log_probs, labels.masked_select(used), torch.full((2,), 3), used.sum(1))


def test_ctc_takes_any_count_of_labels():
    labels = [[[1, 2], [3, -1]], [[4, -1], [5, -1]], [[-1, -1], [-1, -1]]]
    batches = [(torch.randn(3, 2, 6), torch.tensor(each)) for each in labels]
    assert_step_matches_eager(weighted(transcribed), *batches)


def classifier():
    config = hf.DebertaV2Config(num_labels=3, pooler_hidden_size=16, **TEXT)
    batches = [
        {"input_ids": torch.randint(3, 40, (3, 5)), "labels": torch.tensor(labels)}
        for labels in ([0, 1, 2], [-100, 2, -100])
    ]
    return hf.DebertaV2ForSequenceClassification(config).eval(), batches


def with_image(**images):
    tokens = torch.randint(3, 40, (1, 8))
    tokens[:, 2:6] = IMAGE
    return {"input_ids": tokens, "labels": tokens, **images}


def qwen_vl():
    rope = {"rope_type": "default", "mrope_section": [2, 1, 1], "rope_theta": 1e4}
    text = TEXT | {"num_key_value_heads": 1, "rope_parameters": rope}
    vision = {"depth": 1, "hidden_size": 16, "out_hidden_size": 16, "intermediate_size": 8}
    vision |= {"num_heads": 2, "patch_size": 2, "window_size": 8}
    config = hf.Qwen2_5_VLConfig(text_config=text, vision_config=vision, image_token_id=IMAGE)
    images = {"image_grid_thw": torch.tensor([[1, 2, 8]])}
    images["mm_token_type_ids"] = (with_image()["input_ids"] == IMAGE).long()
    batches = [with_image(pixel_values=torch.randn(16, 24), **images) for _ in range(2)]
    return hf.Qwen2_5_VLForConditionalGeneration(config), batches


@pytest.mark.parametrize("make", [classifier, qwen_vl])
def test_models_of_transformers(make):
    model, batches = make()
    assert_step_matches_eager(model, *batches)


def test_llava_checks_its_image_tokens():
    vision = hf.CLIPVisionConfig(image_size=4, patch_size=2, **TEXT)
    text = hf.LlamaConfig(**TEXT)
    config = hf.LlavaConfig(text_config=text, vision_config=vision, image_token_index=IMAGE)
    batch = with_image(pixel_values=torch.randn(1, 3, 4, 4))
    step = assert_step_matches_eager(hf.LlavaForConditionalGeneration(config), batch)
    batch["input_ids"][0, 2] = 3
    with pytest.raises(BerthError, match=r"modeling_llava\.py:\d+.*a check of the model"):
        step(**batch)


LIBRARY = """
import torch

class Gate(torch.nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x

class Broken(torch.nn.Module):
    def forward(self, x):
        raise TypeError(f"{self.forward.__func__} takes no such input")

class Lacking(torch.nn.Module):
    def forward(self, x):
        return x.lgamma()
"""


def calls_library(m, x):
    return m.layer(m.w * x).sum()


@pytest.mark.parametrize("name", ["Gate", "Broken", "Lacking"])
def test_a_refusal_in_a_library_gives_the_users_line(name):
    library = {"__name__": "layers"}
    exec(compile(LIBRARY, "/lib/site-packages/layers/core.py", "exec"), library)
    with pytest.raises(BerthError) as error:
        berth.plan(weighted(calls_library, layer=library[name]()), (X,))
    message, line = str(error.value), calls_library.__code__.co_firstlineno + 1
    assert f"(in layer), called from {__file__}:{line}: " in message
    assert "0x" not in message
    assert "torch.where" not in message
    # With no line of the user's in the model, it is the one that compiles.
    with pytest.raises(BerthError, match=r"core\.py:\d+ \(in 1\), called from .*test_values\.py"):
        berth.plan(nn.Sequential(nn.Linear(6, 1), library[name]()), (X,))
