"""Past each limit in src/gateway/limits.h comes a clear refusal, and the gateway keeps serving."""

import contextlib
import gzip
import os
import re
import resource
import select
import signal
import socket
import zlib

import pytest
import zstandard
from h2.errors import ErrorCodes
from h2.settings import SettingCodes
from lab import OWN_NAME, PATIENCE, is_running, server_context, wait_until
from wire import CHUNKED, KIB, LIMITS, MIB, OK, Peer, Sandbox, chunk, lines, request

pytestmark = pytest.mark.sanitized


@pytest.fixture
def sandbox(user, world):
    return Sandbox(user, world)


def padding(count, size):
    return [(f"x-padding-{number}", "~" * size) for number in range(count)]


heads = pytest.mark.parametrize("fields, fits", [
    (padding(4, 31 * KIB), True), (padding(4, 33 * KIB), False), (padding(500, 1), True), (padding(513, 1), False),
], ids=["large", "too-large", "many", "too-many"])


@heads
def test_request_headers_in_http1(sandbox, fields, fits):
    client, server = sandbox.https()
    client.send(request("GET /", *map(": ".join, fields)))
    if fits:
        assert server.head()[1].items() >= set(fields)
    else:
        answer = client.message()
        assert answer.line.startswith("HTTP/1.1 431") and b"128 KiB or 512 fields" in answer.body
        assert server.rest() == b""
    assert sandbox.serves()


@pytest.mark.parametrize("fields", [[(name, "a" * 33 * KIB) for name in "abcd"], padding(513, 1)],
                         ids=["size", "count"])
def test_request_headers_in_http2(sandbox, fields):
    client, server = sandbox.http2()
    answer = client.message(client.request(fields=fields))
    assert answer.line == "431" and b"128 KiB or 512 fields" in answer.body
    client.request("GET /control", padding(500, 1))
    assert dict(server.wait("RequestReceived").headers)[":path"] == "/control"


@pytest.mark.slow
@pytest.mark.parametrize("fields", [[("x-one", "a" * 120 * KIB)], padding(12, 10 * KIB)], ids=["field", "frames"])
def test_headers_that_end_an_http2_connection_are_explained(sandbox, fields):
    client, _ = sandbox.http2()
    client.request(fields=fields)
    client.peer.rest()
    assert sandbox.serves()
    assert "the client broke HTTP/2's rules or limits" in sandbox.finish()


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("count, status", [(500, "200"), (513, "502")])
def test_response_headers(sandbox, version, count, status):
    assert sandbox.fetch(version, [b"ok"], padding(count, 1)).line == status
    assert sandbox.serves()


@pytest.mark.slow
def test_connections(user, world, cleanup):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    if limits[1] < 3 * LIMITS["CONNECTIONS"]:
        pytest.skip("the hard limit on descriptors is too low")
    resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
    cleanup.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
    sandbox = Sandbox(user, world)

    def descriptors():
        return len(os.listdir(f"/proc/{sandbox.gateway}/fd"))

    client, server = sandbox.https()
    idle = [sandbox.dial(443) for _ in range(LIMITS["CONNECTIONS"] - 1)]
    with pytest.raises(ConnectionResetError):
        sandbox.dial(443).recv(1)
    poller = select.poll()
    for connection in idle:
        poller.register(connection, select.POLLIN)
    assert poller.poll(0) == []
    client.send(request())
    server.head()
    server.send(OK)
    assert client.message().body == b"ok"
    full = descriptors()
    idle.pop().close()
    wait_until(lambda: descriptors() < full)
    assert sandbox.serves()
    assert f"{LIMITS['CONNECTIONS']} are open, which is the limit" in sandbox.finish()


@pytest.mark.slow
def test_streams(sandbox):
    client, server = sandbox.http2()
    server.do("update_settings", {SettingCodes.MAX_CONCURRENT_STREAMS: 5000})
    server.sync()
    client.sync()
    assert client.h2.remote_settings.max_concurrent_streams == LIMITS["STREAMS"]
    streams = [client.request() for _ in range(LIMITS["STREAMS"])]
    assert [server.accept() for _ in streams] == streams
    client.sync()
    # A client that ignores what it was told.
    client.h2.remote_settings[SettingCodes.MAX_CONCURRENT_STREAMS] = 5000
    client.h2.remote_settings.acknowledge()
    client.request()
    assert client.wait("ConnectionTerminated").error_code == ErrorCodes.PROTOCOL_ERROR
    assert sandbox.serves()
    assert f"{LIMITS['STREAMS']} streams" in sandbox.finish()


@pytest.mark.slow
def test_handshake_time(sandbox):
    sandbox.listener(443)

    def send_hello():
        connection = sandbox.client_context().wrap_socket(sandbox.dial(443), server_hostname=OWN_NAME,
                                                          do_handshake_on_connect=False)
        connection.setblocking(False)
        with contextlib.suppress(OSError):
            connection.do_handshake()
        return Peer(sandbox.cleanup.enter_context(socket.socket(fileno=connection.detach()))), sandbox.accept(443)

    kept_waiting, _ = send_hello()
    silent, server = send_hello()
    sandbox.secure(server_context(), server, server_side=True)
    assert sandbox.serves()
    for client in (kept_waiting, silent):
        client.socket.settimeout(PATIENCE + LIMITS["HANDSHAKE_MS"] / 1000)
        client.rest()
        assert client.end == "reset"
    assert sandbox.serves()
    assert all(f"the {side} did not finish its TLS handshake" in sandbox.finish() for side in ("client", "server"))


