"""A company network: tinyproxy with a login, perhaps a private CA, and no outside DNS for the gateway."""

import base64
import json
import socket
import subprocess

import pytest
from lab import API, BEARER, BROKERED, HAS_ROOT, LAB, OWN, OWN_ADDRESS, OWN_BROKERED, OWN_NAME, helper_of, next_line
from scan import memory_holds
from websites import files, serve_site

PASSWORD = "pr0xy-Passw0rd.made_up"
AT = f"{OWN_ADDRESS}:3128"
URL = f"http://staff:{PASSWORD}@{AT}"
THROUGH = ["--upstream-proxy", URL]
STATUS = "curl -s -o /dev/null -w '%{http_code} '"


pytestmark = [pytest.mark.slow, pytest.mark.sanitized]  # test-quick does not install tinyproxy


@pytest.fixture
def proxy(user, world):
    """Starts it. Returns a function that lists the requests it has had, as METHOD TARGET."""
    log = user.home / "proxy.log"
    settings = user.write(user.home / "proxy.conf", f"Port 3128\nListen {OWN_ADDRESS}\nBasicAuth staff {PASSWORD}\n"
                                                    f'LogLevel Connect\nLogFile "{log}"\n')
    # A resolver of its own, which the gateway's losing one leaves alone.
    resolver = user.write(user.home / "resolv.conf", (LAB / "resolv.conf").read_text())
    world.spawn(["sh", "-c", f"mount --bind {resolver} /etc/resolv.conf && exec tinyproxy -d -c {settings}"], 3128,
                stdout=subprocess.DEVNULL)
    return lambda: [" ".join(line.split()[-3:-1]) for line in log.read_text().splitlines() if "Request (file" in line]


def rewrite(cleanup, name, text):
    cleanup.callback((LAB / name).write_text, (LAB / name).read_text())
    (LAB / name).write_text(text)


@pytest.fixture(params=["answers", "refuses", "is silent"])
def dns(request, proxy, cleanup):
    if request.param != "answers":
        rewrite(cleanup, "resolv.conf", "nameserver 127.0.0.1\n")
    if request.param == "is silent":
        cleanup.enter_context(socket.socket(type=socket.SOCK_DGRAM)).bind(("127.0.0.1", 53))


def test_https_and_plain_http_go_through_it(user, world, proxy, dns):
    result = user.sh([*BROKERED, *THROUGH, "--allow", "other.example.test"],
                     f"curl -sS {BEARER} {API}/swapped https://other.example.test/relayed; "
                     "curl -sS 'http://other.example.test/plain?[1-2]'", status=0)
    assert result.stdout == "ok\n" * 4
    assert proxy() == ["CONNECT api.example.test:443", "CONNECT other.example.test:443",
                       "GET http://other.example.test/plain?1", "GET http://other.example.test/plain?2"]
    assert world.urls(user.key) == ["/swapped"]
    assert world.urls("proxy-authorization") == []


def test_rules_still_apply(user, world, proxy, dns):
    flags = [*THROUGH, "--allow", "GET api.example.test/open/*", "--allow", "*.cdn.example.test",
             "--deny", "eu.cdn.example.test"]
    result = user.sh(flags, f"""{STATUS} {API}/open/a; {STATUS} {API}/shut; {STATUS} -d x http://api.example.test/open/b
        {STATUS} https://other.example.test/; {STATUS} http://eu.cdn.example.test/; {STATUS} {API}:7000/
        {STATUS} -H 'Host: other.example.test' http://api.example.test/open/c
        {STATUS} --connect-to ::api.example.test: https://other.example.test/
        {STATUS} -x {AT} http://other.example.test/""")
    assert result.stdout.split() == ["200", "403", "403", "000", "000", "000", "403", "000", "000"]
    assert world.urls() == ["/open/a"]
    assert set(proxy()) == {"CONNECT api.example.test:443"}


def test_an_address_rule_does_not_open_a_name_at_the_proxy(user, proxy):
    user.sh([*THROUGH, "--allow", "203.0.113.20"], """curl -s -H 'Host: api.example.test' http://203.0.113.20/
                                                      curl -s --connect-to ::203.0.113.20: https://api.example.test/""")
    assert proxy() == ["GET http://203.0.113.20/", "CONNECT 203.0.113.20:443"]


