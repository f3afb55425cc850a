"""--ssh-agent and --sign-commits, with OpenSSH's client, server and agent."""

import contextlib
import json
import os
import re
import shutil
import socket
import threading
from pathlib import Path

import pytest
from backends import BACKENDS, output
from boxes import Box
from images import rewrite
from lab import LAB, OWN_ADDRESS, OWN_NAME, PATIENCE, TESTER, World, helper_of, next_line, wait_until
from scan import memory_holds
from test_reach import without_nftables

KEYS = LAB / "agent-filter"
PORT, OTHER_PORT = 2301, 2302
HOST_KEYS = {"ed25519": "ed25519", "p256": "ecdsa -b 256", "p384": "ecdsa -b 384", "p521": "ecdsa -b 521",
             "rsa": "rsa -b 2048"}
SERVER = f"{OWN_NAME}:{PORT}"
KNOWN_AS = f"[{OWN_NAME}]:{PORT}"
LOGIN = ["--ssh-agent", f"tester@{SERVER}"]
SSH = "ssh -no BatchMode=yes"
TO_OTHER = f"{SSH} -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -p {OTHER_PORT} tester@{OWN_NAME}"
COMMIT = "git commit -q --allow-empty -m work"


def public(name):
    return " ".join((KEYS / f"{name}.pub").read_text().split()[:2])


def fingerprint(name):
    return output("ssh-keygen", "-lf", KEYS / f"{name}.pub").split()[1]


@pytest.fixture(scope="module", autouse=True)
def servers():
    """Two servers that take both of the caller's keys, for any user. The first has each type of host key."""
    KEYS.mkdir()
    for name, kind in (HOST_KEYS | dict(other="ed25519", ca="ecdsa", first="ed25519", second="rsa -b 2048")).items():
        output("ssh-keygen", "-qN", "", "-t", *kind.split(), "-f", KEYS / name)
    output("ssh-keygen", "-qs", KEYS / "ca", "-hI", "host", "-n", OWN_NAME, "-V", "-1h:+1d", KEYS / "ed25519.pub")
    (KEYS / "authorized").write_text(f"{public('first')}\n{public('second')}\n")
    os.makedirs("/run/sshd", exist_ok=True)
    with contextlib.ExitStack() as stack:
        stack.callback(shutil.rmtree, KEYS)
        for port, names in ((PORT, HOST_KEYS), (OTHER_PORT, ["other"])):
            settings = [f"ListenAddress={OWN_ADDRESS}:{port}", f"AuthorizedKeysFile={KEYS}/authorized", "PidFile=none",
                        "StrictModes=no", "KexAlgorithms=curve25519-sha256", "PasswordAuthentication=no",
                        "Subsystem=sftp internal-sftp", *(f"HostKey={KEYS / name}" for name in names),
                        *[f"HostCertificate={KEYS}/ed25519-cert.pub"] * (port == PORT)]
            World(stack).spawn(["/usr/sbin/sshd", "-Df", "/dev/null", *(f"-o{each}" for each in settings)], port)
        yield


def start_agent(user, name, *keys):
    path = user.home / name
    agent = user.spawn(["ssh-agent", "-Da", path])
    wait_until(path.exists)
    user.env["SSH_AUTH_SOCK"] = str(path)
    for key in keys:
        user.host("ssh-add -q -", input=(KEYS / key).read_text())
    return agent


def know(user, *lines):
    user.write("../.ssh/known_hosts", "".join(f"{line}\n" for line in lines))


@pytest.fixture
def caller(user):
    """Has two keys in an agent and in no file, and knows both servers."""
    # ssh finds its files by the account, and not by $HOME.
    rewrite(user.cleanup, "passwd", re.sub(rf"(?m)^(\w+:x:{TESTER}:\d+:[^:]*):[^:]*", rf"\1:{user.home}",
                                           (LAB / "passwd").read_text()))
    user.agent = start_agent(user, "agent", "first", "second")
    know(user, f"{KNOWN_AS} {public('ed25519')}", f"[{OWN_NAME}]:{OTHER_PORT} {public('other')}")
    user.host("git config --global user.name Dev; git config --global user.email dev@example.test")
    return user


