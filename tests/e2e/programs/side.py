"""Runs each line of stdin, a JSON string of Python, and answers with its value or the name of its errno.

The same program works in the guest and on the host, so that a test can play both sides of a shared folder.
"""

import ast
import ctypes
import errno
import fcntl
import json
import os
import select
import signal
import struct
import sys

LIBC = ctypes.CDLL(None, use_errno=True)
EVENTS = {"modify": 0x2, "moved_from": 0x40, "moved_to": 0x80, "create": 0x100, "delete": 0x200}


def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), "")
    return result


def read(path):
    with open(path, "rb") as file:
        return file.read()


def write(path, data):
    with open(path, "wb") as file:
        file.write(data)


def rename(old, new, flags):
    checked(LIBC.renameat2(-100, os.fsencode(old), -100, os.fsencode(new), flags))


def lock(kind, fd, how, waits=False, start=0, length=0):
    """`how` is "read", "write" or "none"."""
    if kind == "flock":
        operation = {"read": fcntl.LOCK_SH, "write": fcntl.LOCK_EX, "none": fcntl.LOCK_UN}[how]
        return fcntl.flock(fd, operation | (0 if waits else fcntl.LOCK_NB))
    command = {"posix": (fcntl.F_SETLK, fcntl.F_SETLKW), "ofd": (fcntl.F_OFD_SETLK, fcntl.F_OFD_SETLKW)}[kind][waits]
    type_ = {"read": fcntl.F_RDLCK, "write": fcntl.F_WRLCK, "none": fcntl.F_UNLCK}[how]
    fcntl.fcntl(fd, command, struct.pack("hhqqi4x", type_, 0, start, length, 0))


def obstacle(fd):
    """The start and length of a lock that is in the way of locking the whole file."""
    asked = struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, 0, 0, 0)
    type_, _, start, length, _ = struct.unpack("hhqqi4x", fcntl.fcntl(fd, fcntl.F_GETLK, asked))
    return None if type_ == fcntl.F_UNLCK else (start, length)


def watch(path):
    fd = checked(LIBC.inotify_init())
    checked(LIBC.inotify_add_watch(fd, os.fsencode(path), sum(EVENTS.values())))
    return fd


def events(fd):
    data, found = os.read(fd, 1 << 16) if select.select([fd], [], [], 0)[0] else b"", []
    while data:
        _, mask, _, size = struct.unpack_from("iIII", data)
        found += [(kind, data[16:16 + size].rstrip(b"\0").decode()) for kind, bit in EVENTS.items() if mask & bit]
        data = data[16 + size:]
    return found


def interrupt(*_):
    raise OSError(errno.EINTR, "")


def run(source):
    statements = ast.parse(source).body
    last = statements.pop().value if isinstance(statements[-1], ast.Expr) else ast.Constant(None)
    exec(compile(ast.Module(statements, []), "<test>", "exec"), globals())
    return eval(compile(ast.fix_missing_locations(ast.Expression(last)), "<test>", "eval"), globals())


signal.signal(signal.SIGALRM, interrupt)
for line in sys.stdin:
    try:
        answer = run(json.loads(line))
    except OSError as failure:
        answer = errno.errorcode[failure.errno]
    print(ascii(answer), flush=True)
