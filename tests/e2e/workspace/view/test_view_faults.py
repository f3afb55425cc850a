"""A killed server and a full disk lose no acknowledged write, hang nothing, and leave `undo` working.

For a long run: --fault-seed SEED --fault-rounds ROUNDS.
"""

import errno
import os
import runpy
import signal
import time
from pathlib import Path

import pytest
from faults import ROOMY, FullDisk
from lab import BROKERED, HUSHBOX, PATIENCE, SOURCE, descendants, helper_of, is_running, next_line, wait_until
from sides import Side, guest_of, mount_tmpfs, program, server_of

pytestmark = pytest.mark.slow

WRITER = runpy.run_path(str(SOURCE / "tests/e2e/programs/acknowledging_writer.py"))
OLD = b"from before the run\n" * 300


def pytest_generate_tests(metafunc):
    if "round_" in metafunc.fixturenames:
        metafunc.parametrize("round_", range(2 * metafunc.config.getoption("fault_rounds")))


def mount_points():
    return [line.split()[4] for line in Path("/proc/self/mountinfo").read_text().splitlines()]


class Writing:
    """A guest that waits to write, in a workspace with files from before."""

    def __init__(self, caller, count, flags=()):
        self.caller, self.mounts = caller, mount_points()
        for number in range(WRITER["OLD_FILES"]):
            caller.write(f"old/{number}", OLD)
        caller.write("log", "")
        self.before = self.files()
        self.process = caller.spawn([HUSHBOX, "run", *flags, "--", *program("acknowledging_writer"), str(count)])
        assert next_line(self.process.stdout) == "ready\n", self.process.stderr.read()
        self.server, self.pids = server_of(self.process), [pid for pid, _ in descendants(self.process.pid)]
        self.acknowledged = []

    def files(self):
        top = self.caller.workspace
        return {str(path.relative_to(top)): path.read_bytes() for path in top.rglob("*")
                if path.is_file() and not path.name.startswith("hosts")}

    def go_until(self, count):
        self.process.stdin.write(b"\n")
        self.acknowledged += [int(next_line(self.process.stdout)) for _ in range(count)]

    def finish(self):
        output, self.errors = (text.decode() for text in self.process.communicate(timeout=PATIENCE))
        self.acknowledged += map(int, output.split("\n")[:-1])
        wait_until(lambda: not any(map(is_running, self.pids)))
        assert mount_points() == self.mounts
        return self.process.returncode

    def assert_nothing_is_lost(self):
        """Held files are looked for in `diff`, as `apply` would be a change of the host's that `undo` leaves."""
        files, held = self.files(), self.caller.hushbox("diff").stdout
        for number in self.acknowledged:
            path, content = WRITER["outcome"](number, OLD)
            if ".vscode" in path:
                assert path not in files and held.count(f"\n+{number:7}") == len(content) // 8, path
            else:
                assert files.get(path) == content, path
        assert files["log"].startswith(b"".join(b"%7d\n" % number for number in self.acknowledged))

    def not_restored(self):
        files = self.files()
        return sorted(path for path in files | self.before if files.get(path) != self.before.get(path))


def test_a_killed_server(anyone, chance, round_):
    writing, host = Writing(anyone, 10 ** 9, BROKERED if round_ % 2 else []), Side(anyone)
    host.send("""
        count = 0
        while not select.select([0], [], [], 0.001)[0]:
            write("old/hosts-draft", b"%d" % count)
            os.rename("old/hosts-draft", f"old/hosts{count % 5}")
            count += 1
        count""")
    wait_until((anyone.workspace / "old/hosts4").exists)
    writing.go_until(chance.randrange(1, 300))
    time.sleep(chance.random() / 200)
    os.kill(writing.server, signal.SIGKILL)
    assert writing.finish() == 125 and writing.errors.startswith("hushbox: "), writing.errors
    host.process.stdin.close()
    last = host.answer() - 1
    writing.assert_nothing_is_lost()
    result = anyone.hushbox("undo", status=0)
    assert writing.not_restored() == [], result.stderr
    assert anyone.read(f"old/hosts{last % 5}") == str(last)