def signatures(caller):
    return [line for line in caller.audit("../audit.jsonl") if line["event"] == "sign"]


def audited(caller):
    return ["--audit", caller.home / "audit.jsonl"]


def refusal(caller, *flags, **options):
    result = caller.hushbox("run", *flags, "--", "echo", "ran", status=125, **options)
    assert not result.stdout
    return result.stderr


def signer_of(caller, command):
    """The fingerprint of the key, as the host's git verifies it."""
    caller.write("../signers", "".join(f"dev@example.test {public(name)}\n" for name in ("first", "second")))
    return re.search(r"Good .*(SHA256:\S+)",
                     caller.host(f"git -c gpg.ssh.allowedSignersFile=~/signers {command}").stderr)[1]


@pytest.mark.sanitized
def test_the_agent_logs_in_to_its_server_as_its_user_alone(caller):
    script = f"{SSH} {OWN_NAME} -p {PORT} whoami; {TO_OTHER} echo other; {SSH} -p {PORT} root@{OWN_NAME} whoami; true"
    assert caller.host(script).stdout == "tester\nother\nroot\n"
    result = caller.sh([*LOGIN, "--allow", f"{OWN_NAME}:{OTHER_PORT}", *audited(caller)], script)
    assert result.stdout == "tester\n"
    assert f"the host key {fingerprint('other')} is not that of a server of --ssh-agent" in result.stderr
    assert "names the user tester" in result.stderr
    first, *others = signatures(caller)
    assert first | dict(time="") == dict(time="", event="sign", host=OWN_NAME, port=PORT, decision="allow", rule=None,
                                         user="tester", key=fingerprint("first"), secrets=["SSH_AGENT"])
    assert [(line["decision"], line["user"]) for line in others] == [("deny", "tester")] * 2 + [("deny", "root")] * 2


@pytest.mark.sanitized
def test_commits_and_tags_are_signed_and_nothing_else(caller):
    caller.host(f"git init -q; echo {public('first')} >first.pub; echo {public('second')} >second.pub; echo text >file")
    sign = "ssh-keygen -Y sign -f {}.pub -n {} <file >/dev/null 2>&1 && echo {}"
    others = "; ".join([sign.format("first", "file", "namespace"), sign.format("second", "git", "key"),
                        f"{TO_OTHER} echo login", "true"])
    assert caller.host(others).stdout == "namespace\nkey\nlogin\n"
    result = caller.sh(["--sign-commits", "--allow", f"{OWN_NAME}:{OTHER_PORT}", *audited(caller)],
                       f"{COMMIT}; git tag -m one v1; git verify-commit HEAD && ssh-add -L; {others}; ssh-add -D")
    assert [line.split()[:2] for line in result.stdout.splitlines()] == [public("first").split()]
    assert "the namespace 'file'" in result.stderr and "add --ssh-agent" in result.stderr
    assert signer_of(caller, "verify-commit HEAD") == signer_of(caller, "verify-tag v1") == fingerprint("first")
    assert [line["secrets"] for line in signatures(caller) if line["decision"] == "allow"] == [["SIGN_COMMITS"]] * 2
    assert len(caller.host("ssh-add -l").stdout.splitlines()) == 2

    result = caller.sh(LOGIN, sign.format("first", "git", "signed"))
    assert not result.stdout and "add --sign-commits" in result.stderr


@pytest.mark.slow
@pytest.mark.sanitized
def test_each_type_of_host_key_is_verified_by_its_hashed_name(caller):
    know(caller, *(f"{KNOWN_AS} {public(name)}" for name in HOST_KEYS))
    caller.host("ssh-keygen -H")
    assert OWN_NAME not in caller.read("../.ssh/known_hosts")
    algorithms = ["ssh-ed25519", *(f"ecdsa-sha2-nistp{bits}" for bits in (256, 384, 521)), "rsa-sha2-256",
                  "rsa-sha2-512", "ssh-ed25519-cert-v01@openssh.com"]
    result = caller.sh(LOGIN, "; ".join(f"{SSH} -o HostKeyAlgorithms={each} {OWN_NAME} echo {each}"
                                        for each in algorithms))
    assert result.stdout.split() == algorithms, result.stderr


