"""Which connections the gateway reads, what it then checks, and --passthrough."""

import os
import ssl
import time

import pytest
from boxes import Box
from lab import API, BEARER, BROKERED, LAB, OWN, OWN_ADDRESS, OWN_NAME, server_context
from wire import MIB, OK, Peer, Peer2, Sandbox, in_background, lines, request

STATUS = "curl -s -o /dev/null -w '%{http_code} '"
PINNED = "curl -sS --cacert lab.pem --capath /nonexistent"
ALLOWED = ["--allow", f"{OWN_NAME}:*"]


def say_ok(peer):
    peer.recv(9999)
    peer.sendall(OK)


def echo(peer):
    while data := peer.recv(9999):
        peer.sendall(data)


@pytest.mark.parametrize("flags, issuer", [
    (["--allow", "api.example.test"], "hushbox sandbox CA"),
    (["--allow", "public", "--secret", "KEY@other.example.test"], "hushbox sandbox CA"),
    (["--allow", "public", "--deny", "other.example.test"], "hushbox sandbox CA"),
    (["--allow", "public"], "lab ca"),
    (["--passthrough", "api.example.test", "--secret", "KEY@other.example.test"], "lab ca"),
    (["--passthrough", "api.example.test", "--allow", "*.example.test"], "lab ca"),
])
def test_who_signs_the_certificate(user, flags, issuer):
    assert user.sh(flags, f"curl -sv {API} 2>&1 | grep issuer:").stdout.partition("CN=")[2].strip() == issuer


@pytest.mark.parametrize("how", ["--http2", "--http1.1", "--no-alpn"])
def test_another_host_reaches_no_neighbour(user, world, how):
    script = f"{STATUS} {how} {API}/own; {STATUS} {how} -H 'Host: neighbour.example.test' {API}/neighbours"
    assert user.host(script).stdout == "200 200 "
    assert user.sh(["--allow", "api.example.test"], script).stdout == "200 421 "
    assert world.urls() == ["/own", "/neighbours", "/own"]


def test_http_1_0_without_a_host_gets_the_site_that_was_verified(user, world):
    client, server = Sandbox(user, world, ALLOWED).https()
    client.send(lines("GET / HTTP/1.0"))
    assert server.head()[1]["host"] == OWN_NAME


@pytest.mark.parametrize("allow", ["public", "203.0.113.0/24"])
def test_a_denied_name_is_denied_at_any_address_and_its_neighbours_are_not(user, world, allow):
    at = "--connect-to ::203.0.113.10:"
    result = user.sh(["--allow", allow, "--deny", "api.example.test"], f"""{STATUS} {at} {API}/sni
        {STATUS} {at} -H 'Host: API.example.test.' https://neighbour.example.test/host
        {STATUS} -k -H 'Host: api.example.test' https://203.0.113.20/address
        {STATUS} -H 'Host: api.example.test' http://203.0.113.10/plain
        {STATUS} {at} https://neighbour.example.test/neighbour
        {STATUS} -H 'Host: other.example.test' https://203.0.113.20/other""")
    assert result.stdout.split() == ["000", "403", "403", "403", "200", "200"]
    assert world.urls() == ["/neighbour", "/other"]


@pytest.mark.parametrize("client", [
    f"{PINNED} {API}/",
    f"curl -sS --pinnedpubkey sha256//$PIN {API}/",
    f"""node -e "require('https').get('{API}/', {{ca: require('fs').readFileSync('lab.pem')}},
        (response) => response.pipe(process.stdout))" """,
], ids=["own roots", "pinned key", "node"])
def test_a_pinned_client_is_told_of_passthrough(user, client):
    user.write("lab.pem", (LAB / "ca.pem").read_text())
    pin = user.host(f"openssl pkey -in {LAB}/server.key -pubout -outform der | openssl sha256 -binary | base64").stdout
    flags = ["-e", f"PIN={pin.strip()}"]
    refused = user.sh([*flags, "--allow", "api.example.test"], client)
    assert refused.stdout == "" and refused.stderr.count("add --passthrough api.example.test\n") == 1
    assert user.sh([*flags, "--passthrough", "api.example.test"], client).stdout == "ok\n"


