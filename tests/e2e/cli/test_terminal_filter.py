"""What of a guest's output reaches a terminal. tests/unit/cli/terminal.c has the whole list of sequences."""

import contextlib
import fcntl
import os
import select
import signal
import termios

import pytest
from boxes import Box
from lab import PATIENCE, PREFIX
from screen import Screen

CLIPBOARD = b"\x1b]52;c;aGk=\x07"
RED = b"\x1b[31mred"
OUTPUT = RED + CLIPBOARD + b"\x1b[21t\x1bPtmux;x\x1b\\\xc2\x9b\x05\x1b[?1000h."
FILTERED = RED + b"\x1b[?1000h.\x1b[0m\x1b[?1000l"


def on_terminal(user, script, until=None, then=None):
    """What a terminal gets from a script, and its status."""
    ours, theirs = os.openpty()
    user.cleanup.callback(os.close, ours)
    process = user.spawn(["sh", "-c", script], stdin=theirs, stdout=theirs, stderr=theirs, start_new_session=True,
                         env={"PATH": f"{PREFIX}/bin:/usr/bin:/bin"},
                         preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0))
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError):
        while select.select([ours], [], [], PATIENCE)[0] and (chunk := os.read(ours, 65536)):
            shown += chunk
            if until and until in shown:
                until = then(process)
    return shown, process.wait(PATIENCE)


@pytest.fixture
def box(user):
    user.write("output", OUTPUT)
    box = Box(user, name="box")
    box.sh("cat output; touch done", "-d")
    box.sh("until [ -e done ]; do sleep 0.02; done")
    return box


@pytest.fixture
def screen(user):
    return Screen(user)


def test_each_way_to_a_terminal_is_filtered_and_ends_with_a_reset(user, box):
    for script in ["hushbox run -q cat output", "hushbox run -qT cat output", "hushbox run -q cat output </dev/null",
                   "hushbox run -q cat output 2>/dev/null", "hushbox run -q sh -c 'cat output >&2' >/dev/null",
                   "hushbox exec -q box cat output", "hushbox exec -qT box cat output", "hushbox cp box:output -",
                   "hushbox logs --raw box", "hushbox logs box 2>/dev/null"]:
        assert on_terminal(user, script) == (FILTERED, 0), script


def test_a_pipe_and_a_file_get_the_exact_bytes(user, box):
    for command in ["run -q cat output", "run -qt cat output", "exec box cat output", "cp box:output -", "logs box"]:
        on_terminal(user, f"hushbox {command} >../file; hushbox {command} </dev/null | cat >../piped")
        assert (user.home / "file").read_bytes() == (user.home / "piped").read_bytes() == OUTPUT, command


def test_the_two_streams_cannot_make_a_sequence_together(user):
    halves = r"printf '\033]5'; sleep 0.1; printf '2;c;aGk=\007after' >&2"
    user.write("halves", halves)
    for redirection in "", "2>/dev/tty":
        assert on_terminal(user, f"hushbox run -qT sh halves {redirection}")[0] == b"after"
    assert on_terminal(user, "sh halves 2>/dev/tty")[0] == CLIPBOARD + b"after"


def test_a_log_that_is_interrupted_resets_the_terminal(user, box):
    result = on_terminal(user, "exec hushbox logs -f --raw box", b".", lambda process: process.terminate())
    assert result == (FILTERED, -signal.SIGTERM)


def test_raw_terminal_passes_all(user, box):
    for command in "run -q --raw-terminal", "exec box --raw-terminal":
        assert on_terminal(user, f"hushbox {command} cat output") == (OUTPUT, 0)


def test_a_config_in_the_workspace_cannot_ask_for_a_raw_terminal(user):
    config = user.write("config.yaml", "raw-terminal: true\n")
    user.write("output", OUTPUT)
    shown, status = on_terminal(user, f"hushbox run -q --config {config} cat output")
    assert status == 125 and b"raw-terminal" in shown and CLIPBOARD not in shown
    assert on_terminal(user, f"hushbox run -q --config {config} --trust-config cat output") == (OUTPUT, 0)


def test_the_clipboard_is_kept_and_the_cure_works(user, screen):
    user.write("output", CLIPBOARD)
    screen.run("hushbox run cat output")
    screen.expect_status(0)
    assert "add --raw-terminal" in screen.text() and screen.tmux("list-buffers") == ""
    screen.run("hushbox run --raw-terminal cat output")
    screen.until(lambda: '"hi"' in screen.tmux("list-buffers"))


HIDING = r"\033[8;30;40m\033(0\033[?7l\033[4h\033[?25l\033[?1003;1006h\033[?1h\033="
REFUSED = "curl -s http://other.example.test"