@pytest.mark.slow
def test_a_host_certificate_counts_for_its_principal_until_it_is_revoked(caller):
    authority = f"@cert-authority *.example.test,{OWN_ADDRESS} {public('ca')}"
    careless = f"{SSH} -F /dev/null -o StrictHostKeyChecking=no -o HostKeyAlgorithms=ssh-ed25519-cert-v01@openssh.com"
    know(caller, authority)
    assert caller.sh(LOGIN, f"{SSH} {OWN_NAME} echo in").stdout == "in\n"
    result = caller.sh(["--ssh-agent", f"{OWN_ADDRESS}:{PORT}"], f"{careless} -p {PORT} {OWN_ADDRESS} echo in")
    assert not result.stdout and "certificate does not name" in result.stderr
    know(caller, authority, f"@revoked * {public('ed25519')}")
    result = caller.sh(LOGIN, f"{careless} -p {PORT} {OWN_NAME} echo in")
    assert not result.stdout and "known_hosts revokes" in result.stderr


@pytest.mark.slow
def test_revoked_host_keys_and_default_identities_hold(caller):
    caller.write("../.ssh/config", "RevokedHostKeys ~/.ssh/revoked\nIdentitiesOnly yes\n")
    caller.write("../.ssh/id_rsa.pub", public("second"))
    assert "full path of one file" in refusal(caller, *LOGIN)
    caller.write("../.ssh/revoked", f"# lost\r\n\r\n{public('other')}\r\n")
    assert caller.sh([*LOGIN, *audited(caller)], f"{SSH} {OWN_NAME} echo in").stdout == "in\n"
    assert [line["key"] for line in signatures(caller)] == [fingerprint("second")]
    caller.write("../.ssh/revoked", public("ed25519"))
    assert "revokes that server's host key" in refusal(caller, *LOGIN)
    caller.host("cd ~/.ssh; mv revoked lost.pub; ssh-keygen -qkf revoked lost.pub")
    assert "not a KRL" in refusal(caller, *LOGIN)


@pytest.mark.slow
def test_an_alias_works_with_its_user_and_key_in_every_client(caller):
    caller.write("../.ssh/second.pub", public("second"))
    caller.write("../.ssh/hosts", f"work-key {public('p256')}\n")
    caller.write("../.ssh/config", "Include more/*\n")
    caller.write("../.ssh/more/work", f"""Host Work\n HostName {OWN_NAME}\n Port {PORT}\n HostKeyAlias work-key
        IdentityFile ~/.ssh/second\n IdentitiesOnly yes\n UserKnownHostsFile %d/.ssh/hosts\n""")
    caller.host(f"git init -q ~/far; cd ~/far; {COMMIT}; echo copied >~/file")
    result = caller.sh(["--ssh-agent", "Work", *audited(caller)], f"""{SSH} Work whoami; /usr/bin/{SSH} Work echo path
        git clone -q Work:far && git -C far log --format=%s; scp -q Work:file . && cat file
        ssh-add -L | head -n1 >/tmp/first.pub
        {SSH} -F /dev/null -o StrictHostKeyChecking=no -o HostKeyAlgorithms=ecdsa-sha2-nistp256 -o IdentitiesOnly=yes \
            -i /tmp/first.pub -p {PORT} {OWN_NAME} echo first""")
    assert result.stdout == "tester\npath\nwork\ncopied\n", result.stderr
    assert "IdentitiesOnly for Work" in result.stderr
    assert {line["key"] for line in signatures(caller) if line["decision"] == "allow"} == {fingerprint("second")}


