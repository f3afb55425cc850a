"""HTTP/1 through a connection whose requests the gateway reads, and how connections end."""

import gzip
import socket
import time

import pytest
from lab import BEARER, OWN, OWN_BROKERED, OWN_NAME, server_context, wait_until
from wire import CHUNKED, KIB, MIB, OK, Peer, Sandbox, chunk, in_background, lines, request, send_until_stalled

CHUNKS = "Transfer-Encoding: chunked"
UNTIL_CLOSE = b"HTTP/1.1 200 OK\r\n\r\n"


@pytest.fixture
def sandbox(user, world):
    return Sandbox(user, world, [*OWN_BROKERED, "--allow", OWN_NAME, "--allow", f"{OWN_NAME}:7000"])


def test_a_connection_is_kept(user, sandbox):
    client, server = sandbox.https()
    for number in range(3):
        client.send(request(f"GET /{number}", f"Authorization: {sandbox.placeholder}"))
        assert server.head() == (f"GET /{number} HTTP/1.1", {"host": OWN_NAME, "authorization": user.key})
        server.send(OK)
        assert client.message().body == b"ok"
    server.close()
    assert (client.rest(), client.end) == (b"", "closed")


@pytest.mark.parametrize("padding", [0, 50 * KIB, 53 * KIB, 60 * KIB, 100 * KIB])
def test_pipelined_requests_are_answered_in_order(sandbox, padding):
    client, server = sandbox.https()
    client.send(request("GET /0") + request("POST /1", "Content-Length: 3") + b"abc"
                + request("GET /2", "X-Padding: " + "x" * padding))
    for path, body in [("/0", b""), ("/1", b"abc"), ("/2", b"")]:
        message = server.message()
        assert (message.line.split()[1], message.body) == (path, body)
        server.send(lines("HTTP/1.1 200 OK", "Content-Length: 2") + path.encode())
        assert client.message().body == path.encode()


def test_fields_for_one_hop_go_no_further(sandbox):
    """What routes, frames or labels a message stays."""
    client, server = sandbox.https()
    client.send(request("POST /", "Connection: X-Hop, TE, Host", "Connection: content-length", "X-Hop: 1", "X-End: 1",
                        "TE: gzip, trailers", "Content-Length: 2") + b"ok")
    assert server.message()[1:3] == (
        {"host": OWN_NAME, "x-end": "1", "content-length": "2", "connection": "TE", "te": "trailers"}, b"ok")
    server.send(lines("HTTP/1.1 200 OK", "Connection: x-hop, keep-alive, content-encoding", "X-Hop: 1", CHUNKS,
                      "Keep-Alive: timeout=5", "Content-Encoding: gzip")
                + chunk(body := gzip.compress(b"ok")) + lines("0"))
    assert client.message()[1:3] == (
        {"keep-alive": "timeout=5", "content-encoding": "gzip", "transfer-encoding": "chunked"}, body)


def test_an_http_1_0_client_gets_no_interim_response_and_no_upgrade(sandbox):
    client, server = sandbox.https()
    client.send(request("GET /", "Connection: Upgrade", "Upgrade: websocket", version="1.0"))
    assert "upgrade" not in server.head()[1]
    server.send(lines("HTTP/1.1 103 Early Hints") + OK)
    assert client.message().line == "HTTP/1.1 200 OK"


def test_targets_in_each_form(sandbox):
    client, server = sandbox.https()
    for line, passed in [(f"GET {OWN}:443/a", "GET /a"), (f"GET {OWN}", "GET /"), (f"OPTIONS {OWN}", "OPTIONS *")]:
        client.send(request(line))
        assert server.head() == (f"{passed} HTTP/1.1", {"host": OWN_NAME})
        server.send(OK)
        client.message()
    for line, status in [(f"GET {OWN}:80/", "400"), ("GET /" + "a" * 128 * KIB, "414")]:
        client, server = sandbox.https()
        client.send(request(line))
        assert client.message().line.split()[1] == status and server.rest() == b""


def test_a_large_head_is_read_when_its_turn_comes(sandbox):
    """Its end then lies in TLS's buffer, and the socket has nothing more to announce."""
    client, server = sandbox.https()
    client.send(request("GET /first"))
    server.head()
    head = request("GET /second", "X-Padding: " + "x" * 50 * KIB)
    with sandbox.paused():
        for at in range(0, len(head), 5000):
            client.send(head[at:at + 5000])
    server.send(OK)
    assert server.head()[0] == "GET /second HTTP/1.1"


