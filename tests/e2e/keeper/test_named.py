"""A named sandbox's life, and the commands that run in it."""

import json
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from boxes import Box, folders, names
from lab import API, BEARER, BROKERED, HUSHBOX, PATIENCE, descendants, is_running, next_line, wait_until
from scan import host_leaks, proc_files
from terminal import Terminal


def test_it_keeps_its_home_and_its_view_across_a_stop(anyone):
    anyone.write("here", "workspace\n")
    box = Box(anyone, "-e", "MODE=ci")
    box.sh("echo home >~/kept; echo tmp >/tmp/lost")
    box.do("stop")
    assert "not running" in box.sh("true", status=125).stderr
    box.do("start", cwd="/")
    assert box.out("cat ~/kept here; echo $MODE; ls /tmp") == "home\nworkspace\nci\n"
    assert "running" in box.do("rm", status=125).stderr
    box.do("rm", "-f")
    assert (names(anyone, "ls"), folders(anyone)) == ([], [])


@pytest.mark.parametrize("command", [
    "exec", "stop", "start", "wait", "rm", "inspect", "logs", "events", "stats", "diff",
])
def test_a_missing_sandbox_is_named(user, command):
    assert "no sandbox 'nope'" in user.hushbox(command, "nope", status=125).stderr


def test_a_name_is_taken_once(user):
    with ThreadPoolExecutor(6) as threads:
        user.cleanup.callback(user.hushbox, "rm", "-f", "one")
        results = list(threads.map(lambda _: user.hushbox("create", "one"), range(6)))
    assert sorted(result.returncode for result in results) == [0, *[125] * 5]
    assert all("already" in result.stderr for result in results if result.returncode)
    assert names(user, "ls") == ["one"] and len(folders(user)) == 1


@pytest.mark.parametrize("flags, words", [
    (["../up"], "not valid"),
    (["a", "-v", "/no/such:/x"], "/no/such"),
    (["a", "--", "no-such-program"], "not found"),
    (["a", "-u", "nobody"], "--image"),
    (["a", "--from", "nothing"], "no snapshot"),
    (["a", "-p", "80:x"], "8080:80"),
    (["a", "--upstream-proxy", "http://me:pa55word@203.0.113.30:3128"], "HTTPS_PROXY"),
    (["a", "--revoke", "KEY"], "does not apply"),
])
def test_a_refused_create_leaves_nothing(user, flags, words):
    stderr = user.hushbox("create", *flags, status=125).stderr
    assert words in stderr and "pa55word" not in stderr
    assert (folders(user), names(user, "ls")) == ([], [])


def test_each_exec_has_its_own_streams_variables_and_folder(user):
    box = Box(user, "-e", "WHO=nobody")

    def one(number):
        result = box.sh("cat; echo $WHO $PWD; echo e$WHO >&2; exit $WHO", "-e", f"WHO={number}", "-w", "/tmp",
                        input=f"in{number}\n" * 20000, status=number)
        return result.stdout == f"in{number}\n" * 20000 + f"{number} /tmp\n" and result.stderr == f"e{number}\n"

    with ThreadPoolExecutor(20) as threads:
        assert all(threads.map(one, range(40)))
    assert box.out("echo $WHO $PWD") == f"nobody {user.workspace}\n"


def test_an_exec_that_nobody_reads_holds_up_no_other(user):
    box = Box(user)
    box.spawn("yes")
    assert box.out("echo free") == "free\n"
    box.do("stop", "--time", "1")


def test_a_timeout_ends_one_exec_with_its_group(user):
    box = Box(user)
    other = box.spawn("read line; echo $line")
    box.sh("(trap '' TERM; sleep 600) & sleep 600", "--timeout", "200ms", "--status-file", "status.json", status=124)
    assert json.loads(user.read("status.json")) == {"exit_code": 124, "reason": "timeout"}
    wait_until(lambda: box.sh("pgrep -x sleep", status=None).returncode == 1)
    assert other.communicate(b"alive\n")[0] == b"alive\n"


