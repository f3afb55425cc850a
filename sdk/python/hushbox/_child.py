"""One run of the hushbox command. Nothing here waits for the guest, so threads and asyncio share it."""

import collections
import contextlib
import json
import logging
import os
import select
import signal
import socket
import subprocess
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, NamedTuple, TypeVar

T = TypeVar("T")
Input = str | bytes | Iterable[bytes]
Reason = Literal["exited", "signal", "timeout", "memory", "refused"]

CHUNK_BYTES = 128 << 10
MAX_OUTPUT_BYTES = 64 << 20
MAX_NOTICES = 1000

log = logging.getLogger("hushbox")


class HushboxError(Exception):
    """hushbox failed or refused. `code` is a stable word, such as invalid, not_found, exists or not_running."""

    def __init__(self, message: str, code: str = "failed") -> None:
        super().__init__(message)
        self.code = code


class Chunk(NamedTuple):
    stream: Literal["stdout", "stderr"]
    data: bytes

    def __repr__(self) -> str:
        return f"<Chunk of {len(self.data)} bytes of {self.stream}>"


@dataclass(frozen=True)
class Result:
    """How a command ended. `notices` are hushbox's own messages, such as a refused destination."""

    exit_code: int
    reason: Reason
    notices: list[str]
    # A command may print its variables.
    stdout_bytes: bytes = field(repr=False)
    stderr_bytes: bytes = field(repr=False)

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.stderr_bytes.decode(errors="replace")

    def check(self) -> "Result":
        """Raises unless the command succeeded."""
        if self.exit_code:
            raise HushboxError("; ".join([f"the command ended with status {self.exit_code}", *self.notices]), "command")
        return self


@dataclass(frozen=True, repr=False)
class Call(Generic[T]):
    """What to ask of hushbox, and what to make of its answer. Without `input`, stdin stays open."""

    words: list[str]
    operands: list[str]
    parse: Callable[[Result], T]
    values: bytes = b""
    input: Input | None = b""
    max_output: int = MAX_OUTPUT_BYTES


def encode(data: str | bytes) -> bytes:
    return data.encode() if isinstance(data, str) else data