def test_chunks_and_trailers_pass_both_ways(sandbox):
    client, server = sandbox.https()
    client.send(request("POST /", CHUNKS) + b"3;note=1\r\nabc\r\n" + chunk(b"def")
                + lines("0", "X-Sum: 1", "Host: other.example.test", "Content-Length: 9"))
    assert server.message()[2:] == (b"abcdef", {"x-sum": "1"}, True)
    server.send(CHUNKED + chunk(b"ghi") + chunk(b"jkl") + lines("0", "X-Sum: 2"))
    assert client.message()[2:] == (b"ghijkl", {"x-sum": "2"}, True)


def test_the_server_says_whether_to_continue(sandbox):
    client, server = sandbox.https()
    client.send(request("PUT /", "Content-Length: 3", "Expect: 100-continue"))
    assert server.head()[1]["expect"] == "100-continue"
    server.send(lines("HTTP/1.1 103 Early Hints", "Link: </a>") + lines("HTTP/1.1 100 Continue"))
    assert client.head() == ("HTTP/1.1 103 Early Hints", {"link": "</a>"})
    assert client.head() == ("HTTP/1.1 100 Continue", {})
    client.send(b"abc")
    assert server.take(3) == b"abc"
    server.send(OK)
    assert client.message().body == b"ok"


def test_an_early_refusal_reaches_a_client_that_is_still_sending(sandbox):
    client, server = sandbox.https()
    client.send(request("PUT /", f"Content-Length: {32 * MIB}"))
    server.head()
    server.send(lines("HTTP/1.1 413 Too Large", "Content-Length: 2") + b"no")
    server.close()
    client.send(bytes(32 * MIB))
    answer = client.message()
    assert (answer.line, answer.body, answer.fields["connection"]) == ("HTTP/1.1 413 Too Large", b"no", "close")


def test_a_server_that_answers_first_still_gets_the_whole_body_and_no_more(sandbox):
    client, server = sandbox.https()
    client.send(request("PUT /", f"Content-Length: {MIB}"))
    server.head()
    server.send(OK)
    assert client.message().body == b"ok"
    sending = in_background(client.send, bytes(MIB) + request("GET /next"))
    assert server.rest() == bytes(MIB)
    sending.result()


@pytest.mark.parametrize("asks, response, kept", [
    ([], OK, False),
    (["Connection: keep-alive"], OK, True),
    (["Connection: keep-alive"], CHUNKED + chunk(b"ok") + lines("0"), False),
], ids=["plain", "keep-alive", "chunked"])
def test_an_http_1_0_client_gets_what_it_can_read(sandbox, asks, response, kept):
    client, server = sandbox.https()
    client.send(request("GET /", *asks, version="1.0"))
    assert server.head()[0] == "GET / HTTP/1.0"
    server.send(response)
    answer = client.message()
    assert (answer.body, answer.is_whole) == (b"ok", True) and "transfer-encoding" not in answer.fields
    assert answer.fields["connection"] == ("keep-alive" if kept else "close")


@pytest.mark.parametrize("method, status, field", [
    ("HEAD", 200, "Content-Length: 10"), ("HEAD", 200, CHUNKS), ("HEAD", 200, "Content-Encoding: gzip"),
    ("GET", 204, "X-None: 1"), ("GET", 304, "Content-Length: 10"), ("GET", 304, CHUNKS),
])
def test_some_responses_have_no_body(sandbox, method, status, field):
    client, server = sandbox.https()
    client.send(request(f"{method} /") + request("GET /next"))
    server.head()
    server.send(lines(f"HTTP/1.1 {status} X", field))
    assert client.head()[0] == f"HTTP/1.1 {status} X"
    assert server.head()[0] == "GET /next HTTP/1.1"
    server.send(OK)
    assert client.take(len(OK)) == OK


@pytest.mark.parametrize("how, seen", [("close", "closed"), ("stop_sending", "dropped")])
def test_a_body_may_end_with_its_connection(sandbox, how, seen):
    client, server = sandbox.https()
    client.send(request())
    server.head()
    server.send(UNTIL_CLOSE + b"all of it")
    getattr(server, how)()
    assert (client.message().body, client.end) == (b"all of it", seen)


