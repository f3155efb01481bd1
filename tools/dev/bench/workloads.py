"""Benchmark workloads: seeded fp32 models whose forward(*inputs) returns a scalar loss.

Weights are random and nothing is downloaded. Dropout is 0 everywhere, so gradients are
comparable across implementations. LoRA B matrices and frozen batch-norm statistics are
non-trivial, so a wrong gradient cannot hide behind a zero or an identity.

Each has a small version for tests: the same ops and frozen parts, with few and narrow layers.
"""

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn


@dataclass
class Workload:
    model: nn.Module  # Train/eval modes and requires_grad are set: do not call .train().
    inputs: tuple[Tensor, ...]
    blocks: Sequence[nn.Module]  # The units a user would wrap in activation checkpointing.
    live_share: float = 1  # Of the rows: the rest are padding, which a plan skips.

    def to(self, device: torch.device, *, bf16: bool = False) -> "Workload":
        self.model.to(device, torch.bfloat16 if bf16 else None)
        self.inputs = tuple(
            x.to(device, torch.bfloat16 if bf16 and x.is_floating_point() else None)
            for x in self.inputs
        )
        return self


_Builder = Callable[[bool], Workload]
WORKLOADS: dict[str, _Builder] = {}
TOO_LARGE_FOR_A_CPU: dict[str, _Builder] = {}


def build(name: str, seed: int = 0, *, small: bool = False) -> Workload:
    torch.manual_seed(seed)
    return (WORKLOADS | TOO_LARGE_FOR_A_CPU)[name](small)


def _register(name: str) -> Callable[[_Builder], _Builder]:
    return lambda builder: WORKLOADS.setdefault(name, builder)


class Supervised(nn.Module):
    def __init__(self, net: nn.Module, loss: Callable[[Tensor, Tensor], Tensor]) -> None:
        super().__init__()
        self.net, self.loss = net, loss

    def forward(self, x: Tensor, target: Tensor) -> Tensor:
        return self.loss(self.net(x), target)


def _train_only(model: nn.Module, trainable: Iterable[nn.Module]) -> None:
    model.requires_grad_(False)
    for module in trainable:
        module.requires_grad_(True)


@torch.no_grad()
def _freeze_batch_norm(net: nn.Module, sample: Tensor) -> None:
    """Give every batch norm realistic statistics, then switch to eval mode."""
    for module in net.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
            module.weight.uniform_(0.5, 1.5)
            module.bias.normal_(std=0.1)
    net.train()(sample)
    net.eval()


# Small cases, each from a forum question.


class LoraLinear(nn.Module):
    def __init__(self, width: int, rank: int) -> None:
        super().__init__()
        self.base = nn.Linear(width, width).requires_grad_(False)
        self.down = nn.Linear(width, rank, bias=False)
        self.up = nn.Linear(rank, width, bias=False)
        nn.init.kaiming_normal_(self.base.weight)
        nn.init.normal_(self.up.weight, std=0.02)

    def forward(self, x: Tensor) -> Tensor:
        return cast(Tensor, self.base(x) + self.up(self.down(x)))


@_register("lora-mlp")
def lora_mlp(small: bool) -> Workload:
    """Are activations that only frozen weights would need released?"""
    rows, width, depth = (24, 32, 3) if small else (512, 1024, 8)
    blocks = [nn.Sequential(LoraLinear(width, 8), nn.ReLU()) for _ in range(depth)]
    inputs = torch.randn(rows, width), torch.randn(rows, width)
    return Workload(Supervised(nn.Sequential(*blocks), F.mse_loss), inputs, blocks)


def _cnn(trainable_blocks: slice, small: bool) -> Workload:
    batch, width, side, depth = (4, 8, 6, 3) if small else (32, 64, 32, 8)
    blocks = [
        nn.Sequential(
            nn.Conv2d(c, width, 3, padding=1, bias=False), nn.BatchNorm2d(width), nn.ReLU()
        )
        for c in [3] + [width] * (depth - 1)
    ]
    head = nn.Linear(width, 10)
    net = nn.Sequential(*blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), head)
    inputs = torch.randn(batch, 3, side, side), torch.randint(10, (batch,))
    _freeze_batch_norm(net, inputs[0])
    _train_only(net, [head, *(block[0] for block in blocks[trainable_blocks])])
    return Workload(Supervised(net, F.cross_entropy), inputs, blocks)


@_register("frozen-middle-cnn")
def frozen_middle_cnn(small: bool) -> Workload:
    """The first of eight convolutions and the head train: gradients cross the frozen ones."""
    return _cnn(slice(0, 1), small)


@_register("frozen-prefix")
def frozen_prefix(small: bool) -> Workload:
    """The same network; only the last two convolutions and the head train."""
    return _cnn(slice(-2, None), small)