def test_a_name_that_is_known_to_be_private_is_refused(user, proxy):
    script = "curl -sS https://intranet.example.test/"
    assert "--allow-private intranet.example.test" in user.sh([*THROUGH, "--allow", "public"], script).stderr
    assert proxy() == []
    user.sh([*THROUGH, "--allow-private", "intranet.example.test"], script, status=0)
    assert proxy() == ["CONNECT intranet.example.test:443"]


BOTH = ["CONNECT api.example.test:443", "GET http://api.example.test/"]


@pytest.mark.parametrize("env, flags, proxied", [
    ({"HTTPS_PROXY": URL, "HTTP_PROXY": URL}, [], BOTH),
    ({"https_proxy": URL + "/", "http_proxy": URL.removeprefix("http://")}, [], BOTH),
    ({"HTTPS_PROXY": URL.replace("-", "%2d").replace(OWN_ADDRESS, OWN_NAME)}, [], BOTH[:1]),
    ({"HTTP_PROXY": URL}, [], BOTH[1:]),
    ({"HTTPS_PROXY": f"http://{OWN_ADDRESS}:1"}, THROUGH, BOTH),
    ({"HTTPS_PROXY": URL, "HTTP_PROXY": URL}, ["--upstream-proxy", "none"], []),
    ({"NO_PROXY": "localhost, .example.test"}, THROUGH, []),
    ({"no_proxy": "api.example.test:80"}, THROUGH, BOTH[:1]),
    ({"NO_PROXY": "203.0.113.0/24"}, THROUGH, []),
    ({"NO_PROXY": "*"}, THROUGH, []),
    ({"NO_PROXY": "pi.example.test"}, THROUGH, BOTH),
])
def test_the_callers_variables_are_the_default(user, proxy, env, flags, proxied):
    result = user.sh([*flags, "--allow", "api.example.test"], f"curl -sS {API}/ http://api.example.test/", env=env)
    assert (result.stdout, proxy()) == ("ok\nok\n", proxied)


def test_a_name_that_goes_around_it_on_one_port_goes_through_it_on_another(user, proxy, cleanup):
    rewrite(cleanup, "resolv.conf", "nameserver 127.0.0.1\n")
    result = user.sh([*THROUGH, "--allow", "api.example.test"], f"curl -sS {API}/ http://api.example.test/",
                     env={"NO_PROXY": "api.example.test:80"})
    assert (result.stdout, proxy()) == ("ok\n", BOTH[:1])


def test_the_hosts_own_ports_go_around_it(user, world, proxy):
    listener = world.cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    serve_site(world, files({"/": b"ok\n"}), listener=listener, tls=False)
    port = listener.getsockname()[1]
    result = user.sh([*THROUGH, "--allow", f"host:{port}"], f"curl -sS localhost:{port} host.hushbox.internal:{port}")
    assert (result.stdout, proxy()) == ("ok\nok\n", [])


def test_a_server_that_speaks_first_is_tunnelled_to(user, world, proxy, cleanup):
    rewrite(cleanup, "resolv.conf", "nameserver 127.0.0.1\n")
    world.serve(lambda peer: peer.sendall(b"220 hello\r\n"), port=25, tls=False)
    result = user.python([*THROUGH, "--allow", f"{OWN_NAME}:25"],
                         f"import smtplib; print(smtplib.SMTP().connect('{OWN_NAME}'))")
    assert (result.stdout, proxy()) == ("(220, b'hello')\n", [f"CONNECT {OWN_NAME}:25"])


@pytest.mark.parametrize("flags", [OWN_BROKERED, ["-e", "KEY", "--allow", OWN_NAME]], ids=["terminated", "relayed"])
@pytest.mark.parametrize("client", [
    f"curl -fsS {BEARER} {OWN}/",
    "node -e 'fetch(\"%s/\", {headers: {authorization: process.env.KEY}}).then(r => r.text()).then(console.log)'" % OWN,
], ids=["curl", "node"])
def test_a_private_ca_is_trusted_once_it_is_named(user, world, proxy, flags, client):
    paths = serve_site(world, files({"/": b"ok"}), user.key, certificate="company")
    assert user.sh([*THROUGH, *flags], client).returncode and paths == []
    assert user.sh([*THROUGH, *flags, "--upstream-ca", LAB / "company-ca.pem"], client).stdout.strip() == "ok"


