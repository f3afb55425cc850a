"""Promise 1: a brokered secret never enters the sandbox, and goes only to its targets, over verified TLS."""

import base64

import pytest
from lab import API, BEARER, BROKERED, HAS_ROOT, IS_SANITIZED, LAB, OWN, OWN_BROKERED, helper_of, next_line
from scan import memory_holds

VERSIONS = ["--http1.1", "--http2"]


@pytest.mark.parametrize("version", VERSIONS)
def test_the_target_gets_the_value_and_the_guest_a_placeholder(anyone, world, version):
    result = anyone.sh(BROKERED, f'echo "$KEY"; curl -sS {version} {BEARER} {API}/', status=0)
    placeholder, answer = result.stdout.split()
    assert (answer, result.stderr) == ("ok", "")
    assert placeholder != anyone.key and len(placeholder) == len(anyone.key)
    assert world.seen("http")[0]["headers"]["authorization"] == f"Bearer {anyone.key}"


def test_no_process_but_the_gateway_keeps_the_value(user, world):
    process = user.start(BROKERED, f"curl -sS {BEARER} {API}/echo >/dev/null; echo done; read line")
    assert next_line(process.stdout) == "done\n"
    assert memory_holds(helper_of(process, "gateway"), user.key)
    assert not memory_holds(helper_of(process, "keeper"), user.key)
    # The agent's user namespace has no root, so its memory belongs to the host's.
    assert not HAS_ROOT or not memory_holds(helper_of(process, "agent"), user.key)
    # A sanitizer keeps a copy of the environment that its program started with.
    assert IS_SANITIZED or not memory_holds(process.pid, user.key)


def test_the_guest_finds_it_in_no_file_or_process(user):
    search = "cat /proc/*/environ /proc/*/cmdline; grep -rh '' /run /tmp \"$HOME\""
    assert user.key in user.sh(["--mount-secret", "KEY"], search).stdout
    assert user.key not in user.sh(BROKERED, search).stdout


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("request_", [
    "https://other.example.test/",
    "https://neighbour.example.test/",
    "http://api.example.test/",
    "http://api.example.test:443/",
    "-k https://203.0.113.10/",
    "-k -H 'Host: api.example.test' https://203.0.113.10/",
    "-H 'Host: api.example.test' https://neighbour.example.test/",
    f"-H 'Host: neighbour.example.test' {API}/",
    f"-H 'Host: api.example.test:8443' {API}/",
    f"-H 'Host: api.example.test.evil.test' {API}/",
    f"-k --connect-to ::other.example.test: {API}/",
    f"--request-target https://neighbour.example.test/ {API}/",
    "-k https://api.elsewhere.test/",
])
def test_nothing_else_gets_the_value(user, world, version, request_):
    flags = [*BROKERED, "--secret", "KEY@api.elsewhere.test", "--allow", "public"]
    user.sh(flags, f"curl -s {version} {BEARER} {API}/control; curl -sm5 {version} {BEARER} {request_}")
    assert world.urls(user.key) == ["/control"]


def test_a_redirect_does_not_take_it_along(user, world):
    user.sh([*BROKERED, "--allow", "other.example.test"], f"curl -sS --location-trusted {BEARER} {API}/redirect")
    assert world.urls() == ["/redirect", "/redirected"]
    assert world.urls(user.key) == ["/redirect"]


def test_a_server_that_is_not_verified_gets_nothing(user, world):
    received = []
    world.serve(lambda peer: received.append(peer.recv(65536)), certificate="company")
    result = user.sh(OWN_BROKERED, f"curl -sk {BEARER} {OWN}/")
    assert "not trusted" in result.stderr and "--upstream-ca" in result.stderr
    assert received == []
    user.sh([*OWN_BROKERED, "--upstream-ca", LAB / "company-ca.pem"], f"curl -s {BEARER} {OWN}/")
    assert user.key.encode() in received[0]


def test_each_secret_goes_to_its_own_targets(user, world):
    other = "ghp_" + "7c" * 18
    both = '-H "X-Api-Key: $KEY" -H "X-Token: $OTHER"'
    user.sh([*BROKERED, "--secret", "OTHER@other.example.test", "--secret", "OTHER@*.cdn.example.test"],
            f"curl -s {both} {API}/api https://other.example.test/other https://eu.cdn.example.test/cdn",
            env={"OTHER": other})
    assert (world.urls(user.key), world.urls(other)) == (["/api"], ["/other", "/cdn"])


@pytest.mark.parametrize("header, is_swapped", [
    ("Authorization", True), ("x-api-key", True), ("PRIVATE-TOKEN", True), ("X-Client-Secret", True), ("Cookie", True),
    ("User-Agent", False), ("Referer", False), ("Sec-WebSocket-Key", False),
])
def test_only_credential_headers_are_swapped(user, world, header, is_swapped):
    user.sh(BROKERED, f'curl -sS -H "{header}: a=$KEY; b=$KEY" {API}/', status=0)
    sent = world.seen("http")[0]["headers"][header.lower()]
    assert sent.count(user.key) == (2 if is_swapped else 0)


@pytest.mark.parametrize("login", ["user:{}", "{}:", "{}:x-oauth-basic"])
def test_basic_credentials_are_swapped(user, world, login):
    user.sh(BROKERED, f'curl -sS -u "{login.format("$KEY")}" {API}/', status=0)
    sent = world.seen("http")[0]["headers"]["authorization"].removeprefix("Basic ")
    assert base64.b64decode(sent).decode() == login.format(user.key)


def test_every_request_of_a_kept_connection_is_swapped_and_judged(user, world):
    user.sh(BROKERED, f"""curl -s --http1.1 {BEARER} {API}/[1-3] \
                          --next --http1.1 {BEARER} -H 'Host: neighbour.example.test' {API}/4""")
    assert world.urls() == world.urls(user.key) == ["/1", "/2", "/3"]
    assert len(world.seen("connect")) == 1


def test_each_sandbox_has_a_ca_of_its_own_that_the_host_does_not_trust(user, world):
    first, second = (user.sh(BROKERED, 'cat "$NODE_EXTRA_CA_CERTS"').stdout for _ in range(2))
    assert "BEGIN CERTIFICATE" in first and "PRIVATE" not in first and first != second
    user.write("first.pem", first)
    user.sh(BROKERED, f'curl -s --capath /nonexistent --cacert "$NODE_EXTRA_CA_CERTS" {API}/', status=0)
    user.sh(BROKERED, f"curl -s --capath /nonexistent --cacert first.pem {API}/", status=60)


def test_the_trust_files_are_never_read_before_they_are_whole(anyone):
    reader = 'grep -c "END CERTIFICATE" "$NODE_EXTRA_CA_CERTS"'
    assert {anyone.sh(BROKERED, reader).stdout for _ in range(30)} == {"1\n"}