class TwoLosses(nn.Module):
    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.trunk = nn.Sequential(
            *(nn.Sequential(nn.Linear(width, width), nn.GELU()) for _ in range(4))
        )
        self.classify, self.regress = nn.Linear(width, classes), nn.Linear(width, width)

    def forward(self, x: Tensor, label: Tensor, target: Tensor) -> Tensor:
        shared = self.trunk(x)
        first = F.cross_entropy(self.classify(shared), label)
        return 2 * first + 3 * F.mse_loss(self.regress(shared), target)


@_register("two-losses")
def two_losses(small: bool) -> Workload:
    """When is an intermediate shared by two losses released?"""
    rows, width, classes = (32, 16, 20) if small else (2048, 512, 1000)
    model = TwoLosses(width, classes)
    inputs = torch.randn(rows, width), torch.randint(classes, (rows,)), torch.randn(rows, width)
    return Workload(model, inputs, list(model.trunk))


class OneRow(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layer = nn.Linear(width, width, bias=False)
        nn.init.normal_(self.layer.weight)  # As asked; the loss is of order 1e16.

    def forward(self, x: Tensor) -> Tensor:
        for _ in range(10):
            x = self.layer(x)
        return x[0].sum()


@_register("one-row")
def one_row(small: bool) -> Workload:
    """Only row 0 of the batch reaches the loss: are the other 31 kept?"""
    width = 20 if small else 1000
    model = OneRow(width)
    return Workload(model, (torch.randn(32, width),), [model.layer])


# Real architectures. Their libraries are imported on use.


_SMALL_TRANSFORMER: dict[str, Any] = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
_SMALL_VOCABULARY: dict[str, Any] = {"vocab_size": 67, "bos_token_id": 0, "eos_token_id": 0}


class HfLoss(nn.Module):
    """Calls a Hugging Face model with positional tensors and returns its own loss."""

    def __init__(self, net: nn.Module, *names: str, front: nn.Module | None = None) -> None:
        super().__init__()
        self.net, self.names = net.train(), names
        self.front = front or nn.Identity()

    def forward(self, first: Tensor, *rest: Tensor) -> Tensor:
        inputs = dict(zip(self.names, (self.front(first), *rest), strict=True))
        return cast(Tensor, self.net(**inputs).loss)


def _add_lora(net: nn.Module, targets: list[str], transposed: bool = False) -> None:
    from peft import LoraConfig, inject_adapter_in_model

    config = LoraConfig(r=8, lora_alpha=16, target_modules=targets, fan_in_fan_out=transposed)
    inject_adapter_in_model(config, net)
    for name, parameter in net.named_parameters():
        if "lora_B" in name:
            nn.init.normal_(parameter, std=0.02)


def _gpt2(small: bool) -> Any:
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(resid_pdrop=0.0, embd_pdrop=0.0, attn_pdrop=0.0, use_cache=False)
    if small:
        config.update({"n_positions": 16, **_SMALL_TRANSFORMER, **_SMALL_VOCABULARY})
    net = GPT2LMHeadModel(config)
    net.loss_type = "ForCausalLM"  # Left unset, a logged warning breaks torch.compile's graph.
    return net


def _causal_lm(net: Any, blocks: nn.ModuleList, batch: int, length: int) -> Workload:
    ids = torch.randint(net.config.vocab_size, (batch, length))
    return Workload(HfLoss(net, "input_ids", "labels"), (ids, ids.clone()), list(blocks))


@_register("gpt2-lora")
def gpt2_lora(small: bool) -> Workload:
    net = _gpt2(small)
    _add_lora(net, ["c_attn"], transposed=True)
    return _causal_lm(net, net.transformer.h, 4, 16 if small else 512)


@_register("gpt2-full")
def gpt2_full(small: bool) -> Workload:
    net = _gpt2(small)
    return _causal_lm(net, net.transformer.h, 2, 16 if small else 512)


@_register("smollm-lora")
def smollm_lora(small: bool) -> Workload:
    return smollm_lora_of(30, small)


def smollm_lora_of(layers: int, small: bool = False) -> Workload:
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        hidden_size=576,
        num_hidden_layers=layers,
        num_attention_heads=9,
        num_key_value_heads=3,
        intermediate_size=1536,
        vocab_size=49152,
        max_position_embeddings=8192,
        rms_norm_eps=1e-5,
        rope_parameters={"rope_type": "default", "rope_theta": 100000.0},
        tie_word_embeddings=True,
        use_cache=False,
    )
    if small:
        config.update({"num_key_value_heads": 2, "head_dim": 8, "intermediate_size": 48})
        config.update(_SMALL_TRANSFORMER | _SMALL_VOCABULARY)
    net = LlamaForCausalLM(config)
    _add_lora(net, ["q_proj", "v_proj"])
    return _causal_lm(net, net.model.layers, 2, 16 if small else 1024)


