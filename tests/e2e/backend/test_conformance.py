"""What holds on every backend. No test here knows which one it runs on."""

import json
import os
import secrets
import signal
import socket
import threading
import time

import pytest
from backends import BACKENDS, all_gone, processes_of
from boxes import Box
from lab import API, BEARER, BROKERED, OWN_ADDRESS, OWN_NAME, PATIENCE, helper_of, next_line, wait_until
from terminal import Terminal


@pytest.fixture(params=[pytest.param(name, marks=[pytest.mark.slow] * (name != "jail")) for name in BACKENDS])
def place(request, user):
    return BACKENDS[request.param](user)


def test_streams_and_the_status_come_back(place):
    data = os.urandom(3 << 20)
    result = place.run("--", "sh", "-c", "cat; echo oops >&2; exit 7", input=data, status=7)
    assert result.stdout == data and result.stderr.endswith(b"oops\n")


def test_each_ending_has_its_status(place):
    box = place.box()
    box.sh("kill -USR1 $$", status=128 + signal.SIGUSR1)
    assert "not found" in box.do("exec", "--", "no-such-program", status=127).stderr
    box.do("exec", "--", "/etc/passwd", status=126)
    assert "--timeout 1 ran out" in box.sh("sleep 600", "--timeout", "1", status=124).stderr


def test_a_signal_reaches_the_command(place):
    process = place.start([], "trap 'exit 9' TERM; echo ready; while :; do sleep 0.1; done")
    assert next_line(process.stdout) == "ready\n"
    process.terminate()
    assert process.wait(PATIENCE) == 9


def test_a_terminal_has_its_size_and_its_keys(place):
    terminal = Terminal(place.caller)
    script = 'trap "stty size" WINCH; trap "exit 5" INT; stty size; while :; do sleep 0.1; done'
    terminal.type(f"hushbox run {' '.join(place.flags)} -- sh -c '{script}'\n")
    terminal.expect("24 80")
    terminal.resize(50, 132)
    terminal.expect("50 132")
    terminal.type("\x03")
    assert terminal.status() == 5


def test_the_server_gets_the_secret_and_the_guest_a_placeholder(place, world):
    key = place.caller.key
    result = place.sh([*BROKERED, "--allow", "other.example.test"], f"""echo $KEY; curl -sS {BEARER} {API}/echo; echo
        curl -sS {BEARER} https://other.example.test/other; env; cat /proc/[0-9]*/cmdline /proc/cmdline""", status=0)
    placeholder, echo = result.stdout.splitlines()[:2]
    assert world.urls(key) == ["/echo"] and world.urls(placeholder) == ["/other"]
    assert json.loads(echo)["headers"]["authorization"] == f"Bearer {placeholder}"
    assert key not in result.stdout + result.stderr


def test_no_value_shows_outside_the_guest(place, world):
    plain, mounted, once, planted = (secrets.token_hex(12) for _ in range(4))
    box = Box(place.caller, *place.flags, *BROKERED, "-e", "PLAIN", "--mount-secret", "MOUNTED", "-l", f"a={planted}",
              env={"PLAIN": plain, "MOUNTED": mounted})
    process = box.spawn(f"curl -sS {BEARER} {API}/; echo $PLAIN $ONCE $(cat $MOUNTED_FILE); sleep 600",
                        "-e", f"ONCE={once}")
    assert [next_line(process.stdout) for _ in range(2)] == ["ok\n", f"{plain} {once} {mounted}\n"]
    assert world.urls(place.caller.key) == ["/"] and place.leaks(planted)
    for value in (place.caller.key, plain, mounted, once):
        assert place.leaks(value) == [] and value not in box.do("inspect", "--json").stdout


def test_a_mounted_secret_is_a_read_only_file_in_memory(place):
    result = place.sh(["--mount-secret", "KEY"], """cat $KEY_FILE; echo; stat -f -c %T $KEY_FILE
        echo changed >$KEY_FILE || echo refused; echo changed >/tmp/control && echo written""")
    assert result.stdout.split() == [place.caller.key, "tmpfs", "refused", "written"]


def test_a_dry_run_has_no_value_and_starts_nothing(place):
    result = place.run(*BROKERED, "-e", "PLAIN=made-up-plain", "--dry-run", "--", "true", status=0)
    assert "api.example.test" in result.stdout and place.remains() == []
    assert place.caller.key not in result.stdout + result.stderr and "made-up-plain" not in result.stdout


def test_only_what_a_rule_allows_is_reached(place, world):
    rules = "api.example.test,six.example.test,203.0.113.0/24:7000"
    result = place.sh(["--allow", rules, "--protect", "203.0.113.200"],
                      f"""curl -sS {API}/allowed six.example.test/six other.example.test/denied 203.0.113.20/by-address
        echo echoed | nc 203.0.113.20 7000; echo guarded | nc 203.0.113.200 7000""")
    assert result.stdout == "ok\nok\nechoed\n" and "blocked other.example.test" in result.stderr
    assert world.urls() == ["/allowed", "/six"]
    assert {entry["name"] for entry in world.seen("dns")} == {"api.example.test", "six.example.test"}
    assert "203.0.113.200" not in [entry["address"] for entry in world.seen("connect")]


