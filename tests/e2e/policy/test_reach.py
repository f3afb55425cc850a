"""What a guest can reach besides public HTTPS, and how it learns that it cannot."""

import json
import socket
import subprocess
import threading

import pytest
from lab import API, BEARER, BROKERED, HUSHBOX, LAB, OWN, OWN_BROKERED, OWN_NAME
from websites import files, serve_site

# A refusal raises an error, and a silence raises another.
UDP = """
import socket
def ask(host, port):
    family, kind, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as peer:
        peer.settimeout(20)
        peer.connect(address)
        peer.send(b"echoed")
        try:
            return peer.recv(99).decode()
        except ConnectionRefusedError:
            return "refused"
"""

DNS = r"""
import socket, struct
def query(name, kind=1):
    labels = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
    return struct.pack(">6H", 7, 0x100, 1, 0, 0, 0) + labels + struct.pack(">BHH", 0, kind, 1)
def describe(reply):
    return f"code {reply[3] & 15} {socket.inet_ntoa(reply[-4:]) if reply[7] else 'empty'}"
"""


def host_listener(cleanup, address="127.0.0.1"):
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    listener = cleanup.enter_context(socket.create_server((address, 0), family=family))
    return listener, listener.getsockname()[1]


@pytest.mark.parametrize("flags", [["--allow", "intranet.example.test"], ["--allow", "public"],
                                   ["--secret", "KEY@intranet.example.test"]])
def test_a_private_address_needs_the_flag_that_the_refusal_names(user, world, flags):
    script = f"curl -s {BEARER} https://intranet.example.test/"
    refused = user.sh(flags, script)
    assert "10.77.0.5 is a private address" in refused.stderr and world.seen("connect") == []
    assert refused.stderr.endswith("add --allow-private intranet.example.test\n")
    assert user.sh([*flags, *refused.stderr.split()[-2:]], script).stdout == "ok\n"
    assert world.urls(user.key) == (["/"] if "--secret" in flags else [])


def test_allow_private_opens_one_name_and_no_protected_range(user, world):
    flags = ["--allow-private", "intranet.example.test,guarded.example.test", "--protect", "203.0.113.200"]
    result = user.sh(flags, "curl -s http://intranet.example.test/name 10.77.0.5/address guarded.example.test/guarded")
    assert world.urls() == ["/name"]
    assert "protected range 203.0.113.200/32" in result.stderr


@pytest.mark.parametrize("address", ["127.0.0.1", "::1"])
@pytest.mark.parametrize("name", ["localhost", "127.0.0.1", "[::1]", "host.hushbox.internal"])
def test_a_port_of_the_host_is_reached_only_when_named(user, world, cleanup, address, name):
    listener, port = host_listener(cleanup, address)
    paths = serve_site(world, files({"/": b"ok"}), listener=listener, tls=False)
    refused = user.sh(["--allow", f"host:{port - 1}", "--allow", "public:*"], f"curl -s http://{name}:{port}/")
    assert refused.returncode and paths == []
    assert name != "host.hushbox.internal" or f"--allow host:{port}" in refused.stderr
    assert user.sh(["--allow", f"host:{port}"], f"curl -sS http://{name}:{port}/").stdout == "ok"


@pytest.mark.parametrize("name", ["localhost", "127.0.0.1", "host.hushbox.internal"])
def test_a_secret_goes_to_a_port_of_the_host(user, world, cleanup, name):
    listener, port = host_listener(cleanup)
    serve_site(world, files({"/": b"ok"}), user.key, listener=listener)
    result = user.sh(["--secret", f"KEY@host:{port}"], f"curl -sS {BEARER} https://{name}:{port}/")
    assert (result.stdout, result.stderr) == ("ok", "")


def test_a_secret_does_not_go_to_the_host_in_plain_http(user, world, cleanup):
    listener, port = host_listener(cleanup)
    tokens = []
    serve_site(world, lambda request: (tokens.append(request.token), request.reply(200)), listener=listener, tls=False)
    result = user.sh(["--secret", f"KEY@host:{port}"], f'printf "$KEY"; curl -sS {BEARER} http://localhost:{port}/')
    assert tokens == [result.stdout] != [user.key]
    assert "only over HTTPS" in result.stderr


@pytest.mark.parametrize("rule, host", [
    ("api.example.test:7000", "api.example.test"),
    ("six.example.test:7000", "six.example.test"),
    ("203.0.113.0/24:7000", "203.0.113.10"),
    ("[2001:db8::10]:7000", "2001:db8::10"),
])
def test_udp_needs_a_rule_of_its_own(user, world, rule, host):
    source = UDP + f"print(ask('{host}', 7000), ask('{host}', 443))"
    refused = user.python(["--allow", rule], source)
    assert refused.stdout == "refused refused\n" and world.seen("udp") == []
    assert "blocked udp:" in refused.stderr and "add --allow" in refused.stderr
    assert user.python(["--allow", f"udp:{rule}"], source).stdout == "echoed refused\n"


