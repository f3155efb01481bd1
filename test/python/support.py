"""Small models, and comparisons with eager PyTorch."""

import copy

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._pytree import tree_map_only

import berth
from berth._inputs import split_inputs
from berth._matching import mismatches

VOCABULARY = 67


class Formula(nn.Module):
    """A model from a function of its parameters (as attributes of `self`) and inputs."""

    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            plain = type(member) is torch.Tensor
            setattr(self, name, nn.Parameter(member) if plain else member)

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


class Classifier(nn.Module):
    """Has an embedding, a buffer that changes, a frozen layer and a parameter that is not used."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(11, 8)
        self.norm = nn.BatchNorm1d(8)
        self.frozen = nn.Linear(8, 8).requires_grad_(False)
        self.head = nn.Linear(8, 3)
        self.unused = nn.Parameter(torch.ones(2))

    def forward(self, tokens, labels):
        hidden = self.frozen(self.norm(self.embed(tokens).sum(1))).tanh()
        return F.cross_entropy(self.head(hidden), labels)

    @staticmethod
    def batch():
        return torch.randint(11, (6, 4)), torch.randint(3, (6,))


class Tagger(nn.Module):
    """Has a label for only some positions, and enough weights to fill several buckets."""

    WIDTH = 136

    def __init__(self, middle=None):
        super().__init__()
        self.embed = nn.Embedding(11, self.WIDTH)
        self.first = nn.Linear(self.WIDTH, self.WIDTH, bias=False)
        self.middle = middle or nn.Identity()
        self.second = nn.Linear(self.WIDTH, self.WIDTH)
        self.head = nn.Linear(self.WIDTH, 5)

    def forward(self, tokens, features, labels):
        hidden = self.middle(self.first(self.embed(tokens) + features.square()).flatten(0, 1))
        return F.cross_entropy(self.head(self.second(hidden.tanh()).tanh()), labels.flatten())

    @classmethod
    def batch(cls, rows=4, labels=12):
        tags = torch.randint(5, (rows, 5))
        tags.view(-1)[labels:] = -100
        return torch.randint(11, (rows, 5)), torch.randn(rows, 5, cls.WIDTH), tags

    @staticmethod
    def join(batches):
        return tuple(torch.cat(parts) for parts in zip(*batches, strict=True))


def gpt2(**options):
    from transformers import GPT2Config, GPT2LMHeadModel

    settings = {"n_layer": 2, "n_embd": 24, "n_head": 2, "n_positions": 32}
    settings |= {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
    config = GPT2Config(vocab_size=VOCABULARY, bos_token_id=0, eos_token_id=0, **settings | options)
    return GPT2LMHeadModel(config)


def llama():
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=32,
        intermediate_size=40,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.2,
    )
    return LlamaForCausalLM(config)


def with_lora(model, **options):
    """Random adapters, so that a wrong gradient cannot hide behind a zero."""
    from peft import LoraConfig, get_peft_model

    config = LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False, **{"r": 4} | options)
    return get_peft_model(model, config)


def token_batch(padded=False):
    tokens = torch.randint(VOCABULARY, (3, 13))
    if not padded:
        return {"input_ids": tokens, "labels": tokens}
    mask = (torch.arange(13) < torch.tensor([[13], [9], [4]])).long()
    labels = tokens.masked_fill(mask == 0, -100)
    return {"input_ids": tokens, "attention_mask": mask, "labels": labels}


def call(function, inputs):
    args, kwargs = split_inputs(inputs)
    output = function(*args, **kwargs)
    return getattr(output, "loss", output)


def in_f64(inputs):
    return tree_map_only(torch.Tensor, lambda x: x.double() if x.is_floating_point() else x, inputs)


def references(model):
    """Copies for eager to run: as it is, and in f64."""
    return copy.deepcopy(model), copy.deepcopy(model).double()


def gradients(model):
    return {name: p.grad for name, p in model.named_parameters() if p.grad is not None}


def assert_match(actual, eager, exact):
    assert exact, "there is nothing to compare"
    found = mismatches(actual, eager, exact)
    assert not found, "\n".join(map(str, found))


def assert_step_matches_eager(model, *batches, **options):
    """Compiles for the first, and compares the loss, every gradient and every buffer after each."""
    eager, exact = references(model)
    step = berth.compile(model, batches[0], **options)
    for inputs in batches:
        losses = [call(step, inputs), call(eager, inputs), call(exact, in_f64(inputs))]
        for loss in losses[1:]:
            loss.backward()
        assert_match(*({"loss": loss} for loss in losses))
        assert_match(*map(gradients, (model, eager, exact)))
        for name, _ in model.named_buffers():
            assert_match(*({name: each.get_buffer(name)} for each in (model, eager, exact)))
    return step