def test_an_unverified_server_has_two_cures(user, world):
    world.serve(say_ok, certificate="company")
    user.write("company.pem", (LAB / "company-ca.pem").read_text())
    said = user.sh(ALLOWED, f"curl -s {OWN}/", status=35).stderr
    assert "--upstream-ca FILE" in said and f"--passthrough {OWN_NAME}\n" in said
    assert user.sh([*ALLOWED, "--upstream-ca", "company.pem"], f"curl -sS {OWN}/").stdout == "ok"
    assert user.sh(["--passthrough", OWN_NAME], f"curl -sS --cacert company.pem {OWN}/").stdout == "ok"


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
@pytest.mark.parametrize("mode", [ssl.CERT_OPTIONAL, ssl.CERT_REQUIRED])
def test_a_client_certificate_is_never_dropped_silently(user, world, version, mode):
    context = server_context()
    context.load_verify_locations(LAB / "company-ca.pem")
    context.verify_mode, context.maximum_version = mode, version

    def handle(connection):
        with context.wrap_socket(connection, server_side=True) as peer:
            say_ok(peer)

    world.serve(handle, tls=False)
    user.write("client.pem", (LAB / "company.pem").read_text() + (LAB / "company.key").read_text())
    fetch = f"curl -sS --cert client.pem {OWN}/"
    refused = user.sh([*ALLOWED, "--show", "client.pem"], fetch)
    assert refused.stdout == "" and "client certificate" in refused.stderr and "--passthrough" in refused.stderr
    assert user.sh(["--passthrough", OWN_NAME, "--show", "client.pem"], fetch).stdout == "ok"
    assert user.sh(ALLOWED, f"curl -s {OWN}/").stdout == "ok" * (mode == ssl.CERT_OPTIONAL)


@pytest.mark.parametrize("flags, words", [
    ([*BROKERED, "--passthrough", "api.example.test"], "covers the secret's target"),
    ([*BROKERED, "--passthrough", "*.example.test"], "covers the secret's target"),
    (["--deny", "DELETE api.example.test", "--passthrough", "api.example.test"], "covers --deny"),
    (["--passthrough", "GET api.example.test"], "methods and paths cannot be seen"),
    (["--passthrough", "public"], "name the hosts"),
])
def test_what_passthrough_cannot_cover(user, flags, words):
    assert words in user.hushbox("run", *flags, "--", "true", status=125).stderr


def test_passthrough_by_an_update_and_beside_a_target_at_its_address(user, world):
    user.write("lab.pem", (LAB / "ca.pem").read_text())
    box = Box(user, *BROKERED)
    box.do("update", "--passthrough", "203.0.113.10,other.example.test")
    assert box.out(f"{PINNED} https://other.example.test/; curl -sS {BEARER} {API}/swapped") == "ok\nok\n"
    assert world.urls(user.key) == ["/swapped"]
    box.do("update", "--secret", "KEY@other.example.test", status=125)


def connect_tls(sandbox, port, protocols=(), roots=None):
    context = ssl.create_default_context(cadata=roots or sandbox.ca)
    if protocols:
        context.set_alpn_protocols(protocols)
    return sandbox.secure(context, sandbox.dial(port), server_hostname=OWN_NAME)


@pytest.mark.parametrize("flags, port, protocols, is_untouched", [
    ([], 7443, [], True), ([], 7443, ["mqtt"], True), ([], 443, ["mqtt"], False),
    (BROKERED, 6380, [], True), (BROKERED, 7443, [], False), (BROKERED, 7443, ["mqtt"], False),
])
def test_tls_that_is_not_http_is_relayed(user, world, flags, port, protocols, is_untouched):
    world.serve(lambda peer: (peer.sendall(b"+OK\r\n" * (not protocols)), echo(peer)), port, protocols=protocols)
    sandbox = Sandbox(user, world, [*flags, *ALLOWED])
    client = connect_tls(sandbox, port, protocols, (LAB / "ca.pem").read_text() if is_untouched else None)
    assert client.socket.selected_alpn_protocol() == (protocols[0] if protocols else None)
    assert protocols or client.take(5) == b"+OK\r\n"
    for data in (b"\x10\x0cMQTT", b"\nGET / HTTP/1.1 in a message" * 1000):
        client.send(data)
        assert client.take(len(data)) == data


@pytest.mark.parametrize("protocols", [["grpc-exp", "h2"], []])
def test_http_2_is_known_by_a_server_that_speaks_first(user, world, protocols):
    sandbox = Sandbox(user, world, ALLOWED)
    sandbox.listener(443)
    context = server_context(protocols=protocols)
    accepted = in_background(lambda: sandbox.secure(context, sandbox.accept(443), server_side=True))
    client, server = connect_tls(sandbox, 443, protocols), Peer2(accepted.result(), False)
    client.receive()
    client = Peer2(client, True)
    stream = client.request()
    server.respond(server.accept(), body=b"ok")
    assert client.message(stream).body == b"ok"


def test_http_on_another_protocols_port_is_read(user, world):
    world.serve(lambda peer: peer.recv(9999) and peer.sendall(lines("HTTP/1.0 200 OK") + user.key.encode()), 9093,
                protocols=["http/1.1"])
    placeholder, body = user.sh([*BROKERED, *ALLOWED], f'echo "$KEY"; curl -sS --no-alpn {OWN}:9093/').stdout.split()
    assert body == placeholder


