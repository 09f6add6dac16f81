"""Just enough of the DevTools protocol to drive headless Chromium."""

import asyncio
import json
import os
import re
import shutil
from contextlib import AsyncExitStack, asynccontextmanager
from urllib.parse import parse_qsl

import aiohttp
import pytest

PROGRAM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --no-proxy-server "
    "--disable-component-update --disable-sync --remote-debugging-port=0"
)
SHIFT = 8


class Page:
    def __init__(self, socket, new_tab):
        self._socket, self.new_tab = socket, new_tab
        self.problems = []

    async def send(self, method, **params):
        await self._socket.send_json({"id": 1, "method": method, "params": params})
        while "id" not in (message := await self._socket.receive_json(timeout=60)):
            if message["method"] == "Runtime.exceptionThrown" or (
                message["method"] == "Log.entryAdded" and message["params"]["entry"]["source"] != "network"
            ):
                self.problems.append(message["params"])
        return message.get("result", {})

    async def open(self, url):
        await self.send("Page.navigate", url=str(url))

    async def resize(self, width, height=900):
        await self.send(
            "Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False
        )

    async def value(self, expression):
        helpers = "var one = (s) => document.querySelector(s), all = (s) => [...document.querySelectorAll(s)];"
        reply = await self.send("Runtime.evaluate", expression=helpers + expression, returnByValue=True)
        return None if "exceptionDetails" in reply else reply.get("result", {}).get("value")

    async def until(self, expression, wanted=bool):
        """An expression's value, once it is as wanted."""
        for _ in range(1000):
            if wanted(found := await self.value(expression)):
                return found
            await asyncio.sleep(0.03)
        raise AssertionError(f"{expression} is {str(found)[:2000]!r}; {self.problems}")

    async def text(self, selector, holding=""):
        """An element's text, once it shows and holds something."""
        element = f"one({json.dumps(selector)})"
        return await self.until(
            f"{element}.checkVisibility() && {element}.textContent", lambda text: text and holding in text
        )

    async def address(self):
        return dict(parse_qsl((await self.value("location.hash"))[1:]))

    async def point(self, selector, holding=""):
        """The middle of the first such element that holds a text, scrolled into view."""
        element = f"all({json.dumps(selector)}).find((each) => each.textContent.includes({json.dumps(holding)}))"
        box = await self.until(
            f"{element}.scrollIntoView({{block: 'nearest'}}), {element}.getClientRects()[0].toJSON()"
        )
        return {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}

    async def mouse(self, kind, where):
        await self.send("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **where)

    async def click(self, selector, holding=""):
        where = await self.point(selector, holding)
        for kind in ("mousePressed", "mouseReleased"):
            await self.mouse(kind, where)

    async def press(self, key, modifiers=0):
        for kind in ("keyDown", "keyUp"):
            await self.send("Input.dispatchKeyEvent", type=kind, key=key, modifiers=modifiers)

    async def search(self, text):
        await self.value("one('#search').select()")
        await self.send("Input.insertText", text=text)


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
        async with aiohttp.ClientSession() as session, AsyncExitStack() as sockets:

            async def new_tab():
                tab = await (await session.put(f"http://{address}/json/new")).json()
                socket = session.ws_connect(tab["webSocketDebuggerUrl"], max_msg_size=0)
                page = Page(await sockets.enter_async_context(socket), new_tab)
                await page.send("Runtime.enable")
                await page.send("Log.enable")
                await page.resize(1440)
                return page

            yield await new_tab()
    finally:
        if process.returncode is None:
            process.terminate()
        await process.communicate()