@pytest.mark.parametrize("more", ["", r"\033[?1049h", r"\033[3;4r\033[24;1H"], ids=["plain", "alternate", "margins"])
def test_our_lines_are_legible_and_the_terminal_is_reset(user, screen, more):
    def is_legible():
        """In the colours that the screen starts with, or in reverse."""
        before, found, _ = screen.text(colours=True).partition("--allow other.example.test")
        attributes = before.rpartition("\x1b[0")[2]
        return found and not any(code in attributes for code in ("[8m", ";8m", "30m", "\x0e"))

    user.write("script", rf"printf '{HIDING}{more}\033]0;open'; {REFUSED}; read line; kill -9 $$")
    screen.run("echo earlier-$((6 * 7))")
    screen.expect("earlier-42")
    before = screen.modes()
    screen.type("hushbox run sh script; echo status=$?.\r")
    screen.until(is_legible)
    assert screen.modes() != before
    screen.type("\r")
    screen.expect_status(137)
    assert screen.modes() == before and is_legible()
    assert "earlier-42" in screen.tmux("capture-pane", "-p", "-S", "-")


def test_the_reset_leaves_the_cursor_where_it_is(user, screen):
    screen.run(r"clear; hushbox run -q printf '\033[2;9r\033[?1000h\033[5;7H'")
    screen.expect_status(0)
    assert screen.text().splitlines()[4] == "      status=0."


def test_a_stopped_job_gives_the_terminal_back_and_takes_it_again(user, screen):
    before = screen.modes()
    screen.type(r"""hushbox run sh -c 'printf "\033[?1049;1000h%s" rea dy; read line'""" + "\r")
    screen.expect("dy")
    screen.until(lambda: screen.modes() != before)
    during = screen.modes()
    screen.type("\x1a")
    screen.expect("Stopped")
    assert screen.modes() == before
    screen.type("fg\r")
    screen.until(lambda: screen.modes() == during)


def test_vim(user, screen):
    user.write("code.c", "int main(void)\n{\n    return 0;\n}\n")
    before = screen.modes()
    screen.run("TERM=xterm-256color hushbox run vim -u NONE -N -c 'syntax on | set mouse=a ttym=sgr title ai' code.c")
    screen.expect("mreturn", colours=True)
    screen.until(lambda: "code.c" in screen.ask("#{pane_title}"))
    screen.click(3, 12)
    screen.type("r7Go")
    screen.paste("    one\n    two")
    screen.expect("two")
    screen.resize(30, 120)
    screen.until(lambda: screen.text().count("~") == 23)
    screen.type("\x1b:wq\r")
    screen.expect_status(0)
    # With autoindent, only a bracketed paste keeps the second line as it was.
    assert user.read("code.c") == "int main(void)\n{\n    return 7;\n}\n    one\n    two\n"
    assert screen.modes() == before


def test_less(user, screen):
    user.write("text", "".join(f"\x1b[32mline {number}.\x1b[m\n" for number in range(1, 200)))
    screen.run("hushbox run less -R --mouse --wheel-lines=5 text")
    screen.expect("\x1b[32mline 1.", colours=True)
    screen.click(5, 5, button=65)
    screen.until(lambda: screen.text().startswith("line 6."))
    screen.resize(40, 100)
    screen.expect("line 44.")
    screen.type("q")
    screen.expect_status(0)
    assert "line 6." not in screen.text()


def test_htop(user, screen):
    screen.run("hushbox run htop")
    screen.expect("F10Quit")
    assert "\x1b[42m" in screen.text(colours=True)
    screen.resize(30, 100)
    screen.until(lambda: screen.text().splitlines()[29].startswith("F1Help"))
    screen.click(30, screen.text().splitlines()[29].index("Quit") + 1)
    screen.expect_status(0)


def test_tmux(user, screen):
    user.write("inner.conf", "set -g mouse on\nset -g default-command 'PS1=guest: bash --norc'\n")
    screen.run("hushbox run tmux -f inner.conf new-session \\; split-window -h")
    screen.until(lambda: screen.text().count("guest:") == 2 and "│" in screen.text())
    assert "\x1b[42m" in screen.text(colours=True)
    screen.click(3, 3)
    screen.paste("echo pane=$TMUX_PANE.")
    screen.type("\r")
    screen.expect("pane=%0.")
    screen.resize(30, 120)
    screen.until(lambda: screen.text().splitlines()[29].startswith("[0]"))
    screen.type("tmux kill-server\r")
    screen.expect("status=")
    assert screen.ask("#{alternate_on}#{mouse_any_flag}") == "00"
