"""Rules and secrets that change while a sandbox runs."""

import json

import pytest
from boxes import Box
from lab import API, BEARER, BROKERED, next_line, wait_until
from scan import host_leaks

SECOND = "sk-made-up-second-0123456789abcdef"

# One connection, and one request on it for each line of input.
KEEPS_ALIVE = """
import http.client, os, sys
connection = http.client.HTTPSConnection("api.example.test")
connection.connect()
connection.auto_open = False
print("connected", flush=True)
for line in sys.stdin:
    try:
        connection.request("GET", line.strip(), headers={"Authorization": "Bearer " + os.environ.get("KEY", "")})
        response = connection.getresponse()
        response.read()
        print(response.status, flush=True)
    except (OSError, http.client.HTTPException):
        print("cut", flush=True)
"""

ECHOES = """
import socket, sys
peer = socket.socket(type=getattr(socket, sys.argv[1]))
peer.connect(("other.example.test", 7000))
print("connected", flush=True)
for line in sys.stdin:
    try:
        peer.send(line.encode())
        print(peer.recv(99).decode().strip() or "closed", flush=True)
    except OSError:
        print("cut", flush=True)
"""


def converse(box, source, argument=""):
    box.caller.write("client.py", source)
    process = box.spawn(f"python3 client.py {argument}")
    assert next_line(process.stdout) == "connected\n"

    def say(line):
        process.stdin.write(f"{line}\n".encode())
        return next_line(process.stdout).strip()

    return say


def test_rotation_and_revocation_reach_an_open_connection(user, world):
    box = Box(user, *BROKERED, "--allow", "api.example.test")
    get = converse(box, KEEPS_ALIVE)
    assert get("/first") == "200"
    box.do("update", *BROKERED, env={"KEY": SECOND})
    assert get("/second") == "200"
    box.do("update", "--revoke", "KEY")
    assert get("/revoked") == "200"
    assert (world.urls(user.key), world.urls(SECOND), len(world.seen("connect"))) == (["/first"], ["/second"], 1)
    assert host_leaks(user, SECOND) == [] and box.out("echo ${KEY-unset}") == "unset\n"
    assert {"rotate", "revoke"} <= {event["event"] for event in box.events()}


def test_revoking_closes_what_only_the_secret_allowed(user, world):
    box = Box(user, *BROKERED)
    get = converse(box, KEEPS_ALIVE)
    assert get("/before") == "200"
    box.do("update", "--revoke", "KEY")
    assert get("/after") == "cut"
    box.sh(f"curl -s {API}/new", status=6)
    assert world.urls() == ["/before"]


@pytest.mark.parametrize("kind, rule", [("SOCK_STREAM", "other.example.test:7000"),
                                        ("SOCK_DGRAM", "udp:other.example.test:7000")])
def test_a_deny_cuts_what_flows_and_nothing_else(user, kind, rule):
    box = Box(user, "--allow", rule)
    say = converse(box, ECHOES, kind)
    assert say("one") == "one"
    box.do("update", "--deny", "api.example.test", "--allow", "six.example.test")
    assert say("two") == "two"
    box.do("update", "--deny", "other.example.test")
    assert say("three") == "cut"
    assert "still wins" in box.do("update", "--allow", rule).stderr


def test_a_rule_for_paths_applies_to_a_connection_that_was_not_read(user, world):
    box = Box(user, "--allow", "public")
    get = converse(box, KEEPS_ALIVE)
    assert get("/admin/1") == "200"
    box.do("update", "--deny", "GET api.example.test/admin/*")
    assert get("/admin/2") == "cut"
    get = converse(box, KEEPS_ALIVE)
    assert (get("/open"), get("/admin/3")) == ("200", "403")
    assert world.urls() == ["/admin/1", "/open"]


def test_a_secret_can_be_added_to_a_sandbox_that_had_none(anyone, world):
    box = Box(anyone)
    box.sh(f"curl -s {API}/", status=6)
    box.do("update", *BROKERED)
    placeholder = box.out(f"curl -s {BEARER} {API}/added >/dev/null; echo $KEY")
    box.restart()
    assert box.out(f"curl -s {BEARER} {API}/again >/dev/null; echo $KEY") == placeholder
    assert world.urls(anyone.key) == ["/added", "/again"] and anyone.key not in placeholder


def test_a_stopped_sandbox_takes_changes_for_its_next_start(user, world):
    box = Box(user, "--allow", "other.example.test")
    box.do("stop")
    box.do("update", *BROKERED, "--deny", "other.example.test", env={"KEY": ""})
    box.do("start")
    placeholder = box.out(f"curl -s {BEARER} {API}/a https://other.example.test/b >/dev/null; echo $KEY")
    box.restart()
    assert world.urls() == world.urls(user.key) == ["/a"] and box.out("echo $KEY") == placeholder


def test_a_replaced_value_is_still_scrubbed(user):
    box = Box(user, *BROKERED, "--workspace", ".:direct")
    box.do("update", *BROKERED, env={"KEY": SECOND})
    user.write("sent", f"{user.key} {SECOND} control")
    placeholder = box.out("printf %s $KEY")
    assert json.loads(box.out(f"curl -s -d @sent {API}/echo"))["body"] == f"{placeholder} {placeholder} control"


