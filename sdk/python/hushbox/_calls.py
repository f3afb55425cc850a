"""Each operation as a command line. `hushbox` and `hushbox.aio` make functions and methods of these."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from ._child import MAX_OUTPUT_BYTES, Call, HushboxError, Input, Result

Path = str | os.PathLike[str]
Command = str | Sequence[Path]
Option = Path | float | bool | Sequence[Path | float] | Mapping[str, str] | None
Json = dict[str, Any]

TAKE_VALUES = ("env", "secret", "mount-secret")


class Named:
    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return f"<Sandbox {self.name}>"


def random_name(prefix: str) -> str:
    return f"{prefix}-{os.urandom(8).hex()}"


def _entry(name: str, value: object) -> bytes:
    # Python's own error for a stray surrogate would carry the value.
    if "=" in name or not isinstance(value, str) or re.search("[\0\ud800-\udc7f\udd00-\udfff]", name + value):
        raise HushboxError("a secret or variable needs a name without '=', and a string without NUL", "invalid")
    return f"{name}={value}\0".encode(errors="surrogateescape")


def _text(item: object) -> str:
    return str(item).lower() if isinstance(item, bool | int | float) else os.fspath(item)  # type: ignore


def _flags(options: Mapping[str, Option]) -> tuple[list[str], bytes]:
    """The long flags, and what is to go on --values-fd."""
    flags, values = [], b""
    for key, given in options.items():
        flag = key.rstrip("_").replace("_", "-")
        if isinstance(given, Mapping) and flag in TAKE_VALUES:
            values += b"".join(_entry(name.partition("@")[0], value) for name, value in given.items())
            items = list(given)
        elif isinstance(given, Mapping) and flag == "github":
            tokens = {_entry("GITHUB_TOKEN", token) for token in given.values()}
            if len(tokens) > 1:
                raise HushboxError("a sandbox has one GitHub token; give each repository the same", "invalid")
            values += b"".join(tokens)
            items = list(given)
        elif isinstance(given, Mapping):
            items = [f"{name}={value}" for name, value in given.items()]
        elif isinstance(given, str | os.PathLike | int | float):
            items = [_text(given)]
        else:
            items = [_text(item) for item in given or []]
        if flag in TAKE_VALUES and any("=" in item.partition("@")[0] for item in items):
            raise HushboxError(f"NAME=VALUE would show on a command line; give {key} a dict", "invalid")
        flags += [f"--{flag}={item}" for item in items]
    return flags, values


def _argv(command: Command) -> list[str]:
    return ["sh", "-c", command] if isinstance(command, str) else [os.fspath(word) for word in command]


def _fresh(options: Mapping[str, Option]) -> dict[str, Option]:
    is_decided = options.get("workspace") or options.get("no_workspace") is False
    return {**options} if is_decided else {**options, "no_workspace": True}


def _host_path(path: Path) -> str:
    """Never taken for NAME:PATH or for '-'."""
    return os.path.join(".", path) if path else ""


def _nothing(result: Result) -> None:
    pass


def _json(result: Result) -> Any:
    return json.loads(result.stdout)


def command_call(box: Named | None, command: Command, input: Input | None, max_output: int,
                 options: Mapping[str, Option]) -> Call[Result]:
    flags, values = _flags(options if box else _fresh(options))
    return Call(["exec" if box else "run", *flags, "--no-tty"], ([box.name] if box else []) + _argv(command),
                lambda result: result, values, input, max_output)


def run(command: Command = (), *, input: Input = b"", max_output: int = MAX_OUTPUT_BYTES,
        **options: Option) -> Call[Result]:
    """Runs a command in a fresh sandbox. A string is a line for sh; options are the long flags."""
    return command_call(None, command, input or b"", max_output, options)


def exec(box: Named, /, command: Command, *, input: Input = b"", max_output: int = MAX_OUTPUT_BYTES,
         **options: Option) -> Call[Result]:
    """Runs a command to its end. Options include timeout, env, workdir, user and detach."""
    return command_call(box, command, input or b"", max_output, options)


def create(name: str, command: Command, detach: bool, options: Mapping[str, Option]) -> Call[None]:
    flags, values = _flags(_fresh(options))
    return Call(["create", *flags, "--no-tty", *([] if detach else ["--hold"])], [name, *_argv(command)], _nothing,
                values, b"" if detach else None)


def sandboxes(label: str | None) -> Call[list[Json]]:
    return Call(["ls", "--json", *_flags({"label": label})[0]], [], _json)


def read_bytes(box: Named, /, path: Path, *, max_output: int = MAX_OUTPUT_BYTES) -> Call[bytes]:
    """A file of the guest's. A relative path is taken from where its commands start."""
    return Call(["cp"], [f"{box.name}:{_text(path)}", "-"], lambda result: result.stdout_bytes, max_output=max_output)