def test_a_killed_server_frees_a_guest_that_waits_for_a_lock(user):
    user.write("file", "")
    host, guest = Side(user), guest_of(user)
    host.do("lock('flock', os.open('file', os.O_RDWR), 'write')")
    guest.send("lock('flock', os.open('file', os.O_RDWR), 'write', waits=True)")
    assert not guest.has_answered(0.2)
    pids = [pid for pid, _ in descendants(guest.process.pid)]
    os.kill(server_of(guest.process), signal.SIGKILL)
    assert guest.process.wait(PATIENCE) == 125
    wait_until(lambda: not any(map(is_running, pids)))


@pytest.mark.parametrize("unit", ["pages", "inodes"])
def test_a_full_disk_under_the_workspace(user, chance, unit, round_):
    mount_tmpfs(user, user.workspace, ROOMY)
    writing = Writing(user, 10 ** 9)
    with FullDisk(user.workspace, unit, chance.randrange(10, 200)).in_force():
        writing.go_until(1)
        assert writing.finish() == errno.ENOSPC, writing.errors
        writing.assert_nothing_is_lost()
        # Putting a file back may itself need room. It must then fail so that a second try can succeed.
        first = user.hushbox("undo")
        assert (first.returncode == 0) == (writing.not_restored() == []), first.stderr
    if first.returncode:
        user.hushbox("undo", status=0)
    assert writing.not_restored() == []


@pytest.mark.parametrize("unit", ["pages", "inodes"])
def test_a_full_disk_under_the_state_folder(user, chance, unit, round_):
    state = mount_tmpfs(user, user.home / "state", ROOMY)
    user.env["HUSHBOX_HOME"] = str(state)
    writing = Writing(user, WRITER["OLD_FILES"])
    with FullDisk(state, unit, chance.randrange(10, 100)).in_force():
        writing.go_until(1)
        assert writing.finish() == errno.ENOSPC, writing.errors
    writing.assert_nothing_is_lost()
    result = user.hushbox("undo")
    assert writing.not_restored() == [], (result, writing.errors)


@pytest.mark.parametrize("attack", [
    ": >file", "echo more >>file", "truncate -s 1 file", "echo | dd of=file conv=notrunc",
    "exec 3<>file; rm file; echo over >&3", "exec 3<>file; mv own file; echo over >&3",
    "exec 3<file; rm file; : >/proc/self/fd/3",
    """python3 -c 'import os; fd = os.open("file", os.O_PATH); os.remove("file"); open(f"/proc/self/fd/{fd}", "w")'"""])
def test_a_guest_that_fills_the_disk_destroys_nothing(user, attack):
    disk = mount_tmpfs(user, user.workspace, "size=8m")
    user.env["HUSHBOX_HOME"] = str(disk / "state")
    user.write("project/file", OLD)
    result = user.sh([], f"touch own; cat /dev/zero >filling; ({attack}) || echo refused; rm filling && echo freed",
                     cwd=disk / "project", status=0)
    assert result.stdout == "refused\nfreed\n"
    assert "free some space" in result.stderr or "O_PATH" in attack
    user.hushbox("undo", cwd=disk / "project", status=0)
    assert user.read("project/file").encode() == OLD


@pytest.mark.slow
def test_a_replay_changes_nothing_when_the_keeper_dies(user):
    host = Side(user)
    host.do("for n in range(1000): write(f'0-{n}', b'mine')")
    for turn in range(12):
        guest = guest_of(user)
        guest.do("[os.stat(name) for name in os.listdir()]; [os.path.exists(str(n)) for n in range(200)]")
        server, keeper = server_of(guest.process), helper_of(guest.process, "keeper")
        os.kill(server, signal.SIGSTOP)
        host.do(f"for n in range(1000): os.rename(f'{turn}-{{n}}', f'{turn + 1}-{{n}}')")
        os.kill(server, signal.SIGCONT)
        guest.do("os.path.exists('any')")
        os.kill(keeper, signal.SIGKILL)
        wait_until(lambda: not is_running(server))
        assert set(os.listdir(user.workspace)) == {f"{turn + 1}-{n}" for n in range(1000)}
