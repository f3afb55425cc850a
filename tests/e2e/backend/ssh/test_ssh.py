"""--host, over a real sshd: the connection. test_ssh_workspace.py has the files, and test_conformance.py the rest."""

import contextlib
import ctypes
import json
import os
import secrets
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from backends import templates_of, tools_layer
from boxes import Box, names
from lab import API, BEARER, BROKERED, HUSHBOX, PATIENCE, World, descendants, helper_of, next_line, wait_until
from registries import Registry
from remote import ADDRESS, FAR_UID, PORT, Remote, processes_of_user, public
from scan import memory_holds

pytestmark = pytest.mark.slow
SYS_PIDFD_GETFD, AGENT_CHANNEL_FD = 438, 3


@pytest.fixture
def place(user):
    return Remote(user)


def ssh_of(process):
    return next(pid for pid, name in descendants(process.pid) if name == "ssh")


def proc(pid, name):
    return Path(f"/proc/{pid}/{name}").read_bytes().decode()


def refusal(place, *flags):
    result = place.run(*flags, "--", "echo", "ran", status=125)
    assert not result.stdout
    return result.stderr


def stand_in(place, script):
    """Puts another program in the place of the far hushbox."""
    (place.far.home / ".local/bin/hushbox").unlink()
    place.far.write("../.local/bin/hushbox", f"#!/bin/sh\n{script}\n", 0o755)


def test_ssh_gets_a_constant_command_and_no_value(place):
    place.configure("SendEnv *")
    plain = secrets.token_hex(12)
    bare = place.start([], "sleep 600")
    full = place.caller.start([*place.flags, *BROKERED, "-e", "PLAIN", "--workspace", "."],
                              f"curl -s {BEARER} {API}/; sleep 600", env={"PLAIN": plain, "OTHER": plain})
    assert next_line(full.stdout) == "ok\n"
    assert proc(ssh_of(bare), "cmdline") == proc(ssh_of(full), "cmdline")
    assert {entry.split("=")[0] for entry in proc(ssh_of(full), "environ").split("\0")} == {
        "PATH", "PWD", "HOME", "USER", ""}
    assert place.leaks(plain) == []

    far = [pid for pid, _ in place.processes()]
    assert memory_holds(helper_of(full, "gateway"), place.caller.key)
    assert any(memory_holds(pid, plain) for pid in far)
    assert not any(memory_holds(pid, place.caller.key) for pid in [*far, ssh_of(full), helper_of(full, "remote")])


def test_the_scan_covers_the_other_machine(place):
    on_disk, in_argv = secrets.token_hex(12), secrets.token_hex(12)
    place.far.write("planted", on_disk)
    place.caller.spawn(["ssh", "far", f"cat - {in_argv}"])
    assert place.leaks(on_disk) == [str(place.far.workspace / "planted")]
    wait_until(lambda: any(Path(path).stat().st_uid == FAR_UID for path in place.leaks(in_argv)))


def test_nothing_is_forwarded_whatever_the_config_says(place):
    caller, agent = place.caller, place.caller.home / "agent"
    caller.spawn(["ssh-agent", "-D", "-a", agent])
    wait_until(agent.exists)
    caller.env |= {"SSH_AUTH_SOCK": str(agent), "DISPLAY": ":99"}
    place.configure("ForwardAgent yes", "ForwardX11 yes", "LocalForward 127.0.0.1:7101 127.0.0.1:7100",
                    "RemoteForward 127.0.0.1:7102 127.0.0.1:7100", "PermitLocalCommand yes",
                    "LocalCommand touch ~/local")

    def opened():
        def listens(port):
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0
        environments = ""
        for pid, _ in place.processes():
            with contextlib.suppress(OSError):
                environments += proc(pid, "environ")
        return ["SSH_AUTH_SOCK=" in environments, listens(7101), World.inside(lambda: listens(7102)),
                (caller.home / "local").exists()]

    process = place.start([], "sleep 600")
    assert opened() == [False] * 4 and "-oForwardX11=no" in proc(ssh_of(process), "cmdline")
    assert next_line(caller.spawn(["ssh", "far", "echo in; cat"]).stdout) == "in\n"
    assert opened() == [True] * 4


