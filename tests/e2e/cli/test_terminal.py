"""An editor or a REPL inside, under a real shell with job control."""

import os

import pytest
from lab import HUSHBOX
from terminal import Terminal


@pytest.fixture
def terminal(user):
    return Terminal(user)


def test_a_repl_gets_ctrl_c_and_the_terminal_is_restored(terminal):
    before = terminal.modes()
    terminal.type("hushbox run python3 -q\n")
    terminal.expect(">>> ")
    assert terminal.modes() != before
    terminal.type("import time; print('a' + 'sleep'); time.sleep(600)\r")
    terminal.expect("asleep")
    terminal.type("\x03")
    terminal.expect("KeyboardInterrupt")
    terminal.type("exit(3)\r")
    assert terminal.status() == 3
    assert terminal.modes() == before


def test_a_script_that_traps_ctrl_c_keeps_its_status(terminal):
    terminal.type("""hushbox run sh -c 'trap "exit 0" INT; echo re""ady; while :; do sleep 0.05; done'\n""")
    terminal.expect("ready")
    terminal.type("\x03")
    assert terminal.status() == 0


def test_a_resize_reaches_the_command(terminal):
    terminal.type("""hushbox run sh -c 'trap "stty size; exit" WINCH; stty size; while :; do sleep 0.05; done'\n""")
    terminal.expect("24 80")
    terminal.resize(50, 132)
    assert terminal.expect(r"(\d+) (\d+)\r").groups() == ("50", "132")


@pytest.mark.parametrize("flags", ["", "--no-tty"])
def test_ctrl_z_stops_the_job_and_fg_resumes_it(terminal, flags):
    before = terminal.modes()
    terminal.type(f"""hushbox run {flags} sh -c 'echo re""ady; read word; echo got-$word'\n""")
    terminal.expect("ready")
    terminal.type("\x1a")
    terminal.expect("Stopped")
    assert terminal.status() == 148
    assert terminal.modes() == before
    terminal.type("fg\n")
    terminal.expect("read word")
    terminal.type("it\n")
    terminal.expect("got-it")
    assert terminal.status() == 0


def test_a_background_job_leaves_the_terminal_to_the_shell(terminal):
    terminal.type("""hushbox run sh -c 'echo re""ady; read word; echo got-$word' &\n""")
    terminal.expect("ready")
    terminal.type("echo shell-$((6 * 7)); fg\n")
    terminal.expect("shell-42")
    terminal.expect("read word")
    terminal.type("it\n")
    assert terminal.expect(r"got-(\w+)\r")[1] == "it"


def test_the_guest_has_a_terminal_of_its_own_and_cannot_type_into_ours(user, terminal):
    user.write("probe.py", """
import fcntl, os, termios
print("device", os.fstat(0).st_dev, len(os.listdir("/dev/pts")))
try:
    fcntl.ioctl(0, termios.TIOCSTI, b"x")
except OSError as error:
    print("typing:", error.strerror)
""")
    terminal.type("hushbox run python3 probe.py\n")
    device, count = map(int, terminal.expect(r"device (\d+) (\d+)").groups())
    assert device != os.fstat(terminal.slave).st_dev and count == 2
    terminal.expect("typing: Operation not permitted")


def test_a_terminal_is_given_only_when_there_is_one_or_it_is_asked_for(user, terminal):
    probe = "test -t 0 && test -t 1"
    user.hushbox("run", "sh", "-c", probe, status=1)
    user.hushbox("run", "-it", "sh", "-c", probe, status=0)
    terminal.type(f"{HUSHBOX} run sh -c '{probe}'\n")
    assert terminal.status() == 0