@pytest.mark.parametrize("flags, words", [
    ([], "nothing is to change"),
    (["--revoke", "OTHER"], "no secret OTHER"),
    (["--allow", "other.example.test", "--secret", "UNSET@api.example.test"], "UNSET is not set"),
    (["--allow", "other.example.test,169.254.0.0/16"], "protected"),
    (["--memory", "1g"], "does not apply"),
    (["--mount-secret", "KEY"], "choose one"),
    (["--secret", "PLAIN@other.example.test"], "plain variable"),
    (["--secret", "COPY@other.example.test"], "already has the value"),
    (["--secret", "FILE@other.example.test", "--secret-from", "FILE=file:visible"], "guest can read"),
])
def test_a_refused_update_changes_nothing(user, world, flags, words):
    user.write("visible", SECOND)
    box = Box(user, *BROKERED, "-e", "PLAIN=made-up-plain-value")
    before = box.facts()
    assert words in box.do("update", *flags, status=125, env={"COPY": "made-up-plain-value"}).stderr
    box.sh(f"curl -s {BEARER} {API}/a https://other.example.test/b", status=6)
    assert box.facts() == before and world.urls() == world.urls(user.key) == ["/a"]


def test_where_a_revoked_secret_came_from_stays_hidden(user):
    user.write("app.env", f"KEY={user.key}\nMODE=ci\n")
    user.write("token", SECOND)
    box = Box(user, *BROKERED, "--env-file", "app.env", "--secret", "TOKEN@api.example.test", "--secret-from",
              "TOKEN=file:token")
    box.do("update", "--revoke", "KEY", "--revoke", "TOKEN")
    box.restart()
    seen = box.out("env; cat app.env token")
    assert seen.count("MODE=ci") == 2 and user.key not in seen and SECOND not in seen


def test_a_mounted_secret_is_rotated_and_revoked(user):
    box = Box(user, "--mount-secret", "KEY")
    assert box.out("stat -c %a $KEY_FILE; cat $KEY_FILE") == f"400\n{user.key}"
    box.do("update", "--mount-secret", "KEY", env={"KEY": SECOND})
    assert box.out("cat $KEY_FILE") == SECOND
    box.do("update", "--revoke", "KEY")
    assert box.out("cat /run/hushbox/secrets/KEY") == ""


@pytest.mark.parametrize("source", ["file:{}", 'cmd:cat "$WHERE"'])
def test_a_source_is_read_again_and_a_failure_keeps_the_old_value(user, world, source):
    path = user.write(user.home / "token", f"{user.key}\n")
    box = Box(user, *BROKERED, "--secret-from", f"KEY={source.format(path)}", "--secret-refresh", "KEY=1s",
              env={"WHERE": str(path)})
    get = converse(box, KEEPS_ALIVE)
    path.write_text(SECOND)
    wait_until(lambda: get("/fresh") and world.urls(SECOND))
    path.unlink()
    wait_until(lambda: "keeps its old value" in box.do("events").stdout)
    assert get("/kept") == "200" and "/kept" in world.urls(SECOND) and host_leaks(user, SECOND) == []
    assert "WHERE" not in box.do("inspect").stdout


def test_a_run_reads_a_source_again_outside_the_workspace(user, world):
    source = f"KEY=cmd:echo {SECOND[:12]}-in-$(basename $PWD | tr / R)"
    user.sh([*BROKERED, "--secret-from", source, "--secret-refresh", "KEY=1s"],
            f"curl -s {BEARER} {API}/a; sleep 2; curl -s {BEARER} {API}/b", status=0)
    assert world.urls("-in-R") == ["/a", "/b"]


def test_only_a_file_or_a_command_is_read_again(user):
    assert "file:PATH" in user.hushbox("run", *BROKERED, "--secret-refresh", "KEY=5m", "true", status=125).stderr


def test_no_rule_is_added_behind_an_unusable_proxy(user):
    socks = {"HTTPS_PROXY": "socks5://127.0.0.1:1080"}
    box = Box(user, env=socks)
    box.do("update", "--deny", "other.example.test")
    for change in ["--allow", "api.example.test"], BROKERED:
        assert "HTTPS_PROXY" in box.do("update", *change, status=125).stderr
    box.restart()
    box.do("update", "--allow", "api.example.test")
    box = Box(user)
    box.restart(env=socks)
    assert "HTTPS_PROXY" in box.do("update", "--allow", "api.example.test", status=125).stderr


@pytest.mark.parametrize("flags, is_advised", [(["--allow", "other.example.test"], True),
                                               (["--allow", "*.example.test", "--deny", "api.example.test"], False)])
def test_a_refusal_that_a_rule_would_cure_points_to_update(user, world, flags, is_advised):
    box = Box(user, *flags)
    box.sh("curl -s https://api.example.test/ || true")
    wait_until(lambda: "blocked api.example.test" in box.do("events").stdout)
    assert ("(with 'hushbox update')" in box.do("events").stdout) == is_advised
