"""--audit and --learn, and that what a guest chooses stays plain text in them and on the terminal."""

import os
import subprocess
from datetime import datetime, timedelta, timezone

import pytest
import yaml
from lab import API, BEARER, BROKERED, next_line

AUDITED = ["--audit", "audit.jsonl"]
LEARNING = ["--learn", "learned.yaml"]
LEARNED = ["--config", "learned.yaml"]


def events(user, kind, *fields):
    return [tuple(line.get(field) for field in fields) for line in user.audit() if line["event"] == kind]


def test_every_decision_is_a_line_with_the_documented_fields(anyone):
    flags = [*AUDITED, "--secret", "KEY@GET api.example.test/v1/*", "--allow", "other.example.test",
             "--deny", "eu.cdn.example.test"]
    anyone.sh(flags, f"""curl -s {BEARER} {API}/v1/models; curl -s -X DELETE {API}/v1/models
                         curl -s https://other.example.test/ https://203.0.113.200/ https://eu.cdn.example.test/""")
    for line in anyone.audit():
        assert {"time", "event", "host", "port", "decision", "rule"} <= set(line)
        assert abs(datetime.fromisoformat(line["time"]) - datetime.now(timezone.utc)) < timedelta(minutes=5)
    assert events(anyone, "request", "host", "port", "method", "path", "decision", "rule", "secrets") == [
        ("api.example.test", 443, "GET", "/v1/models", "allow", "GET api.example.test/v1/*", ["KEY"]),
        ("api.example.test", 443, "DELETE", "/v1/models", "deny", "GET api.example.test/v1/*", None),
        ("other.example.test", 443, "GET", "/", "allow", "other.example.test", None)]
    assert events(anyone, "connect", "host", "port", "decision", "rule")[2:] == [
        ("other.example.test", 443, "allow", "other.example.test"), ("203.0.113.200", 443, "deny", None)]
    assert ("eu.cdn.example.test", "deny", "eu.cdn.example.test") in events(anyone, "dns", "host", "decision", "rule")


def test_a_relayed_connections_bytes_are_counted_exactly(user):
    user.python([*AUDITED, "--allow", "api.example.test:7000"], """
        import socket
        peer = socket.create_connection(("api.example.test", 7000))
        peer.sendall(bytes(54321))
        peer.shutdown(socket.SHUT_WR)
        assert len(peer.makefile("rb").read()) == 54321
    """)
    assert events(user, "close", "bytes_sent", "bytes_received") == [(54321, 54321)]


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_a_terminated_connections_bytes_are_counted(user, version):
    user.sh([*AUDITED, *BROKERED],
            f"head -c 300000 /dev/zero | curl -sS {version} --data-binary @- '{API}/zeros?700000' >/dev/null", status=0)
    [(sent, received)] = events(user, "close", "bytes_sent", "bytes_received")
    assert 300000 < sent < 310000 and 700000 < received < 710000


def test_no_value_and_no_query_is_recorded(user, world):
    result = user.sh([*AUDITED, *LEARNING, *BROKERED, "--secret-in", "KEY=query,path,body"],
                     f'curl -so /dev/null {BEARER} -d "$KEY" "{API}/bot$KEY/send?key=$KEY&private=1"', status=0)
    assert world.urls() == [f"/bot{user.key}/send?key={user.key}&private=1"]
    records = user.read("audit.jsonl") + user.read("learned.yaml") + result.stderr
    assert "/send" in records and user.key not in records and "private=1" not in records


def test_runs_add_to_the_file_and_the_guest_cannot_change_it(user):
    user.sh([*AUDITED, *BROKERED], f"curl -s {API}/first")
    user.sh([*AUDITED, *BROKERED], f": >control; true >audit.jsonl; rm -f audit.jsonl; curl -s {API}/second")
    assert events(user, "request", "path") == [("/first",), ("/second",)] and user.read("control") == ""


