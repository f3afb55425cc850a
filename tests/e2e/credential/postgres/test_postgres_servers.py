"""A server that is false or broken gets no password, and the guest is told why."""

import base64
import socket
import struct

import pytest
from lab import LAB, OWN_NAME, server_context
from postgres_lab import PROGRAMS
from postgres_wire import TLS_REQUEST, Wire, cancel

pytestmark = [pytest.mark.slow, pytest.mark.sanitized]
PASSWORD = "made-up-password-0123456789"
TARGET = ["--secret", f"PGPASSWORD@{OWN_NAME}:5999"]


def request(wire, code, data=b""):
    wire.send(b"R", struct.pack("!I", code) + data)


def scram(count, *then):
    def play(wire):
        request(wire, 10, b"SCRAM-SHA-256\0\0")
        nonce = wire.receive()[1].partition(b"r=")[2]
        request(wire, 11, b"r=%sx,s=c2FsdA==,i=%d" % (nonce, count))
        wire.receive()
        request(wire, *then)
    return play


def echo_password(wire):
    request(wire, 3)
    wire.send(b"E", b"SFATAL\0C28P01\0Mwrong: " + wire.receive()[1] + b"\0")


def serve(world, play, answer=b"S", certificate="server", **options):
    """Returns a list, which gets each startup packet."""
    packets = []

    def handle(peer):
        assert peer.recv(8) in (TLS_REQUEST, b"")
        peer.sendall(answer)
        with server_context(certificate).wrap_socket(peer, server_side=True) if answer == b"S" else peer as secured:
            wire = Wire.of(secured)
            packets.append(wire.read_packet())
            play(wire)

    world.serve(handle, 5999, tls=False, **options)
    return packets


def log_in(user, flags=TARGET, host=OWN_NAME):
    script = f"echo $PGPASSWORD; {PROGRAMS}/psql -Xw 'host={host} port=5999 user=app sslmode=require'"
    return user.sh(flags, script, env={"PGPASSWORD": PASSWORD}, status=2)


@pytest.mark.parametrize("options, words", [
    (dict(answer=b"N"), "offers no TLS"),
    (dict(answer=b"SR\0\0\0\x08\0\0\0\x03"), "does not answer a request for TLS"),
    (dict(certificate="company"), "--upstream-ca"),
])
def test_an_unverified_server_is_sent_nothing(user, world, options, words):
    packets = serve(world, echo_password, **options)
    assert words in log_in(user).stderr.partition("FATAL:  hushbox:")[2] and not packets


def test_a_verified_server_gets_the_password_and_cannot_echo_it(user, world):
    serve(world, echo_password, certificate="company")
    result = log_in(user, [*TARGET, "--upstream-ca", LAB / "company-ca.pem"])
    assert f"wrong: {result.stdout}" in result.stderr and PASSWORD not in result.stderr


@pytest.mark.parametrize("play, words", [
    (scram(2**31 - 1), "iterations"),
    (scram(4096, 0), "did not prove"),
    (scram(4096, 3), "did not prove"),
    (scram(20000, 12, b"v=" + base64.b64encode(bytes(32))), "did not prove"),
    (lambda wire: request(wire, 7), "takes no password"),
    (lambda wire: None, "closed the connection"),
])
def test_a_login_that_goes_wrong_is_ended(user, world, play, words):
    serve(world, play)
    assert words in log_in(user).stderr.partition("FATAL:  hushbox:")[2]


@pytest.mark.parametrize("certificate, words", [("company", "has not proved who it is"), ("server", "wrong: hushbox")])
def test_on_the_host_cleartext_needs_a_certificate_for_localhost(user, world, cleanup, certificate, words):
    serve(world, echo_password, certificate=certificate,
          listener=cleanup.enter_context(socket.create_server(("127.0.0.1", 5999))))
    assert words in log_in(user, ["--secret", "PGPASSWORD@host:5999"], "localhost").stderr


def test_a_long_cancel_key_arrives_in_tls(user, world):
    packets = serve(world, lambda wire: None)
    sent = cancel(b"1234" + bytes(range(256)))
    user.python(TARGET, f"""
        import socket
        peer = socket.create_connection(("{OWN_NAME}", 5999))
        peer.sendall({sent})
        assert peer.recv(1) == b""
        """, env={"PGPASSWORD": PASSWORD})
    assert packets == [sent[4:]]
