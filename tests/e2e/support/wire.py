"""Both ends of a connection through the gateway, in the test's own hands.

The client's sockets are made in a running sandbox's network namespace, so the gateway cannot tell them from the
guest's. A test then speaks for the client and the server in turn, and sees exactly what each one gets.
"""

import collections
import contextlib
import ctypes
import os
import re
import signal
import socket
import ssl
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h2.config
import h2.connection
import h2.events
import h2.exceptions
from lab import (IS_SANITIZED, OWN_ADDRESS, OWN_BROKERED, OWN_NAME, PATIENCE, SOURCE, descendants, helper_of,
                 next_line, server_context, wait_until)

KIB, MIB = 1 << 10, 1 << 20
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
LIMITS = {name: int(value) for header in ("src/gateway/limits.h", "src/net/http_head.h")
          for name, value in re.findall(r"#define LIMIT_(\w+) (\d+)", (SOURCE / header).read_text())}

Message = collections.namedtuple("Message", "line fields body trailers is_whole")


def lines(*fields):
    return "".join(f"{field}\r\n" for field in fields).encode() + b"\r\n"


def request(line="GET /", *fields, version="1.1"):
    return lines(f"{line} HTTP/{version}", f"Host: {OWN_NAME}", *fields)


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def in_background(function, *arguments):
    thread = ThreadPoolExecutor(1)
    future = thread.submit(function, *arguments)
    thread.shutdown(wait=False)
    return future


class Peer:
    """One end, as bytes or as HTTP/1. Once the input has ended, `end` is closed, dropped or reset.

    Dropped is TLS without its farewell, which is also how Python may show a reset under TLS.
    """

    def __init__(self, connection):
        self.socket, self.pending, self.end = connection, bytearray(), None

    def send(self, data):
        self.socket.sendall(data)

    def receive(self):
        try:
            data = b"" if self.end else self.socket.recv(256 * KIB)
        except ConnectionError:
            data, self.end = b"", "reset"
        except ssl.SSLError:
            data, self.end = b"", "dropped"
        self.end = self.end or (None if data else "closed")
        self.pending += data
        return data

    def take(self, count):
        """Fewer only at the end of the input."""
        while len(self.pending) < count and self.receive():
            pass
        data = bytes(self.pending[:count])
        del self.pending[:count]
        return data

    def until(self, mark):
        while mark not in self.pending:
            if not self.receive():
                raise EOFError(f"{self.end} after {self.pending[:200]}")
        return self.take(self.pending.index(mark) + len(mark))[:-len(mark)]

    def rest(self):
        return self.take(1 << 40)

    def fields(self):
        pairs = (line.decode().split(": ", 1) for line in iter(lambda: self.until(b"\r\n"), b""))
        return {name.lower(): value for name, value in pairs}

    def head(self):
        return self.until(b"\r\n").decode(), self.fields()

    def chunk(self):
        size = int(self.until(b"\r\n"), 16)
        return self.take(size + 2)[:size] if size else b""

    def message(self):
        line, fields = self.head()
        if "transfer-encoding" in fields:
            assert "content-length" not in fields
            body = bytearray()
            with contextlib.suppress(EOFError):
                while data := self.chunk():
                    body += data
                return Message(line, fields, bytes(body), self.fields(), True)
            return Message(line, fields, bytes(body), {}, False)
        if "content-length" in fields or not line.startswith("HTTP/"):
            body = self.take(length := int(fields.get("content-length", 0)))
            return Message(line, fields, body, {}, len(body) == length)
        return Message(line, fields, self.rest(), {}, self.end == "closed")

    def stop_sending(self):
        socket.socket.shutdown(self.socket, socket.SHUT_WR)

    def close(self):
        if isinstance(self.socket, ssl.SSLSocket):
            self.socket.setblocking(False)
            with contextlib.suppress(OSError):
                self.socket.unwrap()
        self.socket.close()

    def reset(self):
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.socket.close()


