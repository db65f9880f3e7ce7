"""Processes that do the tools' work, and are ended if it takes too long or too much memory.

DuckDB's own limits miss a single huge value, and a library that crashes takes its process along.
Run as a module, this is one such process: it reads a call from each line, and writes its reply.
"""

import asyncio
import math
import os
import signal
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec
import psutil

from rc_analytics.errors import RcaError
from rc_analytics.files import draft_prefix
from rc_analytics.mcp.replies import MAX_REPLY_BYTES, Reply
from rc_analytics.mcp.workspace import Grants, Workspace

AT_ONCE = 2

_WATCH_SECONDS = 0.05


class Workers:
    """A few at most, each kept for the next call. Use them in one event loop."""

    def __init__(self, grants: Grants) -> None:
        self._grants = grants
        self._idle: list[_Worker] = []
        self._started: list[_Worker] = []
        self._turns = asyncio.Semaphore(AT_ONCE)

    async def call(self, name: str, arguments: Mapping[str, Any]) -> Reply:
        grants = self._grants
        try:
            async with asyncio.timeout(grants.seconds), self._turns:
                return await self._call(name, arguments)
        except TimeoutError:
            raise _stopped(name, f"took over {grants.seconds:g} seconds", "timeout") from None

    async def close(self) -> None:
        await asyncio.gather(*(worker.end() for worker in self._started))

    async def _free(self) -> "_Worker":
        self._started = [worker for worker in self._started if worker.is_alive]
        while self._idle:
            if (worker := self._idle.pop()).is_alive:
                return worker
        worker = await _Worker.start(self._grants)
        self._started.append(worker)
        return worker

    async def _call(self, name: str, arguments: Mapping[str, Any]) -> Reply:
        worker = await self._free()
        most, is_fit = self._grants.memory_gb, False
        # A process that is killed would leave case text in its temporary files.
        with tempfile.TemporaryDirectory(
            prefix=draft_prefix(), ignore_cleanup_errors=True
        ) as scratch:
            answer = asyncio.create_task(worker.ask([name, arguments, scratch]))
            try:
                while not (await asyncio.wait([answer], timeout=_WATCH_SECONDS))[0]:
                    if worker.memory_gb() > most:
                        raise _stopped(name, f"needed over {most:g} GB of memory", "memory")
                if not (line := answer.result()):
                    fix = "ask for less at once; the server's log may tell more"
                    raise RcaError(name, "its process ended unasked", fix, "execution_error")
                is_fit = worker.memory_gb() < most / 2
                return msgspec.json.decode(line, type=Reply)
            finally:
                answer.cancel()
                if is_fit:
                    self._idle.append(worker)
                else:
                    await worker.end()


class _Worker:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self._process = process

    @classmethod
    async def start(cls, grants: Grants) -> "_Worker":
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", __name__),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            # Otherwise a polars.py in the folder would be imported, and so run.
            env=os.environ | {"PYTHONSAFEPATH": "1"},
            start_new_session=True,
            limit=2 * MAX_REPLY_BYTES,
        )
        assert process.stdin
        process.stdin.write(msgspec.json.encode(grants) + b"\n")
        return cls(process)

    async def ask(self, call: object) -> bytes:
        assert self._process.stdin
        assert self._process.stdout
        self._process.stdin.write(msgspec.json.encode(call) + b"\n")
        return await self._process.stdout.readline()

    @property
    def is_alive(self) -> bool:
        return self._process.returncode is None

    def memory_gb(self) -> float:
        with suppress(psutil.NoSuchProcess):
            return float(psutil.Process(self._process.pid).memory_info().rss / 1e9)
        return 0

    async def end(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            if self.is_alive:
                os.killpg(self._process.pid, signal.SIGKILL)  # with any that a metric started
        await self._process.wait()


def _stopped(name: str, excess: str, flag: str) -> RcaError:
    fix = f"ask for less, use the command line, or have `rca mcp` started with a higher --{flag}"
    return RcaError(name, f"it {excess}, and was stopped", fix, f"{flag}_limit")


def _serve() -> None:
    from rc_analytics.mcp.catalog import TOOLS

    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # so that nothing printed is taken for a reply
    grants = msgspec.json.decode(sys.stdin.buffer.readline(), type=Grants)
    workspace = Workspace(grants)
    for line in sys.stdin.buffer:
        name, arguments, tempfile.tempdir = msgspec.json.decode(line)
        signal.alarm(math.ceil(grants.seconds) + 1)  # in case the server is no longer there
        reply = TOOLS[name].call(workspace, arguments)
        signal.alarm(0)
        replies.write(msgspec.json.encode(reply) + b"\n")
        replies.flush()


if __name__ == "__main__":
    _serve()