def test_an_exec_ends_with_its_caller_unless_it_is_detached(user):
    box = Box(user)
    box.sh("exec sleep 601", "-d")
    attached = box.spawn("exec sleep 602")
    wait_until(lambda: "sleep 602" in box.out("ps -eo args="))
    attached.kill()
    wait_until(lambda: "sleep 602" not in box.out("ps -eo args="))
    assert "sleep 601" in box.out("ps -eo args=")
    assert "not found" in box.do("exec", "-d", "no-such-program", status=127).stderr


def test_two_terminals_at_once_have_their_own_sizes_and_keys(user):
    box = Box(user)
    terminals = [Terminal(user), Terminal(user)]
    for rows, terminal in enumerate(terminals, 30):
        terminal.resize(rows, 100)
        terminal.type(f"hushbox exec {box.name} -- sh -c 'stty size; read line; echo got-$line'\n")
        terminal.expect(f"{rows} 100")
    terminals[0].type("\x03")
    assert terminals[0].status() == 130
    terminals[1].type("text\n")
    terminals[1].expect("got-text")
    assert terminals[1].status() == 0


def test_a_detached_run_is_logged_awaited_and_started_again(user):
    box = Box.detached(user, [], "echo out; echo err >&2; cat; exit 7")
    assert box.do("wait").stdout == "7\n"
    box.do("start")
    assert json.loads(box.do("wait", "--json").stdout) == {"exit_code": 7, "reason": "exited"}
    logs = box.do("logs")
    assert (logs.stdout, logs.stderr) == ("out\n" * 2, "err\n" * 2)
    assert [event["event"] for event in box.events()] == ["start", "stop"] * 2


def test_following_the_log_ends_when_the_sandbox_does(user):
    box = Box.detached(user, [], "echo one; until [ -e go ]; do sleep 0.05; done; echo two")
    follower = user.spawn([HUSHBOX, "logs", "-f", box.name])
    assert next_line(follower.stdout) == "one\n"
    user.write("go", "")
    assert follower.communicate(timeout=PATIENCE)[0] == b"two\n"


def test_the_log_is_bounded_and_keeps_its_end(user):
    box = Box.detached(user, [], "head -c 40m /dev/zero; echo last")
    box.do("wait")
    assert box.do("logs").stdout.endswith("last\n")
    assert 8 << 20 < sum(path.stat().st_size for path in folders(user)[0].glob("log*")) < 17 << 20


def test_a_log_is_plain_text_on_a_terminal(user):
    box = Box.detached(user, [], r"printf '\033[31mred\033[0m \033]0;title\007\n'")
    box.do("wait")
    assert "\x1b]0;" in box.do("logs").stdout
    terminal = Terminal(user)
    terminal.type(f"hushbox logs {box.name}\n")
    terminal.expect(r"red \\x1b\]0;title\\x07")


def test_a_stop_asks_first_and_then_kills(user):
    polite = Box.detached(user, [], "trap 'echo bye; exit 0' TERM; echo up; sleep 600 & wait")
    stubborn = Box.detached(user, [], "trap '' TERM; echo up; sleep 600")
    wait_until(lambda: polite.do("logs").stdout and stubborn.do("logs").stdout)
    user.hushbox("stop", "--time", "0.5", polite.name, stubborn.name, status=0)
    assert user.hushbox("wait", polite.name, stubborn.name).stdout == "0\n137\n"
    assert polite.do("logs").stdout == "up\nbye\n"


def test_a_named_run_stays_unless_told_otherwise(user):
    box = Box(user, create=False)
    user.sh(["--name", box.name], "exit 3", status=3)
    user.sh(["--name", "gone", "--rm"], "true", status=0)
    assert len(folders(user)) == 1 and names(user, "ls") == [box.name] and box.facts()["exit_code"] == 3


