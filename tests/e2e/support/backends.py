"""The backends, as test_conformance.py sees them. Each class has only what it takes to use one, and to look at it."""

import functools
import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from boxes import Box, folders
from images import entry, folder, oci_archive, symlink, tar
from lab import LAB, descendants, is_running
from scan import file_holds, host_leaks


def output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@functools.cache
def tools_layer():
    """BusyBox, and this machine's curl and getent."""
    programs = ["/usr/bin/curl", "/usr/bin/getent"]
    files = sorted({*programs, *re.findall(r"(/\S+) \(0x", output("ldd", *programs))})
    return tar(folder("bin"), folder("root"), folder("tmp", mode=0o1777),
               entry("bin/busybox", Path("/bin/busybox").read_bytes()),
               *(symlink(f"bin/{tool}", "busybox") for tool in output("/bin/busybox", "--list").split()
                 if tool != "busybox"),
               *(entry(path[1:], Path(path).read_bytes()) for path in files),
               entry("etc/ssl/certs/ca-certificates.crt", (LAB / "ca.pem").read_bytes(), mode=0o644),
               entry("etc/passwd", b"root:x:0:0::/root:/bin/sh\napp:x:1000:1000::/tmp:/bin/sh\n", mode=0o644))


@functools.cache
def tools_archive():
    return oci_archive(tools_layer(), compress=lambda layer: layer, config={"Env": ["PATH=/usr/bin:/bin"]})


class Jail:
    backend_flags = []
    image = "tools"
    # The options that it must refuse by name, since it cannot enforce them.
    refuses = set()

    def __init__(self, caller):
        self.caller = caller
        self.prepare()
        self.flags = [*self.backend_flags, "--image", self.image]

    def prepare(self):
        self.caller.hushbox("image", "import", "-", self.image, input=tools_archive(), status=0)

    def leaks(self, value):
        """Where the value shows outside the guest."""
        return host_leaks(self.caller, value)

    def remains(self):
        """What there is of the caller's sandboxes, besides processes on this machine."""
        images = json.loads(self.caller.hushbox("image", "ls", "--json", status=0).stdout)
        return folders(self.caller)[len(images):]

    def run(self, *arguments, **options):
        return self.caller.hushbox("run", *self.flags, *arguments, **options)

    def sh(self, flags, script, **options):
        return self.caller.sh([*self.flags, *flags], script, **options)

    def start(self, flags, script):
        return self.caller.start([*self.flags, *flags], script)

    def box(self, *flags):
        return Box(self.caller, *self.flags, *flags)

    def enforces(self, option, *flags):
        """Whether to test those flags. If not, this has shown that they are refused, and that nothing ran."""
        if option in self.refuses:
            result = self.run(*flags, "--", "echo", "ran", status=125)
            assert option in result.stderr and not result.stdout
        return option not in self.refuses


def guest_kernel():
    return next(LAB.glob("kernel/boot/vmlinuz-*"), None) or pytest.skip("tests/lab/guest-kernel has not got a kernel")


@functools.cache
def templates_of(uid):
    """One folder for all of a caller's tests, since a boot takes seconds."""
    path = LAB / f"templates-{uid}"
    path.mkdir(0o700)
    os.chown(path, uid, uid)
    (path / "kernel").symlink_to(guest_kernel())
    return path


class Machine(Jail):
    backend_flags = ["--backend", "vm", "--vm-accel", "tcg"]
    refuses = {"--pids"}

    def prepare(self):
        super().prepare()
        self.templates = templates_of(self.caller.uid)
        (self.caller.home / ".local/share/hushbox/vm").symlink_to(self.templates)
        if not (self.templates / "tcg-1024m-1cpu").exists():
            self.caller.hushbox("vm", "setup", "--vm-accel", "tcg", status=0)

    def leaks(self, value):
        return super().leaks(value) + [path for path in self.templates.glob("saved-*/*") if file_holds(path, value)]


def all_gone(processes):
    return not any(is_running(pid) for pid, _ in processes)


def processes_of(process):
    found = descendants(process.pid)
    assert found
    return found


def over_ssh(caller):
    from remote import Remote  # which builds on this file
    return Remote(caller)


def in_cluster(caller):
    from cluster import Pod  # likewise
    return Pod(caller)


BACKENDS = {"jail": Jail, "vm": Machine, "ssh": over_ssh, "kubernetes": in_cluster}