def test_a_refusal_is_a_reset(place, world):
    # If the reset comes before curl has checked its connect, only -v names the cause.
    assert "Connection reset by peer" in place.sh(["-q"], "curl -sSv 203.0.113.20").stderr
    assert world.seen("connect") == []


def test_datagrams_follow_the_rules(place, world):
    flags = ["--allow", "udp:203.0.113.10:7000"]
    if place.enforces("udp:", *flags):
        result = place.sh(flags, "for last in 10 20; do timeout 2 nslookup -type=a a.test 203.0.113.$last:7000; done")
        assert {entry["address"] for entry in world.seen("udp")} == {"203.0.113.10"}
        assert "Connection refused" in result.stderr


def test_bulk_data_and_many_connections_arrive_whole(place):
    result = place.sh(["--allow", "api.example.test,203.0.113.10:7000"], """seq 600000 >/tmp/sent
        nc 203.0.113.10 7000 </tmp/sent | cmp - /tmp/sent && echo same
        curl -sS -Z --parallel-immediate -H Connection:close 'api.example.test/zeros?[100001-100040]' | wc -c""")
    assert result.stdout.split() == ["same", str(sum(range(100001, 100041)))]


def test_what_is_sent_just_before_the_end_arrives(place, world):
    got, done = [], threading.Event()
    world.serve(lambda peer: (got.append(len(peer.makefile("rb").read())), done.set()), port=9000, tls=False)
    place.run("--allow", f"{OWN_NAME}:9000", "--", "nc", OWN_NAME, "9000", "-e", "head", "-c", "900000", "/dev/zero",
              status=0)
    assert done.wait(PATIENCE) and got == [900000]


def test_what_is_sent_while_stopping_arrives(place, world):
    got, done = [], threading.Event()
    world.serve(lambda peer: (got.append(len(peer.makefile("rb").read())), done.set()), port=9000, tls=False)
    box = place.box("--allow", f"{OWN_ADDRESS}:9000")
    box.sh(f"""(trap 'exec nc {OWN_ADDRESS} 9000 -e head -c 9000 /dev/zero' TERM; touch /tmp/ready; sleep 600 & wait
        ) >/dev/null 2>&1 & until test -e /tmp/ready; do sleep 0.1; done""")
    box.do("stop")
    assert done.wait(PATIENCE) and got == [9000]


def test_a_port_of_the_callers_is_at_localhost(place, cleanup):
    listener = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    port = listener.getsockname()[1]
    process = place.start(["--allow", f"host:{port}"], f"echo hello | nc 127.0.0.1 {port}")
    listener.settimeout(PATIENCE)
    assert cleanup.enter_context(listener.accept()[0]).recv(99) == b"hello\n" and process.poll() is None


def test_a_published_port_reaches_the_guest(place):
    box = place.box("-p", "8080")
    box.sh("echo served >/tmp/index.html; httpd -p 127.0.0.1:8080 -h /tmp")
    wait_until(lambda: place.caller.host(f"curl -s 127.0.0.1:{box.port()}", status=None).stdout == "served\n")


def test_the_network_closes_with_the_gateway(place, world):
    process = place.start(["--allow", "api.example.test"], f"curl -s {API}/before; read go; curl -s {API}/after")
    assert next_line(process.stdout) == "ok\n"
    os.kill(helper_of(process, "gateway"), signal.SIGKILL)
    _, errors = process.communicate(b"\n", timeout=PATIENCE)
    assert b"network is closed" in errors and world.urls() == ["/before"]


def test_rules_and_secrets_change_while_it_runs(place, world):
    box = place.box()
    box.sh(f"! curl -s {API}/before")
    box.do("update", *BROKERED)
    box.sh(f"curl -s {BEARER} {API}/during")
    box.do("update", "--revoke", "KEY")
    box.sh(f"! curl -s {API}/after")
    assert world.urls() == world.urls(place.caller.key) == ["/during"]


def test_the_workspace_is_shared_and_guarded(place):
    caller = place.caller
    caller.host("git init -q; echo kept >kept; echo gone >gone; echo TOKEN=made-up >.env")
    config = caller.read(".git/config")
    result = place.sh(["--workspace", "."], """cat kept .env; rm gone; mkdir new; echo made >new/file
        echo '[core] pager = evil' >>.git/config; echo evil >.git/hooks/pre-commit""")
    assert result.stdout.startswith("kept\nTOKEN=") and "made-up" not in result.stdout
    assert caller.read("new/file") == "made\n"
    assert (caller.workspace / "new/file").stat().st_uid == caller.uid and not (caller.workspace / "gone").exists()
    assert caller.read(".git/config") == config and not (caller.workspace / ".git/hooks/pre-commit").exists()
    assert caller.read(".env") == "TOKEN=made-up\n"


