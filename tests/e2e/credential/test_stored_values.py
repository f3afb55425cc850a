"""A value that a server has stored: read in ranges, read from another host, and written back."""

import base64
import http.server
import json
import os
import re
import socket

import pytest
from boxes import Box
from lab import BROKERED, OWN, OWN_ADDRESS, OWN_BROKERED, OWN_NAME, wait_until
from wire import KIB, MIB, OK, Sandbox, chunk, lines, request


class Files(http.server.BaseHTTPRequestHandler):
    """Stores what it is sent, even if that was cut short, and serves one range of it."""
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def reply(self, status, body, *fields):
        self.wfile.write(lines(f"HTTP/1.1 {status} OK", f"Content-Length: {len(body)}", *fields) + body)

    def do_PUT(self):
        self.server[self.path] = self.rfile.read(int(self.headers["Content-Length"]))
        self.reply(200, b"stored")

    do_PATCH = do_PUT

    def do_GET(self):
        body = self.server[self.path.partition("?")[0]]
        asked = re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", ""))
        if not asked:
            return self.reply(200, body)
        first = int(asked[1]) if asked[1] else max(len(body) - int(asked[2]), 0)
        last = min(int(asked[2]), len(body) - 1) if asked[1] and asked[2] else len(body) - 1
        if first > last:
            return self.reply(416, b"", f"Content-Range: bytes */{len(body)}")
        self.reply(206, body[first:last + 1], f"Content-Range: bytes {first}-{last}/{len(body)}")


@pytest.fixture
def stored(world):
    files = {}
    for port in (80, 443, 8444):
        world.serve(lambda peer: Files(peer, ("", 0), files), port, tls=port != 80)
    return files


def test_small_ranges_join_to_the_placeholder(user, stored):
    stored["/file"] = f"{' ' * 10000}{user.key}{' ' * 10000}".encode()
    script = f'for at in $(seq 9990 9 10050); do curl -sS -r $at-$((at + 8)) {OWN}/file; done'
    assert user.host(script).stdout.strip() == user.key
    placeholder, joined = user.sh(OWN_BROKERED, f'echo "$KEY"; {script}').stdout.split()
    assert joined == placeholder


def test_each_range_is_answered_as_without_hushbox(user, stored):
    stored["/file"] = os.urandom(20000)
    ranges = "0- 0-0 5-10 9000-11000 19990-30000 19999- 20000- 20010-20020 90000- -1 -10000 -50000"
    script = f"""for range in {ranges}; do
        curl -sS -r $range -o body -w '%{{http_code}} %header{{content-range}} %header{{content-length}} ' {OWN}/file
        cksum <body; rm -f body; done"""
    assert user.sh(OWN_BROKERED, script).stdout == user.host(script).stdout
    user.sh(OWN_BROKERED, f"curl -sS -r 0-1,10-11 -o whole {OWN}/file", status=0)
    assert (user.workspace / "whole").read_bytes() == stored["/file"]


def test_a_range_in_http2(user, world):
    sandbox = Sandbox(user, world)
    client, server = sandbox.http2()
    stream = client.request(fields=[("range", "bytes=3-9")])
    server.respond(server.accept(), [("content-range", "bytes 0-42/43"), ("content-length", "43")], user.key.encode(),
                   "206")
    got = client.message(stream)
    assert (got.body.decode(), got.fields["content-range"]) == (sandbox.placeholder[3:10], "bytes 3-9/43")


@pytest.mark.parametrize("asked, fields, status", [
    ("Range: bytes = 5000-5009", ["Content-Range: bytes 5000-5009/9000"], "502"),
    ("X-Offset: 5000", ["Content-Range: bytes 5000-5009/9000"], "502"),
    ("Range: items=0-4,6-9", ["Content-Type: multipart/byteranges; boundary=x"], "502"),
    ("Range: 0-9", ["Content-Range: 0-9/*"], "206"),
])
def test_a_part_that_came_without_margins(user, world, asked, fields, status):
    client, server = Sandbox(user, world).https()
    client.send(request("GET /", asked))
    server.head()
    server.send(lines("HTTP/1.1 206 OK", "Content-Length: 10", *fields) + b"0123456789")
    assert client.message().line.split()[1] == status


def test_a_signed_range_needs_passthrough(user, stored):
    stored["/file"] = b"0123456789"
    fetch = f"curl -sS -r 2-4 -H 'Authorization: AWS4-HMAC-SHA256 SignedHeaders=host;range;x-amz-date' {OWN}/file"
    assert f"add --passthrough {OWN_NAME}" in user.sh([*BROKERED, "--allow", OWN_NAME], fetch).stdout
    assert user.sh([*BROKERED, "--passthrough", OWN_NAME], fetch).stdout == "234"


@pytest.mark.parametrize("signed", [
    f"-H 'Authorization: AWS4-HMAC-SHA256 SignedHeaders=accept-encoding;host' {OWN}/file",
    f"'{OWN}/file?X-Amz-SignedHeaders=accept%3Baccept-encoding%3Bhost&a=1'",
])
def test_so_does_a_signed_offer_of_an_encoding(user, world, signed):
    world.serve(lambda peer: (peer.recv(9999), peer.sendall(OK)))
    fetch = f"curl -sS {signed} -H Accept-Encoding:"
    assert f"add --passthrough {OWN_NAME}" in user.sh([*BROKERED, "--allow", OWN_NAME], fetch + "gzip").stdout
    assert user.sh([*BROKERED, "--allow", OWN_NAME], fetch + "identity").stdout == "ok"
    assert user.sh([*BROKERED, "--passthrough", OWN_NAME], fetch + "gzip").stdout == "ok"