def test_a_held_sandbox_is_removed_when_its_holder_is_killed(user):
    holder = user.spawn([HUSHBOX, "create", "held", "--hold"])
    assert next_line(holder.stdout) == "held\n"
    user.hushbox("exec", "held", "true", status=0)
    holder.kill()
    wait_until(lambda: not folders(user))
    assert names(user, "ls") == []


@pytest.mark.parametrize("option", ["--ttl", "--idle"])
def test_the_keeper_stops_it_by_itself(user, option):
    box = Box(user, option, "300ms")
    keeper = box.facts()["keeper_pid"]
    wait_until(lambda: not is_running(keeper))
    assert box.facts()["reason"] == "timeout" and option in box.events()[-1]["message"]


def test_an_exec_keeps_it_from_being_idle_but_not_from_its_ttl(user):
    assert Box(user, "--idle", "1s").out("sleep 1.5; echo busy") == "busy\n"
    Box(user, "--ttl", "1s").sh("sleep 600", status=143)


def test_labels_select(user):
    web, _ = Box(user, "-l", "team=web", "--label", "note=\x1b[2J"), Box(user, "-l", "team=db")
    assert names(user, "ls", "--label", "team=web") == names(user, "ls", "--label", "note") == [web.name]
    assert len(names(user, "ls", "--label", "team")) == 2
    assert web.facts()["labels"] == {"team": "web", "note": "\x1b[2J"} and "\x1b" not in web.do("inspect").stdout


def test_stats_follow_what_runs(user):
    box = Box(user)
    before = json.loads(box.do("stats", "--json").stdout)
    worker = box.spawn("exec python3 -c 'x = b\"x\" * (64 << 20); sum(range(5000000)); print(flush=True); input()'")
    next_line(worker.stdout)
    after = json.loads(box.do("stats", "--json").stdout)
    assert (before["processes"], after["processes"]) == (0, 1) and after["cpu_ms"] > before["cpu_ms"]
    assert before["memory_bytes"] < 64 << 20 < after["memory_bytes"]


def test_a_refusal_reaches_each_exec_and_the_events(user):
    box = Box(user)
    for _ in range(2):
        assert "--allow api.example.test" in box.sh(f"curl -s {API}", status=6).stderr
    assert "blocked api.example.test" in box.do("events").stdout


ECHO = """
import socket, sys, threading
listener = socket.create_server((sys.argv[1], 80), family=socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET)
print("up", flush=True)
def answer(peer):
    with peer:
        peer.sendall(b"".join(iter(lambda: peer.recv(65536), b""))[::-1])
while True:
    threading.Thread(target=answer, args=[listener.accept()[0]]).start()
"""


def reversed_by(port, data, address="127.0.0.1"):
    with socket.create_connection((address, port), timeout=PATIENCE) as peer:
        peer.sendall(data)
        peer.shutdown(socket.SHUT_WR)
        return b"".join(iter(lambda: peer.recv(65536), b""))


@pytest.mark.parametrize("address", ["127.0.0.1", "::1"])
def test_a_published_port_carries_both_ways_and_half_closes(user, address):
    user.write("echo.py", ECHO)
    box = Box(user, "-p", "80")
    assert f"127.0.0.1:{box.port()}" in box.stderr
    with socket.create_connection(("127.0.0.1", box.port()), timeout=PATIENCE) as early:
        assert early.recv(1) == b""
    assert next_line(box.spawn(f"python3 echo.py {address}").stdout) == "up\n"
    port, data = box.port(), os.urandom(3 << 20)
    with ThreadPoolExecutor(10) as threads:
        assert all(threads.map(lambda _: reversed_by(port, data) == data[::-1], range(10)))


def test_a_port_is_on_loopback_unless_an_address_is_given(user):
    user.write("echo.py", ECHO)
    user.start(["-p", "8101:80", "-p", "0.0.0.0:8102:80"], "python3 echo.py 127.0.0.1").stdout.readline()
    assert reversed_by(8101, b"ab") == reversed_by(8102, b"ab", "198.51.100.2") == b"ba"
    with pytest.raises(ConnectionRefusedError):
        reversed_by(8101, b"ab", "198.51.100.2")
    assert "another port" in user.hushbox("run", "-p", "8101:80", "true", status=125).stderr


