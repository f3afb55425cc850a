"""Faults that a command can be made to meet. Each is a context, in which the command is run by programs/strike.c."""

import contextlib
import ctypes
import functools
import mmap
import os
import shutil
import struct
import subprocess
from dataclasses import dataclass, field

from lab import HUSHBOX, LAB, PATIENCE, PREFIX, SOURCE

TOOLS = LAB / "faults"
ROOMY = "size=256m,nr_inodes=20000"
MS_REMOUNT = 32


@functools.cache
def tool(name, *flags):
    source = SOURCE / f"tests/e2e/programs/{name}.c"
    TOOLS.mkdir(exist_ok=True)
    subprocess.run(["cc", "-O1", "-D_GNU_SOURCE", *flags, "-o", TOOLS / name, source], check=True)
    return TOOLS / name


@dataclass
class Outcome:
    stdout: str
    stderr: str
    status: int = 0
    struck: bool = False
    calls: dict = field(default_factory=dict)
    crashes: list = field(default_factory=list)


class Fault:
    """By itself, none."""

    kind, victim, moment, max_fds = "kill", "nobody", 0, 0

    def __str__(self):
        return f"{type(self).__name__} {vars(self)}"

    @contextlib.contextmanager
    def in_force(self):
        yield

    def run(self, caller, command, residents):
        report = TOOLS / "report"
        words = [tool("strike"), report, caller.uid, self.max_fds, self.kind, self.victim, self.moment, *residents]
        options = caller.popen_options(user=None, group=None, extra_groups=None)
        with self.in_force():
            result = subprocess.run([*map(str, words), "--", *map(str, command)], input="", capture_output=True,
                                    text=True, errors="replace", timeout=PATIENCE, **options)
        assert result.returncode == 0, result.stderr
        outcome = Outcome(result.stdout, result.stderr)
        for what, *rest in map(str.split, report.read_text().splitlines()):
            outcome.struck |= what == "struck"
            if what == "calls" and int(rest[1]):
                outcome.calls[rest[0]] = int(rest[1])
            elif what == "crashed":
                outcome.crashes.append(rest)
            elif what == "status":
                outcome.status = os.waitstatus_to_exitcode(int(rest[0]))
        return outcome


class AtCall(Fault):
    """Meets a program's Nth system call. With no victim, it counts the calls of each."""

    def __init__(self, kind, victim="all", moment=0):
        self.kind, self.victim, self.moment = kind, victim, moment


class FewDescriptors(Fault):
    def __init__(self, limit):
        self.max_fds = limit


def set_room(disk, options):
    assert ctypes.CDLL(None).mount(None, bytes(disk), None, MS_REMOUNT, options.encode()) == 0


class FullDisk(Fault):
    """Leaves a tmpfs so many "pages" or "inodes"."""

    def __init__(self, disk, unit, room):
        self.disk, self.unit, self.room = disk, unit, room

    @contextlib.contextmanager
    def in_force(self):
        now = os.statvfs(self.disk)
        set_room(self.disk, f"nr_blocks={now.f_blocks - now.f_bfree + self.room}" if self.unit == "pages" else
                 f"nr_inodes={now.f_files - now.f_ffree + self.room}")
        try:
            now = os.statvfs(self.disk)
            assert (now.f_bfree if self.unit == "pages" else now.f_ffree) <= self.room
            yield
        finally:
            set_room(self.disk, ROOMY)


class NoMemory(Fault):
    """Fails a program's Nth allocation, and if it `lasts` all later ones. With no moment, it counts those of each."""

    # As in programs/scarce.c.
    PROGRAMS = ["hushbox", "hushbox-keeper", "hushbox-gateway", "hushbox-image", "hushbox-tree", "hushbox-view"]
    HEAD = struct.Struct("3q64s")
    PLAN_BYTES = HEAD.size + 65536

    def __init__(self, program=None, allocation=0, lasts=False):
        self.program, self.allocation, self.lasts = program, allocation, lasts

    @classmethod
    @functools.cache
    def plans(cls):
        TOOLS.mkdir(exist_ok=True)
        with open(TOOLS / "plan", "w+b") as file:
            file.truncate(len(cls.PROGRAMS) * cls.PLAN_BYTES)
            os.fchmod(file.fileno(), 0o666)
            return mmap.mmap(file.fileno(), 0)

    @classmethod
    @functools.cache
    def install(cls):
        """The command of a copy of the install. Helpers get no environment, so scripts stand in and preload."""
        cls.plans()
        library = tool("scarce", "-shared", "-fPIC", f'-DPLAN="{TOOLS}/plan"')
        helpers = shutil.copytree(PREFIX / "libexec/hushbox", TOOLS / "libexec/hushbox")
        (TOOLS / "bin").mkdir()
        shutil.copy(HUSHBOX, helpers)
        for name in cls.PROGRAMS:
            (helpers / name).rename(TOOLS / "bin" / name)
            (helpers / name).write_text(f'#!/bin/sh\nLD_PRELOAD={library} exec {TOOLS}/bin/{name} "$@"\n')
            (helpers / name).chmod(0o755)
        return helpers / "hushbox"

    def run(self, caller, command, residents):
        plans, places = self.plans(), {name: at * self.PLAN_BYTES for at, name in enumerate(self.PROGRAMS)}
        plans[:] = bytes(len(plans))
        if self.program:
            self.HEAD.pack_into(plans, places[self.program], 0, self.allocation, self.lasts, b"")
        try:
            outcome = super().run(caller, command, residents)
            counts = {name: self.HEAD.unpack_from(plans, at)[0] for name, at in places.items()}
            self.asker = self.program and self.HEAD.unpack_from(plans, places[self.program])[3].rstrip(b"\0").decode()
            outcome.calls = {name: count for name, count in counts.items() if count}
        finally:
            plans[:] = bytes(len(plans))
        outcome.struck = outcome.calls.get(self.program, -1) >= self.allocation
        return outcome
