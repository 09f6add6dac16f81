"""The real Laya code, on whichever runtime is installed, with a tiny random checkpoint."""

import asyncio
import json
import logging
import shutil
import sys
from asyncio.subprocess import PIPE
from hashlib import sha1

import aiohttp
import psutil
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from reefline.judge import runtimes, sharing_laya
from reefline.judge.question import QUESTION
from reefline.judge.systemone import client
from reefline.settings.model import Settings
from tests.judge.scripted import question, until

pytestmark = pytest.mark.skipif(not runtimes.installed(), reason="no Laya runtime is installed")


def children(parent=None):
    alive = [child for child in psutil.Process(parent).children() if not ended(child)]
    return [child for child in alive if "reefline.judge.local.child" in child.cmdline()]


def ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def command(*words, tmp_path):
    words = ("-m", "reefline", "judge", *map(str, words), "--state-dir", str(tmp_path / "state"))
    return await asyncio.create_subprocess_exec(sys.executable, *words, stdout=PIPE, stderr=PIPE, cwd=tmp_path)


async def test_laya_answers_and_is_replaced_when_it_dies_or_hangs(tiny, judge_with, monkeypatch):
    monkeypatch.setattr(client, "LONGEST_CALL_S", 4)
    judge = judge_with(judge="laya", judge_model=str(tiny), judge_deadline=60)
    assert judge.state == "loading"
    hard = [question("long", passage="日本語 \ud800 [MASK] " * 3000), question("empty", task="", passage="")]
    _, report = await judge.consult(hard)
    assert report.name == "answered", report.detail

    for fault in (psutil.Process.kill, psutil.Process.suspend):
        (child,) = children()
        fault(child)
        answers, report = await judge.consult([question(fault.__name__)])
        assert (answers, report.name) == ({}, "failed")
        await until(lambda child=child: ended(child) and children() and judge.state == "ready")
        assert (await judge.consult([question(fault.__name__)]))[1].name == "answered"

    await judge.close()
    assert not children()


async def test_workers_share_one_child_and_its_replacement(tiny, judge_with):
    settings = {"judge": "laya", "judge_model": str(tiny), "judge_deadline": 60}
    async with sharing_laya(Settings(**settings)) as laya:
        workers = [judge_with(laya=laya, **settings) for _ in range(2)]
        for key in ("before", "after"):
            for worker in workers:
                assert (await worker.consult([question(key)]))[1].name == "answered"
            (child,) = children()
            child.kill()
            await until(lambda child=child: ended(child) and children())
    assert not children()
    async with sharing_laya(Settings(judge="off")) as laya:
        assert laya is None


async def test_weights_download_in_the_background_with_progress(tiny, judge_with, tmp_path, monkeypatch, caplog):
    files = {str(path.relative_to(tiny)): path.read_bytes() for path in tiny.rglob("*") if path.is_file()}
    commit, released = "0" * 40, asyncio.Event()

    async def listing(request):
        if "/tree/" in request.path:
            tree = [{"type": "file", "path": n, "size": len(d), "oid": sha1(d).hexdigest()} for n, d in files.items()]
            return web.json_response(tree)
        return web.json_response({"id": "a/b", "sha": commit, "siblings": [{"rfilename": name} for name in files]})

    async def download(request):
        data = files[request.match_info["name"]]
        if request.method == "GET" and request.path.endswith("safetensors"):
            await released.wait()
        return web.Response(body=data, headers={"X-Repo-Commit": commit, "ETag": f'"{sha1(data).hexdigest()}"'})

    hub = web.Application()
    hub.add_routes([web.get("/api/models/{rest:.*}", listing), web.get("/a/b/resolve/{commit}/{name:.*}", download)])
    caplog.set_level(logging.INFO, "reefline")
    async with TestServer(hub) as server:
        monkeypatch.setenv("HF_ENDPOINT", str(server.make_url("")))
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
        judge = judge_with(judge="laya", judge_model="a/b", judge_deadline=0.1)
        await until(lambda: "downloading the weights" in caplog.text or judge.state != "loading")
        _, report = await judge.consult([question("k")])
        assert report.name == "not-ready" and "B of " in report.detail
        released.set()
        assert await judge.started() == "ready", judge.supervisor.detail


async def test_serve_answers_programs_refuses_the_rest_and_ends_with_a_killed_parent(tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("REEFLINE_JUDGE_KEY", "open-sesame")
    serving = await command("serve", "--port", 0, "--judge-model", tiny, tmp_path=tmp_path)
    try:
        url = (await serving.stdout.readline()).decode().split()[3]
        asked = {"state": {"log": "ok"}, "questions": {"a": QUESTION, "b": {"type": "noul", "instructions": "Good?"}}}
        async with aiohttp.ClientSession(headers={"Authorization": "Bearer open-sesame"}) as session:
            reply = await (await session.post(url, json=asked)).json()
            assert reply["answers"]["a"]["choice"] in "AB" and 0 < reply["answers"]["b"]["noul"] < 1
            for status, change, headers in [
                (400, {"state": "x" * 450}, {}),  # it fits alone, but not with the question
                (400, {"state": "x" * 100_000}, {}),
                (422, {"questions": {"a": {"type": "riddle"}}}, {}),
                (422, {"state": "\ud800"}, {}),
                (401, {}, {"Authorization": "Bearer wrong"}),
                (403, {}, {"Origin": "https://page.example"}),
                (403, {}, {"Host": "page.example"}),
            ]:
                assert (await session.post(url, json=asked | change, headers=headers)).status == status
        probing = await command("probe", "--json", "--judge", url, tmp_path=tmp_path)
        result = json.loads((await probing.communicate())[0])
        assert (probing.returncode, result["ok"]) == (0, True) and result["latency_ms"] > 0
        (child,) = children(serving.pid)
    finally:
        serving.kill()
        await serving.wait()
    await until(lambda: ended(child))


async def test_the_probe_of_a_damaged_checkpoint_fails_and_says_why(tiny, tmp_path):
    damaged = shutil.copytree(tiny, tmp_path / "damaged")
    (damaged / "model.safetensors").unlink()
    probing = await command("probe", "--judge", "laya", "--judge-model", damaged, tmp_path=tmp_path)
    _, errors = await probing.communicate()
    assert probing.returncode == 1 and b"Not ready" in errors and b"model.safetensors" in errors