def test_volumes_last_and_are_not_removed_in_use(anyone):
    anyone.hushbox("volume", "create", "cache", status=0)
    running = anyone.start(["-v", "cache:/cache"], "echo kept >/cache/file; read line")
    assert "running sandbox" in anyone.hushbox("volume", "rm", "cache", status=125).stderr
    running.communicate(b"\n")
    box = Box(anyone, "-v", "cache:/data:ro")
    assert box.out("cat /data/file") == "kept\n" and names(anyone, "volume", "ls") == ["cache"]
    box.do("stop")
    assert box.name in anyone.hushbox("volume", "rm", "cache", status=125).stderr
    box.do("rm")
    anyone.hushbox("volume", "rm", "cache", status=0)
    assert (names(anyone, "volume", "ls"), folders(anyone)) == ([], [])


def test_no_value_is_stored_or_shown(anyone, world):
    once, by_name, literal = (f"{word}-{os.urandom(12).hex()}" for word in ("once", "named", "literal"))
    box = Box(anyone, *BROKERED, "-e", "NAMED", "-e", f"LITERAL={literal}", env={"NAMED": by_name})
    running = box.spawn(f"curl -s {BEARER} {API}/; read line", "-e", f"ONCE={once}")
    assert next_line(running.stdout) == "ok\n" and world.urls(anyone.key) == ["/"]
    shown = "".join(box.do(*command).stdout for command in (["inspect"], ["inspect", "--json"], ["events"], ["logs"]))
    assert [host_leaks(anyone, value) for value in (anyone.key, once, by_name)] == [[], [], []]
    assert not any(value in shown for value in (anyone.key, once, by_name, literal))
    # The controls: the guest does have it, and the scan finds what is stored by design.
    assert proc_files("environ", once)
    assert [os.stat(path).st_mode & 0o077 for path in host_leaks(anyone, literal)] == [0]


def test_a_start_reads_the_values_again_and_keeps_the_placeholder(user, world):
    box = Box(user, *BROKERED, "-e", "NAMED", env={"NAMED": "first"})
    placeholder = box.out("echo $KEY")
    box.do("stop")
    assert "KEY is not set" in user.execute(["env", "-u", "KEY", HUSHBOX, "start", box.name], status=125).stderr
    box.do("start", env={"KEY": "made-up-second-key", "NAMED": "second"})
    assert box.out(f"echo $KEY; echo $NAMED; curl -s {BEARER} {API}/") == f"{placeholder}second\nok\n"
    assert world.urls("made-up-second-key") == ["/"]


def test_an_exec_cannot_hand_over_a_brokered_value(user):
    box = Box(user, *BROKERED)
    placeholder = box.out("echo $KEY")
    assert box.out("echo $KEY; echo $A", "-e", "KEY", "-e", "A={{KEY}}") == placeholder * 2
    for result in (box.sh("true", "-e", f"A=x{user.key}", status=125), box.sh(f"echo {user.key}", status=125)):
        assert "KEY" in result.stderr and user.key not in result.stderr + result.stdout


def test_values_come_on_a_descriptor(user, world):
    script = ('printf "TOKEN=$KEY\\0PLAIN=a=b\\0" | "$@" --values-fd 0 -- '
              f'sh -c \'echo $PLAIN; curl -su x:$TOKEN {API}/\'')
    result = user.execute(["sh", "-c", script, "-", HUSHBOX, "run",
                           "--secret", "TOKEN@api.example.test", "-e", "PLAIN"])
    assert result.stdout == "a=b\nok\n" and "hushbox" not in world.seen("http")[0]["headers"]["authorization"]


