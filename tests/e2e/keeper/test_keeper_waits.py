"""Whatever a keeper waits for, it goes on enforcing limits, and taking stops, updates and signals."""

import contextlib
import os
import signal

import pytest
from backends import BACKENDS
from boxes import Box, folders
from lab import API, BEARER, BROKERED, HUSHBOX, PATIENCE, descendants, helper_of, is_running, next_line, wait_until

FETCH = f"curl -s {BEARER} {API}"


@contextlib.contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


def below(box, name):
    return [pid for pid, found in descendants(box.facts()["keeper_pid"]) if found == name]


def test_an_update_that_the_gateway_does_not_take_fails_and_closes_the_network(user, world):
    box = Box(user, *BROKERED)
    box.sh(f"{FETCH}/before")
    with stopped(*below(box, "hushbox-gateway")):
        update = user.spawn([HUSHBOX, "update", box.name, "--revoke", "KEY"])
        wait_until(lambda: "revoke" in [event["event"] for event in box.events()])
        box.sh("sleep 600", "--timeout", "1", status=124)
        assert update.poll() is None
        assert update.wait(PATIENCE) == 125 and b"the update was not made" in update.stderr.read()
    box.sh(f"! {FETCH}/closed")
    assert "the network is closed" in box.do("update", "--allow", "other.example.test", status=125).stderr
    box.do("stop")
    box.do("update", "--revoke", "KEY", "--allow", "api.example.test")
    box.do("start")
    box.sh(f"{FETCH}/after")
    assert world.urls() == ["/before", "/after"] and world.urls(user.key) == ["/before"]


def test_the_ttl_ends_a_guest_whose_gateway_is_stopped(user):
    box = Box(user, *BROKERED, "--ttl", "3")
    process = box.spawn(f"{FETCH}/; sleep 600")
    assert next_line(process.stdout) == "ok\n"
    with stopped(*below(box, "hushbox-gateway")):
        update = user.spawn([HUSHBOX, "update", box.name, "--revoke", "KEY"])
        assert box.do("wait", status=None).stdout == "124\n"
    assert process.wait(PATIENCE) == 128 + signal.SIGTERM and update.wait(PATIENCE) in (0, 125)


def test_a_signal_ends_a_run_whose_gateway_is_stopped(user):
    process = user.start(BROKERED, f"{FETCH}/; sleep 600")
    assert next_line(process.stdout) == "ok\n"
    with stopped(helper_of(process, "gateway")):
        process.terminate()
        assert process.wait(PATIENCE) == 128 + signal.SIGTERM


def test_callers_that_send_half_a_request_hold_up_nobody(user):
    box = Box(user)
    halves = user.spawn(["python3", "-c", """if True:
        import socket
        callers = [socket.socket(socket.AF_UNIX) for _ in range(200)]
        for caller in callers:
            caller.connect("control"); caller.send(bytes(3))
        print("sent", flush=True); input()"""], cwd=folders(user)[0])
    assert next_line(halves.stdout) == "sent\n"
    box.sh("sleep 600", "--timeout", "1", status=124)


def test_a_status_file_that_is_a_full_pipe_does_not_outlast_the_timeout(user, cleanup):
    user.host("mkfifo ../status")
    pipe = os.open(user.home / "status", os.O_RDWR | os.O_NONBLOCK)
    cleanup.callback(os.close, pipe)
    with contextlib.suppress(BlockingIOError):
        while os.write(pipe, bytes(4096)):
            pass
    result = user.sh(["--status-file", "../status", "--timeout", "1"], "sleep 600", status=124)
    assert "cannot write the --status-file" in result.stderr


def stall_the_next_copy():
    """Stops the process that serves the workspace's copy: the one that has its folder open, and is no keeper."""
    def serves(pid):
        with contextlib.suppress(OSError):
            return any(os.path.exists(f"{fd.path}/marker-of-the-copy") for fd in os.scandir(f"/proc/{pid}/fd"))

    found = [int(pid) for pid in os.listdir("/proc") if pid.isdigit() and serves(pid) and
             any(word in open(f"/proc/{pid}/cmdline").read() for word in ("hushbox-remote", "attach"))]
    return stopped(max(found))


@pytest.fixture(params=[pytest.param(name, marks=pytest.mark.slow) for name in ("ssh", "kubernetes")])
def distant(request, user):
    user.write("marker-of-the-copy", "")
    return BACKENDS[request.param](user)


def test_a_stalled_copy_holds_up_no_other_command_nor_an_update_or_a_stop(distant, world):
    user, box = distant.caller, distant.box("--workspace", ".", *BROKERED)
    writer = box.spawn("read go; echo work >made; echo written")
    other = box.spawn(f"trap 'echo ended; exit' TERM; while read path; do {FETCH}/$path || echo refused; done; "
                      "while :; do sleep 0.1; done")
    with stall_the_next_copy():
        writer.stdin.write(b"\n")
        assert next_line(writer.stdout) == "written\n"
        wait_until(lambda: below(box, "hushbox-tree"))
        other.stdin.write(b"during\n")
        assert next_line(other.stdout) == "ok\n"
        box.do("update", "--revoke", "KEY")
        other.stdin.write(b"revoked\n")
        assert next_line(other.stdout) == "refused\n"
        other.stdin.close()
        assert writer.poll() is None
        writer.terminate()
        assert writer.wait(PATIENCE) == 128 + signal.SIGTERM
        stop = user.spawn([HUSHBOX, "stop", box.name])
        assert next_line(other.stdout) == "ended\n" and stop.poll() is None
    assert stop.wait(PATIENCE) == 0 and user.read("made") == "work\n" and world.urls() == ["/during"]


def test_the_ttl_ends_a_guest_during_a_stalled_copy(distant):
    user, box = distant.caller, distant.box("--workspace", ".", "--ttl", "8")
    writer = box.spawn("trap '' TERM; sleep 7654 >/dev/null 2>&1 & read go; echo work >made")
    sleeper = wait_until(lambda: user.host("pgrep -fx 'sleep 7654'", status=None).stdout)
    with stall_the_next_copy():
        writer.stdin.write(b"\n")
        wait_until(lambda: below(box, "hushbox-tree"))
        wait_until(lambda: not is_running(int(sleeper)))
    assert box.do("wait", status=None).stdout == "124\n" and user.read("made") == "work\n"


def test_a_second_signal_gives_up_the_last_copy(distant):
    process = distant.start(["--workspace", "."], "read go; echo work >made")
    with stall_the_next_copy():
        process.stdin.write(b"\n")
        wait_until(lambda: "hushbox-tree" in dict(descendants(process.pid)).values())
        process.terminate()
        while "a second signal" not in (line := next_line(process.stderr)):
            assert line
        process.terminate()
        assert process.wait(PATIENCE) == 125
