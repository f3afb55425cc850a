"""No sandbox runs on where hushbox cannot find it."""

import signal

import pytest
from backends import BACKENDS, all_gone
from boxes import Box, names
from lab import PATIENCE, descendants, wait_until

STATE = "~/.local/share/hushbox"


def lose(box, script, what):
    process = box.spawn("trap '' TERM; sleep 600")
    keeper = box.facts()["keeper_pid"]
    processes = [(keeper, ""), *descendants(keeper)]
    box.caller.host(script, status=None)
    assert process.wait(PATIENCE) in (125, 128 + signal.SIGKILL)
    assert f"the sandbox's {what} in ".encode() in process.stderr.read()
    wait_until(lambda: all_gone(processes))


@pytest.mark.parametrize("script, what", [
    (f"rm -rf {STATE}", "folder"),
    ("mv ~/.local/share ~/.local/moved", "folder"),
    (f"rm -rf {STATE}/trees/*", "folder"),
    (f"rm {STATE}/store.db*", "record"),
    (f"rm {STATE}/trees/*/lock", "lock"),
], ids=["deleted", "renamed", "its-folder", "its-record", "its-lock"])
def test_a_sandbox_that_cannot_be_found_stops_with_the_cause(user, script, what):
    box = Box(user)
    lose(box, script, what)
    if box.name in names(user, "ls") and what == "lock":
        box.do("start")
    else:
        user.hushbox("rm", box.name)
        box.do("create")
    box.sh("true")


@pytest.mark.slow
@pytest.mark.parametrize("backend", [name for name in BACKENDS if name != "jail"])
def test_so_does_one_that_runs_elsewhere(user, backend):
    lose(BACKENDS[backend](user).box("--workspace", "."), f"mv {STATE} ~/moved", "folder")
    user.host(f"rm -rf {STATE}; mv ~/moved {STATE}")


def test_a_deleted_socket_is_made_again(user):
    box = Box(user)
    box.sh("echo kept >/tmp/file")
    user.host(f"rm {STATE}/trees/*/control")
    assert box.out("cat /tmp/file") == "kept\n"