def test_one_udp_socket_talks_to_several_servers(user):
    result = user.python(["--allow", "udp:203.0.113.0/24:7000"], """
        import socket
        peer = socket.socket(type=socket.SOCK_DGRAM)
        peer.settimeout(20)
        for host, size in ("203.0.113.10", 0), ("203.0.113.20", 1200), ("203.0.113.10", 60000):
            peer.sendto(bytes(size), (host, 7000))
            reply, sender = peer.recvfrom(65536)
            print(len(reply) == size, sender == (host, 7000))
    """)
    assert result.stdout.split() == ["True"] * 6


def test_udp_sockets_that_are_done_with_make_room_for_more(user):
    result = user.python(["--allow", "udp:203.0.113.10:7000"], UDP + """
steady = socket.socket(type=socket.SOCK_DGRAM)
steady.settimeout(20)
steady.connect(("203.0.113.10", 7000))
print({(ask("203.0.113.10", 7000), steady.send(b"x"), steady.recv(9)) for _ in range(1200)})""")
    assert result.stdout == "{('echoed', 1, b'x')}\n"


@pytest.mark.parametrize("name", ["localhost", "127.0.0.1", "host.hushbox.internal"])
def test_udp_reaches_a_port_of_the_host(user, cleanup, name):
    server = cleanup.enter_context(socket.socket(type=socket.SOCK_DGRAM))
    server.bind(("127.0.0.1", 0))
    server.settimeout(30)
    port = server.getsockname()[1]
    threading.Thread(target=lambda: server.sendto(*server.recvfrom(99)), daemon=True).start()
    source = UDP + f"print(ask('{name}', {port}))"
    assert user.python(["--allow", f"host:{port}"], source).stdout == "refused\n"
    assert user.python(["--allow", f"udp:host:{port}"], source).stdout == "echoed\n"


def test_a_closed_udp_port_looks_closed(user):
    result = user.python(["--allow", f"udp:{OWN_NAME}:7000"], UDP + f"print(ask('{OWN_NAME}', 7000))")
    assert result.stdout == "refused\n" and "blocked" not in result.stderr


@pytest.mark.parametrize("flags, outcome", [
    (["--allow", "api.example.test"], "echoed"),
    (BROKERED, "refused"),
    (["--deny", "POST api.example.test/*", "--allow", "api.example.test"], "refused"),
])
def test_quic_to_a_terminated_host_is_refused(user, world, flags, outcome):
    result = user.python([*flags, "--allow", "udp:public:443"], UDP + "print(ask('api.example.test', 443))")
    assert result.stdout.strip() == outcome
    assert len(world.seen("udp")) == (outcome == "echoed")


@pytest.mark.parametrize("host, option, address", [
    ("six.example.test", "", "2001:db8::10"),
    ("dual.example.test", "-6", "2001:db8::10"),
    ("dual.example.test", "-4", "203.0.113.10"),
    ("half.example.test", "", "203.0.113.10"),
    ("lame.example.test", "-6", "203.0.113.10"),
])
@pytest.mark.parametrize("is_terminated", [False, True], ids=["relayed", "terminated"])
def test_a_name_is_reached_at_an_address_that_works(user, world, host, option, address, is_terminated):
    flags = ["--secret", f"KEY@{host}"] if is_terminated else ["--allow", host]
    result = user.sh(flags, f"curl -sS {option} {BEARER} https://{host}/")
    assert (result.stdout, result.stderr) == ("ok\n", "")
    assert world.seen("connect")[0]["address"] == address
    assert len(world.urls(user.key)) == is_terminated


@pytest.fixture
def many_addresses(cleanup):
    """A name in the hosts file with seven addresses, of which only the fourth has a server."""
    hosts = LAB / "hosts"
    cleanup.callback(hosts.write_text, hosts.read_text())
    lines = [f"203.0.113.{last} pool.example.test\n" for last in (91, 92, 93, 10, 94, 95, 96)]
    hosts.write_text(hosts.read_text() + "".join(lines))


def test_every_address_that_the_guest_was_given_is_tried(user, many_addresses):
    result = user.sh(["--allow", "pool.example.test"], """getent hosts pool.example.test >/dev/null
        curl -sS -m 15 --connect-to ::203.0.113.91: https://pool.example.test/""")
    assert result.stdout == "ok\n"


