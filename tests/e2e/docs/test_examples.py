"""The scripts of examples/, with real clients and servers."""

import contextlib
import json
import secrets
import shutil
import socket
import struct
import tempfile
from pathlib import Path

import pytest
from boxes import Box, names
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from images import DEBIAN_TOOLS, needs_debian_tools
from lab import API, LAB, OWN, OWN_NAME, PATIENCE, PREFIX, SOURCE, TESTER, Caller, wait_until
from scan import host_leaks
from websites import git_backend, make_repository, serve_site

pytestmark = [pytest.mark.slow, needs_debian_tools]
GITHUB_API = "https://other.example.test"


@pytest.fixture(scope="module")
def owner():
    """One user for all the tests, since the import takes longer than any of them."""
    with contextlib.ExitStack() as cleanup:
        caller = Caller(TESTER, Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir=LAB))), cleanup)
        shutil.copytree(SOURCE / "examples", caller.home / "examples")
        caller.env |= {"PATH": f"{PREFIX}/bin:/usr/bin:/bin", "IMAGE": "tools", "APT_HOSTS": OWN_NAME,
                       "MODEL_HOST": "api.example.test", "GIT_HOST": OWN_NAME, "API_HOST": "other.example.test",
                       "DOWNLOAD_HOST": "api.example.test"}
        caller.hushbox("image", "import", DEBIAN_TOOLS, "tools", status=0)
        yield caller


@pytest.fixture
def user(owner, cleanup):
    owner.cleanup = cleanup
    owner.host("rm -rf project; mkdir project", cwd=owner.home)
    return owner


def example(user, name, *arguments, status=0, **env):
    return user.execute([user.home / "examples" / name, *arguments], status=status, env=env)


def test_a_package_that_cannot_be_installed_leaves_nothing(user):
    before = names(user, "snapshot", "ls")
    result = example(user, "prepare", "git", "missing", status=100)
    assert result.stdout == "" and "Unable to locate package missing" in result.stderr
    assert names(user, "snapshot", "ls") == before and names(user, "ls") == []


def test_an_agent_works_on_one_repository_and_its_changes_wait_for_apply(user, world):
    token = "ghp_" + secrets.token_hex(18)
    for name in ("app", "app-private"):
        make_repository(user, f"acme/{name}.git")
    # The token is good for both repositories, so only hushbox keeps the agent from the second.
    paths = serve_site(world, git_backend(user), token)
    user.host(f"""git ls-remote https://me:$TOKEN@{OWN_NAME}/acme/app-private.git
                  git clone -q ~/acme/app.git .; git remote set-url origin {OWN}/acme/app.git""", env={"TOKEN": token})
    paths.clear()
    box = Box(user, name="agent", create=False)
    result = example(user, "agent", "acme/app", "sh", "-ec", f"""
        github() {{ curl -so /dev/null -w '%{{http_code}} ' -H "Authorization: Bearer $GITHUB_TOKEN" "$@"; }}
        curl -fsS -H "Authorization: Bearer $OPENAI_API_KEY" {API}/v1/responses >>README
        git commit -qam second; git push -q origin HEAD:fix; git fetch -q
        github {GITHUB_API}/repos/acme/app; github -d '{{}}' {GITHUB_API}/repos/acme/app/pulls
        github {GITHUB_API}/repos/acme/app-private; github --path-as-is {GITHUB_API}/repos/acme/app/../app-private
        github {GITHUB_API}/user; github -X DELETE {GITHUB_API}/repos/acme/app
        git ls-remote https://me:$GITHUB_TOKEN@{OWN_NAME}/acme/app-private.git || echo refused
        env >~/seen""", OPENAI_API_KEY=user.key, GITHUB_TOKEN=token)

    assert "200 200 403 403 403 403 refused\n" in result.stdout and "error: 403" in result.stderr
    assert world.urls(user.key) == ["/v1/responses"]
    assert world.urls(token) == ["/repos/acme/app", "/repos/acme/app/pulls"] == world.urls()[1:]
    assert {path.split("/")[2] for path in paths} == {"app.git"}
    assert user.host("git -C ~/acme/app.git log --format=%s fix").stdout == "second\nfirst\n"
    assert host_leaks(user, token) == host_leaks(user, user.key) == []

    assert " hello\n+ok\n" in result.stdout and user.read("README") == "hello\n"
    box.do("apply")
    assert user.read("README") == "hello\nok\n"
    assert user.host("git status --short; git log --format=%s").stdout == "second\nfirst\n"


def test_a_ci_job_keeps_its_cache_and_hands_out_its_artefacts(user, world):
    user.write("Makefile", f"""dist/app: /cache/library
\t! curl -fs -d source {API}/upload && ! curl -fs {GITHUB_API}/
\tmkdir dist && cp $< $@
/cache/library:
\tcurl -fsS -o $@ {API}/library
""")
    for results in ("first", "second"):
        example(user, "ci", "make", RESULTS=results)
        assert user.read(f"{results}/artefacts/app") == "ok\n"
        assert json.loads(user.read(f"{results}/status.json")) == {"exit_code": 0, "reason": "exited"}
        assert {line["host"] for line in user.audit(f"{results}/audit.jsonl") if line["decision"] == "deny"} == {
            "api.example.test", "other.example.test"}
    assert world.urls() == ["/library"]
    assert not (user.workspace / "dist").exists() and names(user, "ls") == []


