"""The two sides of a shared folder, each as a running programs/side.py."""

import ast
import io
import json
import select
import subprocess
import textwrap
import time

from lab import HUSHBOX, PATIENCE, SOURCE, descendants, helper_of

# How long the guest may take to see what the host has done, on a loaded machine.
MOMENT_SECONDS = 5
FILE_SYSTEM = "stat -f -c %t ."
FUSE = "65735546\n"


def program(name):
    return ["/usr/bin/python3", "-c", (SOURCE / f"tests/e2e/programs/{name}.py").read_text()]


def server_of(process):
    [pid] = [pid for pid, name in descendants(helper_of(process, "keeper")) if name == "hushbox-view"]
    return pid


def mount_tmpfs(caller, path, options):
    path.mkdir(exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"uid={caller.uid},gid={caller.uid},mode=700,{options}", "lab", path],
                   check=True)
    caller.cleanup.callback(subprocess.run, ["umount", "-l", path], check=True)
    return path


class Side:
    def __init__(self, caller, prefix=(), **options):
        self.process = caller.spawn([*prefix, *program("side")], **options)
        self.answers = io.BufferedReader(self.process.stdout)

    def send(self, source):
        line = memoryview(json.dumps(textwrap.dedent(source)).encode() + b"\n")
        while line:
            line = line[self.process.stdin.write(line):]

    def has_answered(self, seconds):
        return bool(select.select([self.answers], [], [], seconds)[0])

    def answer(self):
        assert self.has_answered(PATIENCE), "no answer in time"
        line = self.answers.readline()
        assert line, self.process.stderr.read().decode()
        return ast.literal_eval(line.decode())

    def __call__(self, source):
        self.send(source)
        return self.answer()

    def do(self, source):
        """For what must succeed."""
        failure = self(textwrap.dedent(source) + "\nNone")
        assert failure is None, (failure, source)

    def soon(self, source, expected):
        deadline = time.monotonic() + MOMENT_SECONDS
        while (found := self(source)) != expected and time.monotonic() < deadline:
            time.sleep(0.005)
        assert found == expected

    def end(self):
        """Returns what it wrote to stderr."""
        self.process.stdin.close()
        assert self.process.wait(PATIENCE) == 0, self.process.stderr.read()
        return self.process.stderr.read().decode()


def in_view(side):
    assert side(f"os.popen({FILE_SYSTEM!r}).read()") == FUSE, "the workspace is not served by the view"
    return side


def guest_of(caller, *flags):
    return in_view(Side(caller, [HUSHBOX, "run", *flags, "--"]))


def guest_in(box):
    return in_view(Side(box.caller, [HUSHBOX, "exec", box.name, "--"]))
