"""A process that a handler forks does not outlive the handler."""

import asyncio
import os
import sys
import time

import pytest

from oarlock import on

ENDINGS = {"exits": (lambda: sys.exit(3), 3), "returns": (lambda: None, 0), "raises": (lambda: 1 / 0, 1)}


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("way", ["plain", "async", "thread", "task"])
def test_a_forked_child_ends_with_its_handler(offline, way, ending):
    (end, status), parent = ENDINGS[ending], os.getpid()

    def plain(**_):
        child = os.fork()
        if child == 0:
            return end()
        deadline = time.monotonic() + 20
        while not (found := os.waitpid(child, os.WNOHANG))[0] and time.monotonic() < deadline:
            time.sleep(0.01)
        if not found[0]:
            os.kill(child, 9)
        return os.waitstatus_to_exitcode(found[1] if found[0] else os.waitpid(child, 0)[1])

    async def coroutine(**_):
        return await asyncio.to_thread(plain) if way == "thread" else plain()

    def judge(error, _):
        raise error

    offline.on(on.create, "fork", plain if way == "plain" else coroutine)
    program = offline.program
    call = program.invocation(program.registry.handlers[0], {}, None, None, entry=None, counted=False)
    try:
        verdict = asyncio.run(call.run_async(judge, lambda result: result)) if way == "task" else call.run(judge)
    finally:
        if os.getpid() != parent:
            os._exit(99)
    assert verdict.value == status
