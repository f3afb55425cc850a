"""Servers that fail at points that --fault-seed chooses, guests that flood, and a gateway without descriptors.

tests/unit/gateway/allocation.c fails the gateway's allocations.
"""

import contextlib
import os
import resource
import socket
import ssl
import struct

import h2.config
import h2.connection
import h2.events
import pytest
from lab import OWN_BROKERED, OWN_NAME, next_line, server_context, wait_until
from wire import CHUNKED, LIMITS, OK, Peer, Sandbox, chunk, in_background, lines, request

ROUNDS = range(12)
RELAYED = 7000

pytestmark = pytest.mark.sanitized


@pytest.fixture
def sandbox(user, world):
    return Sandbox(user, world, [*OWN_BROKERED, "--allow", f"{OWN_NAME}:{RELAYED}", "--allow", "*.many.example.test"])


def descriptors(sandbox):
    return {int(name) for name in os.listdir(f"/proc/{sandbox.gateway}/fd")}


def sockets(sandbox):
    """Without the relay's pipes, which it keeps."""
    def is_socket(fd):
        with contextlib.suppress(FileNotFoundError):
            return os.readlink(f"/proc/{sandbox.gateway}/fd/{fd}").startswith("socket")

    return sum(bool(is_socket(fd)) for fd in descriptors(sandbox))


def fail(sandbox, server, how):
    """One that stalls holds up nobody else, and then goes away."""
    if how == "stall":
        assert sandbox.serves()
    (server.reset if how == "reset" else server.socket.close)()


def cut_points(chance, data, key):
    """Half of them inside the key, where a cut could release a part of it."""
    starts = [at for at in range(len(data)) if data.startswith(key, at)]
    for number in ROUNDS:
        yield chance.choice(starts) + chance.randrange(8, len(key)) if number % 2 else chance.randrange(len(data))


@pytest.mark.parametrize("how", ["reset", "stall"])
def test_a_server_fails_in_its_handshake(sandbox, chance, how):
    sandbox.listener(443)
    for number in ROUNDS:
        client = in_background(lambda: sandbox.secure(sandbox.client_context(), sandbox.dial(443),
                                                      server_hostname=OWN_NAME))
        server, incoming, outgoing = Peer(sandbox.accept(443)), ssl.MemoryBIO(), ssl.MemoryBIO()
        tls = server_context().wrap_bio(incoming, outgoing, server_side=True)
        while not outgoing.pending:
            incoming.write(server.receive())
            with contextlib.suppress(ssl.SSLWantReadError):
                tls.do_handshake()
        server.send(outgoing.read(int(outgoing.pending * chance.random())))
        fail(sandbox, server, how)
        assert isinstance(client.exception(), (ConnectionError, ssl.SSLEOFError)), number
    assert sandbox.serves() and "TLS with it failed" in sandbox.finish()


@pytest.mark.parametrize("how", ["reset", "stall"])
@pytest.mark.parametrize("framing", ["length", "chunks", "close"])
def test_a_server_fails_in_an_http1_response(user, sandbox, chance, how, framing):
    key = user.key.encode()
    body = b"one %s two %s three" % (key, key)
    response = {"length": lines("HTTP/1.1 200 OK", f"Seen: {user.key}", f"Content-Length: {len(body)}") + body,
                "chunks": CHUNKED + chunk(body[:60]) + chunk(body[60:]) + lines("0", f"Seen: {user.key}"),
                "close": lines("HTTP/1.1 200 OK", f"Seen: {user.key}") + body}[framing]

    def fetch(sent, end):
        client, server = sandbox.https()
        client.send(request("GET /", f"Authorization: {sandbox.placeholder}"))
        server.head()
        server.send(sent)
        end(server)
        client.pending += client.rest()
        received = bytes(client.pending)
        with contextlib.suppress(EOFError):
            return received, client.message().is_whole
        return received, False

    # Only a reset shows that a body without framing was cut, so there a stall ends in one.
    def end(server):
        if (how, framing) == ("stall", "close"):
            assert sandbox.serves()
        fail(sandbox, server, "reset" if framing == "close" else how)

    for at in cut_points(chance, response, key):
        received, is_whole = fetch(response[:at], end)
        assert not is_whole and key[:8] not in received, at
    received, is_whole = fetch(response, Peer.close)
    assert is_whole and sandbox.placeholder.encode() in received


@pytest.mark.parametrize("how", ["reset", "stall"])
def test_a_server_fails_in_an_http2_response(user, sandbox, chance, how):
    key = user.key.encode()
    writer = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
    asker = h2.connection.H2Connection()
    asker.initiate_connection()
    asker.send_headers(1, [(":method", "GET"), (":scheme", "https"), (":authority", "a"), (":path", "/")], True)
    writer.receive_data(asker.data_to_send())
    writer.data_to_send()
    writer.send_headers(1, [(":status", "200"), ("seen", key)])
    for piece in (b"one %s two " % key, b"%s three" % key):
        writer.send_data(1, piece)
    writer.send_headers(1, [("seen-again", key)], end_stream=True)
    response = writer.data_to_send()

    for at in [*cut_points(chance, response, key), len(response)]:
        client, server = sandbox.http2()
        stream = client.request(fields=[("authorization", sandbox.placeholder)])
        server.accept()
        server.peer.send(response[:at])
        if at < len(response):
            fail(sandbox, server.peer, how)
        message = client.message(stream)
        assert message.is_whole == (at == len(response)) and user.key[:8] not in repr(message), at
    assert repr(message).count(sandbox.placeholder) == 4


