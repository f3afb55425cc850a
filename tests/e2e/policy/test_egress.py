"""Promise 3: egress is denied unless a rule allows it, DNS included, and no rule opens a protected range."""

import json
import socket

import pytest
from lab import API, BEARER, BROKERED

PROBE = """
import socket
for address in "203.0.113.10", "2001:db8::10":
    for kind in socket.SOCK_STREAM, socket.SOCK_DGRAM:
        with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, kind) as client:
            client.settimeout(20)
            try:
                client.connect((address, 7000))
                client.send(b"echo")
                print(client.recv(10).decode())
            except ConnectionError:
                print("refused")
"""


def test_nothing_leaves_by_default(anyone, world):
    assert anyone.python([], PROBE).stdout == "refused\n" * 4
    anyone.sh([], f"curl -s {API}/", status=6)
    assert world.seen("dns", "connect", "udp") == []
    rules = "203.0.113.10,2001:db8::10,udp:203.0.113.10,udp:2001:db8::10"
    assert anyone.python(["--allow", rules], PROBE).stdout == "echo\n" * 4


def test_no_rule_opens_port_0(user):
    """To the policy, 0 is a port that is not known yet, which a rule for any port or transport would match."""
    result = user.python(["--allow", "203.0.113.10:7000,2001:db8::10", "--audit", "audit.jsonl"],
                         PROBE + PROBE.replace("7000", "0"))
    assert result.stdout == "echo\nrefused\n" * 2 + "refused\n" * 4 and "port 0" in result.stderr
    assert [line["decision"] for line in user.audit() if line["port"] is None] == ["deny"] * 4


def test_a_denied_name_is_never_looked_up(user, world):
    result = user.sh(["--allow", "api.example.test"], f"""
        curl -s {API}/ https://other.example.test/ https://other.example.test/ https://data.api.example.test/""")
    assert result.stdout == "ok\n"
    assert result.stderr.count("--allow other.example.test") == 1
    assert {query["name"] for query in world.seen("dns")} == {"api.example.test"}


def test_the_outside_resolver_cannot_be_asked_directly(user, world):
    ask = """
        import socket
        client = socket.socket(type=socket.SOCK_DGRAM)
        client.connect(("203.0.113.53", 53))
        client.send(bytes.fromhex("000101000001000000000000") + b"\\4data\\4test\\0\\0\\1\\0\\1")
        client.recv(512)"""
    user.python(["--allow", "public:*"], ask, status=1)
    assert world.seen("dns") == []
    user.python(["--allow", "udp:203.0.113.53:53"], ask)
    assert world.seen("dns") == [{"kind": "dns", "name": "data.test"}]


def test_quiet_leaves_out_refusals(user):
    assert "blocked" in user.sh([], f"curl -s {API}/").stderr
    assert user.sh(["-q"], f"curl -s {API}/").stderr == ""


@pytest.mark.parametrize("flags, allowed, denied", [
    ("--allow api.example.test", "https://API.example.test./", "http://api.example.test:7000/"),
    ("--allow api.example.test", "http://api.example.test/", "http://203.0.113.10/"),
    ("--allow api.example.test", f"{API}/", "--connect-to ::api.example.test: https://neighbour.example.test/"),
    ("--allow api.example.test", f"{API}/", "--connect-to ::api.example.test: http://neighbour.example.test/"),
    ("--allow api.example.test", f"{API}/", f"--connect-to ::203.0.113.20: {API}/"),
    ("--allow api.example.test:443", f"{API}/", "http://api.example.test/"),
    ("--allow *.cdn.example.test", "https://eu.cdn.example.test/", "https://other.example.test/"),
    ("--allow *.example.test", f"{API}/", "http://intranet.example.test/"),
    ("--allow *.example.test --deny other.example.test", f"{API}/", "https://other.example.test/"),
    ("--deny 203.0.113.20 --allow *.example.test", f"{API}/", "https://other.example.test/"),
    ("--allow public --deny neighbour.example.test", f"{API}/",
     "--connect-to ::203.0.113.10: https://neighbour.example.test/"),
    ("--allow public", "http://203.0.113.10/", "http://10.77.0.5/"),
    ("--allow public", "http://[2001:db8::10]/", "http://[::ffff:10.77.0.5]/"),
    ("--allow 10.0.0.0/8", "http://10.77.0.5/", "http://203.0.113.10/"),
    ("--allow 203.0.113.0/24 --protect 203.0.113.192/26", "http://203.0.113.10/", "http://203.0.113.200/"),
    ("--allow public --protect 203.0.113.200", "http://203.0.113.10/", "http://[::ffff:203.0.113.200]/"),
    ("--allow-private *.example.test --protect 203.0.113.200", f"{API}/", "http://guarded.example.test/"),
    ("--allow 2001:db8::/32 --allow 203.0.113.10 --protect 2001:db8::10",
     "http://203.0.113.10/", "http://[2001:db8::10]/"),
])
def test_a_rule_opens_what_it_names_and_no_more(user, world, flags, allowed, denied):
    result = user.sh(flags.split(), f"curl -sg {allowed}allowed; curl -sgm20 {denied}denied; echo $?")
    assert world.urls() == ["/allowed"]
    assert "hushbox: blocked" in result.stderr
    assert result.stdout.split()[-1] != "28", "a refusal is no timeout"


