"""Run untrusted code that needs credentials, without handing it the credentials. For asyncio, see hushbox.aio."""

import builtins
import contextlib
import functools
import json
import signal
import socket
import threading
from collections.abc import Callable, Generator, Iterator
from typing import Any, ParamSpec

from . import _calls
from ._calls import Command, Json, Option
from ._child import MAX_OUTPUT_BYTES, Call, Child, Chunk, HushboxError, Input, Result, T, encode

__all__ = ["Chunk", "HushboxError", "Option", "Process", "Result", "Sandbox", "remove_snapshot", "run", "spawn"]

_P = ParamSpec("_P")


class Process:
    """A command that runs. Iterate for its output. Leaving a `with` block kills it."""

    def __init__(self, call: Call[Any]) -> None:
        self._child, self._lock = Child(call), threading.Lock()

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Chunk]:
        while chunk := self._next():
            yield chunk
        self._child.ending()

    def _next(self) -> Chunk | None:
        with self._lock:
            while not self._child.chunks and not self._child.is_done:
                self._child.step(None)
            return self._child.chunks.popleft() if self._child.chunks else None

    def write(self, data: str | bytes) -> None:
        """Blocks as a pipe does, and raises OSError once the command has gone. Another thread may read meanwhile."""
        self._child.stdin.sendall(encode(data), socket.MSG_NOSIGNAL)

    def end_input(self) -> None:
        self._child.end_input()

    def kill(self, number: int = signal.SIGTERM) -> None:
        self._child.signal(number)

    def wait(self) -> Result:
        """The result has the output that iterating has not taken."""
        with self:
            for chunk in self:
                self._child.keep(chunk)
        return self._child.result()

    def close(self) -> None:
        self._child.kill()
        while self._next():
            pass


def _perform(call: Call[T]) -> T:
    return call.parse(Process(call).wait())


def _blocking(plan: Callable[_P, Call[T]]) -> Callable[_P, T]:
    @functools.wraps(plan)
    def perform(*arguments: _P.args, **keywords: _P.kwargs) -> T:
        return _perform(plan(*arguments, **keywords))

    return perform


run = _blocking(_calls.run)
remove_snapshot = _blocking(_calls.remove_snapshot)


def spawn(command: Command = (), *, input: Input | None = None, max_output: int = MAX_OUTPUT_BYTES,
          **options: Option) -> Process:
    """As run(), but streamed. `input` is sent while the output is read; without it, use write() and end_input()."""
    return Process(_calls.command_call(None, command, input, max_output, options))


# Here and not in each Sandbox, so that collecting garbage ends none.
_holders: dict["Sandbox", Process] = {}


class Sandbox(_calls.Named):
    """A named sandbox, from create() or open()."""

    @classmethod
    def create(cls, name: str | None = None, command: Command = (), *, detach: bool = False,
               **options: Option) -> "Sandbox":
        """Makes and starts one. Unless detached, it is removed when it stops, is closed, or this program ends."""
        box = cls(name or _calls.random_name("box"))
        holder = Process(_calls.create(box.name, command, detach, options))
        with contextlib.ExitStack() as on_failure:
            on_failure.enter_context(holder)
            for chunk in holder:
                if chunk.stream == "stdout" and not detach:
                    _holders[box] = holder
                    on_failure.pop_all()
                    break
        return box

    @classmethod
    def open(cls, name: str) -> "Sandbox":
        """Finds one. Closing it leaves it as it is."""
        box = cls(name)
        box.inspect()
        return box

    @staticmethod
    def list(label: str | None = None) -> builtins.list[Json]:
        """Their names and states. `label` is KEY or KEY=VALUE."""
        return _perform(_calls.sandboxes(label))

    def __enter__(self) -> "Sandbox":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    exec = _blocking(_calls.exec)
    read_bytes = _blocking(_calls.read_bytes)
    read_text = _blocking(_calls.read_text)
    write_file = _blocking(_calls.write_file)
    list_files = _blocking(_calls.list_files)
    copy_in = _blocking(_calls.copy_in)
    copy_out = _blocking(_calls.copy_out)
    snapshot = _blocking(_calls.snapshot)
    update = _blocking(_calls.update)
    inspect = _blocking(_calls.inspect)
    stats = _blocking(_calls.stats)
    stop = _blocking(_calls.stop)
    start = _blocking(_calls.start)
    wait = _blocking(_calls.wait)

    def spawn(self, command: Command, *, input: Input | None = None, max_output: int = MAX_OUTPUT_BYTES,
              **options: Option) -> Process:
        """As exec(), but streamed."""
        return Process(_calls.command_call(self, command, input, max_output, options))

    def fork(self, name: str | None = None, *, detach: bool = False, **options: Option) -> "Sandbox":
        """A new sandbox with its files, backend, host, limits and user, but no rules, secrets, variables or mounts."""
        return self.create(name, (), detach=detach, fork=self.name, **options)

    def logs(self, follow: bool = False) -> Generator[Chunk, None, None]:
        """What its detached commands wrote. `follow` goes on until it stops."""
        with Process(_calls.journal(self, ["logs"], follow)) as process:
            yield from process

    def events(self, follow: bool = False) -> Generator[Json, None, None]:
        """Its starts, commands, refusals and changes, each with time, event and message."""
        rest = b""
        with Process(_calls.journal(self, ["events", "--json"], follow)) as process:
            for chunk in process:
                *lines, rest = (rest + chunk.data).split(b"\n")
                yield from map(json.loads, lines)

    def remove(self, *, discard: bool = False) -> None:
        """Kills and removes it, detached or not. One with workspace changes that were not applied needs `discard`."""
        _perform(_calls.remove(self, discard))
        self.close()

    def close(self) -> None:
        """Removes it if this object made it and it is not detached, unless it has such changes. Waits for that."""
        if holder := _holders.pop(self, None):
            holder.end_input()
            holder.wait()
