"""Real llama.cpp and Ollama on loopback, as `.ci/servers` installs them."""

import json
import os
import socket
import subprocess
from pathlib import Path
from typing import NamedTuple

import aiohttp
import pytest
from aiohttp import web

from tests.harness import running_proxy, until

FOLDER = Path(__file__).parents[2] / ".servers"
CHATML = """{{ if .Tools }}<|im_start|>system
{{ .Tools }}<|im_end|>
{{ end }}{{ range .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}{{ range .ToolCalls }}{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}{{ end }}<|im_end|>
{{ end }}<|im_start|>assistant
"""  # noqa: E501


@pytest.fixture(autouse=True)
def _installed():
    if not (FOLDER / "tiny.gguf").exists():
        pytest.skip("run .ci/servers to install llama.cpp and Ollama")


class Exchange(NamedTuple):
    path: str
    body: dict
    status: int


class Server:
    """One port, on which a server can be started again. `tap` leads to it, and notes what passes."""

    def __init__(self, home):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url, self.tap, self.exchanges = f"http://127.0.0.1:{self.port}", "", []
        self._home, self._process = home, None

    async def start_llama(self, window, template="qwen", slots=1):
        """With no number of `slots`, four share one cache."""
        model = ["-m", FOLDER / "tiny.gguf", "--jinja", "--chat-template-file", FOLDER / f"{template}.jinja"]
        sizes = ["-c", str(window), "-t", "1", *(["-np", str(slots)] if slots else [])]
        await self._start(["llama-server", "--host", "127.0.0.1", "--port", str(self.port), *model, *sizes], "/health")

    async def start_ollama(self, window):
        """It has the model as `tiny`, and again as `wide`, whose window is so large that it cuts nothing."""
        settings = {"OLLAMA_HOST": self.url, "OLLAMA_NO_CLOUD": "1", "OLLAMA_CONTEXT_LENGTH": str(window)}
        await self._start(["ollama", "serve"], "/api/version", settings)
        for name, extra in (("tiny", {}), ("wide", {"num_ctx": 65_536})):
            recipe = self._home / "Modelfile"
            lines = [f"PARAMETER {key} {value}" for key, value in {"num_thread": 1, "num_predict": 2, **extra}.items()]
            recipe.write_text("\n".join([f"FROM {FOLDER / 'tiny.gguf'}", f'TEMPLATE """{CHATML}"""', *lines]))
            command = [FOLDER / "ollama/bin/ollama", "create", name, "-f", recipe]
            subprocess.run(command, env=self._environment(settings), check=True, capture_output=True)

    async def post(self, path, body):
        async with aiohttp.request("POST", self.url + path, json=body) as reply:
            return await reply.json()

    async def true_size(self, exchange):
        """A request's tokens by Ollama's own template and tokenizer, with nothing cut."""
        body = {name: value for name, value in exchange.body.items() if name != "stream_options"}
        reply = await self.post(exchange.path, body | {"model": "wide", "stream": False, "options": {"num_predict": 1}})
        usage = reply.get("usage", {})
        return reply.get("prompt_eval_count") or usage.get("prompt_tokens") or usage["input_tokens"]

    def stop(self):
        if self._process:
            self._process.terminate()
            self._process.wait(30)

    async def relay(self, request):
        data, headers = await request.read(), {"content-type": "application/json"}
        async with aiohttp.request(request.method, self.url + request.path_qs, data=data, headers=headers) as reply:
            answer = await reply.read()
        if data and request.path != "/api/generate":
            self.exchanges.append(Exchange(request.path, json.loads(data), reply.status))
        return web.Response(status=reply.status, body=answer, content_type=reply.content_type)

    def _environment(self, settings):
        return {"HOME": str(self._home), "PATH": os.defpath, **settings}

    async def _start(self, command, ready_path, settings=()):
        self.stop()
        with open(self._home / "server.log", "ab") as log:
            command = [FOLDER / command[0] / "bin" / command[0], *command[1:]]
            self._process = subprocess.Popen(command, env=self._environment(dict(settings)), stdout=log, stderr=log)

        async def is_ready():
            assert self._process.poll() is None, (self._home / "server.log").read_text()[-2000:]
            try:
                async with aiohttp.request("GET", self.url + ready_path) as reply:
                    return reply.status == 200
            except aiohttp.ClientConnectionError:
                return False

        await until(is_ready, timeout=60)


@pytest.fixture
async def real(tmp_path, aiohttp_raw_server):
    server = Server(tmp_path)
    server.tap = str((await aiohttp_raw_server(server.relay)).make_url(""))
    yield server
    server.stop()


@pytest.fixture
async def reefline(real, tmp_path):
    """On default settings, but that it counts by bytes unless the vocabulary is at hand."""
    tokenizer = "o200k" if os.environ.get("TIKTOKEN_CACHE_DIR") else "bytes"
    async with running_proxy(upstream=real.tap, state_dir=str(tmp_path / "state"), tokenizer=tokenizer) as proxy:
        yield proxy