@pytest.mark.parametrize("victim", ["keeper", "agent", "gateway"])
def test_after_a_kill_nothing_runs_on_unseen_and_it_starts_again(anyone, victim):
    box = Box(anyone, "--allow", "api.example.test")
    box.sh("echo kept >~/file")
    running = box.spawn("sleep 600")
    keeper = box.facts()["keeper_pid"]
    below = descendants(keeper)
    agent = next(pid for pid, _ in below if "\t1\nNSpgid" in open(f"/proc/{pid}/status").read())
    gateway = next(pid for pid, name in below if name == "hushbox-gateway")
    os.kill({"keeper": keeper, "agent": agent, "gateway": gateway}[victim], signal.SIGKILL)
    if victim == "gateway":
        assert "network is closed" in next_line(running.stderr)
        assert box.sh(f"curl -s {API}", status=None).returncode
    else:
        assert running.wait(PATIENCE) in (125, 137)
        wait_until(lambda: not any(is_running(pid) for pid, _ in below))
        assert box.facts()["state"] == "stopped"
    box.restart()
    assert box.out(f"cat ~/file; curl -s {API}") == "kept\nok\n"


def test_the_keeper_holds_nothing_of_its_creator(user):
    user.cleanup.callback(user.hushbox, "rm", "-f", "free")
    # It would not return while anything had the pipe.
    assert user.host(f"echo $({HUSHBOX} create free 2>&1 7>&1)").stdout == "free\n"


def test_the_keeper_does_not_grow_with_its_commands(user):
    box = Box(user)
    keeper = box.facts()["keeper_pid"]

    def descriptors():
        for flags in ([], ["-d"], ["-t"], ["--timeout", "9"]):
            box.sh("echo text", *flags)
        box.do("exec", "no-such-program", status=127)
        return wait_until(lambda: min(len(os.listdir(f"/proc/{keeper}/fd")) for _ in range(200)))

    first = descriptors()
    wait_until(lambda: descriptors() <= first)


def test_memory_is_the_sandboxs_and_the_exec_that_loses_is_told(root):
    box = Box(root, "--memory", "64m")
    assert "--memory" in box.do("exec", sys.executable, "-c", "b'x' * (200 << 20)", status=137).stderr
    assert box.sh("kill -9 $$", status=137).stderr == ""


def test_a_disk_bounds_a_run(anyone):
    script = "head -c 5m /dev/zero >~/a && echo fits; head -c 5m /dev/zero >/tmp/b || echo full"
    assert anyone.sh(["--disk", "8m"], script).stdout == "fits\nfull\n"
    assert anyone.sh([], script).stdout == "fits\n" and folders(anyone) == []


def test_a_disk_bounds_roots_named_sandbox_and_is_refused_to_others(root, user):
    assert "only root" in user.hushbox("create", "a", "--disk", "16m", status=125).stderr
    box = Box(root, "--disk", "16m")
    assert box.out("echo kept >~/a; head -c 20m /dev/zero >~/b || echo full; rm ~/b") == "full\n"
    box.do("snapshot create", "running")
    box.do("stop")
    box.do("snapshot create", "stopped")
    box.do("start")
    assert box.out("cat ~/a") == root.sh(["--from", "running"], "cat ~/a").stdout == "kept\n"
    assert root.sh(["--from", "stopped"], "cat ~/a").stdout == "kept\n"

    def loops():
        return [line for line in subprocess.check_output(["losetup"], text=True).splitlines() if root.home.name in line]

    assert loops()
    box.do("rm", "-f")
    wait_until(lambda: not loops())


def test_one_command_stops_all(user):
    boxes = [Box(user) for _ in range(3)]
    boxes[0].do("stop")
    for words in ([], ["--all", boxes[1].name]):
        assert "or give --all" in user.hushbox("stop", *words, status=125).stderr
    assert boxes[1].facts()["state"] == "running"
    user.hushbox("stop", "--all", status=0)
    assert [box.facts()["state"] for box in boxes] == ["stopped"] * 3
