"""Where a value could show on the host, and what else a sandbox could leave there."""

import contextlib
import os
import subprocess
from pathlib import Path

from lab import IS_SANITIZED, LAB

# A sanitizer's shadow is terabytes of address space, and holds no bytes of the program's.
MAPPING_MAX_BYTES = 1 << 28


def cgroups():
    return set(Path("/sys/fs/cgroup").glob("**/hushbox_*"))


def proc_files(name, value, host_side_only=False):
    """The /proc/PID/NAME files that hold the value."""
    ours = os.readlink("/proc/self/ns/pid")
    found = []
    for path in Path("/proc").glob(f"[0-9]*/{name}"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            # Only the true root may read an agent's variables, of which it has none.
            if (host_side_only or not os.access(path, os.R_OK)) and os.readlink(path.parent / "ns/pid") != ours:
                continue
            if value.encode() in path.read_bytes():
                found.append(str(path))
    return found


def stored_files(caller, value):
    """The files that hold it: in the caller's home, and whatever else the caller owns in the shared folders.
    A file there that is older than the lab is another program's."""
    owned, began = [], (LAB / "ca.pem").stat().st_mtime
    for path in [path for folder in ("/tmp", "/dev/shm", "/run") for path in Path(folder).iterdir()]:
        with contextlib.suppress(FileNotFoundError):
            status = path.lstat()
            owned += [path] * (0 != caller.uid == status.st_uid and (path.is_dir() or status.st_ctime >= began))
    search = ["grep", "-rlsF", "-D", "skip", "-f", "-", caller.home, *owned]
    return subprocess.run(search, input=value, text=True, stdout=subprocess.PIPE).stdout.split()


def host_leaks(caller, value):
    return proc_files("cmdline", value) + proc_files("environ", value, True) + stored_files(caller, value)


def memory_holds(pid, value, max_bytes=MAPPING_MAX_BYTES):
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            span, rights = line.split()[:2]
            start, end = (int(edge, 16) for edge in span.split("-"))
            if "w" in rights and not (IS_SANITIZED and end - start > max_bytes):
                memory.seek(start)
                if value.encode() in memory.read(end - start):
                    return True
    return False


def file_holds(path, value):
    """For a large file that is mostly holes."""
    with open(path, "rb", buffering=0) as file, contextlib.suppress(OSError):  # raised past the last data
        while True:
            start = os.lseek(file.fileno(), file.tell(), os.SEEK_DATA)
            length = os.lseek(file.fileno(), start, os.SEEK_HOLE) - start
            if value.encode() in os.pread(file.fileno(), length, start):
                return True
    return False
