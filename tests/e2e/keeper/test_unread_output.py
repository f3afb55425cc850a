"""A reader that has stopped holds up neither a timeout nor a signal, and a slow one loses nothing."""

import array
import fcntl
import json
import os
import signal
import socket
import subprocess
import termios

import pytest
from backends import BACKENDS
from boxes import Box
from lab import HUSHBOX, PATIENCE, wait_until

# More than a pipe holds, and less than the buffers on the way do.
SIZE = 300_000


def await_full(stream):
    def is_full():
        count = array.array("i", [0])
        fcntl.ioctl(stream, termios.FIONREAD, count)
        return count[0] > 32768

    wait_until(is_full)


def unread(user, command, script, *flags, **options):
    return user.spawn([HUSHBOX, *command, *map(str, flags), "--", "sh", "-c", script], **options)


@pytest.mark.parametrize("backend", [pytest.param(name, marks=[pytest.mark.slow] * (name != "jail"))
                                     for name in BACKENDS])
def test_a_timeout_and_a_signal_end_it_on_each_backend(user, backend):
    place = BACKENDS[backend](user)
    execute = ["exec", place.box().name]
    timed = [unread(user, command, "yes", "--timeout", 2) for command in (["run", *place.flags], execute)]
    signalled = unread(user, execute, "yes")
    await_full(signalled.stdout)
    signalled.terminate()
    assert [process.wait(PATIENCE) for process in (*timed, signalled)] == [124, 124, 143]


def test_each_signal_ends_it_with_the_commands_status(user):
    rows = [(number, "exec yes", 128 + number) for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)]
    rows += [(signal.SIGTERM, "trap 'exit 7' TERM; yes & wait", 7)]
    processes = [unread(user, ["run"], script) for _, script, _ in rows]
    for process, (number, _, _) in zip(processes, rows):
        await_full(process.stdout)
        process.send_signal(number)
    assert [process.wait(PATIENCE) for process in processes] == [status for _, _, status in rows]
    assert b"was not read" in processes[0].stderr.read()


def test_unread_stderr_a_socket_and_a_stopped_terminal(user):
    refused = "curl -s http://other.example.test"
    ours, theirs = os.openpty()
    for fd in ours, theirs:
        user.cleanup.callback(os.close, fd)
    _, as_an_sdk_gives = map(user.cleanup.enter_context, socket.socketpair())
    modes = termios.tcgetattr(theirs)
    termios.tcflow(theirs, termios.TCOOFF)
    processes = [unread(user, ["run"], f"yes >&2 & sleep 0.3; {refused}; wait", "--timeout", 1),
                 unread(user, ["run"], "yes", "--timeout", 1, stderr=subprocess.STDOUT),
                 unread(user, ["run"], "yes", "--timeout", 1, stdout=as_an_sdk_gives),
                 unread(user, ["run"], f"{refused}; yes", "--timeout", 1, stdin=theirs, stdout=theirs, stderr=theirs)]
    assert [process.wait(PATIENCE) for process in processes] == [124] * 4
    assert termios.tcgetattr(theirs) == modes


def test_a_slow_reader_of_a_command_that_ended_by_itself_loses_nothing(user):
    script, status = f"head -c {SIZE} /dev/zero; exit 3", user.home / "status"
    slow = [unread(user, ["run"], script, "--timeout", 2, "--status-file", status),
            unread(user, ["exec", Box(user).name], script, "--timeout", 2)]
    for process in slow:
        await_full(process.stdout)
    assert json.loads(wait_until(status.read_text))["exit_code"] == 3
    # The control, which has the same timeout and starts later, has given up on its reader.
    assert unread(user, ["run"], "yes", "--timeout", 2).wait(PATIENCE) == 124
    assert [(len(process.stdout.read()), process.wait(PATIENCE)) for process in slow] == [(SIZE, 3)] * 2


def test_a_signal_that_cuts_finished_output_is_no_success(user):
    status = user.home / "status"
    process = unread(user, ["run"], f"head -c {SIZE} /dev/zero", "--status-file", status)
    await_full(process.stdout)
    wait_until(status.read_text)
    process.terminate()
    assert process.wait(PATIENCE) == 143


def test_a_reader_gets_all_that_came_before_a_timeout(user):
    result = user.hushbox("run", "--timeout", 1, "sh", "-c", f"head -c {SIZE} /dev/zero; sleep 600", status=124)
    assert len(result.stdout) == SIZE and "was not read" not in result.stderr


def test_an_unread_log_ends_on_a_signal(user):
    box = Box.detached(user, [], f"head -c {SIZE} /dev/zero; sleep 600")
    process = user.spawn([HUSHBOX, "logs", "-f", box.name])
    await_full(process.stdout)
    process.terminate()
    assert process.wait(PATIENCE) == -signal.SIGTERM
