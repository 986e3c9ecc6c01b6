"""The tokenizer, and a rank's share of the weights."""

import os
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
tokenizer = AutoTokenizer.from_pretrained(MODEL)


def load_shard(rank: int, size: int) -> Any:
    """The model with only this rank's attention heads and MLP columns. Shares may be uneven."""
    torch.set_num_threads(max(1, len(os.sched_getaffinity(0)) // size))
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).requires_grad_(False)
    config, width = model.config, model.config.head_dim
    heads = torch.arange(config.num_attention_heads).tensor_split(size)[rank]
    kv_heads = heads * config.num_key_value_heads // config.num_attention_heads  # one for each
    q, kv = ((h[:, None] * width + torch.arange(width)).flatten() for h in (heads, kv_heads))
    inner = torch.arange(config.intermediate_size).tensor_split(size)[rank]
    for layer in model.model.layers:
        attn, mlp = layer.self_attn, layer.mlp
        attn.num_key_value_groups = 1
        rows = (attn.q_proj, q), (attn.k_proj, kv), (attn.v_proj, kv)
        for linear, kept in *rows, (mlp.gate_proj, inner), (mlp.up_proj, inner):
            linear.weight.data = linear.weight[kept]
        for linear, kept in (attn.o_proj, q), (mlp.down_proj, inner):
            linear.weight.data = linear.weight[:, kept]
    return model