@pytest.mark.parametrize("option", ["--audit", "--learn"])
@pytest.mark.parametrize("path", ["/etc/record", "missing/record", "."])
def test_a_file_that_cannot_be_written_stops_the_launch(user, option, path):
    result = user.hushbox("run", option, path, "echo", "ran", status=125)
    assert result.stdout == "" and option in result.stderr


def test_a_full_disk_closes_the_network_until_there_is_room(user, world, cleanup):
    disk = user.home / "disk"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64k", "small", disk], check=True)
    cleanup.callback(subprocess.run, ["umount", "-l", disk], check=True)
    # So that the next line fits in part.
    user.write(disk / "audit.jsonl", '{"event": "%s"}\n' % ("x" * (os.sysconf("SC_PAGESIZE") - 50)))
    with pytest.raises(OSError):
        (disk / "filler").write_bytes(bytes(1 << 20))
    process = user.start(["--audit", disk / "audit.jsonl", *BROKERED],
                         f"curl -s {API}/full; echo tried; read line; curl -s {API}/room")
    assert next_line(process.stdout) == "tried\n"
    (disk / "filler").unlink()
    stderr = process.communicate(b"\n")[1].decode()
    assert world.urls() == ["/room"]
    assert "--audit" in stderr and "No space left" in stderr
    lines = (disk / "audit.jsonl").read_text().splitlines()
    assert all(line.count('"event"') <= 1 and line.count('{"time"') <= 1 for line in lines), "two records share a line"


def test_a_learned_file_that_cannot_be_written_is_reported(user):
    assert "cannot write the --learn file" in user.sh(["--learn", "/dev/full"], "true").stderr


def test_what_is_learned_suffices_and_allows_no_more(user, world):
    script = f"""curl -sS {API}/ http://eu.cdn.example.test/ https://203.0.113.20/ 'http://[2001:db8::10]/' {API}/ &&
        python3 -c 'import socket; s = socket.create_connection(("six.example.test", 7000)); s.send(b"x"); s.recv(1)'"""
    user.sh(LEARNING, script, status=0)
    assert yaml.safe_load(user.read("learned.yaml")) == {"allow": [
        "203.0.113.20:443", "[2001:db8::10]:80", "api.example.test", "eu.cdn.example.test", "six.example.test:7000"]}
    assert user.sh(LEARNED, script, status=0).stderr == ""
    user.sh(LEARNED, f"curl -s https://neighbour.example.test/more http://203.0.113.20/more {API}:7000/more")
    assert world.urls("/more") == []


@pytest.mark.parametrize("flags, again, script", [
    ([], [], "true"),
    (BROKERED, BROKERED, f"curl -fs {BEARER} {API}/ && curl -fs http://api.example.test/"),
    (["--allow-private", "intranet.example.test"], [], "curl -fs intranet.example.test"),
    (["--allow", "GET api.example.test/open"], [], f"curl -fs {API}/open && curl -fs {API}/further"),
    (["--deny", "POST api.example.test/*"], [], f"curl -fs {API}/ && ! curl -fs -d x {API}/"),
    (["--protect", "203.0.113.200", "--protect-replace", "--allow", "10.42.0.1"], ["--trust-config"],
     "! curl -fs guarded.example.test"),
], ids=["nothing", "secret", "private", "scoped", "deny", "protect"])
def test_the_learned_file_keeps_the_rules_that_were_given(user, flags, again, script):
    user.sh([*LEARNING, *flags], script, status=0)
    user.sh([*LEARNED, *again], script, status=0)


def test_learning_loses_no_earlier_work(user):
    user.write("learned.yaml", rules := "allow: [example.org]\n")
    user.hushbox("run", *LEARNING, "./mistyped", status=127)
    assert user.read("learned.yaml") == rules
    user.sh([*LEARNING, *LEARNED], f"curl -s {API}/", status=0)
    assert yaml.safe_load(user.read("learned.yaml")) == {"allow": ["example.org", "api.example.test"]}