class Peer2:
    """One end, as HTTP/2. It gives credit for all that comes, but for streams in `stalled` only to the connection."""

    def __init__(self, peer, is_client):
        self.peer, self.events, self.stalled = peer, [], set()
        self.unanswered_settings = 1
        self.h2 = h2.connection.H2Connection(h2.config.H2Configuration(
            is_client, "utf-8", validate_outbound_headers=False, normalize_outbound_headers=False))
        self.h2.initiate_connection()
        self.h2.increment_flow_control_window(1 << 30)
        self.flush()

    def flush(self):
        with contextlib.suppress(ConnectionError, ssl.SSLError):
            self.peer.send(self.h2.data_to_send())

    def do(self, verb, *arguments, **options):
        getattr(self.h2, verb)(*arguments, **options)
        self.unanswered_settings += verb == "update_settings"
        self.flush()

    def receive(self):
        if not self.peer.receive():
            raise EOFError(self.peer.end)
        for event in self.h2.receive_data(self.peer.take(len(self.peer.pending))):
            self.events.append(event)
            self.unanswered_settings -= isinstance(event, h2.events.SettingsAcknowledged)
            if isinstance(event, h2.events.DataReceived) and event.stream_id not in self.stalled:
                self.h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
        self.flush()

    def wait(self, kinds, stream=None):
        """Takes the first event of one of these classes, given by name."""
        while True:
            for index, event in enumerate(self.events):
                if type(event).__name__ in kinds.split() and stream in (None, getattr(event, "stream_id", None)):
                    return self.events.pop(index)
            self.receive()

    def sync(self):
        """Returns once the gateway has taken all that was sent to it."""
        # Not by a ping, which may be for the other end to answer.
        self.do("update_settings", {})
        while self.unanswered_settings:
            self.receive()

    def request(self, line="GET /", fields=(), end=True, authority=OWN_NAME):
        stream, (method, path) = self.h2.get_next_available_stream_id(), line.split()
        pseudo = {":method": method, ":scheme": "https", ":authority": authority, ":path": path}
        self.do("send_headers", stream, [*pseudo.items(), *fields], end_stream=end)
        return stream

    def accept(self):
        return self.wait("RequestReceived").stream_id

    def respond(self, stream, fields=(), body=None, status="200"):
        self.do("send_headers", stream, [(":status", status), *fields])
        if body is not None:
            self.send(stream, body, end=True)

    def send(self, stream, data, end=False):
        data = memoryview(data)
        while data:
            while not (room := min(self.h2.local_flow_control_window(stream), 16 * KIB)):
                self.receive()
            self.do("send_data", stream, bytes(data[:room]))
            data = data[room:]
        if end:
            self.do("end_stream", stream)

    def fill(self, stream):
        """Sends until the gateway gives no more credit, and returns how much that was."""
        sent = 0
        while sent < 64 * MIB and (room := self.h2.local_flow_control_window(stream)):
            self.send(stream, bytes(room))
            sent += room
            self.sync()
            self.sync()
        return sent

    def message(self, stream):
        fields, body, trailers = {}, bytearray(), {}
        while True:
            event = self.wait("RequestReceived ResponseReceived DataReceived TrailersReceived StreamEnded StreamReset",
                              stream)
            if isinstance(event, h2.events.DataReceived):
                body += event.data
            elif hasattr(event, "headers"):
                (trailers if isinstance(event, h2.events.TrailersReceived) else fields).update(event.headers)
            else:
                return Message(fields.get(":status"), fields, bytes(body), trailers,
                               isinstance(event, h2.events.StreamEnded))


