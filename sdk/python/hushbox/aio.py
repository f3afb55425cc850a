"""What the package hushbox has, for asyncio. Cancelling a call ends its command."""

import asyncio
import builtins
import contextlib
import functools
import json
import signal
import socket
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine
from typing import Any, ParamSpec

from . import _calls
from ._calls import Command, Json, Option
from ._child import MAX_OUTPUT_BYTES, Call, Child, Chunk, HushboxError, Input, Result, T, encode

__all__ = ["Chunk", "HushboxError", "Option", "Process", "Result", "Sandbox", "remove_snapshot", "run", "spawn"]

_P = ParamSpec("_P")


async def _ready(fd: int, to_write: bool = False) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    (loop.add_writer if to_write else loop.add_reader)(fd, ready.set)
    try:
        await ready.wait()
    finally:
        (loop.remove_writer if to_write else loop.remove_reader)(fd)


class Process:
    """A command that runs. Iterate for its output. Leaving an `async with` block kills it."""

    def __init__(self, call: Call[Any]) -> None:
        self._child, self._reading, self._writing = Child(call), asyncio.Lock(), asyncio.Lock()

    async def __aenter__(self) -> "Process":
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def __aiter__(self) -> AsyncIterator[Chunk]:
        while chunk := await self._next():
            yield chunk
        self._child.ending()

    async def _next(self) -> Chunk | None:
        async with self._reading:
            while not self._child.chunks and not self._child.is_done:
                await _ready(self._child.poller.fileno())
                self._child.step(0)
            return self._child.chunks.popleft() if self._child.chunks else None

    async def write(self, data: str | bytes) -> None:
        """Waits as a pipe does, and raises OSError once the command has gone."""
        rest = memoryview(encode(data))
        async with self._writing:
            # A copy, since the reading task closes the original when the command ends.
            with self._child.stdin.dup() as stdin:
                stdin.setblocking(True)  # whatever socket.setdefaulttimeout() says
                while rest:
                    await _ready(stdin.fileno(), to_write=True)
                    with contextlib.suppress(BlockingIOError):
                        rest = rest[stdin.send(rest, socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL):]

    def end_input(self) -> None:
        self._child.end_input()

    def kill(self, number: int = signal.SIGTERM) -> None:
        self._child.signal(number)

    async def wait(self) -> Result:
        """The result has the output that iterating has not taken."""
        async with self:
            while chunk := await self._next():
                self._child.keep(chunk)
        return self._child.result()

    async def close(self) -> None:
        self._child.kill()
        while await self._next():
            pass


async def _perform(call: Call[T]) -> T:
    return call.parse(await Process(call).wait())


def _awaitable(plan: Callable[_P, Call[T]]) -> Callable[_P, Coroutine[Any, Any, T]]:
    @functools.wraps(plan)
    async def perform(*arguments: _P.args, **keywords: _P.kwargs) -> T:
        return await _perform(plan(*arguments, **keywords))

    return perform


run = _awaitable(_calls.run)
remove_snapshot = _awaitable(_calls.remove_snapshot)


def spawn(command: Command = (), *, input: Input | None = None, max_output: int = MAX_OUTPUT_BYTES,
          **options: Option) -> Process:
    """As run(), but streamed. `input` is sent while the output is read; without it, use write() and end_input()."""
    return Process(_calls.command_call(None, command, input, max_output, options))


# Here and not in each Sandbox, so that collecting garbage ends none.
_holders: dict["Sandbox", Process] = {}


class Sandbox(_calls.Named):
    """A named sandbox, from create() or open()."""

    @classmethod
    async def create(cls, name: str | None = None, command: Command = (), *, detach: bool = False,
                     **options: Option) -> "Sandbox":
        """Makes and starts one. Unless detached, it is removed when it stops, is closed, or this program ends."""
        box = cls(name or _calls.random_name("box"))
        holder = Process(_calls.create(box.name, command, detach, options))
        async with contextlib.AsyncExitStack() as on_failure:
            await on_failure.enter_async_context(holder)
            async for chunk in holder:
                if chunk.stream == "stdout" and not detach:
                    _holders[box] = holder
                    on_failure.pop_all()
                    break
        return box

    @classmethod
    async def open(cls, name: str) -> "Sandbox":
        """Finds one. Closing it leaves it as it is."""
        box = cls(name)
        await box.inspect()
        return box

    @staticmethod
    async def list(label: str | None = None) -> builtins.list[Json]:
        """Their names and states. `label` is KEY or KEY=VALUE."""
        return await _perform(_calls.sandboxes(label))

    async def __aenter__(self) -> "Sandbox":
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    exec = _awaitable(_calls.exec)
    read_bytes = _awaitable(_calls.read_bytes)
    read_text = _awaitable(_calls.read_text)
    write_file = _awaitable(_calls.write_file)
    list_files = _awaitable(_calls.list_files)
    copy_in = _awaitable(_calls.copy_in)
    copy_out = _awaitable(_calls.copy_out)
    snapshot = _awaitable(_calls.snapshot)
    update = _awaitable(_calls.update)
    inspect = _awaitable(_calls.inspect)
    stats = _awaitable(_calls.stats)
    stop = _awaitable(_calls.stop)
    start = _awaitable(_calls.start)
    wait = _awaitable(_calls.wait)

    def spawn(self, command: Command, *, input: Input | None = None, max_output: int = MAX_OUTPUT_BYTES,
              **options: Option) -> Process:
        """As exec(), but streamed."""
        return Process(_calls.command_call(self, command, input, max_output, options))

    async def fork(self, name: str | None = None, *, detach: bool = False, **options: Option) -> "Sandbox":
        """A new sandbox with its files, backend, host, limits and user, but no rules, secrets, variables or mounts."""
        return await self.create(name, (), detach=detach, fork=self.name, **options)

    async def logs(self, follow: bool = False) -> AsyncGenerator[Chunk, None]:
        """What its detached commands wrote. `follow` goes on until it stops."""
        async with Process(_calls.journal(self, ["logs"], follow)) as process:
            async for chunk in process:
                yield chunk

    async def events(self, follow: bool = False) -> AsyncGenerator[Json, None]:
        """Its starts, commands, refusals and changes, each with time, event and message."""
        rest = b""
        async with Process(_calls.journal(self, ["events", "--json"], follow)) as process:
            async for chunk in process:
                *lines, rest = (rest + chunk.data).split(b"\n")
                for line in lines:
                    yield json.loads(line)

    async def remove(self, *, discard: bool = False) -> None:
        """Kills and removes it, detached or not. One with workspace changes that were not applied needs `discard`."""
        await _perform(_calls.remove(self, discard))
        await self.close()

    async def close(self) -> None:
        """Removes it if this object made it and it is not detached, unless it has such changes. Waits for that."""
        if holder := _holders.pop(self, None):
            holder.end_input()
            await holder.wait()