def read_text(box: Named, /, path: Path, *, max_output: int = MAX_OUTPUT_BYTES) -> Call[str]:
    """The same, as UTF-8."""
    return Call(["cp"], [f"{box.name}:{_text(path)}", "-"], lambda result: result.stdout, max_output=max_output)


def write_file(box: Named, /, path: Path, data: str | bytes) -> Call[None]:
    """Makes the folders on the way."""
    return Call(["cp"], ["-", f"{box.name}:{_text(path)}"], _nothing, input=data or b"")


def list_files(box: Named, /, path: Path = ".") -> Call[list[Json]]:
    """Each entry's name, type, size, mode and modified."""
    return Call(["ls", "--json"], [f"{box.name}:{_text(path)}"], _json)


def copy_in(box: Named, /, host_path: Path, path: Path) -> Call[None]:
    """Copies a file or a folder, as cp -R does."""
    return Call(["cp"], [_host_path(host_path), f"{box.name}:{_text(path)}"], _nothing)


def copy_out(box: Named, /, path: Path, host_path: Path) -> Call[None]:
    """Copies a file or a folder, as cp -R does."""
    return Call(["cp"], [f"{box.name}:{_text(path)}", _host_path(host_path)], _nothing)


def snapshot(box: Named, /, name: str) -> Call[None]:
    """Saves its files, for the option from_."""
    return Call(["snapshot", "create"], [box.name, name], _nothing)


def remove_snapshot(name: str) -> Call[None]:
    """Its forks keep working."""
    return Call(["snapshot", "rm"], [name], _nothing)


def update(box: Named, /, **options: Option) -> Call[None]:
    """Takes allow, deny, revoke, and secret, which also rotates one. In force on return."""
    flags, values = _flags(options)
    return Call(["update", *flags], [box.name], _nothing, values)


def inspect(box: Named, /) -> Call[Json]:
    """Its state and options, with no values."""
    return Call(["inspect", "--json"], [box.name], _json)


def stats(box: Named, /) -> Call[Json]:
    """Its processes, memory_bytes and cpu_ms."""
    return Call(["stats", "--json"], [box.name], _json)


def journal(box: Named, words: list[str], follow: bool) -> Call[None]:
    return Call(words + (["--follow"] if follow else []), [box.name], _nothing)


def stop(box: Named, /, time: float | None = None) -> Call[None]:
    """Sends SIGTERM, and SIGKILL after `time` seconds. Only a detached sandbox is still there afterwards."""
    return Call(["stop", *_flags({"time": time})[0]], [box.name], _nothing)


def start(box: Named, /, values: Mapping[str, str] | None = None, **options: Option) -> Call[None]:
    """Values are never stored, so `values` gives again, by name, the secrets and variables that came from code."""
    flags, more = _flags(options)
    return Call(["start", *flags], [box.name], _nothing, b"".join(_entry(*e) for e in (values or {}).items()) + more)


def wait(box: Named, /) -> Call[Json]:
    """Its exit_code and reason, once it has stopped."""
    return Call(["wait", "--json"], [box.name], _json)


def remove(box: Named, discard: bool) -> Call[None]:
    return Call(["rm", "--force", *([] if discard else ["--keep-work"])], [box.name], _nothing)