@pytest.mark.parametrize("url, login, cure", [
    (f"{API}/", "", "put its login in"),
    (f"{API}/", "staff:wr0ng-one@", "check the login"),
    ("http://api.example.test/", "", "login"),
])
def test_a_missing_or_wrong_login_is_named(user, world, proxy, url, login, cure):
    result = user.sh(["--upstream-proxy", f"http://{login}{AT}", "--allow", "api.example.test"], f"curl -fs {url}")
    assert result.returncode and world.urls() == []
    assert "company proxy" in result.stderr and cure in result.stderr and "wr0ng" not in result.stderr


def test_plain_http_with_a_wrong_login_gets_the_proxys_own_refusal(user, world, proxy):
    result = user.sh(["--upstream-proxy", f"http://staff:wr0ng-one@{AT}", "--allow", "api.example.test"],
                     f"{STATUS} http://api.example.test/")
    assert result.stdout.strip() in ("401", "407") and world.urls() == []


def test_a_proxy_that_is_down_is_named_and_not_gone_around(user, world):
    result = user.sh([*THROUGH, *BROKERED], f"curl -s {API}/")
    assert "the company proxy cannot be reached: Connection refused" in result.stderr
    assert world.seen("connect") == [] and PASSWORD not in result.stderr


def test_the_guest_never_sees_the_login(user, proxy):
    forms = [PASSWORD, base64.b64encode(f"staff:{PASSWORD}".encode()).decode()]
    flags, env = ["--allow", "api.example.test", "--audit", "audit.jsonl"], {"HTTPS_PROXY": URL, "http_proxy": URL}
    search = "cat /proc/*/environ /proc/*/cmdline audit.jsonl; grep -rh '' /run /tmp \"$HOME\""
    assert PASSWORD in user.sh(["-e", "COPY"], search, env={"COPY": PASSWORD}).stdout
    result = user.sh(flags, f"curl -sv {API}/echo http://api.example.test/echo; {search}", env=env)
    result.stdout += user.hushbox("run", "--dry-run", *flags, "true", env=env, status=0).stdout
    assert len(proxy()) == 2 and not any(form in result.stdout + result.stderr for form in forms)


@pytest.mark.skipif(not HAS_ROOT, reason="only root can read that memory")
def test_the_login_is_not_in_the_agents_memory(user, proxy):
    process = user.start(["--allow", "api.example.test"], f"curl -s {API}/; read line", env={"HTTPS_PROXY": URL})
    assert next_line(process.stdout) == "ok\n"
    assert memory_holds(helper_of(process, "gateway"), PASSWORD)
    assert not memory_holds(helper_of(process, "agent"), PASSWORD)


def test_a_page_that_quotes_the_login_is_scrubbed(user, world):
    quoted = []

    def answer(request):
        quoted.append(request.headers["Proxy-Authorization"])
        request.reply(503, json.dumps(quoted).encode())

    serve_site(world, answer, port=3128, tls=False)
    [shown] = json.loads(user.sh([*THROUGH, "--allow", "api.example.test"], "curl -s http://api.example.test/").stdout)
    assert PASSWORD.encode() in base64.b64decode(quoted[0].split()[1])
    assert shown.startswith("Basic ") and PASSWORD.encode() not in base64.b64decode(shown.split()[1])


def test_public_opens_no_intranet_name_that_only_the_proxy_knows(user, world, proxy, cleanup):
    rewrite(cleanup, "resolv.conf", "nameserver 127.0.0.1\n")
    script = "for name in intranet.example.test wiki dev nas.home.arpa www.example.org; do curl -s http://$name/; done"
    result = user.sh([*THROUGH, "--allow", "public"], script)
    assert proxy() == ["GET http://www.example.org/"] and not world.seen("http")
    assert "no public suffix; to allow it, add --allow intranet.example.test" in result.stderr
    cured = user.sh([*THROUGH, "--allow", "public,intranet.example.test"], "curl -s http://intranet.example.test/")
    assert cured.stdout == "ok\n"
