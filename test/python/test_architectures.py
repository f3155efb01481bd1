"""Families of unmodified models, in training mode. The members of a family share one build."""

import peft
import pytest
import torch
import transformers as hf
from torchvision import models
from torchvision.models.convnext import CNBlockConfig
from torchvision.models.efficientnet import FusedMBConvConfig, MBConvConfig
from torchvision.models.mobilenetv3 import InvertedResidualConfig

from cases import Case, failures
from support import VOCABULARY, token_batch

SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 24,
    "max_position_embeddings": 32,
    "initializer_range": 0.2,
    "pad_token_id": 1,
    "bos_token_id": 0,
    "eos_token_id": 2,
}
GROUPED = {"num_key_value_heads": 1, "head_dim": 8}
SLIDING = GROUPED | {"sliding_window": 4}
T5 = {"d_kv": 8, "d_ff": 24, "num_decoder_layers": 1, "decoder_start_token_id": 0}
BART = {"decoder_layers": 1, "decoder_attention_heads": 2, "decoder_start_token_id": 0}
BART |= {"encoder_ffn_dim": 24, "decoder_ffn_dim": 24}

DECODERS = {
    "gpt_neox": {},
    "opt": {"ffn_dim": 24, "word_embed_proj_dim": 16},
    "falcon": {},
    "mistral": SLIDING,
    "qwen3": GROUPED,
    "gemma2": SLIDING,
    "phi3": {},
}
ENCODERS = {
    "roberta": {},
    "distilbert": {"hidden_dim": 24},
    "deberta-v2": {"relative_attention": True, "position_buckets": 8, "pos_att_type": "p2c|c2p"},
    "modernbert": {"num_hidden_layers": 2, "local_attention": 4},
}
ENCODER_DECODERS = {"t5": T5, "bart": BART}

ADAPTERS = {
    "LoRA on embeddings": lambda: peft.LoraConfig(
        r=2, target_modules=["embed_tokens", "v_proj"], use_rslora=True, modules_to_save=["norm"]
    ),
    "DoRA": lambda: peft.LoraConfig(r=2, use_dora=True),
    "AdaLoRA": lambda: peft.AdaLoraConfig(init_r=3, target_r=2, total_step=10),
    "IA3": peft.IA3Config,
    "LoKr": lambda: peft.LoKrConfig(r=2, target_modules=["q_proj"]),
    "OFT": lambda: peft.OFTConfig(oft_block_size=4, target_modules=["q_proj"]),
    "VeRA": lambda: peft.VeraConfig(r=4, target_modules=["q_proj"]),
    "prompt tuning": lambda: peft.PromptTuningConfig(num_virtual_tokens=3),
    "prefix tuning": lambda: peft.PrefixTuningConfig(num_virtual_tokens=3),
    "P-tuning": lambda: peft.PromptEncoderConfig(num_virtual_tokens=3, encoder_hidden_size=8),
}

CLASSIFIERS = {
    "MobileNetV3": lambda: models.MobileNetV3(
        [InvertedResidualConfig(8, 5, 16, 8, True, "HS", 2, 1, 1.0)], 16, 5, dropout=0.0
    ),
    "EfficientNet": lambda: models.EfficientNet(
        [FusedMBConvConfig(2, 3, 2, 8, 8, 1), MBConvConfig(2, 3, 1, 8, 8, 1)], 0.0, 0.0, 5
    ),
    "ConvNeXt": lambda: models.ConvNeXt([CNBlockConfig(8, 16, 2)], 0.0, 0.5, 5),
    "DenseNet": lambda: models.DenseNet(4, (2, 1), 8, 2, num_classes=5),
    "ViT": lambda: models.VisionTransformer(32, 8, 1, 2, 16, 24, num_classes=5),
    "Swin": lambda: models.SwinTransformer(
        [4, 4], 8, [2, 1], [2, 2], [3, 3], stochastic_depth_prob=0.0, num_classes=5
    ),
}


def small(head, kind, options):
    """Without dropout, whose masks are not eager's."""
    config = hf.AutoConfig.for_model(kind, **SIZES | options)
    for name, value in vars(config).items():
        if "drop" in name and isinstance(value, float):
            setattr(config, name, 0.0)
    return head.from_config(config).train()


def language_case(model):
    return Case(model, **token_batch(padded=True))


def adapted(config):
    config.task_type = "CAUSAL_LM"
    return shaken(peft.get_peft_model(small(hf.AutoModelForCausalLM, "llama", GROUPED), config))


def shaken(model):
    """So that a wrong gradient cannot hide behind a weight that starts at zero."""
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter.add_(torch.randn_like(parameter) / 10)
    return model


@pytest.mark.parametrize(
    "head, kinds",
    [
        pytest.param(hf.AutoModelForCausalLM, DECODERS, id="decoders"),
        pytest.param(hf.AutoModelForMaskedLM, ENCODERS, id="encoders"),
        pytest.param(hf.AutoModelForSeq2SeqLM, ENCODER_DECODERS, id="encoder-decoders"),
    ],
)
def test_transformers_with_padding(head, kinds):
    cases = {kind: language_case(small(head, kind, options)) for kind, options in kinds.items()}
    assert not failures(cases)


def test_adapters():
    assert not failures({name: language_case(adapted(make())) for name, make in ADAPTERS.items()})


def test_torchvision_classifiers():
    images = torch.randn(3, 3, 32, 32)
    assert not failures({name: Case(shaken(make()), images) for name, make in CLASSIFIERS.items()})
