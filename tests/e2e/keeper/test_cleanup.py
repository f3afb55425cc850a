"""Promise 5: killing any process of hushbox leaves no guest process, mount, cgroup or damaged record."""

import json
import os
import signal
from pathlib import Path

import pytest
from lab import BROKERED, PATIENCE, descendants, helper_of, is_running, next_line, wait_until
from scan import cgroups

STUBBORN = "trap '' TERM HUP INT; setsid sleep 600 & (sleep 600 &); echo spread; read line"


def start_stubborn(caller, flags=()):
    process = caller.start([*BROKERED, "--status-file", "status.json", *flags], STUBBORN)
    assert next_line(process.stdout) == "spread\n"
    wait_until(lambda: [name for _, name in descendants(process.pid)].count("sleep") == 2)
    return process, [pid for pid, _ in descendants(process.pid)]


@pytest.mark.parametrize("victim, status", [("launcher", 137), ("keeper", 125), ("agent", 125), (None, 0)])
def test_nothing_is_left(anyone, victim, status):
    mounts, groups = Path("/proc/self/mountinfo").read_text(), cgroups()
    limits = ["--memory", "500m", "--cpus", "1", "--pids", "50"] if anyone.uid == 0 else []
    process, pids = start_stubborn(anyone, limits)
    made = {group for group in cgroups() - groups if f"_{helper_of(process, 'keeper')}_" in group.name}
    assert all(map(is_running, pids)) and bool(made) == (anyone.uid == 0)

    if victim:
        os.kill(process.pid if victim == "launcher" else helper_of(process, victim), signal.SIGKILL)
    else:
        process.stdin.write(b"\n")
    assert process.wait(PATIENCE) == (-signal.SIGKILL if victim == "launcher" else status)
    wait_until(lambda: not any(map(is_running, pids)) and not made & cgroups())
    assert Path("/proc/self/mountinfo").read_text() == mounts
    assert json.loads(anyone.read("status.json"))["exit_code"] == status
    state = anyone.home / ".local/share/hushbox"
    assert [path.name for path in anyone.home.rglob("*")
            if path not in state.parents and not path.is_relative_to(state)] == ["project", "status.json"]
    # Only a keeper that was killed leaves the record of a run that changed nothing.
    files = [path.name for path in state.rglob("*") if path.is_file() and path.parent.name != "shares"]
    assert set(files) - {"swept"} == ({"facts"} if victim == "keeper" else set())


def test_a_stopped_guest_ends_with_its_keeper(user):
    process, pids = start_stubborn(user)
    os.kill(helper_of(process, "agent"), signal.SIGSTOP)
    os.kill(helper_of(process, "keeper"), signal.SIGKILL)
    assert process.wait(PATIENCE) == 125
    wait_until(lambda: not any(map(is_running, pids)))


def test_the_guest_cannot_end_or_read_its_agent(anyone):
    result = anyone.sh([], "kill -KILL 1; kill -STOP 1; ls /proc/$$/fd >/dev/null && ! ls /proc/1/fd/3 && echo alive")
    assert (result.returncode, result.stdout) == (0, "alive\n")