@pytest.mark.parametrize("setting, known", [("no", "earlier"), ("accept-new", "ecdsa"), ("yes", "earlier")])
def test_a_changed_host_key_fails(place, setting, known):
    place.configure(f"StrictHostKeyChecking {setting}", known=known)
    assert "host key of far has changed" in refusal(place, "--workspace", ".")
    assert place.volumes() == []
    assert (place.caller.host("ssh far true", status=None).returncode == 0) == (setting == "no")


def test_a_shared_connection_does_not_get_round_the_host_key(place):
    place.configure("StrictHostKeyChecking no", "ControlMaster auto", "ControlPath ~/shared", known="earlier")
    assert next_line(place.caller.spawn(["ssh", "far", "echo in; cat"]).stdout) == "in\n"
    place.caller.host("ssh -O check far")
    assert "has changed" in refusal(place)


def test_a_new_host_key_is_accepted_only_where_it_is_asked_for_and_kept(place):
    place.configure(known=None)
    assert "is not known; connect once with ssh" in refusal(place)
    place.caller.host("ln -s /dev/null ~/void; ln -s missing/file ~/dangling; : >~/fixed; chmod 400 ~/fixed")
    for file in "/dev/null", "~/void", "~/dangling", "~/fixed", "~/missing/file":
        place.configure("StrictHostKeyChecking no", f"UserKnownHostsFile {file}", known=None)
        assert "is not known; connect once with ssh" in refusal(place), file
    place.configure("StrictHostKeyChecking no", "UserKnownHostsFile ~/new")
    place.run("--", "true", status=0)
    place.configure("StrictHostKeyChecking accept-new", known=None)
    place.run("--", "true", status=0)
    assert public("host").split()[1] in (place.caller.home / "known").read_text()


def test_the_url_overrides_the_config(place):
    place.configure("User nobody", "Port 1", "RemoteCommand false", "RequestTTY force", "StdinNull yes")
    result = place.caller.hushbox("run", "--host", f"ssh://far@{ADDRESS}:{PORT}", "--no-workspace", "--", "sh", "-c",
                                  "echo $USER $HOME; cat", input="typed", status=0)
    assert result.stdout == f"far {place.far.home}\ntyped"
    assert "ssh cannot reach far" in refusal(place)
    place.configure("User nobody")
    assert "refused the login" in refusal(place)


def test_ssh_is_not_taken_from_where_a_guest_writes(user):
    user.write("bin/ssh", f"#!/bin/sh\n: >{user.home}/ran\n", 0o755)
    user.host("mkdir ../links; ln -s ../project/bin/ssh ../links; ln -s project/bin ../alias")

    def runs(folder, *flags):
        errors = user.hushbox("run", "--host", "ssh://far", *flags, "true", env={"PATH": folder}, status=125).stderr
        assert (user.home / "ran").exists() != ("a guest can write" in errors or "needs ssh" in errors), errors
        return (user.home / "ran").exists()

    for folder in "bin", f"{user.workspace}/bin", f"{user.home}/links", f"{user.home}/alias":
        assert not runs(folder, "--workspace", "."), folder
    user.hushbox("trust", "--folder", ".", status=0)
    assert runs(f"{user.workspace}/bin", "--no-workspace")


def test_neither_is_it_by_rm(place):
    caller = place.caller
    caller.write("bin/ssh", f"#!/bin/sh\n: >{caller.home}/ran\n", 0o755)
    env = {"PATH": f"{caller.workspace}/bin:{caller.env['PATH']}"}
    for flags, is_run in (["--no-workspace"], True), (["--workspace", "."], False):
        (caller.home / "ran").unlink(missing_ok=True)
        box = Box(caller, *place.backend_flags, *flags)
        box.do("stop")
        box.do("rm", env=env, cwd=caller.home, status=125 * is_run)
        assert (caller.home / "ran").exists() == is_run


@pytest.mark.parametrize("url", ["far", "ssh://-oProxyCommand=x", "ssh://a;b", "ssh://me:made-up@far", "ssh://far/x"])
def test_a_bad_url_is_refused_and_not_repeated(user, url):
    errors = user.hushbox("run", "--host", url, "--", "true", status=125).stderr
    assert "write ssh://[USER@]HOST[:PORT]" in errors and "made-up" not in errors