@pytest.mark.slow
def test_a_jump_host_and_a_constrained_key_work_and_a_forwarded_agent_does_not(caller):
    start_agent(caller, "constrained")
    caller.write("../key", (KEYS / "first").read_text(), 0o600)
    know(caller, f"near {public('p256')}", f"far {public('other')}")
    caller.host("ssh-add -qh near -h far -h 'near>far' ~/key")
    caller.write("../.ssh/config", f"""HostName {OWN_ADDRESS}\nUpdateHostKeys no
        Host near\n Port {PORT}\n HostKeyAlias near
        Host far\n Port {OTHER_PORT}\n HostKeyAlias far\n ProxyJump near\n""")
    script = f"{SSH} far echo jumped; {SSH} -A near {SSH} -o ProxyJump=none far echo forwarded; true"
    assert caller.host(script).stdout == "jumped\nforwarded\n"
    result = caller.sh(["--ssh-agent", "near", "--ssh-agent", "far"], script)
    assert result.stdout == "jumped\n" and "forwarded agent" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("scope, setting", [
    ("--global", "'~/.ssh/second.pub'"), ("--local", "~/.ssh/second"), ("--global", '"key::$(cat ~/.ssh/second.pub)"'),
], ids=["path", "private-path-in-the-repository", "literal"])
def test_the_callers_signing_key_signs(caller, scope, setting):
    caller.write("../.ssh/second", (KEYS / "second").read_text(), 0o600)
    if scope == "--global":
        caller.write("../.ssh/second.pub", public("second") + " comment\n")
    caller.host(f"git init -q; git config {scope} gpg.format ssh; git config {scope} user.signingkey {setting}")
    caller.sh(["--sign-commits"], COMMIT, status=0)
    assert signer_of(caller, "verify-commit HEAD") == fingerprint("second")


@pytest.mark.slow
def test_a_plain_tag_is_as_on_the_host(caller):
    caller.host(f"git init -q; {COMMIT}")
    script = "git tag light; git cat-file -t light; git tag -sm one v1"
    assert caller.sh(["--sign-commits"], script).stdout == "commit\n"
    caller.host("git config --global tag.gpgSign true")
    caller.sh(["--sign-commits"], "git tag -am two v2", status=0)
    assert signer_of(caller, "verify-tag v1") == signer_of(caller, "verify-tag v2") == fingerprint("first")


@pytest.mark.slow
def test_what_cannot_work_is_refused_at_the_start(caller):
    plan = caller.hushbox("run", "--dry-run", "--sign-commits", *LOGIN, status=0, env=dict(SSH_AUTH_SOCK="")).stdout
    assert "SSH_AGENT" in plan and "SIGN_COMMITS" in plan and f"allow {OWN_NAME}, tcp {PORT}" in plan
    assert "is not set" in refusal(caller, *LOGIN, env=dict(SSH_AUTH_SOCK=""))
    assert "ssh-add -l" in refusal(caller, "--sign-commits", env=dict(SSH_AUTH_SOCK=f"{caller.home}/none"))
    assert "a guest can write" in refusal(caller, *LOGIN, env=dict(SSH_AUTH_SOCK=f"{caller.workspace}/agent"))
    assert f"connect once with 'ssh -p 22 {OWN_NAME}'" in refusal(caller, "--ssh-agent", OWN_NAME)
    assert "hunter2" not in refusal(caller, "--ssh-agent", f"me:hunter2@{SERVER}")

    caller.write("known", caller.read("../.ssh/known_hosts"))
    caller.write("config", "")
    for line in (f"UserKnownHostsFile {caller.workspace}/known", f"Include {caller.workspace}/config"):
        caller.write("../.ssh/config", line)
        assert "proves nothing" in refusal(caller, *LOGIN)
    caller.write("../.ssh/config", "Include config")
    assert "remove the loop" in refusal(caller, *LOGIN)

    caller.host("git config --global user.signingkey 3AA5C34371567BD2")
    assert "signs with GPG" in refusal(caller, "--sign-commits")
    caller.host(f"git config --global user.signingkey 'key::{public('other')}'")
    assert "lacks the key" in refusal(caller, "--sign-commits")
    start_agent(caller, "empty")
    assert "has no keys" in refusal(caller, "--sign-commits")