class Sandbox:
    """An idle sandbox that has looked up the test's own host. `placeholder` is what it has in $KEY."""

    def __init__(self, user, world, flags=OWN_BROKERED, **options):
        self.world, self.cleanup, self.listeners, self.said = world, user.cleanup, {}, None
        self.process = user.start(flags, f"""getent hosts {OWN_NAME} >/dev/null; echo "$KEY"
            cat "$NODE_EXTRA_CA_CERTS" 2>/dev/null; echo end; read line; true""", **options)
        self.placeholder = next_line(self.process.stdout).strip()
        self.ca = "".join(iter(lambda: next_line(self.process.stdout) or "end\n", "end\n"))
        self.gateway = helper_of(self.process, "gateway")
        shell = next(pid for pid, name in descendants(self.process.pid) if name == "sh")
        self.thread = self.cleanup.enter_context(ThreadPoolExecutor(1))
        with open(f"/proc/{shell}/ns/net") as namespace:
            assert self.thread.submit(ctypes.CDLL(None).setns, namespace.fileno(), 0).result() == 0
        self.cleanup.callback(self.finish)

    def finish(self, was_killed=False):
        """Ends the guest, and returns hushbox's stderr."""
        if self.said is None:
            self.said = self.process.communicate(timeout=PATIENCE)[1].decode()
            assert self.process.returncode == 0, self.said
            assert was_killed or "the gateway has died" not in self.said, self.said
            assert "Sanitizer" not in self.said and "runtime error:" not in self.said, self.said
        return self.said

    @contextlib.contextmanager
    def paused(self):
        """The gateway, once idle, finds all that happens meanwhile at once, and in that order."""
        def state():
            return Path(f"/proc/{self.gateway}/stat").read_text().rpartition(") ")[2][0]

        wait_until(lambda: state() == "S")
        os.kill(self.gateway, signal.SIGSTOP)
        try:
            wait_until(lambda: state() == "T")
            yield
        finally:
            os.kill(self.gateway, signal.SIGCONT)
        wait_until(lambda: state() == "S")

    def stayed_small(self):
        peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.gateway}/status").read_text())[1]
        return IS_SANITIZED or int(peak) * KIB < 32 * MIB

    def dial(self, port, address=OWN_ADDRESS, receive_buffer=None):
        connection = self.cleanup.enter_context(self.thread.submit(socket.socket).result())
        connection.settimeout(PATIENCE / 2)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if receive_buffer:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
        connection.connect((address, port))
        return connection

    def listener(self, port):
        if port not in self.listeners:
            self.listeners[port] = self.world.listen(port)
            self.listeners[port].settimeout(PATIENCE / 2)
        return self.listeners[port]

    def accept(self, port):
        connection = self.cleanup.enter_context(self.listener(port).accept()[0])
        connection.settimeout(PATIENCE / 2)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connection

    def secure(self, context, connection, **options):
        context.options &= ~ssl.OP_IGNORE_UNEXPECTED_EOF
        return Peer(self.cleanup.enter_context(context.wrap_socket(connection, suppress_ragged_eofs=False, **options)))

    def client_context(self, protocol="http/1.1"):
        context = ssl.create_default_context(cadata=self.ca)
        context.set_alpn_protocols([protocol])
        return context

    def plain(self, first, port=80, **options):
        """A client and a server without TLS. The gateway dials only once it has seen the client's first bytes."""
        self.listener(port)
        client = Peer(self.dial(port, **options))
        client.send(first)
        return client, Peer(self.accept(port))

    def https(self, protocol="http/1.1", **options):
        self.listener(443)
        context = server_context(protocols=[protocol])
        server = in_background(lambda: self.secure(context, self.accept(443), server_side=True))
        client = self.secure(self.client_context(protocol), self.dial(443, **options), server_hostname=OWN_NAME)
        return client, server.result()

    def http2(self, **options):
        client, server = self.https("h2", **options)
        client, server = Peer2(client, True), Peer2(server, False)
        server.sync()
        client.sync()
        return client, server

    def serves(self):
        client, server = self.https()
        client.send(request())
        server.head()
        server.send(OK)
        return client.message().body == b"ok"

    def fetch(self, version, pieces=(), fields=(), trailers=(), sized=False, status="200"):
        """What a client gets of a response whose body the server sends in these pieces."""
        fields = [*fields, *[("content-length", str(len(b"".join(pieces))))] * sized]
        if version == 1:
            client, server = self.https()
            client.send(request())
            server.head()
            framing = [] if sized else ["Transfer-Encoding: chunked"]
            ending = b"" if sized else lines("0", *map(": ".join, trailers))
            server.send(lines(f"HTTP/1.1 {status} OK", *map(": ".join, fields), *framing)
                        + b"".join(pieces if sized else map(chunk, pieces)) + ending)
            message = client.message()
            return message._replace(line=message.line.split()[1])
        client, server = self.http2()
        stream = client.request()
        server.respond(served := server.accept(), fields, status=status)
        # The gateway may reset a stream whose body it cannot read.
        with contextlib.suppress(h2.exceptions.StreamClosedError):
            for piece in pieces:
                server.send(served, piece)
                server.sync()
            if trailers:
                server.do("send_headers", served, trailers, end_stream=True)
            else:
                server.do("end_stream", served)
        return client.message(stream)


def send_until_stalled(peer, limit):
    """Sends zeros until the gateway takes no more, and returns how many it took. A plain socket only."""
    sent, quiet_since = 0, time.monotonic()
    peer.socket.setblocking(False)
    while sent < limit and time.monotonic() < quiet_since + 0.3:
        try:
            sent += peer.socket.send(bytes(min(MIB, limit - sent)))
            quiet_since = time.monotonic()
        except BlockingIOError:
            time.sleep(0.01)
    peer.socket.settimeout(PATIENCE / 2)
    return sent


def frame(opcode, payload, final=True, mask=b""):
    """A WebSocket frame."""
    size = len(payload)
    length = bytes([size]) if size < 126 else b"\x7e" + size.to_bytes(2) if size < 65536 else b"\x7f" + size.to_bytes(8)
    masked = bytes(byte ^ mask[i % 4] for i, byte in enumerate(payload)) if mask else payload
    return bytes([final << 7 | opcode, bool(mask) << 7 | length[0]]) + length[1:] + mask + masked


def read_frames(peer):
    """The opcode and the payload of the next whole WebSocket message."""
    opcode, payload, first = None, b"", 0
    while not first & 0x80:
        first, second = peer.take(2)
        size = int.from_bytes(peer.take({126: 2, 127: 8}.get(second & 0x7f, 0))) or second & 0x7f
        mask = peer.take(4) if second & 0x80 else bytes(4)
        payload += bytes(byte ^ mask[i % 4] for i, byte in enumerate(peer.take(size)))
        opcode = opcode or first & 0x0f
    return opcode, payload


def open_websocket(sandbox):
    client, server = sandbox.https()
    client.send(request("GET /", "Connection: Upgrade", "Upgrade: websocket",
                        "Sec-WebSocket-Extensions: permessage-deflate"))
    fields = server.head()[1]
    assert fields["upgrade"] == "websocket" and "sec-websocket-extensions" not in fields
    server.send(lines("HTTP/1.1 101 Switching Protocols", "Connection: Upgrade", "Upgrade: websocket"))
    assert client.head()[0].startswith("HTTP/1.1 101")
    return client, server