@pytest.mark.parametrize("is_tls", [False, True])
def test_a_client_that_has_stopped_sending_gets_its_answer(sandbox, is_tls):
    client, server = sandbox.https() if is_tls else sandbox.plain(request())
    client.send(request() * is_tls)
    client.stop_sending()
    assert server.head()[0] == "GET / HTTP/1.1"
    assert is_tls or (server.rest(), server.end) == (b"", "closed")
    server.send(OK)
    assert client.message().body == b"ok"


@pytest.mark.slow
@pytest.mark.parametrize("is_upload", [False, True])
def test_a_slow_reader_slows_the_sender_and_the_gateway_stays_small(sandbox, is_upload):
    size, block = 256 * MIB, b"some words " * 95325 + b"\n"
    client, server = sandbox.https()
    client.send(request("PUT /", f"Content-Length: {size * is_upload}"))
    server.head()
    if not is_upload:
        server.send(lines("HTTP/1.1 200 OK", f"Content-Length: {size}"))
        client.head()
    sender, reader = (client, server) if is_upload else (server, client)
    sending = in_background(lambda: [sender.send(block) for _ in range(size // MIB)])
    time.sleep(1)
    assert not sending.done()
    assert all(reader.take(MIB) == block for _ in range(size // MIB))
    assert sandbox.stayed_small()


@pytest.mark.parametrize("sent", [
    request("POST /", "Content-Length: 3", CHUNKS),
    request("POST /", "Content-Length: 3", "Content-Length: 4"),
    request("POST /", "Content-Length: 3, 3"),
    request("POST /", "Content-Length: +3"),
    request("POST /", "Content-Length: " + "9" * 30),
    request("POST /", "Content-Length : 3"),
    request("POST /", "Transfer-Encoding: gzip, chunked"),
    request("POST /", "Transfer-Encoding: identity"),
    request("POST /", CHUNKS, CHUNKS),
    request("POST /", CHUNKS, version="1.0"),
    request("POST /", "X-Folded: a", " Content-Length: 3"),
    request("POST /", "X-Bare: a\nContent-Length: 3"),
    request("POST /", "X-Bare: a\rContent-Length: 3"),
    request("GET /", "Host: other.example.test"),
    request("GET /a b"),
    lines("GET / HTTP/1.1"),
], ids=range(16))
def test_an_ambiguous_request_is_refused(sandbox, sent):
    assert sandbox.serves()
    client, server = sandbox.https()
    client.send(sent + request("GET /smuggled"))
    assert client.message().line == "HTTP/1.1 400 Bad Request"
    assert (client.rest(), server.rest()) == (b"", b"")


@pytest.mark.parametrize("chunks", [b"3\nabc\r\n", b"3\r\nabcd\r\n", b"-3\r\nabc\r\n", b"0x3\r\nabc\r\n",
                                    b"3;a\nb\r\nabc\r\n", b"f" * 17 + b"\r\nabc\r\n"])
def test_malformed_chunks_never_make_a_whole_message(sandbox, chunks):
    client, server = sandbox.https()
    client.send(request("POST /", CHUNKS) + chunks + lines("0") + request("GET /smuggled"))
    assert client.message().line == "HTTP/1.1 400 Bad Request"
    assert (server.message().is_whole, server.rest()) == (False, b"")
    client, server = sandbox.https()
    client.send(request())
    server.head()
    server.send(CHUNKED + chunks + lines("0"))
    assert not client.message().is_whole


@pytest.mark.parametrize("head", [
    ["HTTP/1.1 200 OK", "Content-Length: 3", CHUNKS],
    ["HTTP/1.1 200 OK", "Content-Length: 3", "Content-Length: 4"],
    ["HTTP/1.1 200 OK", "Content-Length: -3"],
    ["HTTP/1.1 200 OK", "Transfer-Encoding: gzip, chunked"],
    ["HTTP/1.1 200 OK", "X-Folded: a", " b"],
    ["HTTP/1.0 200 OK", CHUNKS],
    ["HTTP/1.1 20 OK"],
    ["HTTP/1.1 101 Switching Protocols", "Upgrade: websocket"],
])
def test_an_ambiguous_response_is_refused(sandbox, head):
    client, server = sandbox.https()
    client.send(request())
    server.head()
    server.send(lines(*head) + chunk(b"the body") + lines("0"))
    answer = client.message()
    assert answer.line == "HTTP/1.1 502 Bad Gateway" and b"the body" not in answer.body + client.rest()
    assert "not passed on" in sandbox.finish()


def test_a_server_may_answer_before_it_is_asked(sandbox):
    client, server = sandbox.https()
    with sandbox.paused():
        server.send(lines("HTTP/1.1 503 Busy", "Content-Length: 0"))
        server.close()
    client.send(request())
    assert client.message().line == "HTTP/1.1 503 Busy"


def test_a_response_that_nobody_asked_for_is_not_passed_on(sandbox):
    client, server = sandbox.https()
    client.send(request())
    server.head()
    server.send(OK + OK)
    assert client.rest() == OK


@pytest.mark.parametrize("start, how", [
    (CHUNKED + chunk(b"part!"), "close"),
    (CHUNKED + chunk(b"part!"), "reset"),
    (lines("HTTP/1.1 200 OK", "Content-Length: 99") + b"part!", "close"),
    (UNTIL_CLOSE + b"part!", "reset"),
], ids=["chunked-close", "chunked-reset", "sized", "unsized"])
def test_a_cut_response_looks_cut(sandbox, start, how):
    client, server = sandbox.https()
    client.send(request())
    server.head()
    server.send(start)
    wait_until(lambda: client.receive() and b"part" in client.pending)
    getattr(server, how)()
    assert client.message()[2:] == (b"part!", {}, False)


def test_a_cut_request_looks_cut(sandbox):
    client, server = sandbox.https()
    client.send(request("POST /", CHUNKS) + chunk(b"part"))
    server.head()
    assert server.chunk() == b"part"
    client.close()
    assert server.rest() == b"" and server.end != "closed"


def test_a_reset_that_a_write_meets_first_is_still_a_reset(sandbox):
    client, server = sandbox.plain(request("POST /", CHUNKS))
    server.head()
    server.send(UNTIL_CLOSE + b"part\n")
    client.until(b"part\n")
    with sandbox.paused():
        client.send(chunk(b"more"))
        server.reset()
    assert (client.rest(), client.end) == (b"", "reset")


@pytest.mark.parametrize("port", [80, 7000], ids=["read", "relayed"])
def test_what_came_before_a_reset_reaches_a_slow_reader(sandbox, port):
    client, server = sandbox.plain(request() if port == 80 else b"hello\n", port, receive_buffer=4 * KIB)
    server.until(b"\r\n\r\n" if port == 80 else b"\n")
    server.send((UNTIL_CLOSE if port == 80 else lines("hello")) + b"\n" * 32 * KIB)
    time.sleep(0.2)
    server.reset()
    time.sleep(0.2)
    client.head()
    assert (len(client.rest()), client.end) == (32 * KIB, "reset")


def test_a_relay_passes_back_pressure_and_a_half_close(sandbox):
    client, server = sandbox.plain(b"hello\n", 7000)
    sent = send_until_stalled(client, 256 * MIB)
    client.stop_sending()
    assert sent < 256 * MIB and server.rest() == b"hello\n" + bytes(sent)
    server.send(b"bye")
    server.close()
    assert (client.rest(), client.end) == (b"bye", "closed")


def test_each_event_arrives_before_the_next_is_sent(sandbox):
    client, server = sandbox.https()
    client.send(request())
    server.head()
    server.send(lines("HTTP/1.1 200 OK", "Content-Type: text/event-stream", CHUNKS))
    client.head()
    for event in (b"data: one\n\n", b'{"line": 2}\n', b": ping\r\n\r\n"):
        server.send(chunk(event))
        assert client.chunk() == event


def test_an_http2_client_agrees_with_an_http1_server(user, world):
    heads = []

    def answer(connection):
        heads.append(Peer(connection).head())
        connection.sendall(OK)

    world.serve(answer, protocols=["http/1.1"])
    assert user.sh(OWN_BROKERED, f"curl -sS --http2 {BEARER} -w %{{http_version}} {OWN}/").stdout == "ok1.1"
    assert heads[0][1]["authorization"] == f"Bearer {user.key}"


@pytest.mark.parametrize("name", ["localhost", "127.0.0.1", "host.hushbox.internal"])
def test_a_server_on_the_host_is_reached_by_each_of_its_names(user, world, cleanup, name):
    listener = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    port = listener.getsockname()[1]
    listener.settimeout(10)

    def answer():
        with server_context().wrap_socket(listener.accept()[0], server_side=True) as connection:
            fields = Peer(connection).head()[1]
            connection.sendall(OK)
            return fields

    seen = in_background(answer)
    user.sh(["--secret", f"KEY@host:{port}"], f"curl -sS {BEARER} https://{name}:{port}/", status=0)
    assert seen.result()["authorization"] == f"Bearer {user.key}"
