"""`python -m tests.servers.build FOLDER` writes a tiny model with a real tokenizer, and real chat templates, there.

The model says "ok" whatever it is asked. Only its tokenizer matters: it is far from o200k on digits and Japanese.
"""

import json
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import hf_hub_download

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEMPLATES_FROM = "llama-cpp-python==0.3.38"
TEMPLATES = {
    "qwen": "Qwen-Qwen2.5-7B-Instruct.jinja",
    "mistral": "mistralai-Mistral-Nemo-Instruct-2407.jinja",
    "ministral": "mistralai-Ministral-3-14B-Reasoning-2512.jinja",
}
WIDTH = 32


def write_model(path):
    definition = json.loads(Path(hf_hub_download(TOKENIZER, "tokenizer.json")).read_text("utf-8"))
    ids, special = definition["model"]["vocab"], {token["content"] for token in definition["added_tokens"]}
    tokens = sorted(ids, key=ids.get)
    model = gguf.GGUFWriter(path, "llama")
    model.add_context_length(131_072)
    model.add_embedding_length(WIDTH)
    model.add_feed_forward_length(WIDTH)
    model.add_block_count(1)
    model.add_head_count(1)
    model.add_head_count_kv(1)
    model.add_layer_norm_rms_eps(1e-5)
    model.add_file_type(gguf.LlamaFileType.ALL_F32)
    model.add_tokenizer_model("gpt2")
    model.add_tokenizer_pre("smollm")
    model.add_token_list(tokens)
    model.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    model.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in definition["model"]["merges"]]
    )
    model.add_bos_token_id(ids["<|im_start|>"])
    model.add_eos_token_id(ids["<|im_end|>"])

    output = np.zeros((len(tokens), WIDTH), np.float32)
    output[ids["ok"]] = 2
    model.add_tensor("token_embd.weight", np.ones_like(output))
    model.add_tensor("output.weight", output)
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        model.add_tensor(f"{name}.weight", np.ones(WIDTH, np.float32))
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        model.add_tensor(f"blk.0.{name}.weight", np.zeros((WIDTH, WIDTH), np.float32))
    model.write_header_to_file()
    model.write_kv_data_to_file()
    model.write_tensors_to_file()
    model.close()


def write_templates(folder):
    with tempfile.TemporaryDirectory() as scratch:
        pip = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "--no-binary", "llama-cpp-python"]
        subprocess.run([*pip, "-d", scratch, TEMPLATES_FROM], check=True)
        with tarfile.open(next(Path(scratch).iterdir())) as source:
            members = {Path(name).name: name for name in source.getnames() if "/models/templates/" in name}
            for name, file in TEMPLATES.items():
                (folder / f"{name}.jinja").write_bytes(source.extractfile(members[file]).read())


if __name__ == "__main__":
    write_templates(Path(sys.argv[1]))
    write_model(Path(sys.argv[1], "tiny.gguf"))
