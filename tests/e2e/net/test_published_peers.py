"""Where a guest's server sees the clients of a published port come from."""

import socket
import textwrap

import pytest
from backends import BACKENDS
from boxes import Box
from lab import PATIENCE, wait_until

TELL_PEER = textwrap.dedent("""
    import socket
    listener = socket.create_server(("0.0.0.0", 8080))
    while True:
        peer, address = listener.accept()
        peer.sendall(address[0].encode())
        peer.close()""")


def fetch(port, request=b""):
    with socket.create_connection(("127.0.0.1", port), PATIENCE) as connection:
        connection.sendall(request)
        try:
            return connection.makefile("rb").read().decode()
        except ConnectionResetError:
            return ""


@pytest.mark.parametrize("backend", [pytest.param(name, marks=[pytest.mark.slow] * (name != "jail"))
                                     for name in BACKENDS])
def test_in_an_image_only_a_server_on_loopback_sees_a_local_client(user, backend):
    expected = {"0.0.0.0:8080": "192.0.0.1", "127.0.0.1:8081": "127.0.0.1", "[::]:8082": "192.0.0.1"}
    box = BACKENDS[backend](user).box(*(flag for address in expected for flag in ("-p", address[-4:])))
    box.sh("""mkdir /tmp/cgi-bin; cd /tmp/cgi-bin; printf '#!/bin/sh\\necho; echo "peer=$REMOTE_ADDR"' >peer
        chmod +x peer""" + "".join(f"; httpd -h /tmp -p '{address}'" for address in expected))
    for published, peer in zip(box.facts()["ports"], expected.values(), strict=True):
        answer = wait_until(lambda: fetch(int(published.split(":")[-2]), b"GET /cgi-bin/peer HTTP/1.0\r\n\r\n"))
        assert answer.split("peer=")[1].strip("[]\n").removeprefix("::ffff:") == peer
    # PostgreSQL's `samehost` and `samenet` go by the interfaces.
    addresses = box.out("ip address")
    assert "192.0.0.2/32" in addresses and "192.0.0.1" not in addresses


def test_without_an_image_clients_stay_local(user):
    box = Box(user, "-p", "8080")
    box.do("exec", "-d", "--", "python3", "-c", TELL_PEER)
    assert wait_until(lambda: fetch(box.port())) == "127.0.0.1"