@pytest.mark.slow
def test_the_private_key_is_nowhere_and_what_the_guest_has_opens_nothing(caller):
    config = caller.write("../hushbox.yaml", json.dumps({"ssh-agent": [LOGIN[1]], "sign-commits": True}))
    process = caller.start(["--config", config, "--trust-config"], f"""{SSH} {OWN_NAME} echo in; ssh-add -L >keys.pub
        tar -cf given.tar /run/hushbox ~/.ssh 2>/dev/null; env >variables; test -e {caller.env["SSH_AUTH_SOCK"]}
        echo $?; read _""")
    assert (next_line(process.stdout), next_line(process.stdout)) == ("in\n", "1\n")
    private = (KEYS / "first").read_text().splitlines()[4]
    held = (caller.workspace / "given.tar").read_bytes().decode("latin-1") + caller.read("variables")
    assert public("first") in held and private not in held and caller.env["SSH_AUTH_SOCK"] not in held
    assert not any(memory_holds(helper_of(process, name), private) for name in ("keeper", "gateway"))
    result = caller.host(f"chmod 600 keys.pub; {SSH} -i keys.pub -p {PORT} {OWN_NAME} true", status=255,
                         env=dict(SSH_AUTH_SOCK=""))
    assert "Permission denied" in result.stderr


@pytest.mark.slow
@pytest.mark.sanitized
def test_updates_give_renew_and_revoke_and_a_start_keeps(caller):
    caller.host("git init -q")
    box = Box(caller, "--workspace", ".", "--allow", SERVER)
    assert box.out("echo $SSH_AUTH_SOCK") == "\n"
    box.do("update", *LOGIN, "--sign-commits")
    assert box.out(f"{COMMIT}; {SSH} {OWN_NAME} echo in") == "in\n"
    assert signer_of(caller, "verify-commit HEAD") == fingerprint("first")

    caller.agent.kill()
    caller.agent.wait()
    assert "reach your SSH agent" in box.sh(COMMIT, status=128).stderr
    start_agent(caller, "new", "second")
    box.do("update", *LOGIN, "--sign-commits")
    box.sh(COMMIT)
    assert signer_of(caller, "verify-commit HEAD") == fingerprint("second")
    box.restart()

    session = box.spawn(f"ssh {OWN_NAME} 'echo in; read _'; echo $?; read _; {SSH} {OWN_NAME} true; {COMMIT}; echo $?")
    assert next_line(session.stdout) == "in\n"
    box.do("update", "--revoke", "SSH_AGENT")
    assert next_line(session.stdout) == "255\n"
    out, errors = session.communicate(b"\n", PATIENCE)
    assert out == b"0\n" and b"may log in nowhere" in errors


class TouchKey:
    """Stands before the real agent, and keeps each request for a signature until it is touched."""

    def __init__(self, caller):
        self.real, self.asked, self.touched = caller.env["SSH_AUTH_SOCK"], [], threading.Event()
        self.listener = caller.cleanup.enter_context(socket.socket(socket.AF_UNIX))
        self.listener.bind(path := f"{caller.home}/touch")
        self.listener.listen(128)
        os.chown(path, caller.uid, caller.uid)
        caller.env["SSH_AUTH_SOCK"] = path
        caller.cleanup.callback(self.touched.set)
        caller.cleanup.callback(self.listener.shutdown, socket.SHUT_RDWR)
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self.serve, args=[self.listener.accept()[0]], daemon=True).start()

    def serve(self, peer):
        with peer, socket.socket(socket.AF_UNIX) as agent, contextlib.suppress(OSError):
            agent.connect(self.real)
            while request := peer.recv(65536):
                if request[4] == 13:
                    self.asked.append(request)
                    self.touched.wait()
                agent.sendall(request)
                peer.sendall(agent.recv(65536))


SIGNING_CLIENT = r"""
import os, select, socket, struct, sys
def text(data): return struct.pack(">I", len(data)) + data
def ask(request):
    peer = socket.socket(socket.AF_UNIX)
    peer.connect(os.environ["SSH_AUTH_SOCK"])
    peer.sendall(text(request))
    return peer
key = ask(b"\x0b").recv(9999)[9:][:4 + 51]
sign = b"\x0d" + key + text(b"SSHSIG" + text(b"git") + text(b"") + text(b"sha256") + text(bytes(32))) + bytes(4)
first = ask(sign)
input()
others = [ask(sign) for _ in range(33)]
refused = select.select(others, [], [])[0]
print(len(refused), refused[0].recv(9)[4], ask(b"\x0b").recv(9999)[4], flush=True)
for peer in others:
    peer.shutdown(socket.SHUT_WR)
    peer.recv(9)
print("left", flush=True)
print(first.recv(9999)[4], flush=True)
"""