@pytest.mark.parametrize("flags, arguments", [
    (["--allow", OWN_NAME], OWN),
    (["--allow", OWN_NAME], f"http://{OWN_NAME}"),
    (["--allow", "public"], OWN),
    (["--allow", OWN_ADDRESS], f"--resolve {OWN_NAME}:443:{OWN_ADDRESS} {OWN}"),
    ([*OWN_BROKERED, "--allow", f"{OWN_NAME}:8444"], f"--no-alpn {OWN}:8444"),
])
def test_every_host_is_scrubbed(user, stored, flags, arguments):
    stored["/log"] = user.key.encode()
    assert user.host(f"curl -sS {arguments}/log").stdout == user.key
    placeholder, body = user.sh([*BROKERED, *flags], f'echo "$KEY"; curl -sS {arguments}/log').stdout.split()
    assert body == placeholder


def test_a_port_of_the_host_is_scrubbed(user, world, cleanup):
    listener = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    world.serve(lambda peer: Files(peer, ("", 0), {"/log": user.key.encode()}), listener=listener)
    port = listener.getsockname()[1]
    script = f'echo "$KEY"; curl -sS https://localhost:{port}/log'
    assert len(set(user.sh([*BROKERED, "--allow", f"host:{port}"], script).stdout.split())) == 1
    assert user.sh([*BROKERED, "--passthrough", f"host:{port}"], script).stdout.endswith(user.key)


def test_a_revoked_value_is_still_scrubbed(user, stored):
    stored["/log"] = user.key.encode()
    box = Box(user, *OWN_BROKERED, "--allow", "public")
    placeholder = box.out("echo $KEY").strip()
    box.do("update", "--revoke", "KEY")
    assert box.out(f"curl -sS {OWN}/log") == placeholder


def test_a_first_secret_cuts_a_response_that_is_not_being_scrubbed(user, world):
    peers = []
    world.serve(lambda peer: (peers.append(peer.recv(9999)), peer.sendall(lines("HTTP/1.1 200 OK")), peer.recv(1)))
    box = Box(user, "--allow", OWN_NAME)
    process = box.spawn(f"curl -sN {OWN}/stream")
    wait_until(lambda: peers)
    box.do("update", "--allow", "other.example.test")
    assert process.poll() is None
    box.do("update", *BROKERED)
    assert process.wait(30) != 0


@pytest.mark.parametrize("method", ["PUT", "PATCH"])
@pytest.mark.parametrize("write, padding", [(str, 0), (lambda key: base64.b64encode(key.encode()).decode(), 0),
                                            (str, 2 * MIB)], ids=["plain", "base64", "large"])
def test_a_placeholder_is_not_written_over_the_value(user, stored, method, write, padding):
    stored["/app"] = before = json.dumps({"mode": "slow", "notes": " " * padding, "key": write(user.key)}).encode()
    result = user.sh(OWN_BROKERED, f"""curl -sS '{OWN}/app?v=1' | sed s/slow/fast/ >edited
        for url in app copy; do curl -s -X {method} --data-binary @edited -o /dev/null -w '%{{http_code}} ' {OWN}/$url
        done""")
    assert result.stdout == "403 200 " and "over the real value" in result.stderr
    assert stored["/app"] == before and b"fast" in stored["/copy"]


def test_both_cures_for_a_write_back_work(user, stored):
    stored["/app"] = f"slow {user.key}".encode()
    edit = f"curl -sS {OWN}/app | sed '{{}}' | curl -fsS -X PUT --data-binary @- {OWN}/app"
    user.sh([*OWN_BROKERED, "--secret-in", "KEY=body"], edit.format("s/slow/fast/"), status=0)
    assert stored["/app"].decode() == f"fast {user.key}"
    user.sh(OWN_BROKERED, edit.format("s/ .*//"), status=0)
    assert stored["/app"] == b"fast"


def test_a_write_back_in_http2_in_chunks_and_in_a_header(user, world):
    sandbox = Sandbox(user, world)
    assert sandbox.fetch(2, [b"ok"], [("x-amz-meta-key", user.key)]).fields["x-amz-meta-key"] == sandbox.placeholder
    client, server = sandbox.http2()
    assert client.message(client.request("PUT /", [("x-amz-meta-key", sandbox.placeholder)])).line == "403"
    stream = client.request("PUT /", end=False)
    client.send(stream, b" " * KIB + sandbox.placeholder.encode(), end=True)
    assert client.message(stream).line == "403"
    client, server = sandbox.https()
    client.send(request("PUT /", "Transfer-Encoding: chunked") + chunk(b"start "))
    server.head()
    client.send(b"".join(chunk(letter.encode()) for letter in sandbox.placeholder) + lines("0"))
    assert " 403 " in client.message().line and b"0\r\n\r\n" not in server.rest() and server.end != "closed"
