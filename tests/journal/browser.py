"""Just enough of the DevTools protocol to drive headless Chromium."""

import asyncio
import json
import os
import re
import shutil
from contextlib import asynccontextmanager

import aiohttp
import pytest

PROGRAM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --no-proxy-server "
    "--disable-component-update --disable-sync --remote-debugging-port=0 --window-size=1440,1000"
)


class Page:
    def __init__(self, socket):
        self._socket = socket
        self.problems = []

    async def send(self, method, **params):
        await self._socket.send_json({"id": 1, "method": method, "params": params})
        while "id" not in (message := await self._socket.receive_json(timeout=30)):
            if message["method"] in ("Runtime.exceptionThrown", "Log.entryAdded"):
                self.problems.append(message["params"])
        return message.get("result", {})

    async def value(self, expression):
        reply = await self.send("Runtime.evaluate", expression=expression, returnByValue=True)
        return reply.get("result", {}).get("value")

    async def text(self, selector, holding=""):
        """An element's text, once it holds something."""
        for _ in range(400):
            found = await self.value(f"document.querySelector({json.dumps(selector)})?.textContent")
            if found and holding in found:
                return found
            await asyncio.sleep(0.05)
        raise AssertionError(f"{selector} holds {found!r}, not {holding!r}; {self.problems}")

    async def click(self, selector):
        box = await self.value(f"document.querySelector({json.dumps(selector)}).getBoundingClientRect().toJSON()")
        where = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        for kind in ("mousePressed", "mouseReleased"):
            await self.send("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **where)


@asynccontextmanager
async def chromium(folder):
    if not PROGRAM:
        pytest.skip("Chromium is not on PATH")
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    process = await asyncio.create_subprocess_exec(
        PROGRAM, *FLAGS.split(), *as_root, f"--user-data-dir={folder}", "about:blank", stderr=asyncio.subprocess.PIPE
    )
    try:
        async with asyncio.timeout(60):
            await process.stderr.readuntil(b"DevTools listening on ")
            address = re.match(rb"ws://([^/]+)", await process.stderr.readline())[1].decode()
        async with aiohttp.ClientSession() as session:
            tab = await (await session.put(f"http://{address}/json/new")).json()
            async with session.ws_connect(tab["webSocketDebuggerUrl"], max_msg_size=0) as socket:
                page = Page(socket)
                await page.send("Runtime.enable")
                await page.send("Log.enable")
                yield page
    finally:
        if process.returncode is None:
            process.terminate()
        await process.communicate()
