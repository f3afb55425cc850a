"""Changes files in turn, in each way that a program can, and prints the number of each change that has returned.

It ends at the first failure, with that errno as its status.
"""

import errno
import mmap
import os
import sys

OLD_FILES = 400


def data_of(number):
    return f"{number:7}\n".encode() * (1 + number * 37 % 2500)


def put(path, flags, data):
    fd = os.open(path, os.O_WRONLY | flags)
    while data:
        data = data[os.write(fd, data):]
    os.close(fd)


def change(number, log):
    data, kind = data_of(number), number % 7
    if kind == 0 or number >= OLD_FILES:
        put(f"new/{number}", os.O_CREAT, data)
    elif kind == 1:
        put(f"old/{number}", os.O_TRUNC, data)
    elif kind == 2:
        put("draft", os.O_CREAT | os.O_TRUNC, data)
        os.rename("draft", f"old/{number}")
    elif kind == 3:
        os.unlink(f"old/{number}")
    elif kind == 4:
        with open(f"old/{number}", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
            mapping[:8] = data[:8]
            mapping.flush()
    elif kind == 5:
        os.makedirs(f"new/{number}/.vscode")
        put(f"new/{number}/.vscode/tasks.json", os.O_CREAT, data)
    # The log is never closed or flushed: a write that has returned must be enough.
    if os.write(log, data[:8]) < 8:
        raise OSError(errno.ENOSPC, "")


def outcome(number, old):
    """The path that a change leaves, and its content; None if it is gone."""
    data, kind = data_of(number), number % 7
    if kind == 0 or number >= OLD_FILES:
        return f"new/{number}", data
    if kind == 5:
        return f"new/{number}/.vscode/tasks.json", data
    return f"old/{number}", {3: None, 4: data[:8] + old[8:], 6: old}.get(kind, data)


if __name__ == "__main__":
    try:
        os.mkdir("new")
        log = os.open("log", os.O_WRONLY | os.O_APPEND)
        print("ready", flush=True)
        sys.stdin.readline()
        for number in range(int(sys.argv[1])):
            change(number, log)
            os.write(1, b"%d\n" % number)
    except OSError as failure:
        sys.exit(failure.errno)
