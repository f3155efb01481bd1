"""For single model types: sizes that must agree, and settings that defaults leave to a checkpoint.

They are applied to a configuration that has been shrunk. None removes a setting, which the library
then derives.
"""

from typing import Any

_BOTH_KINDS = ["linear_attention", "full_attention"]
_ROUTED = {"n_routed_experts": 8, "n_shared_experts": 1, "num_experts_per_tok": 2}
_INDEXER = {"indexer_n_heads": 2, "indexer_kv_heads": 1, "indexer_head_dim": 16}
_INDEXER |= {"indexer_budget": 8, "indexer_compress_ratio": 2}
_SLIDING = {"swa_num_key_value_heads": 2, "swa_num_attention_heads": 4}
_HYBRID = {"attention_hidden_size": None, "attention_head_dim": None, "hybrid_layer_ids": None}
_LAYER_COUNTS = {"n_input_layers": 2, "n_recurrent_layers": 2, "n_output_layers": 2}

PARTICULARS: dict[str, dict[str, Any]] = {
    "aria": {"projector_patch_to_query_dict": {16: 4}},
    "bamba": {"attn_layer_indices": [1]},
    "deepseek_v2": {"num_experts_per_tok": 2},
    "dory": _LAYER_COUNTS | {"num_hidden_layers": 6, "layer_types": ["full_attention", "mlp"] * 3},
    "dots1": _ROUTED,
    "granitemoehybrid": {"layer_types": _BOTH_KINDS},
    "hrm_text": {"num_layers_per_stack": None},
    "inkling_text": _SLIDING,
    "inkling2_text": _SLIDING,
    "inkling2_loop_text": _SLIDING,
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"], "num_dense_layers": 1},
    "llama4_vision_model": dict.fromkeys(["projector_input_dim", "projector_output_dim"], 64)
    | {"intermediate_size": 256},
    "longcat_flash": {"moe_topk": 2, "zero_expert_num": 2},
    "muse_glimmer": {"out_hidden_size": 256},
    "muse_spark": {"out_hidden_size": 256},
    "qwen2_5_omni_thinker": {"vision_start_token_id": 254},
    "qwen3_omni_moe_thinker": {"vision_start_token_id": 254},
    "qwen4_exp_text": _INDEXER,
    "recurrent_gemma": {"num_hidden_layers": 3},
    "xmod": {"default_language": "en_XX"},
    "zamba": _HYBRID
    | {"num_hidden_layers": 3, "layers_block_type": ["linear_attention", "hybrid", "hybrid"]},
    "zamba2": _HYBRID | {"mamba_headdim": None, "kv_channels": None},
}
