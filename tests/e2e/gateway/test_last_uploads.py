"""What a guest has sent when it ends still reaches a slow server, or the run fails and the server sees a reset."""

import os
import queue
import signal
import socket
import threading

import pytest
from backends import BACKENDS
from boxes import Box
from lab import HUSHBOX, OWN_ADDRESS, OWN_NAME, PATIENCE, helper_of, is_running, next_line, wait_until
from terminal import Terminal

SIZE = 1 << 20
ALLOW = ["--allow", f"{OWN_NAME}:9000"]
SEND = ["nc", OWN_NAME, "9000", "-e", "head", "-c", str(SIZE), "/dev/zero"]
WAITING = f"waiting for the upload to {OWN_NAME}:9000"
every_backend = pytest.mark.parametrize(
    "backend", [pytest.param(name, marks=[pytest.mark.slow] * (name != "jail")) for name in BACKENDS])


class Sink:
    """A server that reads nothing until it is released, and then counts. `greet` comes first."""

    def __init__(self, world, port=9000, greet=lambda peer: None, take=None, **options):
        self.released, self.results, self.greet = threading.Event(), queue.Queue(), greet
        self.take = take or (lambda peer: len(peer.recv(65536)))
        listener = world.listen(port)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
        world.serve(self.handle, listener=listener, **{"tls": False} | options)
        world.cleanup.callback(self.released.set)

    def handle(self, peer):
        count = 0
        self.greet(peer)
        self.released.wait()
        try:
            while taken := self.take(peer):
                count += taken
            self.results.put((count, "closed"))
        except OSError:
            self.results.put((count, "reset"))

    def result(self):
        self.released.set()
        return self.results.get(timeout=PATIENCE)


def start_waiting(caller, *arguments):
    process = caller.spawn([HUSHBOX, "run", *arguments])
    while "waiting for the upload" not in (line := next_line(process.stderr)):
        assert line, "it did not wait"
    return process


@every_backend
def test_an_upload_is_waited_for_until_a_signal(user, world, backend):
    place, sink = BACKENDS[backend](user), Sink(world)
    process = start_waiting(user, *place.flags, *ALLOW, "--", *SEND)
    assert sink.result() == (SIZE, "closed") and process.wait(PATIENCE) == 0

    sink.released.clear()
    process = start_waiting(user, *place.flags, *ALLOW, "--", *SEND)
    process.send_signal(signal.SIGTERM)
    assert process.wait(PATIENCE) == 125 and b"was reset, as the command was interrupted" in process.stderr.read()
    count, end = sink.result()
    assert count < SIZE and end == "reset"


def python_sends(rest, port=9000):
    return ["--", "python3", "-c", f"import socket, ssl\ns = socket.create_connection(('{OWN_NAME}', {port}))\n{rest}"]


PLAIN = python_sends(f"s.sendall(bytes({SIZE}))")
SECURE = f"""context = ssl.create_default_context(); context.set_alpn_protocols(['%s'])
s = context.wrap_socket(s, server_hostname='{OWN_NAME}')
"""


def test_the_timeout_ends_the_wait(user, world):
    sink = Sink(world)
    result = user.hushbox("run", *ALLOW, "--timeout", "2", "--status-file", "../status", *PLAIN, status=125)
    assert "was reset, as --timeout ran out" in result.stderr and sink.result()[1] == "reset"
    assert '"exit_code": 125' in user.read("../status")


@pytest.mark.slow
def test_a_server_that_takes_nothing_is_given_up(user, world):
    sink = Sink(world)
    assert "took nothing for 30 s" in user.hushbox("run", *ALLOW, *PLAIN, status=125).stderr
    assert sink.result()[1] == "reset"


def test_a_server_that_cuts_the_upload_fails_the_run(user, world):
    sink = Sink(world, take=lambda peer: 0)
    process = start_waiting(user, *ALLOW, *PLAIN)
    sink.result()
    assert process.wait(PATIENCE) == 125 and b"the server cut the connection" in process.stderr.read()


def test_the_server_sees_a_reset_if_the_keeper_is_killed(user, world):
    sink = Sink(world)
    process = start_waiting(user, *ALLOW, *PLAIN)
    gateway = helper_of(process, "gateway")
    os.kill(helper_of(process, "keeper"), signal.SIGKILL)
    wait_until(lambda: not is_running(gateway))
    assert process.wait(PATIENCE) == 125 and sink.result()[1] == "reset"


def test_ctrl_c_on_a_terminal_ends_the_wait(user, world):
    sink, terminal = Sink(world), Terminal(user)
    user.write("send.py", PLAIN[-1])
    terminal.type(f"hushbox run {' '.join(ALLOW)} -- python3 send.py\n")
    terminal.expect(WAITING)
    terminal.type("\x03")
    assert terminal.status() == 125 and sink.result()[1] == "reset"