def test_a_missing_or_different_hushbox_is_named(place):
    for script, words in [
            ("echo hushbox-remote 0.0.1", "far has hushbox 0.0.1, and this is"),
            (r"printf 'hushbox-remote \033[2J\n'", r"far has hushbox \x1b[2J, and"),
            (r"printf 'unknown \033[2J command' >&2; exit 125", r"(unknown \x1b[2J command); install that version"),
            ("yes", "does not answer as hushbox"),
            (f"echo hushbox-remote $({HUSHBOX} --version | cut -d' ' -f2); yes", "it sent nonsense")]:
        stand_in(place, script)
        assert words in refusal(place)
    if not os.path.exists("/usr/local/bin/hushbox") and not os.path.exists("/usr/bin/hushbox"):
        (place.far.home / ".local/bin/hushbox").unlink()
        assert "hushbox is not installed on far; install" in refusal(place)


def test_what_a_login_prints_does_no_harm(place):
    stand_in(place, f'printf "Welcome\\nno line end"; exec {HUSHBOX} "$@"')
    assert place.run("--", "echo", "ran", status=0).stdout == "ran\n"


@pytest.mark.parametrize("victim", ["ssh", "sshd", "hushbox-remote", "hushbox-keeper"])
def test_a_loss_is_told_apart_from_the_commands_status(place, victim):
    if victim == "ssh":
        place.run("--status-file", "status", "--", "sh", "-c", "exit 255", status=255)
        assert json.loads(place.caller.read("status")) == {"exit_code": 255, "reason": "exited"}
    process = place.start(["--status-file", "status"], "sleep 600")
    os.kill(ssh_of(process) if victim == "ssh" else min(pid for pid, name in place.processes() if name == victim),
            signal.SIGKILL)
    assert process.wait(PATIENCE) == 125 and json.loads(place.caller.read("status"))["reason"] == "refused"
    words = "on far: the keeper was killed" if victim == "hushbox-keeper" else "the connection to far was lost"
    assert words in process.stderr.read().decode()
    wait_until(lambda: place.processes() == [])


def is_agent(pid):
    with contextlib.suppress(OSError):
        return "hushbox-agent" in os.readlink(f"/proc/{pid}/exe")
    return False


def unread_by_agent(pid):
    process = os.pidfd_open(pid)
    channel = ctypes.CDLL(None).syscall(SYS_PIDFD_GETFD, process, AGENT_CHANNEL_FD, 0)
    os.close(process)
    with socket.socket(fileno=channel) as copy, contextlib.suppress(BlockingIOError):
        return copy.recv(1 << 20, socket.MSG_PEEK | socket.MSG_DONTWAIT)
    return b""


def has_traffic_waiting(pid):
    rows = [row for table in ("tcp", "tcp6", "udp", "udp6") for row in proc(pid, f"net/{table}").splitlines()[1:]]
    return any(int(row.split()[4].partition(":")[2], 16) for row in rows)


@pytest.mark.parametrize("script", [f"curl -s {API}/", "echo ok | nc 203.0.113.10 7000"], ids=["udp", "tcp"])
def test_traffic_does_not_overtake_the_greeting_on_a_busy_machine(place, script):
    """The agent starts late, and the relay has no turn from passing on the command until the guest uses its network."""
    tracer = subprocess.Popen(["strace", "-fqq", "-p", str(place.sshd.pid), "-o", os.devnull, "-e", "trace=execveat",
                               "-e", "inject=execveat:delay_exit=600s"])
    place.caller.cleanup.enter_context(tracer)
    place.caller.cleanup.callback(tracer.kill)
    wait_until(lambda: f"TracerPid:\t{tracer.pid}\n" in proc(place.sshd.pid, "status"))
    process = place.caller.spawn([HUSHBOX, "run", *place.flags, "--allow", "api.example.test,203.0.113.10:7000", "--",
                                  "sh", "-c", script])
    agent = wait_until(lambda: next((pid for pid, _ in place.processes() if is_agent(pid)), None))
    wait_until(lambda: script.encode() in unread_by_agent(agent))

    relay = min(pid for pid, name in place.processes() if name == "hushbox-keeper")
    os.kill(relay, signal.SIGSTOP)
    try:
        wait_until(lambda: "State:\tt" in proc(relay, "status"))
        tracer.kill()
        wait_until(lambda: has_traffic_waiting(agent))
    finally:
        os.kill(relay, signal.SIGCONT)
    assert process.communicate(timeout=PATIENCE) == (b"ok\n", b"") and process.returncode == 0