def test_a_denied_address_is_not_fallen_back_on(user, world):
    assert user.sh(["--allow", "half.example.test", "--deny", "203.0.113.10"], "curl -s half.example.test").returncode
    assert world.seen("connect") == []
    user.sh(["--allow", "half.example.test"], "curl -s half.example.test", status=0)


def test_an_ipv6_address_rule_opens_that_network_alone(user, world):
    user.sh(["--allow", "[2001:db8::/120]:80"], "curl -s 'http://[2001:db8::10]/six' http://203.0.113.10/four")
    user.sh(["--allow", "[2001:db8::100/120]:80"], "curl -s 'http://[2001:db8::10]/outside'")
    assert world.urls() == ["/six"]


def test_a_host_without_ipv6_gives_the_guest_no_ipv6_address_to_try(user, cleanup):
    source = "import socket; print(*sorted({found[4][0] for found in socket.getaddrinfo('dual.example.test', 80)}))"
    assert user.python(["--allow", "public"], source).stdout == "2001:db8::10 203.0.113.10\n"
    subprocess.run("ip -6 route del default".split(), check=True)
    cleanup.callback(subprocess.run, "ip -6 route add default via 2001:db8:1::1".split(), check=True)
    assert user.python(["--allow", "public"], source).stdout == "203.0.113.10\n"
    result = user.sh(["--allow", "public"], "curl -s six.example.test; curl -s 'http://[2001:db8::10]/'")
    assert "no route to it" in result.stderr and "Network is unreachable" in result.stderr


@pytest.mark.parametrize("flags, url, message", [
    (["--allow", OWN_NAME], OWN, f"{OWN_NAME}:443 is allowed, but cannot be reached: Connection refused"),
    (OWN_BROKERED, OWN, f"{OWN_NAME}:443 is allowed, but cannot be reached: Connection refused"),
    (["--allow", OWN_NAME], OWN_NAME, f"{OWN_NAME}:80 is allowed, but cannot be reached: Connection refused"),
    (["--allow", "host:9"], "localhost:9", "host:9 is allowed, but cannot be reached: Connection refused"),
    (["--allow", "public"], "none.example.test", "none.example.test is allowed, but there is no such name"),
    (BROKERED, OWN, f"blocked {OWN_NAME}: no rule allows it; to allow it, add --allow {OWN_NAME}"),
])
def test_a_server_that_is_down_is_told_from_a_refusal(user, flags, url, message):
    result = user.sh(flags, f"curl -s {url} {url}")
    assert result.returncode and result.stderr == f"hushbox: {message}\n"


def test_a_closed_port_of_a_host_without_ipv6_is_reported_as_closed(user, cleanup):
    subprocess.run("ip addr del ::1/128 dev lo".split(), check=True)
    cleanup.callback(subprocess.run, "ip addr add ::1/128 dev lo".split(), check=True)
    subprocess.run("ip route add unreachable ::1/128".split(), check=True)
    cleanup.callback(subprocess.run, "ip route del unreachable ::1/128".split(), check=True)
    assert "Connection refused" in user.sh(["--allow", "host:9"], "curl -s localhost:9").stderr


def greet(peer):
    peer.sendall(b"220 hello\r\n")
    peer.sendall(b"250 " + peer.recv(99))


@pytest.mark.parametrize("flags", [["--allow", f"{OWN_NAME}:25"], ["--allow", "public:*", *BROKERED]])
def test_a_server_may_speak_first(user, world, flags):
    world.serve(greet, port=25, tls=False)
    result = user.python(flags, f"import smtplib; mail = smtplib.SMTP('{OWN_NAME}', timeout=20); print(mail.noop())")
    assert result.stdout == "(250, b'noop')\n"


def test_dns_over_tcp_answers_queries_in_a_row_and_in_pieces(user, world):
    result = user.python(["--allow", "api.example.test"], DNS + """
peer = socket.create_connection(("127.0.0.1", 53), 20)
peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
queries = [query(name + ".example.test") for name in ("api", "other", "API")]
for byte in b"".join(struct.pack(">H", len(each)) + each for each in queries):
    peer.send(bytes([byte]))
replies = peer.makefile("rb")
for _ in queries:
    print(describe(replies.read(*struct.unpack(">H", replies.read(2)))))""")
    assert result.stdout.splitlines() == ["code 0 203.0.113.10", "code 3 empty", "code 0 203.0.113.10"]
    assert {entry["name"] for entry in world.seen("dns")} == {"api.example.test"}


def test_the_c_library_resolves_over_tcp(user):
    result = user.sh(["--allow", "api.example.test", "-e", "RES_OPTIONS=use-vc"], f"curl -sS {API}/")
    assert result.stdout == "ok\n"