@pytest.mark.parametrize("script, status, ending", [
    ("exit 3", 3, {"exit_code": 3, "reason": "exited"}),
    ("sleep 60", 124, {"exit_code": 124, "reason": "timeout"}),
    ("true", 1, {"exit_code": 0, "reason": "exited"}),
], ids=["failed", "too-slow", "no-artefacts"])
def test_a_ci_job_fails(user, script, status, ending):
    example(user, "ci", "sh", "-c", script, status=status, TIMEOUT="2s")
    assert json.loads(user.read("results/status.json")) == ending and names(user, "ls") == []


def wait_for_greeting(box, port, greeting):
    def greets():
        assert box.facts()["state"] == "running", box.do("logs").stdout
        with contextlib.suppress(ConnectionError), socket.create_connection(("127.0.0.1", port), PATIENCE) as peer:
            return peer.recv(len(greeting)) == greeting

    wait_until(greets)


def assert_not_kept(box, *values):
    """Not by the running sandbox, nor by a snapshot of it."""
    box.do("snapshot create", box.name)
    assert [leak for value in values for leak in host_leaks(box.caller, value)] == []


def test_ssh_lets_in_one_key(user):
    user.host("for name in host mine wrong; do ssh-keygen -q -t ed25519 -N '' -f $name; done")
    user.write("known_hosts", "[127.0.0.1]:2222 " + user.read("host.pub"))
    keys = {"SSH_HOST_KEY": user.read("host").rstrip(), "TEAM_KEYS": user.read("mine.pub")}
    private, public = keys["SSH_HOST_KEY"].splitlines()[4], keys["TEAM_KEYS"].split()[1]
    assert host_leaks(user, private) == [str(user.workspace / "host")]
    user.host("rm host mine.pub")
    box = Box(user, name="ssh-login", create=False)
    example(user, "ssh-login", "--secret-from", "SSH_AUTHORIZED_KEYS=env:TEAM_KEYS", **keys)

    def ssh(key, *arguments, status=0):
        return user.execute(["ssh", "-F", "none", "-o", "BatchMode=yes", "-o", "UserKnownHostsFile=known_hosts",
                             "-i", key, "-p", "2222", "root@127.0.0.1", *arguments], status=status)

    wait_for_greeting(box, 2222, b"SSH-2.0")
    assert ssh("mine", "id -un; echo kept >note").stdout == "root\n" and box.out("cat /root/note") == "kept\n"
    assert ssh("mine", "-tt", "tty").stdout.startswith("/dev/pts/")
    assert "Permission denied (publickey)" in ssh("wrong", "true", status=255).stderr
    assert_not_kept(box, private, public)

    box.restart(env=keys)
    wait_for_greeting(box, 2222, b"SSH-2.0")
    assert ssh("mine", "cat note").stdout == "kept\n"


def vnc_frame(port, password):
    """The size and the pixels of the screen, by RFC 6143, or None if the password is refused."""
    with socket.create_connection(("127.0.0.1", port), PATIENCE) as peer, peer.makefile("rb") as stream:
        def read(layout):
            return struct.unpack(f">{layout}", stream.read(struct.calcsize(f">{layout}")))

        assert stream.read(12) == b"RFB 003.008\n"
        peer.sendall(b"RFB 003.008\n")
        assert stream.read(*read("B")) == b"\2", "VNC authentication must be the only way in"
        peer.sendall(b"\2")
        key = bytes(int(f"{byte:08b}"[::-1], 2) for byte in password.encode())
        peer.sendall(Cipher(algorithms.TripleDES(key * 3), modes.ECB()).encryptor().update(stream.read(16)))
        if read("I") != (0,):
            return None

        peer.sendall(b"\1")
        width, height, bits, name_length = read("HHB15xI")
        stream.read(name_length)
        peer.sendall(struct.pack(">BB4H", 3, 0, 0, 0, width, height))
        pixels = b""
        for _ in range(*read("2xH")):
            columns, rows, encoding = read("4xHHi")
            assert encoding == 0
            pixels += stream.read(columns * rows * bits // 8)
        assert len(pixels) == width * height * bits // 8
        return (width, height), pixels


def test_vnc_shows_the_desktop_for_one_password(user):
    password = secrets.token_urlsafe(6)
    box = Box(user, name="desktop", create=False)

    def assert_shows_a_terminal():
        wait_for_greeting(box, 5901, b"RFB")
        assert vnc_frame(5901, password)[0] == (1280, 800)
        wait_until(lambda: vnc_frame(5901, password)[1].count(b"\xff\xff\xff") > 100000)

    example(user, "desktop", VNC_PASSWORD=password)
    assert_shows_a_terminal()
    assert vnc_frame(5901, "mistaken") is None
    assert_not_kept(box, password)
    encoded = box.sh("cat /dev/shm/passwd", input=b"").stdout
    assert len(encoded) == 8 and encoded not in [path.read_bytes() for path in user.home.rglob("passwd")
                                                 if path.is_file()]

    old, password = password, secrets.token_urlsafe(6)
    box.restart(env={"VNC_PASSWORD": password})
    assert_shows_a_terminal()
    assert vnc_frame(5901, old) is None