def test_ssh_ends_with_its_helper_although_the_other_machine_holds_on(place):
    stand_in(place, "exec sleep 600")
    process = place.caller.spawn([HUSHBOX, "run", *place.flags, "--", "true"])
    wait_until(lambda: "sleep" in dict(place.processes()).values())
    ssh, [sleeper] = ssh_of(process), [pid for pid, name in place.processes() if name == "sleep"]
    place.caller.cleanup.callback(os.kill, sleeper, signal.SIGKILL)
    assert ssh in dict(processes_of_user(place.caller.uid))
    os.kill(helper_of(process, "remote"), signal.SIGKILL)
    assert process.wait(PATIENCE) == 125
    wait_until(lambda: ssh not in dict(processes_of_user(place.caller.uid)))


def test_what_cannot_be_done_is_refused_by_name(place):
    assert "-v /etc is a path of this machine" in refusal(place, "-v", "/etc:/data")
    assert "--show /etc is outside the workspace" in refusal(place, "--workspace", ".", "--show", "/etc")
    place.caller.host("mkdir a:b")
    assert "a:b, as its path has a colon" in refusal(place, "--workspace", "a:b:rw")
    assert "on far: --vm-accel is for a VM" in refusal(place, "--vm-accel", "tcg")
    assert "on far: --disk cannot be enforced" in refusal(place, "--name", "box", "--disk", "1m", "--workspace", ".")
    assert names(place.caller, "ls") == names(place.far, "ls") == place.volumes() == []
    assert "No space left" in place.sh(["--disk", "1m"], "dd if=/dev/zero of=/file bs=1M count=2").stderr


def test_root_there_enforces_the_memory_limit(root):
    place = type("RemoteRoot", (Remote,), {"uid": 0})(root)
    result = place.sh(["--memory", "32m", "--workspace", "."], "echo made >file; exec tail /dev/zero", status=137)
    assert "more memory than --memory 32m" in result.stderr and root.read("file") == "made\n"


def test_the_other_machine_pulls_the_image_and_keeps_the_snapshots(place, world):
    image = Registry(world, 443).publish(tools_layer(), config={"Env": ["FROM=image"], "WorkingDir": "/tmp"}).image
    box = Box(place.caller, *place.backend_flags, "--image", image)
    assert f"on far: pulling {image}" in box.stderr and box.out("echo $FROM $PWD") == "image /tmp\n"
    box.do("snapshot create", "saved")
    assert image in names(place.far, "image", "ls") and names(place.far, "snapshot", "ls") == ["saved"]
    assert names(place.caller, "image", "ls") == names(place.caller, "snapshot", "ls") == []


def test_removal_reaches_the_other_machine(place):
    box, fleeting, stranded = place.box("--workspace", "."), place.box("--workspace", ".", "--rm"), place.box()
    assert len(names(place.far, "ls")) == 3 and len(place.volumes()) == 2
    box.do("rm", "-f")
    fleeting.do("stop")
    stranded.do("stop")
    assert len(names(place.far, "ls")) == 1 and place.volumes() == []
    place.configure("Port 1")
    assert "add -f" in stranded.do("rm", status=125).stderr
    assert names(place.far, "ls")[0] in stranded.do("rm", "-f").stderr and names(place.caller, "ls") == []


def test_a_command_that_does_not_start_leaves_no_sandbox_there(place):
    place.run("-d", "--name", "box", "--", "no-such-program", status=125)
    assert names(place.far, "ls") == []


def test_the_other_machine_can_run_it_in_a_vm(place, world):
    (place.far.home / ".local/share/hushbox/vm").symlink_to(templates_of(FAR_UID))
    place.caller.write("file", "sent\n")
    box = Box(place.caller, *place.flags, "--backend", "vm", "--vm-accel", "tcg", *BROKERED, "--workspace", ".")
    release, text = box.out(f"uname -r; cat file; echo made >new; curl -sS {BEARER} {API}/vm").split("\n", 1)
    assert release != os.uname().release and text == "sent\nok\n" and place.caller.read("new") == "made\n"
    assert world.urls(place.caller.key) == ["/vm"] and any("qemu" in name for _, name in place.processes())
    assert not (place.caller.home / ".local/share/hushbox/vm").exists()
