"""An exec that is ended takes all that it started along, and nothing else."""

import signal
import socket

import pytest
from backends import BACKENDS
from boxes import Box
from lab import HUSHBOX, PATIENCE, next_line, wait_until
from services import Model

# Each way out of the command's process group leaves a `sleep NUMBER`, which ignores the signals sent here.
SCATTER = """(trap '' TERM HUP USR1; setsid sleep {0} & (sleep {0} &); (setsid sh -c 'sleep {0} &' &)) >/dev/null 2>&1
    until [ $(ps -o args | grep -c '^sleep {0}') = 3 ]; do sleep 0.05; done; echo scattered"""


@pytest.fixture(params=[pytest.param(name, marks=[pytest.mark.slow] * (name != "jail")) for name in BACKENDS])
def box(request, user):
    return BACKENDS[request.param](user).box()


def sleepers(box):
    return sorted(line.split()[1] for line in box.out("ps -o args").splitlines() if line.startswith("sleep 7"))


def all_have_ended(box):
    kinds = [event["event"] for event in box.events()]
    return kinds.count("exec") == kinds.count("exit")


def test_a_timeout_and_a_callers_death_end_all_that_the_command_started(box):
    box.sh(SCATTER.format(701))
    assert sleepers(box) == ["701"] * 3
    assert box.sh(SCATTER.format(702) + "; sleep 702", "--timeout", "3", status=124).stdout == "scattered\n"
    assert sleepers(box) == ["701"] * 3

    process = box.spawn(SCATTER.format(703) + "; read go")
    assert next_line(process.stdout) == "scattered\n" and "703" in sleepers(box)
    process.kill()
    wait_until(lambda: sleepers(box) == ["701"] * 3)


def test_a_caller_that_dies_before_it_hears_of_the_end_still_takes_all_along(box):
    """A dying caller's stdin can end the command first. The control is a caller that goes on, and hears."""
    for number, fate, status in (701, signal.SIGCONT, 0), (702, signal.SIGKILL, -signal.SIGKILL):
        process = box.spawn(SCATTER.format(number) + f"; until [ -e /tmp/{number} ]; do sleep 0.05; done")
        assert next_line(process.stdout) == "scattered\n"
        process.send_signal(signal.SIGSTOP)
        box.sh(f"touch /tmp/{number}")
        wait_until(lambda: all_have_ended(box))
        process.send_signal(fate)
        assert process.wait(PATIENCE) == status
        wait_until(lambda: sleepers(box) == ["701"] * 3)


def test_a_signal_that_asks_for_the_end_takes_all_along_and_another_does_not(box):
    for number, sent in (701, signal.SIGUSR1), (702, signal.SIGTERM), (703, signal.SIGINT):
        process = box.spawn(SCATTER.format(number) + "; read go")
        assert next_line(process.stdout) == "scattered\n"
        process.send_signal(sent)
        assert process.wait(PATIENCE) in (128 + sent, -sent) and sleepers(box) == ["701"] * 3


def test_what_a_signalled_shell_started_may_clean_up(user):
    box = Box(user)
    worker = "sh -c 'trap \"sleep 0.1; touch /tmp/{}; exit\" TERM; echo ready; while :; do sleep 0.05; done'"
    process = box.spawn(f"setsid {worker.format('daemon')} & {worker.format('child')}; echo unreached")
    assert [next_line(process.stdout) for _ in range(2)] == ["ready\n"] * 2
    process.terminate()
    assert process.wait(PATIENCE) == 143 and box.out("ls /tmp/child /tmp/daemon") == "/tmp/child\n/tmp/daemon\n"


def test_the_death_of_an_sdks_program_takes_all_along_though_the_command_ends_first(user):
    box, (ours, theirs) = Box(user), socket.socketpair()
    with ours, theirs:
        script = SCATTER.format(701) + "; until [ -e /tmp/go ]; do sleep 0.05; done"
        process = user.spawn([HUSHBOX, "exec", box.name, f"--report-fd={theirs.fileno()}", "--", "sh", "-c", script],
                             pass_fds=[theirs.fileno()])
        assert next_line(process.stdout) == "scattered\n" and sleepers(box) == ["701"] * 3
        process.send_signal(signal.SIGSTOP)
    box.sh("touch /tmp/go")
    wait_until(lambda: all_have_ended(box))
    process.send_signal(signal.SIGCONT)
    wait_until(lambda: sleepers(box) == [])


@pytest.mark.parametrize("flags, rest", [
    (["-t"], "sleep 600"),
    ([], "trap '' TERM; kill -STOP $PPID; sleep 600"),
    ([], "kill -KILL $PPID; sleep 600"),
], ids=["terminal", "reaper-stopped", "reaper-killed"])
def test_no_child_outlasts_the_timeout_in_a_plain_jail(user, flags, rest):
    box = Box(user, create=False)
    user.hushbox("run", "-d", "--name", box.name, "--", "sh", "-c", "(setsid sleep 701 &); exec sleep 600", status=0)
    script = f"(trap '' TERM HUP; setsid sleep 702 &) >/dev/null 2>&1; echo started; {rest}"
    result = box.sh(script, "--timeout", "1", *flags, status=None)
    assert "started" in result.stdout and result.returncode in (124, 137)
    wait_until(lambda: box.out("pgrep -a -f '^sleep 7' | cut -d' ' -f3") == "701\n")


def test_what_a_finished_command_left_outlasts_its_timeout(user):
    box = Box(user)
    box.sh("setsid sleep 701 >/dev/null 2>&1 &", "--timeout", "1")
    assert box.spawn("sleep 600", "--timeout", "1").wait(PATIENCE) == 124
    box.sh("pgrep -f '^sleep 701'")


@pytest.mark.slow
def test_a_timeout_that_is_given_to_a_service_ends_all_too(user):
    model, detach = Model(user), "(trap '' TERM; setsid sleep {} &) >/dev/null 2>&1"
    model.call("create", name="box")
    model.call("exec", name="box", command=detach.format(701))
    model.call("exec", name="box", command=detach.format(702) + "; sleep 600", timeout="1s")
    assert model.result["reason"] == "timeout"
    assert model.call("exec", name="box", command="pgrep -a -f '^sleep 7' | cut -d' ' -f3").startswith("701\n[")
