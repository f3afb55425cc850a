"""What of a push reaches the server under --git-push, byte for byte, from a client that is not git."""

import gzip

import pytest
from lab import OWN_BROKERED, OWN_NAME, server_context
from wire import MIB, Sandbox, chunk, in_background, request

pytestmark = pytest.mark.slow
TYPE = "application/x-git-receive-pack-request"
PATH = "/app.git/git-receive-pack"
OTHER_PORT = 7000


def packet(data):
    return b"%04x%s" % (len(data) + 4, data)


def commands(*branches, capabilities="report-status"):
    lines = [f"{'0' * 40} {'1' * 40} refs/heads/{branch}" for branch in branches]
    lines[0] += f"\0{capabilities}"
    return b"".join(packet(line.encode()) for line in lines) + b"0000"


@pytest.fixture
def sandbox(user, world):
    return Sandbox(user, world, [*OWN_BROKERED, "--secret-in", "KEY=body", "--allow", f"{OWN_NAME}:{OTHER_PORT}",
                                 "--git-push", "agent/*"])


def body_after_head(server):
    return server.rest().partition(b"\r\n\r\n")[2]


@pytest.mark.sanitized
def test_no_spelling_gets_a_command_through(sandbox):
    good, bad = commands("agent/a") + b"PACK", commands("agent/a", "main") + b"PACK"
    for line, fields, encode in [
        (f"POST {PATH}", [], bytes),
        (f"POST {PATH}", [f"Content-Type: {TYPE}", "Content-Encoding: gzip"], gzip.compress),
        (f"POST {PATH}", ["Content_Encoding: gzip"], gzip.compress),
        ("POST /app.git//GIT-Receive%252dp%61ck;x/", [], bytes),
        ("POST /app.git/info/refs?service=git-receive-pack", [], bytes),
        ("POST /", [f"Content-Type: {TYPE.upper()}; charset=utf-8"], bytes),
        ("POST /", [f"X-Original-URL: {PATH}"], bytes),
        (f"GET {PATH}", ["X-HTTP-Method-Override: POST"], bytes),
    ]:
        for plain in (good, bad):
            body = encode(plain)
            client, server = sandbox.https()
            client.send(request(line, *fields, f"Content-Length: {len(body)}") + body)
            if plain is good:
                assert server.message().body == body, line
            else:
                assert b"ng refs/heads/main hushbox: " in client.message().body, line
                assert body_after_head(server) == b"", line


def test_what_cannot_be_judged_is_refused_and_the_rest_passes(sandbox):
    for line, fields, body, refusal in [
        (f"POST {PATH}", [], b"0000", None),
        ("POST /search?q=receive-pack", [], b'{"page": 2}', None),
        ("PUT /docs/refs/index.md", [], b"text", None),
        ("PATCH /repos/a/b/git/refs/heads/agent/a", [], b"{}", None),
        ("PATCH /repos/a/b/git/refs/heads/main", [], b"{}", "allows only 'agent/*'"),
        (f"POST {PATH}", [], b"0000" + commands("main"), "malformed"),
        (f"POST {PATH}", [], commands("agent/a")[:-4], "malformed"),
        (f"POST {PATH}", ["Content-Encoding: br"], b"\x0b", "send it uncompressed"),
        ("PUT /app.git/refs/heads/agent/a", [], b"ref: refs/heads/main", "WebDAV"),
        ("MOVE /app.git/new", [f"Destination: https://{OWN_NAME}/app.git/packed-refs"], b"", "WebDAV"),
    ]:
        client, server = sandbox.https()
        client.send(request(line, *fields, f"Content-Length: {len(body)}") + body)
        if refusal:
            answer = client.message()
            assert " 403 " in answer.line and refusal in answer.body.decode(), line
            assert body_after_head(server) == b"", line
        else:
            assert server.message().body == body, line


def test_a_value_is_never_swapped_into_what_the_answer_quotes(sandbox):
    for path, swapped in (("/other", True), (PATH, False)):
        client, server = sandbox.https()
        body = commands(f"agent/{sandbox.placeholder}")
        client.send(request(f"POST {path}", f"Content-Length: {len(body)}") + body)
        assert (server.message().body != body) == swapped


@pytest.mark.sanitized
def test_http2_streams_are_judged_each_by_itself_in_fixed_memory(sandbox):
    client, server = sandbox.http2()
    pack = bytes(40 * MIB)
    refused, allowed = (client.request(f"POST {PATH}", [("content-type", TYPE)], end=False) for _ in range(2))
    at_server = [server.accept(), server.accept()]
    client.send(refused, commands("main", capabilities="report-status-v2 side-band-64k") + pack, end=True)
    answer = client.message(refused)
    assert answer.line == "200" and answer.body.startswith(b"0013\x01000eunpack ok\n")
    assert b"ng refs/heads/main hushbox: " in answer.body and answer.body.endswith(b"0009\x0100000000")
    assert server.message(at_server[0]).body == b""
    received = in_background(server.message, at_server[1])
    client.send(allowed, commands("agent/a") + pack, end=True)
    assert received.result().body == commands("agent/a") + pack and sandbox.stayed_small()


def test_a_list_of_refs_past_the_limit_is_refused(sandbox):
    client, server = sandbox.https()
    body = commands(*(f"agent/{number}" for number in range(90000)))
    client.send(request(f"POST {PATH}", "Transfer-Encoding: chunked") + chunk(body) + chunk(b""))
    assert b"unpack hushbox: its list of refs is past 8 MiB" in client.message().body
    assert body_after_head(server) == b""


def test_other_protocols_pass_unless_they_can_carry_a_push(sandbox):
    client, server = sandbox.plain(b"PING\r\n", OTHER_PORT)
    assert server.take(6) == b"PING\r\n"
    server.send(b"PONG")
    assert client.take(4) == b"PONG"
    for first, rest in ((b"\r\n", request(f"POST {PATH}")), (b"00", b"21git-receive-pack /app.git\0"),
                        (b" ", request(f"POST {PATH}", version="01.1")), (b"\n", b"SSH-2.0-client\r\n")):
        client, server = sandbox.plain(first, OTHER_PORT)
        assert server.take(len(first)) == first
        client.send(rest)
        assert server.rest() == b""
    client, server = sandbox.plain(b"hello\n", OTHER_PORT)
    server.send(b"Welcome\r\nSSH-2.0-server\r\n")
    assert client.rest() == b"" and "it is SSH, in which --git-push cannot see" in sandbox.finish()


def test_tls_that_offers_no_http_is_read_all_the_same(user, world):
    sandbox = Sandbox(user, world, ["--allow", f"{OWN_NAME}:993", "--git-push", "agent/*"])
    sandbox.listener(993)
    server = in_background(lambda: sandbox.secure(server_context(), sandbox.accept(993), server_side=True))
    client = sandbox.secure(sandbox.client_context("imap"), sandbox.dial(993), server_hostname=OWN_NAME)
    client.send(request(f"POST {PATH}", f"Content-Length: {len(commands('main'))}") + commands("main"))
    assert b"ng refs/heads/main" in client.message().body and body_after_head(server.result()) == b""