@pytest.mark.slow
def test_a_body_of_any_ratio_takes_fixed_memory(sandbox):
    client, server = sandbox.https()
    client.send(request())
    server.head()
    server.send(lines("HTTP/1.1 200 OK", "Content-Encoding: zstd", "Transfer-Encoding: chunked")
                + chunk(bomb := zstandard.compress(bytes(MIB)) * 512) + lines("0"))
    client.head()
    assert sandbox.serves()
    assert b"".join(iter(client.chunk, b"")) == bomb
    assert sandbox.stayed_small()


@pytest.mark.parametrize("excess", [0, 1])
def test_a_decoders_window(user, sandbox, excess):
    """Past it, the body is an archive like any other."""
    parameters = zstandard.ZstdCompressionParameters(window_log=LIMITS["DECODER_WINDOW_LOG"] + excess)
    compressor = zstandard.ZstdCompressor(compression_params=parameters).compressobj()
    body = compressor.compress(f"{user.key} ".encode() * 100) + compressor.flush()
    assert sandbox.fetch(1, [body], [("content-encoding", "zstd")]).is_whole == bool(excess)
    assert sandbox.serves()


@pytest.mark.parametrize("size, fits", [(16 * MIB, True), (16 * MIB + 1, False)])
def test_a_compressed_grpc_message(sandbox, size, fits):
    message = gzip.compress(bytes(size), 1)
    got = sandbox.fetch(1, [b"\1" + len(message).to_bytes(4) + message],
                        [("content-type", "application/grpc"), ("grpc-encoding", "gzip")])
    assert (len(got.body), got.is_whole) == ((5 + size, True) if fits else (0, False))
    assert sandbox.serves()


@pytest.mark.slow
def test_decoders(sandbox):
    client, server = sandbox.http2()
    server.do("update_settings", {SettingCodes.MAX_CONCURRENT_STREAMS: LIMITS["STREAMS"]})
    server.sync()
    client.sync()

    def begin():
        stream = client.request()
        server.respond(server.accept(), [("content-encoding", "deflate")])
        return stream, dict(client.wait("ResponseReceived", stream).headers)[":status"]

    assert {begin()[1] for _ in range(LIMITS["DECODERS"])} == {"200"}
    stream, status = begin()
    assert status == "502" and b"too many compressed responses" in client.message(stream).body
    server.send(1, zlib.compress(b"ok"), end=True)
    assert client.message(1).body == zlib.compress(b"ok")
    assert begin()[1] == "200"


@pytest.mark.slow
def test_pinned_names(user, world):
    result = user.python(["--allow", "*.many.example.test", "--allow", "api.example.test"], f"""
        import contextlib, socket, urllib.request

        def reaches(address):
            request = urllib.request.Request(f"http://{{address}}/", headers={{"Host": "api.example.test"}})
            with contextlib.suppress(OSError):
                return urllib.request.urlopen(request).status

        address = socket.gethostbyname("api.example.test")
        for number in range({LIMITS["PINNED_NAMES"]} - 1):
            socket.gethostbyname(f"n{{number}}.many.example.test")
        print(reaches(address))
        socket.gethostbyname("last.many.example.test")
        print(reaches(address), reaches(socket.gethostbyname("api.example.test")))
    """)
    assert result.stdout.split() == ["200", "None", "200"] and "blocked 203.0.113.10:80" in result.stderr


def test_the_rate_of_notices(user, world):
    result = user.python(["--allow", "api.example.test", "--audit", "audit.jsonl"], """
        import contextlib, socket, urllib.request
        for number in range(500):
            with contextlib.suppress(OSError):
                socket.gethostbyname(f"n{number}.many.example.test")
        print(urllib.request.urlopen("http://api.example.test/").status)
    """)
    shown, left_out = result.stderr.count("blocked n"), int(re.search(r"(\d+) more lines", result.stderr)[1])
    assert result.stdout == "200\n" and LIMITS["NOTICE_BURST"] <= shown < 250 and shown + left_out >= 500
    assert len({line["host"] for line in user.audit() if line["decision"] == "deny"}) == 500


def test_if_the_gateway_dies_the_network_is_closed_and_the_user_told(sandbox):
    client, server = sandbox.https()
    client.send(request())
    server.head()
    server.send(CHUNKED + chunk(b"part\n"))
    wait_until(lambda: client.receive() and b"part" in client.pending)
    os.kill(sandbox.gateway, signal.SIGKILL)
    wait_until(lambda: not is_running(sandbox.gateway))
    assert not client.message().is_whole
    with pytest.raises(OSError):
        sandbox.dial(443)
    assert "the gateway has died, so the network is closed" in sandbox.finish(was_killed=True)
