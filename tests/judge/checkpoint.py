"""Builds Laya checkpoints with random weights. Both runtimes load them; their answers mean nothing."""

import json
from typing import NamedTuple

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

SPECIAL = {name: f"[{name.upper()}]" for name in ("pad", "unk", "cls", "sep", "mask")}


class Shape(NamedTuple):
    vocabulary: int = 261
    hidden: int = 64
    intermediate: int = 96
    layers: int = 2
    heads: int = 2
    head_layers: int = 1


TINY = Shape()


def build(folder, shape=TINY):
    """The tokenizer takes one token a byte."""
    for part in ("tokenizer", "encoder"):
        (folder / part).mkdir(parents=True)
    tokens = [*SPECIAL.values(), *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = Tokenizer(models.BPE({token: n for n, token in enumerate(tokens)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(list(SPECIAL.values()))
    tokenizer.save(str(folder / "tokenizer/tokenizer.json"))
    files = {
        "tokenizer/tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            **{f"{name}_token": token for name, token in SPECIAL.items()},
        },
        "encoder/config.json": {
            "model_type": "modernbert",
            "vocab_size": shape.vocabulary,
            "hidden_size": shape.hidden,
            "intermediate_size": shape.intermediate,
            "num_hidden_layers": shape.layers,
            "num_attention_heads": shape.heads,
            "max_position_embeddings": 8192,
            **{f"{name}_token_id": n for name, n in {"pad": 0, "cls": 2, "bos": 2, "sep": 3, "eos": 3}.items()},
        },
        "rl_agent_config.json": {
            "encoder": "random",
            "head_layers": shape.head_layers,
            "max_len": 512,
            "head_max_len": 192,
            "act_costs": {"escalate": 0.5},
        },
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    save_file(_weights(shape), str(folder / "model.safetensors"))
    return folder


def _weights(shape):
    random, width = np.random.default_rng(0), shape.hidden
    weights = {"temperature": np.ones(3, np.float32)}

    def matrix(prefix, rows, columns, bias=False):
        weights[f"{prefix}weight"] = random.standard_normal((rows, columns), np.float32) / np.float32(columns**0.5)
        if bias:
            weights[f"{prefix}bias"] = np.zeros(rows, np.float32)

    def norm(prefix, bias=False):
        weights[f"{prefix}weight"] = np.ones(width, np.float32)
        if bias:
            weights[f"{prefix}bias"] = np.zeros(width, np.float32)

    matrix("encoder.embeddings.tok_embeddings.", shape.vocabulary, width)
    norm("encoder.embeddings.norm.")
    norm("encoder.final_norm.")
    for n in range(shape.layers):
        layer = f"encoder.layers.{n}"
        matrix(f"{layer}.attn.Wqkv.", 3 * width, width)
        matrix(f"{layer}.attn.Wo.", width, width)
        matrix(f"{layer}.mlp.Wi.", 2 * shape.intermediate, width)
        matrix(f"{layer}.mlp.Wo.", width, shape.intermediate)
        norm(f"{layer}.mlp_norm.")
        if n:
            norm(f"{layer}.attn_norm.")
    for n in range(shape.head_layers):
        layer = f"head.layers.{n}"
        matrix(f"{layer}.self_attn.in_proj_", 3 * width, width, bias=True)
        matrix(f"{layer}.self_attn.out_proj.", width, width, bias=True)
        matrix(f"{layer}.linear1.", 4 * width, width, bias=True)
        matrix(f"{layer}.linear2.", width, 4 * width, bias=True)
        norm(f"{layer}.norm1.", bias=True)
        norm(f"{layer}.norm2.", bias=True)
    matrix("type_emb.", 3, width)
    norm("scorer.0.", bias=True)
    matrix("scorer.1.", width, width, bias=True)
    matrix("scorer.3.", 1, width, bias=True)
    matrix("act_head.0.", 256, width + 4, bias=True)
    matrix("act_head.2.", 2, 256, bias=True)
    return weights