def llama_8b_lora(narrow: bool = False) -> Workload:
    """In bf16, with f32 adapters on all linear layers, as PEFT makes them."""
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM, LlamaConfig

    config = LlamaConfig(
        vocab_size=64 if narrow else 128256,
        hidden_size=64 if narrow else 4096,
        intermediate_size=64 if narrow else 14336,
        num_hidden_layers=32,
        num_attention_heads=32,
        num_key_value_heads=8,
        use_cache=False,
    )
    net: Any = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    get_peft_model(net, LoraConfig(r=16, target_modules="all-linear"))
    return _causal_lm(net, net.model.layers, 1, 8 if narrow else 2048)


_llama_8b_on = cache(lambda device, narrow: llama_8b_lora(narrow))


def _sharing_llama_8b(narrow: bool) -> Workload:
    """One GPU has no room for each contestant's own frozen weights."""
    first = _llama_8b_on(torch.get_default_device(), narrow)
    return copy.deepcopy(first, {id(x): x for x in first.model.parameters() if not x.requires_grad})


TOO_LARGE_FOR_A_CPU["llama-8b-lora"] = _sharing_llama_8b


@_register("linear-before-frozen-llm")
def linear_before_frozen_llm(small: bool) -> Workload:
    net = _gpt2(small).requires_grad_(False)
    length, width = 16 if small else 512, net.config.hidden_size
    model = HfLoss(net, "inputs_embeds", "labels", front=nn.Linear(width, width))
    inputs = torch.randn(4, length, width), torch.randint(net.config.vocab_size, (4, length))
    return Workload(model, inputs, list(net.transformer.h))


def _small_resnet() -> Any:
    from torchvision.models.resnet import Bottleneck, ResNet

    net = ResNet(Bottleneck, [1, 1, 1, 1], num_classes=10, width_per_group=4)
    net.inplanes, net.base_width = 8, 64
    net.conv1, net.bn1 = nn.Conv2d(3, 8, 7, stride=2, padding=3, bias=False), nn.BatchNorm2d(8)
    net.layer1 = net._make_layer(Bottleneck, 2, 1)
    net.layer2 = net._make_layer(Bottleneck, 4, 1, stride=2)
    net.layer3, net.layer4, net.fc = nn.Sequential(), nn.Sequential(), nn.Linear(16, 10)
    return net


@_register("resnet50-full")
def resnet50_full(small: bool) -> Workload:
    from torchvision.models import resnet50

    net = (_small_resnet() if small else resnet50()).train()
    batch, side = (4, 16) if small else (16, 224)
    inputs = torch.randn(batch, 3, side, side), torch.randint(net.fc.out_features, (batch,))
    blocks = [*net.layer1, *net.layer2, *net.layer3, *net.layer4]
    return Workload(Supervised(net, F.cross_entropy), inputs, blocks)


@_register("resnet50-frozen-middle")
def resnet50_frozen_middle(small: bool) -> Workload:
    workload = resnet50_full(small)
    net: Any = workload.model.net
    _freeze_batch_norm(net, workload.inputs[0][:4])
    _train_only(net, [net.conv1, net.fc])
    return workload


@_register("vit-b16-lora")
def vit_b16_lora(small: bool) -> Workload:
    """LoRA on the query and value projections, plus a trainable 100-class head."""
    from transformers import ViTConfig, ViTForImageClassification

    config = ViTConfig()
    if small:
        config.update(
            {"image_size": 8, "patch_size": 4, "intermediate_size": 48, **_SMALL_TRANSFORMER}
        )
    config.num_labels = 100
    net = ViTForImageClassification(config)
    _add_lora(net, ["q_proj", "v_proj"])
    net.classifier.requires_grad_(True)
    side: Any = config.image_size
    inputs = torch.randn(8, 3, side, side), torch.randint(100, (8,))
    return Workload(HfLoss(net, "pixel_values", "labels"), inputs, list(net.vit.layers))


@_register("bert-base-full")
def bert_base_full(small: bool) -> Workload:
    from transformers import BertConfig, BertForSequenceClassification

    config = BertConfig(hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)
    if small:
        config.update({"intermediate_size": 48, "max_position_embeddings": 16})
        config.update(_SMALL_TRANSFORMER | _SMALL_VOCABULARY)
    net = BertForSequenceClassification(config)
    length = 12 if small else 128
    mask = (torch.arange(length) < torch.randint(length // 4, length + 1, (8, 1))).long()
    tokens = torch.randint(1, config.vocab_size, (8, length))
    inputs = tokens * mask, mask, torch.randint(2, (8,))
    model = HfLoss(net, "input_ids", "attention_mask", "labels")
    return Workload(model, inputs, list(net.bert.encoder.layer), mask.float().mean().item())
