import asyncio
import json
import threading
from contextlib import closing

import pytest

from reefline.pipeline.planner_threads import PlannerThreads
from reefline.wire.body_reader import BodyReader
from reefline.wire.dialects import DIALECTS
from reefline.wire.messages import MessageCache


async def body_of(turns):
    said = [{"role": role, "content": f"{n} " + "word " * 2000} for n in range(turns) for role in ("user", "assistant")]
    return await BodyReader(MessageCache()).read(DIALECTS["chat"], "", json.dumps({"messages": said}).encode())


@pytest.mark.parametrize(("ahead", "working", "is_read"), [(100, 2, False), (2, 100, True)])
async def test_reading_ahead_gives_way_to_a_smaller_bodys_work_and_not_to_a_larger_ones(ahead, working, is_read):
    body, other, finish = await body_of(ahead), await body_of(working), threading.Event()
    with closing(PlannerThreads()) as threads:
        job = asyncio.create_task(threads.run(other, lambda planner: finish.wait(30)))
        await asyncio.sleep(0)
        await threads.read_ahead(body, 10_000)
        finish.set()
        await job
    assert {message.memo.value is not None for message in body.messages()} == {is_read}
