"""The command: its streams, its variables, its signals and how it ends."""

import json
import os
import signal
import subprocess

import pytest
from lab import HUSHBOX, IS_SANITIZED, PATIENCE, PREFIX, SOURCE, next_line


def test_output_and_status(anyone):
    result = anyone.sh([], "echo out; echo err >&2; exit 7", status=7)
    assert (result.stdout, result.stderr) == ("out\n", "err\n")


@pytest.mark.parametrize("flags, command, status, reason, message", [
    ([], ["true"], 0, "exited", ""),
    ([], ["sh", "-c", "exit 137"], 137, "exited", ""),
    ([], ["sh", "-c", "kill -SEGV $$"], 139, "signal", ""),
    (["--timeout", "200ms"], ["sleep", "60"], 124, "timeout", "--timeout 200ms"),
    ([], ["no-such-command"], 127, "refused", "no-such-command: not found"),
    ([], ["echo hello"], 127, "refused", "sh -c"),
    ([], ["MODE=ci", "true"], 127, "refused", "put -e before"),
    ([], ["debian:12", "true"], 127, "refused", "put --image before"),
    ([], ["/etc/passwd"], 126, "refused", "Permission denied"),
    (["-w", "/nowhere"], ["true"], 125, "refused", "/nowhere"),
    (["--alow", "a.test"], ["true"], 125, "refused", "--allow"),
    (["--secret", "UNSET@a.test"], ["true"], 125, "refused", "UNSET"),
])
def test_how_it_ended(user, flags, command, status, reason, message):
    result = user.hushbox("run", *flags, "--status-file", "status.json", "--", *command, status=status)
    assert message in result.stderr and len(result.stderr.splitlines()) == bool(message)
    assert json.loads(user.read("status.json")) == {"exit_code": status, "reason": reason}


@pytest.mark.slow
def test_a_timeout_asks_first_and_then_kills(user):
    result = user.sh(["--timeout", "1s"], "trap 'echo asked' TERM; while :; do sleep 0.1; done", status=124)
    assert result.stdout == "asked\n"


def test_stdin_variables_and_a_folder_work_together_with_no_shell(user):
    data = os.urandom(8 << 20)
    user.write("sub/file", "")
    program = ("import os, sys; sys.stdout.buffer.write(sys.stdin.buffer.read()); "
               "sys.exit(os.getcwd() + os.environ['A'])")
    result = user.hushbox("run", "-e", "A=!", "-w", "sub", "--", "python3", "-c", program, input=data)
    assert result.stdout == data
    assert result.stderr.decode() == f"{user.workspace}/sub!\n"


def test_arguments_arrive_exactly(user):
    words = ["", "two words", "--allow", "$HOME", "a\nb", "é"]
    assert user.hushbox("run", "printf", "%s|", *words).stdout == "|".join(words) + "|"


def test_a_script_needs_no_first_line(user):
    user.write("script", 'echo "ran $1"', mode=0o755)
    assert user.hushbox("run", "./script", "well").stdout == "ran well\n"


def test_without_a_command_it_is_a_shell(user):
    assert user.hushbox("run", input="echo $((6 * 7))", status=0).stdout == "42\n"


def test_one_file_for_both_streams_keeps_their_order(user):
    script = "for i in 1 2 3; do echo o$i; echo e$i >&2; done"
    assert user.host(f"{HUSHBOX} run -- sh -c '{script}' 2>&1").stdout.split() == "o1 e1 o2 e2 o3 e3".split()


def test_it_returns_with_stdin_open_and_a_child_on_stdout(user):
    assert user.start([], "sleep 600 & exit 3").wait(PATIENCE) == 3


def test_a_closed_pipe_ends_it_quietly(user):
    result = user.host(f"{{ {HUSHBOX} run -- yes || echo $? >status; }} | head -n 1")
    assert (result.stdout, result.stderr, user.read("status")) == ("y\n", "", "141\n")


def test_output_that_cannot_be_written_is_an_error(user):
    assert "No space left" in user.host(f"{HUSHBOX} run -- echo lost >/dev/full", status=125).stderr


def test_it_works_with_its_streams_closed(user):
    user.host(f"{HUSHBOX} run -- sh -c 'cat; echo made >made' <&- >&- 2>&-")
    assert user.read("made") == "made\n"


@pytest.mark.parametrize("name", ["INT", "TERM", "HUP", "QUIT", "USR1"])
def test_signals_reach_the_command(user, name):
    number = getattr(signal, f"SIG{name}")
    for trap, status in ((f"trap 'exit 0' {name}", 0), (":", 128 + number)):
        process = user.start([], f"ulimit -c 0; {trap}; echo ready; while :; do sleep 0.05; done",
                             preexec_fn=lambda: signal.signal(number, signal.SIG_DFL))
        assert next_line(process.stdout) == "ready\n"
        process.send_signal(number)
        assert process.wait(PATIENCE) == status


def test_orphans_are_reaped(user):
    script = "(true &); (true &); for i in $(seq 100); do ps -eo stat= | grep -q Z || exit 0; sleep 0.05; done; exit 1"
    user.sh([], script, status=0)


def test_a_program_in_c_runs_a_sandbox_from_a_thread_that_ends(user):
    program = user.home / "launch"
    subprocess.run(["cc", "-o", program, SOURCE / "tests/e2e/programs/launch_from_thread.c", f"-I{PREFIX}/include",
                    f"-L{PREFIX}/lib", f"-Wl,-rpath,{PREFIX}/lib", "-lhushbox",
                    *["-fsanitize=address,undefined"] * IS_SANITIZED], check=True)
    assert user.execute([program], status=0).stdout == "alive after the thread\nexited 5\n"
