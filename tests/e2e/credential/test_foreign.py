"""--on-foreign, and secrets that cannot be brokered. tests/unit/credential/foreign.c has the rows of each rule."""

import json
import secrets

import pytest
from backends import BACKENDS
from boxes import Box
from lab import API, BEARER, BROKERED, OWN, OWN_BROKERED, OWN_NAME, helper_of, next_line
from scan import memory_holds

THEIRS = "sk-someone-elses-0123456789"


def send(path, value, header="Authorization"):
    return f'curl -sS -H "{header}: {value}" {API}{path}; '


def serve(world, answer):
    """answer(path) gives a response's status and fields, and its body."""
    def handle(peer):
        if not (head := peer.recv(65536).decode()):
            return
        start, body = answer(head.split(" ")[1])
        peer.sendall(f"HTTP/1.1 {start}\r\nConnection: close\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())

    world.serve(handle)


@pytest.mark.sanitized
@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_a_key_of_the_guests_own_is_refused_and_audited(user, world, version):
    flags = ["--secret", "KEY@GET api.example.test/v1/*", "--allow", "api.example.test,other.example.test"]
    tries = {f"{API}/v1/beside": f"{BEARER} -H 'X-Api-Key: {THEIRS}'", f"{API}/v1/user": f"-u {THEIRS}:$KEY",
             f"{API}/outside": f"--oauth2-bearer {THEIRS}", "http://api.example.test/plain": f"-u eve:{THEIRS}",
             f"{API}/v1/ours": f"{BEARER} -b id={THEIRS} -H 'X-CSRF-Token: {THEIRS}'",
             "https://other.example.test/other": f"--oauth2-bearer {THEIRS}"}
    script = "; ".join(f"curl -s {version} {options} {url}" for url, options in tries.items())
    result = user.sh([*flags, "--audit", "../audit.jsonl"], script)
    assert world.urls() == ["/v1/ours", "/other"]
    assert "x-api-key header" in result.stdout.lower() and "--on-foreign pass" in result.stderr
    assert len([line for line in user.audit("../audit.jsonl") if "did not give" in line.get("reason", "")]) == 4
    assert THEIRS not in result.stdout + result.stderr + user.read("../audit.jsonl")
    user.sh([*flags, "--on-foreign", "pass"], script)
    assert len(world.urls()) == 2 + len(tries)


def test_a_key_in_a_trailer_is_dropped(user, world):
    received = []

    def handle(peer):
        text = b""
        while not text.endswith(b"X-Sum: 1\r\n\r\n"):
            text += peer.recv(65536)
        received.append(text.decode())
        peer.sendall(b"HTTP/1.1 204 None\r\n\r\n")

    world.serve(handle)
    for action in ("pass", "block"):
        user.python([*OWN_BROKERED, "--on-foreign", action], rf"""
            import http.client
            client = http.client.HTTPSConnection("{OWN_NAME}")
            client.request("POST", "/", headers={{"Transfer-Encoding": "chunked"}})
            client.send(b"0\r\nAuthorization: {THEIRS}\r\nX-Sum: 1\r\n\r\n")
            client.getresponse()""")
    assert [THEIRS in text for text in received] == [True, False]


def test_what_the_user_gave_passes_and_the_gateway_does_not_hold_it(user, world):
    env = {name: secrets.token_hex(16) for name in ("PASSED", "MOUNTED", "UNSENT")}
    user.write(".env", "BUILD=a1b2c3d4e5f6a7b8c9d0\nDB_PASSWORD=made-up-0123456789\n")
    flags = [*BROKERED, "-e", "PASSED", "-e", "UNSENT", "--mount-secret", "MOUNTED", "--env-file", ".env"]
    script = send("/1", "Bearer $PASSED") + send("/2", "$(cat $MOUNTED_FILE)") + send("/3", "$BUILD") + \
        send("/4", "$DB_PASSWORD") + send("/not", "0$PASSED")
    process = user.start(flags, f"({script}) >/dev/null; echo done; read line", env=env)
    assert next_line(process.stdout) == "done\n" and world.urls() == ["/1", "/2", "/3", "/4"]
    gateway = helper_of(process, "gateway")
    assert memory_holds(gateway, user.key) and not memory_holds(gateway, env["UNSENT"])


@pytest.mark.slow
def test_a_named_sandbox_follows_its_execs_and_updates(user, world):
    box = Box(user, "--allow", "api.example.test", "-e", "EARLY=made-up-early-value")
    env = {"LATE": secrets.token_hex(16), "MOUNTED": secrets.token_hex(16)}
    box.sh(send("/no-target", THEIRS))
    box.do("update", *BROKERED, "--mount-secret", "MOUNTED", env=env)
    box.sh(send("/late", "$LATE") + send("/not", "withheld"), "-e", "LATE", "-e", "KEY=withheld", env=env)
    box.sh(send("/early", "$EARLY") + send("/mounted", "$(cat $MOUNTED_FILE)"))
    box.do("update", "--on-foreign", "pass")
    box.do("stop")
    box.do("start", env=env)
    box.sh(send("/passed", THEIRS))
    box.do("update", "--on-foreign", "block")
    box.sh(send("/not", THEIRS))
    assert world.urls() == ["/no-target", "/late", "/early", "/mounted", "/passed"]

    refusal = user.hushbox("update", box.name, "--secret", "KEY@api.example.test:3306", status=125).stderr
    assert "MySQL" in refusal and "--mount-secret KEY" in refusal


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_mounted_file_counts_however_it_was_saved(user, world, encoding):
    token = secrets.token_hex(16)
    path = user.write("../token", f"{token}\r\n\r\n".encode(encoding))
    user.sh([*BROKERED, "--mount-secret", "M", "--secret-from", f"M=file:{path}"],
            send("/mounted", token) + send("/not", THEIRS))
    assert world.urls() == ["/mounted"]


@pytest.mark.slow
@pytest.mark.parametrize("backend", [name for name in BACKENDS if name != "jail"])
def test_on_each_other_backend(user, world, backend):
    script = send("/ours", "$KEY") + send("/given", "$GIVEN") + send("/not", THEIRS)
    BACKENDS[backend](user).sh([*BROKERED, "-e", "GIVEN=made-up-given-value"], script)
    assert world.urls() == ["/ours", "/given"]


def test_what_the_target_issued_passes(user, world):
    token, used = secrets.token_hex(16), []

    def answer(path):
        used.append(path)
        return "200 OK\r\nContent-Type: application/json", json.dumps({"token": token})

    serve(world, answer)
    user.sh(OWN_BROKERED, f"""curl -s --oauth2-bearer {token} {OWN}/before
        curl -s --oauth2-bearer "$(curl -s {OWN}/anonymous | jq -r .token)" {OWN}/after""")
    assert used == ["/anonymous", "/after"]


def test_only_a_trusted_config_lets_keys_pass(user, world):
    user.write("rules.yaml", "on-foreign: pass\n")
    assert "hushbox trust" in user.hushbox("run", *BROKERED, "--config", "rules.yaml", "true", status=125).stderr
    assert "on-foreign" in user.hushbox("trust", "rules.yaml", status=0).stdout
    user.sh([*BROKERED, "--config", "rules.yaml"], send("/theirs", THEIRS))
    assert world.urls() == ["/theirs"]
    for action, said in (("pass", "pass"), ("block", "are refused")):
        assert f"own credentials {said}" in user.hushbox("run", *BROKERED, "--on-foreign", action, "--dry-run").stdout


def test_a_url_with_a_password_is_refused_with_a_cure_that_works(user, world):
    env = {"INDEX": f"https://ci:{user.key}@api.example.test/"}
    refusal = user.hushbox("run", "--secret", "INDEX@api.example.test", "true", env=env, status=125).stderr
    assert "-e 'INDEX=https://USER:{{TOKEN}}@HOST/'" in refusal and user.key not in refusal
    user.sh([*BROKERED, "-e", "INDEX=https://ci:{{KEY}}@api.example.test/"], 'curl -fsS "$INDEX"', status=0)
    assert world.seen("http")[0]["headers"]["authorization"].startswith("Basic Y2k6c2st")


@pytest.mark.parametrize("action", ["block", "pass"])
def test_digest_is_explained(user, world, action):
    serve(world, lambda path: ('401 No\r\nWWW-Authenticate: Digest realm="lab", nonce="a1", qop="auth"', ""))
    said = user.sh([*OWN_BROKERED, "--on-foreign", action], f'curl -s --digest -u "ann:$KEY" {OWN}/').stderr
    assert "it uses Digest" in said and "--mount-secret KEY" in said


@pytest.mark.slow
@pytest.mark.parametrize("target, port, tls, greeting", [
    (":7000", 7000, False, b""), (":7000", 7000, False, b"220 mail\r\n"), ("", 6379, False, b""),
    (":7000", 7000, True, b""), (":7000", 7000, True, b"220 mail\r\n"),
])
def test_another_protocol_is_explained(user, world, target, port, tls, greeting):
    world.serve(lambda peer: (peer.sendall(greeting), peer.recv(100)), port=port, tls=tls)
    said = user.python(["--secret", f"KEY@{OWN_NAME}{target}", "--allow", f"{OWN_NAME}:{port}"], f"""
        import contextlib, os, socket, ssl
        peer = socket.create_connection(("{OWN_NAME}", {port}), 30)
        if {tls}:
            peer = ssl.create_default_context().wrap_socket(peer, server_hostname="{OWN_NAME}")
        with contextlib.suppress(ConnectionError, ssl.SSLError):
            if {greeting}:
                peer.recv(100)
            peer.sendall(f"AUTH {{os.environ['KEY']}}\\r\\n".encode())
            peer.recv(100)""").stderr
    assert f"{OWN_NAME}:{port} is neither HTTPS nor Postgres, so KEY is not swapped" in said