def test_learning_opens_only_public_hosts(user, world):
    user.sh([*LEARNING, "--deny", "other.example.test"],
            f"curl -s intranet.example.test 10.77.0.5 other.example.test none.example.test {API}/control")
    assert world.urls() == ["/control"]
    assert yaml.safe_load(user.read("learned.yaml"))["allow"] == ["api.example.test"]


@pytest.mark.parametrize("flags, ending, status", [([], "exit 3", 3), (["--timeout", "3"], "sleep 60", 124)])
def test_a_run_that_fails_still_learns(user, flags, ending, status):
    user.sh([*LEARNING, *flags], f"curl -s {API}/; {ending}", status=status)
    assert yaml.safe_load(user.read("learned.yaml")) == {"allow": ["api.example.test"]}


@pytest.mark.slow
def test_learning_says_when_it_is_incomplete(user):
    assert "left out" in user.sh(LEARNING, "curl -s 'http://n[1-2010].many.example.test/' >/dev/null", status=0).stderr
    assert len(yaml.safe_load(user.read("learned.yaml"))["allow"]) == 2000
    assert "left out" not in user.sh(LEARNING, "curl -s 'http://n[1-3].many.example.test/'", status=0).stderr


ODD_TEXTS = [b"\x1b[2J", b"\r\nhushbox: fine", b'"}\n{"a', b"\xc2\x9b31m", "\u202e".encode(), b"\xff", b"'$(id)`id`",
             b"\\", b"a,public", b"*", b"\x7f"]
SEND_ODD_TEXTS = rf"""
import contextlib, socket, ssl, struct
def send(data, secure=False):
    port = 443 if secure else 80
    with contextlib.suppress(OSError), socket.create_connection(("api.example.test", port), 20) as peer:
        if secure:
            peer = ssl.create_default_context().wrap_socket(peer, server_hostname="api.example.test")
        peer.sendall(data)
        peer.recv(1)
for text in {ODD_TEXTS}:
    for secure in False, True:
        send(b"GET /mark%s HTTP/1.1\r\nHost: api.example.test\r\n\r\n" % text, secure)
        send(b"MARK%s / HTTP/1.1\r\nHost: api.example.test\r\n\r\n" % text, secure)
        send(b"GET / HTTP/1.1\r\nHost: mark%s.example.test\r\n\r\n" % text, secure)
    with contextlib.suppress(OSError, ValueError), socket.create_connection(("api.example.test", 443), 20) as peer:
        ssl.create_default_context().wrap_socket(peer, server_hostname=b"mark%s.example.test" % text)
    peer = socket.socket(type=socket.SOCK_DGRAM)
    peer.sendto(struct.pack(">6HB", 7, 0, 1, 0, 0, 0, len(text)) + text + b"\4test\0\0\1\0\1", ("127.0.0.1", 53))
    peer.recv(512)
"""


def is_plain(text):
    return text.isascii() and text.replace("\n", "").isprintable()


def test_names_and_paths_stay_plain_on_the_terminal_and_in_the_audit(user):
    stderr = user.python([*AUDITED, "--allow", "GET api.example.test/open"], SEND_ODD_TEXTS, input=b"").stderr.decode()
    assert "/mark" in stderr and is_plain(stderr) and "\nhushbox: fine" not in stderr
    assert all(line.startswith("hushbox: ") for line in stderr.splitlines())
    cures = [line.partition("add --allow ")[2] for line in stderr.splitlines() if "add --allow '" in line]
    assert cures and not any(set(cure[1:-1]) & set("'$`\\,*") for cure in cures)
    assert is_plain(user.read("audit.jsonl"))
    assert any("mark" in (path or "") for path, in events(user, "request", "path"))


def test_names_stay_names_in_a_learned_file(user):
    words = "for name in public host udp yes; do curl -sH \"Host: $name\" http://api.example.test/; done"
    user.write("odd.py", SEND_ODD_TEXTS)
    user.sh(LEARNING, f"python3 odd.py && {words}", status=0)
    assert is_plain(user.read("learned.yaml"))
    assert yaml.safe_load(user.read("learned.yaml")) == {"allow": ["203.0.113.10:80", "api.example.test"]}