def test_an_env_file_that_is_a_pipe_gives_no_credential(place):
    caller, other = place.caller, secrets.token_hex(16)
    caller.host("mkfifo pipe")
    text = f"KEY={caller.key}\nOTHER_TOKEN={other}\nHOST=db\nURL=x://${{HOST}}\n"
    caller.spawn(["sh", "-c", 'printf %s "$TEXT" >pipe'], env={"TEXT": text})
    seen = place.sh(["--workspace", ".", "--env-file", "pipe", *BROKERED], "test -f pipe && cat pipe && env").stdout
    assert "URL=x://db\n" in seen and "OTHER_TOKEN=" in seen and other not in seen and caller.key not in seen
    assert (caller.workspace / "pipe").is_fifo()


def test_a_read_only_workspace_stays_as_it_is(place):
    place.caller.write("file", "before")
    assert place.sh(["--workspace", ".:ro"], "cat file; echo after >file").stdout == "before"
    assert place.caller.read("file") == "before"


def test_changes_to_a_cow_workspace_wait_for_apply(place):
    place.caller.write("file", "before\n")
    if place.enforces(":cow", "--workspace", ".:cow"):
        box = place.box("--workspace", ".:cow")
        box.sh("echo after >file")
        assert place.caller.read("file") == "before\n" and "+after" in box.do("diff").stdout
        box.do("apply")
        assert place.caller.read("file") == "after\n"


def test_a_volume_outlasts_its_sandbox(place):
    if place.enforces("-v", "-v", "data:/data"):
        place.sh(["-v", "data:/data"], "echo kept >/data/file", status=0)
        assert place.sh(["-v", "data:/data:ro"], "cat /data/file; echo more >>/data/file; cat /data/file").stdout == (
            "kept\nkept\n")


def test_execs_run_side_by_side_with_their_own_variables(place):
    box = place.box("-e", "LASTING=yes")
    waiting = [box.spawn("read line; echo $LASTING $OWN $line", "-e", f"OWN={number}") for number in range(3)]
    assert box.out("echo $OWN.") == ".\n"
    assert [process.communicate(b"go\n", timeout=PATIENCE)[0] for process in waiting] == [
        b"yes %d go\n" % number for number in range(3)]
    assert json.loads(box.do("stats", "--json").stdout)


def test_files_are_copied_in_and_out(place):
    caller, box, data = place.caller, place.box(), os.urandom(1 << 20)
    caller.write("in/deep/file", data, 0o750)
    caller.hushbox("cp", "in", f"{box.name}:/tmp/there", status=0)
    assert box.out("stat -c '%a %s' /tmp/there/deep/file") == f"750 {len(data)}\n"
    caller.hushbox("cp", f"{box.name}:/tmp/there", "out", status=0)
    assert (caller.workspace / "out/deep/file").read_bytes() == data


def test_a_fork_has_the_files_and_none_of_the_secrets(place):
    box = place.box("--mount-secret", "KEY")
    box.sh("echo saved >/root/file; cat $KEY_FILE >/dev/null")
    box.do("snapshot create", "ready")
    box.sh("echo later >/root/file")
    fork = Box(place.caller, *place.backend_flags, "--from", "ready", env={"KEY": ""})
    assert fork.out("cat /root/file; echo $KEY_FILE.") == "saved\n.\n" and place.leaks(place.caller.key) == []


def test_files_outlast_a_stop(place):
    box = place.box()
    box.sh("echo kept >/root/file; trap '' TERM; sleep 600 >/dev/null 2>&1 &")
    box.restart()
    assert box.out("cat /root/file") == "kept\n"


def test_a_detached_command_has_its_log_and_its_status(place):
    box = Box.detached(place.caller, place.flags, "echo logged; exit 3")
    assert box.do("wait", status=None).stdout.strip() == "3" and box.do("logs").stdout == "logged\n"


def test_a_command_runs_as_the_user_that_is_named(place):
    if place.enforces("-u", "-u", "app"):
        assert place.sh(["-u", "app"], "id -u; touch /bin/file || echo refused").stdout == "1000\nrefused\n"


def test_guests_have_the_time_and_randomness_of_their_own(place):
    before = time.time()
    answers = [place.sh([], "date +%s; head -c 16 /dev/urandom | md5sum").stdout.split() for _ in range(2)]
    assert before - 1 <= int(answers[0][0]) <= time.time() and answers[0][1] != answers[1][1]


def test_a_sandbox_ends_when_its_time_is_up(place):
    assert "--ttl 1 ran out" in place.run("--ttl", "1", "--", "sleep", "600", status=124).stderr


@pytest.mark.parametrize("victim", ["caller", "keeper"])
def test_nothing_is_left_after_a_kill(place, victim):
    process = place.start(BROKERED, "sleep 600")
    processes = processes_of(process)
    assert place.remains()
    os.kill(process.pid if victim == "caller" else helper_of(process, "keeper"), signal.SIGKILL)
    wait_until(lambda: all_gone(processes))
    place.run("--", "true", status=0)
    wait_until(lambda: place.remains() == [])