WITHOUT_NFTABLES = """
import errno, os, seccomp, socket, sys
NETLINK_NETFILTER = 12
rules = seccomp.SyscallFilter(seccomp.ALLOW)
rules.add_rule(seccomp.ERRNO(errno.EPROTONOSUPPORT), "socket", seccomp.Arg(0, seccomp.EQ, socket.AF_NETLINK),
               seccomp.Arg(2, seccomp.EQ, NETLINK_NETFILTER))
rules.load()
os.execv(sys.argv[1], sys.argv[1:])
"""


def without_nftables(user, flags, script, **options):
    command = ["python3", "-c", WITHOUT_NFTABLES, HUSHBOX, "run", *flags, "--", "sh", "-c", script]
    result = user.execute(command, **options)
    assert "nftables" in result.stderr
    return result


@pytest.mark.parametrize("client", [
    f"curl -sS --http1.1 {BEARER} {API}/echo",
    f"curl -sS --http2 {BEARER} {API}/echo",
    f"""python3 -c 'import os, urllib.request as u
request = u.Request("{API}/echo", headers=dict(Authorization="Bearer " + os.environ["KEY"]))
print(u.urlopen(request).read().decode())'""",
], ids=["http1", "http2", "urllib"])
def test_without_nftables_the_gateway_is_a_proxy_and_says_so(user, world, client):
    result = without_nftables(user, BROKERED, client, status=0)
    assert "HTTPS_PROXY" in result.stderr and len(result.stderr.splitlines()) == 1
    assert world.urls(user.key) == ["/echo"]
    assert json.loads(result.stdout)["url"] == "/echo" and user.key not in result.stdout


def test_without_nftables_each_kind_of_rule_still_opens(user):
    urls = ["http://api.example.test/", "http://other.example.test/", "https://half.example.test/",
            "https://six.example.test/", "https://203.0.113.20/", "'http://[2001:db8::10]/'"]
    result = without_nftables(user, ["--allow", "*.example.test,203.0.113.20,2001:db8::10"],
                              f"curl -fsS {' '.join(urls)}")
    assert result.stdout == "ok\n" * len(urls), result.stderr


@pytest.mark.parametrize("name", ["localhost", "host.hushbox.internal"])
def test_without_nftables_a_port_of_the_host_gets_its_own_requests_alone(user, world, cleanup, name):
    listener, port = host_listener(cleanup)
    paths = serve_site(world, files({"/": b"ok\n"}), listener=listener, tls=False)
    without_nftables(user, ["--allow", f"api.example.test,host:{port}"], f"curl -s {name}:{port} api.example.test/next")
    assert (paths, world.urls()) == (["/"], ["/next"])


@pytest.mark.parametrize("request_, status, message", [
    ("https://other.example.test/", 403, "add --allow other.example.test\n"),
    ("http://other.example.test/", 403, "add --allow other.example.test\n"),
    ("https://other.example.test:7000/", 403, "add --allow other.example.test:7000\n"),
    (f"{API}:7000/", 403, "add --allow api.example.test:7000\n"),
    ("http://203.0.113.20/", 403, "add --allow 203.0.113.20:80\n"),
    ("https://intranet.example.test/", 403, "add --allow-private intranet.example.test\n"),
    ("-H 'Host: other.example.test' --request-target http://other.example.test/ http://api.example.test/", 403, ""),
    ("https://none.example.test/", 502, "there is no such name"),
    (f"--noproxy '*' {API}/", 0, ""),
])
def test_without_nftables_refusals_hold(user, world, request_, status, message):
    flags = ["--allow", "api.example.test,intranet.example.test,none.example.test"]
    result = without_nftables(user, flags, f"""curl -so /dev/null {API}/control
        curl -so /dev/null -w '%{{http_code}} %{{http_connect}}' {request_}""")
    assert max(map(int, result.stdout.split())) == status and message in result.stderr
    assert world.urls() == ["/control"]


def test_without_nftables_a_request_for_https_is_never_sent_in_the_clear(user, world):
    """Some clients hand a proxy the https:// URL, and leave the TLS to it."""
    script = "curl -s --request-target %s://api.example.test/%s http://api.example.test/"
    result = without_nftables(user, ["--allow", "api.example.test"],
                              f"{script % ('http', 'control')}; {script % ('HTTPS', 'private')}")
    assert world.urls() == ["/control"] and "CONNECT" in result.stderr


def test_without_nftables_a_udp_rule_is_refused(user):
    result = without_nftables(user, ["--allow", "udp:api.example.test:7000"], "echo ran", status=125)
    assert result.stdout == "" and "nft_redir" in result.stderr