class Child:
    """Its descriptors are sockets: unlike a pipe, one can be ended while a fork of this program has a copy."""

    def __init__(self, call: Call[Any]) -> None:
        self.chunks: collections.deque[Chunk] = collections.deque()
        self.is_done = self._is_signalled = False
        self._max_output, self._kept = call.max_output, {"stdout": bytearray(), "stderr": bytearray()}
        self._notices: list[str] = []
        self._outcome: dict[str, dict[str, Any]] = {}
        self._line, self._unsent = b"", memoryview(b"")
        self._input = iter([encode(call.input)] if isinstance(call.input, str | bytes) else call.input or [])
        with contextlib.ExitStack() as self._resources:
            self._start(call)
            self.poller = self._resources.enter_context(select.epoll())
            for output in self._stdout, self._stderr, self._report:
                self.poller.register(output, select.EPOLLIN)
            if call.input is not None:
                self.poller.register(self.stdin, select.EPOLLOUT)
            self._resources = self._resources.pop_all()

    def _start(self, call: Call[Any]) -> None:
        program = os.environ.get("HUSHBOX_BIN") or "hushbox"
        with contextlib.ExitStack() as theirs:
            def connect() -> tuple[socket.socket, int]:
                near, far = socket.socketpair()
                for end in near, far:
                    end.setblocking(True)  # whatever socket.setdefaulttimeout() says
                return self._resources.enter_context(near), theirs.enter_context(far).fileno()

            (self.stdin, self._stdout, self._stderr, self._report, values), fds = zip(*(connect() for _ in range(5)))
            flags = [f"--report-fd={fds[3]}", *([f"--values-fd={fds[4]}"] if call.values else [])]
            try:
                # A program that survives Ctrl-C is to keep its sandboxes.
                self._process = subprocess.Popen(
                    [program, *call.words, *flags, "--", *call.operands], stdin=fds[0], stdout=fds[1], stderr=fds[2],
                    pass_fds=fds[3:] if call.values else fds[3:4], start_new_session="--hold" in call.words)
            except OSError as error:
                raise HushboxError(f"cannot run {program}: {error.strerror}; install hushbox, or set HUSHBOX_BIN",
                                   "unavailable") from None
        self._resources.callback(self._process.wait)
        self._resources.callback(self._process.kill)
        # It reads these before all else, or has ended and says why.
        with values, contextlib.suppress(ConnectionError):
            values.sendall(call.values, socket.MSG_NOSIGNAL)
            values.shutdown(socket.SHUT_WR)

    def step(self, timeout: float | None) -> None:
        """Moves what is ready."""
        ready = {} if self.is_done else dict(self.poller.poll(timeout))
        if self.stdin.fileno() in ready:
            self._send()
        if self._stdout.fileno() in ready:
            self._receive(self._stdout)
        if self._stderr.fileno() in ready:
            self._receive(self._stderr)
        if self._report.fileno() in ready:
            self._hear()

    def _send(self) -> None:
        if not self._unsent:
            piece = next(self._input, None)
            if piece is None:
                self.poller.unregister(self.stdin)
                return self.end_input()
            self._unsent = memoryview(bytes(piece))
        try:
            self._unsent = self._unsent[self.stdin.send(self._unsent, socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL):]
        except BlockingIOError:
            pass
        except ConnectionError:
            self.poller.unregister(self.stdin)

    def _receive(self, output: socket.socket) -> bool:
        with contextlib.suppress(BlockingIOError, FileNotFoundError):
            if data := output.recv(CHUNK_BYTES, socket.MSG_DONTWAIT):
                self.chunks.append(Chunk("stdout" if output is self._stdout else "stderr", data))
                return True
            self.poller.unregister(output)
        return False

    def _hear(self) -> None:
        data = self._report.recv(CHUNK_BYTES)
        *lines, self._line = (self._line + data).split(b"\n")
        for line in lines:
            report = json.loads(line.decode(errors="replace"))
            self._outcome.setdefault(report["event"], report)
            if report["event"] != "error" and report["message"]:
                log.log(logging.WARNING if report["event"] == "warning" else logging.INFO, "%s", report["message"])
                self._notices += [report["message"]] if len(self._notices) < MAX_NOTICES else []
        if not data:
            # It has ended. What a cmd: source left running may still have its stderr, so that is not waited for.
            self._process.wait()
            while self._receive(self._stdout) or self._receive(self._stderr):
                pass
            self._resources.close()
            self.is_done = True

    def end_input(self) -> None:
        with contextlib.suppress(OSError):
            self.stdin.shutdown(socket.SHUT_WR)

    def signal(self, number: int) -> None:
        if not self.is_done:
            self._is_signalled = True
            self._process.send_signal(number)

    def kill(self) -> None:
        self._input = iter([])
        self.signal(signal.SIGKILL)

    def keep(self, chunk: Chunk) -> None:
        if sum(map(len, self._kept.values())) + len(chunk.data) > self._max_output:
            raise HushboxError(f"the output is over {self._max_output} bytes; raise max_output, or stream it",
                               "too_large")
        self._kept[chunk.stream] += chunk.data

    def ending(self) -> tuple[int, Reason]:
        """Once it is done. Raises if hushbox failed."""
        status = self._process.returncode
        if error := self._outcome.get("error"):
            raise HushboxError(error["message"], error["code"])
        if ended := self._outcome.get("ended"):
            return ended["exit_code"], ended["reason"]
        if status < 0 and self._is_signalled:
            return 128 - status, "signal"
        if status:
            raise HushboxError(f"hushbox ended with status {status} and no report; try 'hushbox doctor'")
        return 0, "exited"

    def result(self) -> Result:
        return Result(*self.ending(), self._notices, bytes(self._kept["stdout"]), bytes(self._kept["stderr"]))
