"""What each kind of server says of a model that is loaded with `size` tokens and was trained to far more."""

MODEL = "gpt-5.5"  # a hosted model's name, which the catalogue would give 922,000
TRAINED = 262_144
BARE_LISTING = {"/v1/models": {"data": [{"id": MODEL}]}}


def ollama(size, name=MODEL + ":latest"):
    loaded = [{"name": "other:7b", "context_length": 2048}, *([{"name": name, "context_length": size}] if size else [])]
    return {**BARE_LISTING, "/api/ps": {"models": loaded}}


def lm_studio(size):
    instance = {"id": MODEL, "config": {"context_length": size}}
    return {
        **BARE_LISTING,
        "/api/v1/models": {"models": [{"max_context_length": TRAINED, "loaded_instances": [instance]}]},
    }


SERVERS = {
    "vllm": lambda size: {
        "/v1/models": {"data": [{"id": "other", "max_model_len": 2048}, {"id": MODEL, "max_model_len": size}]}
    },
    "llama.cpp": lambda size: {
        "/v1/models": {"data": [{"id": "weights.gguf", "meta": {"n_ctx_train": TRAINED}}]},
        "/props": {"default_generation_settings": {"n_ctx": size}},
    },
    "ollama": ollama,
    "lmstudio": lm_studio,
    "openrouter": lambda size: {
        "/v1/models": {"data": [{"id": MODEL, "context_length": TRAINED, "top_provider": {"context_length": size}}]}
    },
    "anthropic": lambda size: {f"/v1/models/{MODEL}": {"max_input_tokens": size, "max_tokens": 4096}},
    "gemini": lambda size: {f"/v1beta/models/{MODEL}": {"inputTokenLimit": size, "outputTokenLimit": 4096}},
}