@pytest.mark.slow
@pytest.mark.sanitized
@pytest.mark.parametrize("is_revoked", [False, True])
def test_a_key_that_waits_for_a_touch_blocks_nothing_and_has_one_request(caller, is_revoked):
    key = TouchKey(caller)
    caller.write("client.py", SIGNING_CLIENT)
    box = Box(caller, "--workspace", ".", "--sign-commits")
    client = box.spawn("python3 client.py")
    wait_until(lambda: key.asked)
    client.stdin.write(b"\n")
    assert (next_line(client.stdout), next_line(client.stdout)) == ("1 5 12\n", "left\n")
    if is_revoked:
        box.do("update", "--revoke", "SIGN_COMMITS")
    key.touched.set()
    assert next_line(client.stdout) == ("5\n" if is_revoked else "14\n")
    assert b"32 wait for your SSH agent" in client.communicate(timeout=PATIENCE)[1] and len(key.asked) == 1


@pytest.mark.slow
def test_connections_and_requests_are_limited(caller):
    result = caller.python(["--sign-commits"], r"""
        import os, socket
        def ask(request):
            peer = socket.socket(socket.AF_UNIX)
            peer.connect(os.environ["SSH_AUTH_SOCK"])
            try:
                peer.sendall(request)
                return peer if peer.recv(9999) else None
            except OSError:
                return None
        held = [ask(b"\0\0\0\1\x0b") for _ in range(65)]
        print(held.index(None))
        held.clear()
        while not ask(b"\0\0\0\1\x0b"):
            pass
        print(ask(b"\0\1\0\1\x0d"), ask(bytes(4)))""")
    assert result.stdout == "64\nNone None\n"
    assert "64 are open" in result.stderr and "over 64 KiB" in result.stderr


@pytest.mark.slow
def test_without_nftables_ssh_goes_through_the_proxy(caller):
    result = without_nftables(caller, LOGIN, f"{SSH} {OWN_NAME} echo in; {TO_OTHER} echo other")
    assert result.stdout == "in\n" and f"add --allow {OWN_NAME}:{OTHER_PORT}" in result.stderr


@pytest.mark.slow
def test_a_shared_home_gets_no_config(caller):
    caller.host("mkdir home")
    result = caller.sh([*LOGIN, "-v", f"{caller.workspace}/home:{caller.home}:direct", "--no-workspace"],
                       f"{SSH} {OWN_NAME} echo in")
    assert result.stdout == "in\n" and not (caller.workspace / "home/.ssh/config").exists()


@pytest.mark.slow
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_login_and_a_commit_from_each_backend(caller, backend):
    """The image has no ssh or git, so this machine's are in the workspace. Where it can be, the user has no account."""
    for name in ("ssh", "ssh-keygen", "git"):
        for path in [f"/usr/bin/{name}", *re.findall(r"(/\S+) \(0x", output("ldd", f"/usr/bin/{name}"))]:
            caller.write(f"lib/{Path(path).name}", Path(path).read_bytes(), 0o755)
        caller.write(f"bin/{name}", f'#!/bin/sh\nexec $LIB/ld-linux* --library-path $LIB $LIB/{name} "$@"\n', 0o755)
    machine = BACKENDS[backend](caller)
    if backend == "ssh":
        caller.write("../.ssh/config", "Host far\n" + caller.read("../.ssh/config"))
    user = [] if "-u" in machine.refuses else ["-u", "1234"]
    result = machine.sh([*LOGIN, "--sign-commits", *user, "--workspace", "."], f"""export LIB=$PWD/lib
        PATH=$PATH:$PWD/bin; {SSH} {OWN_NAME} whoami
        git init -q /tmp/signed && cd /tmp/signed && {COMMIT} && git cat-file commit HEAD""")
    name, _, commit = result.stdout.partition("\n")
    assert name == "tester" and commit, result.stderr
    made = caller.host("git init -q; git hash-object -wt commit --stdin", input=commit).stdout.strip()
    assert signer_of(caller, f"verify-commit {made}") == fingerprint("first")