@pytest.mark.parametrize("how", ["reset", "stall"])
def test_a_relay_passes_on_how_its_server_failed(sandbox, chance, how):
    assert sandbox.serves()
    for number in ROUNDS:
        data = chance.randbytes(chance.randrange(1 << 3 + number * 3 // 2))
        client, server = sandbox.plain(b"\0", RELAYED)
        assert server.take(1) == b"\0"
        received = in_background(client.rest)
        server.send(data)
        fail(sandbox, server, how)
        assert data.startswith(received.result()), number
        assert client.end == "reset" if how == "reset" else (client.end, received.result()) == ("closed", data), number


def test_a_flood_of_connections_leaves_nothing_open(sandbox, chance):
    client, server = sandbox.https()
    before = sockets(sandbox)
    for _ in range(1000):
        with contextlib.suppress(ConnectionError):
            peer = Peer(sandbox.dial(chance.choice([443, 443, 444, RELAYED])))
            peer.send(chance.choice([b"", b"\x16\3\1\2", b"GET / HT", chance.randbytes(40)]))
            (peer.reset if chance.random() < 0.5 else peer.socket.close)()
    client.send(request())
    server.head()
    server.send(OK)
    assert client.message().body == b"ok"
    # This one is accepted after all of those.
    last, its_server = sandbox.https()
    assert sockets(sandbox) > before
    last.reset()
    its_server.reset()
    wait_until(lambda: sockets(sandbox) <= before)
    assert sandbox.serves() and sandbox.stayed_small() and f"blocked {OWN_NAME}:444" in sandbox.finish()


def query(number, name):
    labels = b"".join(bytes([len(label)]) + label for label in name.encode().split(b"."))
    return struct.pack("!6H", number, 0x100, 1, 0, 0, 0) + labels + b"\0\0\1\0\1"


def resolves(sandbox, name):
    """Asks once, over TCP, which loses nothing."""
    peer = Peer(sandbox.dial(53, "127.0.0.1"))
    peer.send(len(question := query(1, name)).to_bytes(2) + question)
    reply = peer.take(int.from_bytes(peer.take(2)))
    peer.socket.close()
    return reply[6:8] == b"\0\1"


def test_a_flood_of_queries_asks_about_no_denied_name(sandbox, world, chance):
    with sandbox.thread.submit(socket.socket, socket.AF_INET, socket.SOCK_DGRAM).result() as flooder:
        for number in range(5000):
            allowed, denied = query(number, f"n{number}.many.example.test"), query(number, f"n{number}.denied.test")
            noise = [denied[:chance.randrange(len(denied))], chance.randbytes(chance.randrange(600))]
            flooder.sendto(chance.choice([denied, *noise]) if number % 10 else allowed, ("127.0.0.1", 53))
    wait_until(lambda: resolves(sandbox, "last.many.example.test"))
    asked = " ".join(entry["name"] for entry in world.seen("dns"))
    assert "n0.many" in asked and "denied" not in asked
    assert sandbox.serves() and sandbox.stayed_small() and ".denied.test" in sandbox.finish()


def test_a_flood_of_connections_for_dns_is_turned_away(sandbox):
    idle = [sandbox.dial(53, "127.0.0.1") for _ in range(LIMITS["DNS_CONNECTIONS"])]
    assert Peer(sandbox.dial(53, "127.0.0.1")).rest() == b"" and sandbox.serves()
    before = sockets(sandbox)
    for connection in idle:
        connection.close()
    wait_until(lambda: sockets(sandbox) <= before - len(idle))
    assert resolves(sandbox, OWN_NAME) and "connections for DNS" in sandbox.finish()


@contextlib.contextmanager
def descriptors_left(user, sandbox, count):
    """The gateway can open only so many more."""
    def set_limit(soft):
        user.host(f"prlimit --pid {sandbox.gateway} --nofile={soft}:")

    taken = descriptors(sandbox)
    set_limit([fd for fd in range(len(taken) + count + 1) if fd not in taken][count])
    yield
    set_limit(resource.getrlimit(resource.RLIMIT_NOFILE)[1])


def test_without_descriptors_a_connection_waits_and_the_open_ones_go_on(user, sandbox):
    client, server = sandbox.https()
    with descriptors_left(user, sandbox, 0):
        sandbox.listener(RELAYED)
        sandbox.dial(RELAYED).send(b"\0")
        assert "out of descriptors; raise" in next_line(sandbox.process.stderr)
        client.send(request("GET /", f"Authorization: {sandbox.placeholder}"))
        key = server.head()[1]["authorization"]
        server.send(lines("HTTP/1.1 204 No Content", f"Seen: {key}"))
        assert (key, client.head()[1]["seen"]) == (user.key, sandbox.placeholder)
    assert sandbox.accept(RELAYED).recv(1) == b"\0" and sandbox.serves()


def test_without_descriptors_a_dial_and_a_look_up_fail_and_say_why(user, sandbox):
    sandbox.listener(RELAYED)
    with descriptors_left(user, sandbox, 1):
        client = Peer(sandbox.dial(RELAYED))
        client.send(b"\0")
        assert (client.rest(), client.end) == (b"", "reset")
        assert not resolves(sandbox, "new.many.example.test")
    assert resolves(sandbox, "newer.many.example.test") and sandbox.serves()
    said = sandbox.finish()
    assert "Too many open files" in said and "out of descriptors; raise" in said and "new.many" not in said


def test_without_descriptors_for_a_pipe_the_relay_copies(user, sandbox, chance):
    data = chance.randbytes(1 << 20)
    with descriptors_left(user, sandbox, 2):
        client, server = sandbox.plain(b"\0", RELAYED)
        in_background(server.send, data)
        assert (server.take(1), client.take(len(data))) == (b"\0", data)