def test_the_hosts_own_services_are_closed_to_every_wide_rule(user, world):
    listener = socket.create_server(("0.0.0.0", 0))
    port = listener.getsockname()[1]
    world.serve(lambda peer: peer.recv(999) and peer.send(b"HTTP/1.0 200 OK\r\n\r\nhost\n"), tls=False,
                listener=world.cleanup.enter_context(listener))
    hosts = "localhost loop.example.test 198.51.100.2 host.hushbox.internal"
    script = f"for host in {hosts}; do curl -s $host:{port}; done"
    assert user.sh(["--allow", "public:*", "--allow", "*.example.test:*"], script).stdout == ""
    assert user.sh(["--allow", f"host:{port}"], script).stdout == "host\n" * 2


def test_the_guests_own_ports_are_its_own(user):
    assert user.python([], """
        import socket
        server = socket.create_server(("0.0.0.0", 80))
        for host in "localhost", socket.gethostname(), "192.0.0.2":
            socket.create_connection((host, 80)).send(b"mine")
            print(server.accept()[0].recv(4).decode())""").stdout == "mine\n" * 3


def test_raw_tcp_passes_whole_with_a_half_close(user):
    assert user.python(["--allow", "other.example.test:7000"], """
        import os, socket, threading
        data, client = os.urandom(20 << 20), socket.create_connection(("other.example.test", 7000))
        threading.Thread(target=lambda: (client.sendall(data), client.shutdown(socket.SHUT_WR))).start()
        print(client.makefile("rb").read() == data)""").stdout == "True\n"


def test_clients_need_no_proxy_settings(user):
    assert user.sh(BROKERED, f"env | grep -i _proxy=; curl -sS {BEARER} {API}/").stdout == "ok\n"


@pytest.mark.parametrize("flags, target, decision, why", [
    ("--allow 10.0.0.0/8", "10.1.2.3:5432", "allow", "10.0.0.0/8"),
    ("--allow 10.0.0.0/8", "10.42.0.1:443", "deny", "10.42.0.0/16"),
    ("--allow 10.0.0.0/8 --protect 10.9.0.0/16 --protect-replace", "10.43.0.1:443", "allow", ""),
    ("--allow 0.0.0.0/0 --protect 10.9.0.0/16 --protect-replace", "169.254.169.254:80", "deny", "169.254.0.0/16"),
    ("--allow-private a.test", "a.test:80 --resolves-to 169.254.169.254", "deny", "169.254.0.0/16"),
    ("--allow a.test", "a.test:443 --resolves-to 192.168.0.1", "deny", "--allow-private a.test"),
    ("--allow public", "198.51.100.2:443", "deny", "private"),
    ("--secret UNSET@a.test", "a.test:443", "allow", "secret"),
    ("", "a.test:22", "deny", "--allow a.test:22"),
])
def test_policy_check_decides_and_sends_nothing(user, world, flags, target, decision, why):
    arguments = ["policy", "check", *flags.split(), *target.split()]
    first, second = user.hushbox(*arguments, status=int(decision == "deny")).stdout.splitlines()
    assert first == decision and why in second
    assert json.loads(user.hushbox(*arguments, "--json").stdout) == {"decision": first, "reason": second}
    assert world.seen("dns", "connect") == []


def test_policy_show_lists_each_carve_out_once(user):
    flags = ["--allow", "10.0.0.0/8", "--allow", "a.test", "--protect", "::ffff:10.42.0.0/112"]
    network, name = json.loads(user.hushbox("policy", "show", "--json", *flags, status=0).stdout)["allow"]
    assert (network["cidr"], sorted(network["except"])) == ("10.0.0.0/8", ["10.42.0.0/16", "10.43.0.0/16"])
    assert name["host"] == "a.test"
    assert "10.42.0.0/16" in user.hushbox("policy", "show", *flags, status=0).stdout
