"""What holds for connections on every backend."""

import subprocess
import threading

import pytest
from backends import BACKENDS
from lab import OWN_NAME, PATIENCE, next_line
from wire import lines

PORT = 7100


def set_silence(verb):
    rule = ["ip", "-n", "world", "rule", verb, "ipproto", "tcp", "sport", str(PORT), "blackhole"]
    subprocess.run(rule, check=True)


@pytest.mark.slow
@pytest.mark.parametrize("backend", BACKENDS)
def test_keep_alives_find_a_dead_server_and_a_client_without_them_sits_out_an_outage(user, world, backend):
    is_back = threading.Event()

    def stream(peer):
        peer.recv(9999)
        peer.sendall(lines("HTTP/1.1 200 OK", "Content-Length: 11") + b"first\n")
        is_back.wait(2 * PATIENCE)
        peer.sendall(b"last\n")

    world.serve(stream, PORT, tls=False)
    fetch = f"curl -sN http://{OWN_NAME}:{PORT}/"
    process = BACKENDS[backend](user).start(["--allow", f"{OWN_NAME}:{PORT}"],
                                            f"{fetch} --no-keepalive & {fetch} --keepalive-time 1; echo $?; wait")
    assert [next_line(process.stdout), next_line(process.stdout)] == ["first\n"] * 2
    set_silence("add")
    try:
        assert next_line(process.stdout) in ("28\n", "56\n")
    finally:
        set_silence("delete")
        is_back.set()
    assert next_line(process.stdout) == "last\n" and process.wait(PATIENCE) == 0