def test_a_stop_waits_for_as_long_as_its_grace(user, world):
    sink, box = Sink(world), Box(user, *ALLOW)
    box.do("exec", *PLAIN)
    stop = user.spawn([HUSHBOX, "stop", "--time", "60", box.name])
    assert WAITING in next_line(stop.stderr)
    box.do("stop", "--time", "0")
    assert sink.result()[1] == "reset" and box.do("wait", status=None).stdout == "125\n"


def read_head(peer):
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        head += peer.recv(1)


def test_an_http1_body_arrives(user, world):
    sink = Sink(world, 443, read_head, tls=True)
    head = f"PUT / HTTP/1.1\\r\\nHost: {OWN_NAME}\\r\\nContent-Length: {SIZE}\\r\\n\\r\\n"
    process = start_waiting(user, "--allow", f"PUT {OWN_NAME}",
                            *python_sends(SECURE % "http/1.1" + f"s.sendall(b'{head}' + bytes({SIZE}))", 443))
    assert sink.result() == (SIZE, "closed") and process.wait(PATIENCE) == 0


def test_websocket_messages_arrive(user, world):
    def upgrade(peer):
        read_head(peer)
        peer.sendall(b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")

    sink = Sink(world, 443, upgrade, tls=True)
    head = (f"GET / HTTP/1.1\\r\\nHost: {OWN_NAME}\\r\\nConnection: Upgrade\\r\\nUpgrade: websocket\\r\\n"
            "Sec-WebSocket-Version: 13\\r\\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\\r\\n\\r\\n")
    process = start_waiting(user, "--secret", f"KEY@{OWN_NAME}", *python_sends(SECURE % "http/1.1" + f"""
s.sendall(b'{head}'); assert b' 101 ' in s.recv(999)
s.sendall((b'\\x82\\xfe\\x7f\\xf8' + bytes(0x7ffc)) * {SIZE >> 15})""", 443))
    assert sink.result() == (SIZE, "closed") and process.wait(PATIENCE) == 0


def frame(kind, flags, stream, body=b""):
    return len(body).to_bytes(3, "big") + bytes([kind, flags]) + stream.to_bytes(4, "big") + body


def test_an_http2_body_that_waits_for_its_window_arrives(user, world):
    size = 12 << 14

    def exactly(peer, count):
        data = b""
        while len(data) < count and (more := peer.recv(count - len(data))):
            data += more
        return data

    def greet(peer):
        exactly(peer, 24)
        peer.sendall(frame(4, 0, 0) + frame(4, 1, 0))

    def take(peer):
        while head := exactly(peer, 9):
            body = exactly(peer, int.from_bytes(head[:3], "big"))
            if head[3] == 0 and body:
                if not head[4] & 1 and sum(taken) + len(body) <= size - 65535 + (1 << 14):
                    peer.sendall(b"".join(frame(8, 0, stream, len(body).to_bytes(4, "big")) for stream in (0, 1)))
                taken.append(len(body))
                return len(body)
        return 0

    taken = []
    sink = Sink(world, 443, greet, take, tls=True, protocols=["h2"])
    request = (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(4, 0, 0) + frame(4, 1, 0) +
               frame(1, 4, 1, b"\x83\x87\x84\x01" + bytes([len(OWN_NAME)]) + OWN_NAME.encode()) +
               frame(0, 0, 1, bytes(1 << 14)) * (size >> 14) + frame(0, 1, 1))
    user.write("request", request)
    # It reads nothing, so its end is a reset. By then, all that it sent has left its socket.
    process = start_waiting(user, "--secret", f"KEY@{OWN_NAME}", *python_sends(SECURE % "h2" + """import fcntl, termios
s.sendall(open('request', 'rb').read())
while fcntl.ioctl(s, termios.TIOCOUTQ, bytes(4)) != bytes(4): pass""", 443))
    assert sink.result()[0] == size and process.wait(PATIENCE) == 0


@every_backend
def test_idle_and_downloading_connections_are_not_waited_for(user, world, backend):
    def flood(peer):
        while True:
            peer.sendall(bytes(65536))

    Sink(world, greet=lambda peer: peer.sendall(b"idle\n"))
    world.serve(flood, port=9001, tls=False)
    result = BACKENDS[backend](user).sh(["--allow", f"{OWN_ADDRESS}:9000-9001"], f"""
        sleep 600 | nc {OWN_ADDRESS} 9000 >/tmp/idle &
        sleep 600 | nc {OWN_ADDRESS} 9001 | (head -c 1 >/tmp/busy; sleep 600) &
        until [ -s /tmp/idle ] && [ -s /tmp/busy ]; do sleep 0.05; done""", status=0)
    assert "upload" not in result.stderr