@pytest.mark.parametrize("start", [b"\r\n", b" ", b"get /log "])
def test_a_request_in_disguise_does_not_get_through(user, world, start):
    sandbox = Sandbox(user, world, [*BROKERED, *ALLOWED])
    sandbox.listener(7443)
    accepted = in_background(lambda: sandbox.secure(server_context(), sandbox.accept(7443), server_side=True))
    client, server = connect_tls(sandbox, 7443), accepted.result()
    client.send(start)
    assert server.take(len(start)) == start
    client.send(request("GET /log"))
    assert server.rest() == client.rest() == b"" and "turned out to be HTTP" in sandbox.finish()


@pytest.mark.parametrize("answer", [OK, b"\x16\3\3\0\x50\2 a ServerHello"])
def test_an_answer_to_one_in_plain_tcp_is_cut(user, world, answer):
    for flags, got in ([], answer), (BROKERED, b""):
        sandbox = Sandbox(user, world, [*flags, *ALLOWED])
        client, server = sandbox.plain(b"\r\n", 7001 + len(flags))
        server.take(2)
        server.send(answer)
        server.close()
        assert client.rest() == got


def test_a_hello_that_cannot_be_read_is_no_way_around_it(user, world):
    hello = b"\x16\3\1\0\4\2\0\0\0"
    assert Sandbox(user, world, ["--allow", OWN_ADDRESS]).plain(hello, 8443)[1].take(len(hello)) == hello
    sandbox = Sandbox(user, world, [*BROKERED, "--allow", OWN_ADDRESS])
    client = Peer(sandbox.dial(443))
    client.send(hello)
    assert client.rest() == b"" and "its requests cannot be read" in sandbox.finish()


def test_another_upgrade_passes_only_where_nothing_is_looked_for(user, world):
    for flags, port in ([], 80), (BROKERED, 8080):
        sandbox = Sandbox(user, world, [*flags, *ALLOWED])
        client, server = sandbox.plain(request("POST /attach", "Connection: Upgrade", "Upgrade: SPDY/3.1"), port)
        assert server.head()[1].get("upgrade") == (None if flags else "SPDY/3.1")
        if not flags:
            server.send(lines("HTTP/1.1 101 OK", "Upgrade: SPDY/3.1") + b"frames")
            assert client.head()[1]["upgrade"] == "SPDY/3.1" and client.take(6) == b"frames"
    assert f"--passthrough {OWN_NAME}:8080" in sandbox.finish()


@pytest.mark.parametrize("flag, passes", [("--allow", False), ("--passthrough", True)])
def test_quic_needs_passthrough_and_other_udp_does_not(user, flag, passes):
    result = user.python([flag, "udp:other.example.test:443"], """import socket
peer = socket.socket(type=socket.SOCK_DGRAM)
peer.settimeout(20)
peer.connect(("other.example.test", 443))
for start in b"plain", b"\\xc3\\0\\0\\0\\1":
    peer.send(start.ljust(1200))
    try:
        print(len(peer.recv(2000)))
    except ConnectionRefusedError:
        print("refused")""")
    assert result.stdout.split() == ["1200", "1200" if passes else "refused"]
    assert passes or "--passthrough udp:other.example.test:443" in result.stderr


@pytest.mark.slow
def test_a_slow_client_is_waited_for(user, world):
    """Each stalls at another point, for longer than a busy core makes 300 handshakes take."""
    world.serve(say_ok)
    sandbox = Sandbox(user, world)
    silent, greeting = sandbox.dial(443), sandbox.dial(443)
    greeting.setblocking(False)
    greeting = sandbox.secure(sandbox.client_context(), greeting, server_hostname=OWN_NAME,
                              do_handshake_on_connect=False)
    with sandbox.paused(), pytest.raises(ssl.SSLWantReadError):
        greeting.socket.do_handshake()
    time.sleep(32)
    greeting.socket.settimeout(30)
    for client in greeting, sandbox.secure(sandbox.client_context(), silent, server_hostname=OWN_NAME):
        client.send(request())
        assert client.message().body == b"ok"


@pytest.mark.parametrize("end", ["closed", "dropped"])
def test_a_large_transfer_is_whole_each_way_and_keeps_its_end(user, world, end):
    client, server = Sandbox(user, world, ALLOWED).https()
    data = os.urandom(9 * MIB + 1)
    sending = in_background(client.send, request("PUT /", f"Content-Length: {len(data)}") + data)
    assert server.message().body == data
    sending.result()
    sending = in_background(server.send, lines("HTTP/1.1 200 OK") + data)
    assert client.head() and client.take(len(data)) == data
    sending.result()
    server.send(b"small")
    assert client.take(5) == b"small"
    server.close() if end == "closed" else server.stop_sending()
    assert (client.rest(), client.end) == (b"", end)


def test_the_server_answers_an_idle_clients_ping(user, world):
    client, server = Sandbox(user, world).http2()
    client.do("ping", b"is alive")
    client.sync()
    assert not [event for event in client.events if type(event).__name__ == "PingAckReceived"]
    assert server.wait("PingReceived").ping_data == client.wait("PingAckReceived").ping_data == b"is alive"
    server.do("ping", b"and you?")
    assert server.wait("PingAckReceived").ping_data == b"and you?"
