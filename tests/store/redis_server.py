"""A Valkey or Redis server of a test's own, on loopback."""

import shutil
import socket
import subprocess
import time
from contextlib import suppress

import pytest

PROGRAM = shutil.which("valkey-server") or shutil.which("redis-server")


class RedisServer:
    """`with RedisServer(tmp_path) as server:` gives `server.url`, or skips the test. It keeps its data over a kill."""

    def __init__(self, folder, password=None, durable=True):
        if not PROGRAM:
            pytest.skip("neither valkey-server nor redis-server is on PATH")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"redis://{f':{password}@' if password else ''}127.0.0.1:{self.port}"
        self._command = [PROGRAM, "--bind", "127.0.0.1", "--port", str(self.port), "--dir", str(folder), "--save", ""]
        self._command += ["--appendonly", "yes", "--appendfsync", "always"] if durable else []
        self._command += ["--requirepass", password] if password else []

    def start(self):
        self.process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        deadline = time.monotonic() + 20
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), timeout=1) as connection:
                connection.sendall(b"PING\r\n")
                if connection.recv(100).startswith((b"+PONG", b"-NOAUTH")):
                    return
            time.sleep(0.01)
        self.stop()
        raise RuntimeError(f"{PROGRAM} did not start")

    def stop(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
