"""What is the microVM's own. test_conformance.py has what it shares with the other backends."""

import json
import os
import re
import signal
import socket
import struct
import time
from pathlib import Path

import pytest
from backends import Machine, all_gone, processes_of
from images import DEBIAN, needs_debian
from boxes import Box
from lab import API, BEARER, BROKERED, HUSHBOX, OWN_BROKERED, OWN_NAME, PATIENCE, descendants, next_line, wait_until
from scan import memory_holds
from test_image_guest import make_repository
from websites import files, serve_site

pytestmark = pytest.mark.slow
VM = Machine.backend_flags


@pytest.fixture
def place(user):
    return Machine(user)


def qemu_of(process):
    return next(pid for pid, name in descendants(process.pid) if name == "qemu")


@pytest.mark.sanitized
def test_the_hosts_tools_work_in_a_kernel_of_its_own(anyone, world):
    Machine(anyone)
    tools = anyone.write(anyone.home / "tools/bin/greet", "#!/bin/sh\necho hello\n", 0o755).parent
    anyone.write(anyone.home / "private", "the host's")
    anyone.host("git init -q; git config user.name tester; git config user.email tester@example.test")
    result = anyone.sh([*VM, *BROKERED], f"""uname -r; id -u; greet; ls /sys/class/net; cat ~/private
        echo made >file; git add file; git commit -qm first; touch ~/new /tmp/new
        env -i curl -sS {BEARER} {API}/""", status=0, env={"PATH": f"{tools}:/usr/bin:/bin"})
    release, *rest = result.stdout.split()
    assert release != os.uname().release and rest == [str(anyone.uid), "hello", "lo", "ok"]
    assert world.urls(anyone.key) == ["/"] and anyone.host("git log --format=%s").stdout == "first\n"
    assert (anyone.workspace / "file").stat().st_uid == anyone.uid and not (anyone.home / "new").exists()


def test_the_guest_sees_the_hosts_changes_to_the_workspace(place):
    place.caller.write("file", "before\n")
    process = place.start(["--workspace", "."], "cat file; ls; read go; cat file new")
    assert [next_line(process.stdout) for _ in range(2)] == ["before\n", "file\n"]
    place.caller.write("file", "and after\n")
    place.caller.write("new", "new\n")
    assert process.communicate(b"\n", timeout=PATIENCE)[0] == b"and after\nnew\n"


def test_the_workspace_can_show_at_a_second_place(user):
    Machine(user)
    result = user.sh([*VM, "-v", ".:/app:ro"], "touch /app/refused made; ls /app; env pwd -P")
    assert result.stdout == f"made\n{user.workspace}\n"


def test_an_image_has_places_for_sockets_and_fifos(place):
    assert place.sh([], 'mkfifo /run/fifo "$(mktemp -u)" && test -p /run/fifo && echo made').stdout == "made\n"


def test_the_guests_root_cannot_undo_the_guards(place):
    place.caller.host("git init -q; echo TOKEN=made-up >.env; mkdir ../other; echo before >../other/file")
    flags = ["--workspace", ".", "-v", f"{place.caller.home}/other:/other:ro"]
    result = place.sh(flags, """umount .env .git/config; grep -c made-up .env
        mount -o remount,rw /other && echo remounted
        echo after >/other/file; echo evil >>.git/config; echo written >control
        umount -l /dev/shm && echo unmounted; touch /dev/shm/file; umount -l /dev /proc; touch /dev/file || ls /proc""")
    assert result.stdout == "0\nremounted\nunmounted\n" and place.caller.read("control") == "written\n"
    assert place.caller.read("../other/file") == "before\n" and "evil" not in place.caller.read(".git/config")


def test_qemu_is_jailed_with_no_network_no_value_and_no_way_to_write_the_template(anyone):
    place = Machine(anyone)
    process = place.start([*BROKERED, "-e", "PLAIN=made-up-plain"], "sleep 600")
    pid = qemu_of(process)
    proc = Path(f"/proc/{pid}")
    status = dict(line.split(":\t") for line in (proc / "status").read_text().splitlines())
    assert status["NoNewPrivs"] == "1" and int(status["Seccomp_filters"]) >= 3 and status["Uid"].split()[0] != "0"
    assert {path.name for path in (proc / "root").iterdir()} == {
        "firmware", "guest", "lib64", "libraries", "proc", "qemu", "template"}
    assert re.findall(r"(\w+):", (proc / "net/dev").read_text()) == ["lo"] and not (proc / "net/if_inet6").read_text()
    assert os.readlink(proc / "fd/0") == "/template/memory" and "flags:\t0100000\n" in (proc / "fdinfo/0").read_text()
    for path in (proc / "fd/0", proc / "root/template/memory"):
        with pytest.raises(OSError, match="Read-only file system"):
            os.open(path, os.O_RDWR)
    os.close(os.open(place.templates / "tcg-1024m-1cpu/memory", os.O_RDWR))
    limits = dict(re.findall(r"Max (data|core file) size +\w+ +(\w+)", (proc / "limits").read_text()))
    assert limits["core file"] == "0" and 1 << 30 < int(limits["data"]) < 3 << 30
    assert memory_holds(pid, "made-up-plain", 2 << 30) and not memory_holds(pid, anyone.key, 2 << 30)
    assert place.leaks("made-up-plain") == [] and place.leaks("hushbox-agent: ")


def test_memory_and_cpus_size_the_machine(place):
    box = place.box("--memory", "200m", "--cpus", "2")
    assert "booting" in box.stderr and box.facts()["vm-accel"] == "tcg"
    cpus, _, kibibytes, _ = box.out("nproc; grep MemTotal /proc/meminfo").split()
    assert cpus == "2" and 120 << 10 < int(kibibytes) < 200 << 10
    assert "more memory than --memory 200m" in box.sh("exec tail /dev/zero", status=137).stderr
    box.sh("true")


def test_disk_is_enforced_outside_the_guest(place):
    script = "dd if=/dev/zero of=/file bs=1M count=9 conv=fsync || echo full"
    assert [place.sh(flags, script).stdout for flags in (["--disk", "8m"], [])] == ["full\n", ""]


@pytest.mark.parametrize("flags, words", [
    (["--pids", "10"], "--pids cannot be enforced"), (["--cpus", "0.5"], "whole CPUs"), (["--memory", "64m"], "128m"),
    (["-v", "/dev/null:/device"], "neither a file nor a folder"), (["--vm-accel", "hvf"], "kvm or tcg"),
    (["-v", ".:/one", "-v", ".:/two:ro"], "at both /"), (["--backend", "jail"], "add --backend vm")])
@pytest.mark.sanitized
def test_what_it_cannot_enforce_is_refused_by_name(place, flags, words):
    result = place.run(*flags, "--", "echo", "ran", status=125)
    assert words in result.stderr and not result.stdout


@pytest.mark.parametrize("script, words", [("echo c >/proc/sysrq-trigger", "kernel panicked: sysrq triggered crash"),
                                           ("poweroff -f", "shut it down"),
                                           ("echo 'qemu: warning: idle' >/dev/ttyS0; reboot -f", "reset it")])
def test_a_kernel_that_ends_ends_only_its_sandbox(place, script, words):
    other, box = place.box(), place.box()
    assert words in box.sh(script, status=None).stderr
    assert box.do("wait", status=None).stdout == "125\n" and other.out("echo alive") == "alive\n"
    box.do("start")
    box.sh("true")


def test_a_guest_that_hangs_is_ended(place):
    process, idle = place.start([], "sleep 600"), place.start([], "read go")
    processes = processes_of(process)
    os.kill(qemu_of(process), signal.SIGSTOP)
    assert process.wait(PATIENCE) == 125 and b"has hung" in process.stderr.read()
    idle.communicate(b"\n", timeout=PATIENCE)
    assert idle.returncode == 0 and all_gone(processes)


def frame(kind, number, body=b""):
    return struct.pack(">BII", kind, number, len(body)) + body


def opening(number, role=0, port=0):
    return frame(38, 0, struct.pack(">BIB34xH", role, number, 0, port))


# The guest's root can take the channel from the agent.
SPEAKER = """
import ctypes, os, time
port = ctypes.CDLL(None).syscall(438, os.pidfd_open(1), 3, 0)
os.set_blocking(port, True)
with open(port, "wb") as channel, open("frames", "rb") as frames:
    channel.write(frames.read())
print("said", flush=True)
time.sleep(600)"""


def speak_as_agent(root, data, *flags):
    Machine(root)
    root.write("frames", data)
    return root.python([*VM, *flags], SPEAKER, status=None)


@pytest.mark.parametrize("data", [b"\x1b[2J" * 9000, frame(99, 4), opening(4), opening(1 << 31, role=9)],
                         ids=["noise", "unknown", "taken-id", "role"])
@pytest.mark.sanitized
def test_nonsense_on_the_channel_ends_the_sandbox(root, data):
    result = speak_as_agent(root, data)
    assert result.returncode == 125 and "nonsense" in result.stderr and "\x1b" not in result.stderr


def test_a_guest_that_feigns_its_end_still_ends_at_its_timeout(root):
    flood = b"".join(opening((1 << 31) + 2 * number) for number in range(3000))
    result = speak_as_agent(root, flood + frame(36, 4, bytes(2)), "--timeout", "6")
    assert result.returncode == 0 and "blocked" in result.stderr


def test_an_exec_that_feigns_its_end_still_returns_at_its_timeout(root):
    Machine(root)
    root.write("frames", frame(36, 4, bytes(2)))
    box = Box(root, *VM)
    box.do("exec", "--timeout", "4", "--", "/usr/bin/python3", "-ISc", SPEAKER)
    assert box.out("echo alive") == "alive\n"


def cpu_seconds(pid):
    return sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:15])) / os.sysconf("SC_CLK_TCK")


@pytest.mark.sanitized
def test_a_flood_of_connections_does_not_stall_the_keeper(root):
    Machine(root)
    root.write("frames", b"".join(opening((1 << 31) + 2 * number) for number in range(10000)))
    box = Box(root, *VM)
    process = root.spawn([HUSHBOX, "exec", box.name, "--", "/usr/bin/python3", "-ISc", SPEAKER])
    assert next_line(process.stdout) == "said\n" and cpu_seconds(box.facts()["keeper_pid"]) < 2


def test_a_revocation_resets_each_of_many_connections(user, cleanup):
    Machine(user)
    port = cleanup.enter_context(socket.create_server(("127.0.0.1", 0), backlog=999)).getsockname()[1]
    user.write("client.py", f"""import socket
peers = [socket.create_connection(("127.0.0.1", {port})) for _ in range(400)]
print(flush=True)
for peer in peers:
    try:
        print(peer.recv(1))
    except ConnectionResetError:
        pass""")
    box = Box(user, *VM, "--allow", f"host:{port}")
    process = box.spawn("/usr/bin/python3 -IS client.py")
    next_line(process.stdout)
    wait_until(lambda: user.host(f"ss -Ht dport {port} | wc -l").stdout == "400\n")
    box.do("update", "--deny", f"host:{port}")
    assert process.communicate(timeout=PATIENCE)[0] == b"" and process.returncode == 0


def test_what_a_process_has_mapped_is_written_when_the_sandbox_ends(user):
    Machine(user)
    user.write("file", b"-" * (8 << 20))
    user.write("writer.py", """import mmap, signal
signal.signal(signal.SIGTERM, signal.SIG_IGN)
pages = mmap.mmap(3, 0)
pages[:] = input().encode() * len(pages)
print(flush=True)
signal.pause()""")
    script = "echo {} | /usr/bin/python3 -IS writer.py 3<>file >/tmp/done & until [ -s /tmp/done ]; do sleep 0.1; done"
    user.sh(VM, script.format("a"), status=0)
    assert set(user.read("file")) == {"a"}
    box = Box(user, *VM)
    box.sh(script.format("b"))
    box.do("stop", "--time", "0")
    assert set(user.read("file")) == {"b"}


def test_the_view_follows_the_host_even_while_a_stop_waits_for_the_guest(anyone):
    Machine(anyone)
    anyone.host("git init -q; echo TOKEN=made-up >.env")
    box = Box(anyone, *VM, "-p", "80")
    port = box.port()
    box.sh("cat .env .git/config")
    anyone.host("echo OTHER_TOKEN=second >new; mv new .env; git config user.name tester")
    seen = box.out("cat .env; echo '#evil' >>.git/config; grep -c tester .git/config")
    assert re.fullmatch(r"OTHER_TOKEN=hushbox\w+\n1\n", seen) and "evil" not in anyone.read(".git/config")
    assert box.out("touch control; git add .; git status -s") == "A  control\n"

    qemu = next(pid for pid, name in descendants(box.facts()["keeper_pid"]) if name == "qemu")
    os.kill(qemu, signal.SIGSTOP)
    stop = anyone.spawn([HUSHBOX, "stop", "--time", "0", box.name])
    wait_until(lambda: not anyone.host(f"ss -Htl sport = {port}").stdout)
    anyone.host("echo LAST_TOKEN=third >new; mv new .env")
    # An ordinary caller's view can be used only in the guest's user namespace.
    enter = f"nsenter -U --preserve-credentials -t {qemu}" if anyone.uid else ""
    look = f"{enter} cat /proc/{qemu}/root/guest{anyone.workspace}/.env"
    wait_until(lambda: anyone.host(look).stdout.startswith("LAST_TOKEN=hushbox"))
    os.kill(qemu, signal.SIGCONT)
    assert stop.wait(PATIENCE) == 0


def test_kvm_is_the_default_and_works_or_is_refused_with_the_cure(anyone):
    Machine(anyone)
    setup = anyone.hushbox("vm", "setup")
    result = anyone.hushbox("run", "--backend", "vm", "echo", "ran")
    checks = {check["name"]: check for check in json.loads(anyone.hushbox("doctor", "--json").stdout)["checks"]}
    assert checks["tcg"]["ok"] and "has booted" in checks["tcg"]["detail"]
    assert checks["kvm"]["ok"] == (setup.returncode == 0) == (result.stdout == "ran\n")
    if setup.returncode:
        assert all("--vm-accel tcg" in text for text in (setup.stderr, result.stderr, checks["kvm"]["detail"]))
        assert result.returncode == 125 and "booting" not in result.stderr


@needs_debian
def test_apt_installs_through_the_gateway_and_the_jail_runs_the_snapshot(place, world):
    caller = place.caller
    serve_site(world, files(make_repository(caller)), caller.key)
    caller.hushbox("image", "import", DEBIAN, "debian", status=0)
    box = place.box("--image", "debian", *OWN_BROKERED)
    result = box.sh(f"""set -e; echo "deb [trusted=yes] https://{OWN_NAME} /" >/etc/apt/sources.list
        echo "machine {OWN_NAME} login ci password $KEY" >/etc/apt/auth.conf; chmod 600 /etc/apt/auth.conf
        ln -sf /bin/true /usr/sbin/update-ca-certificates; apt-get update && apt-get install -y tool""")
    assert "W:" not in result.stderr
    box.do("snapshot create", "ready")
    assert caller.sh(["--from", "ready"], "tool here; stat -c '%U %a' /usr/bin/tool").stdout == (
        "installed here\ntool 2755\n")
    assert box.out("tool there") == "installed there\n"


def test_a_slow_reader_loses_nothing_to_the_timeout(root):
    """The command fills every buffer on the way, counts what it wrote, and ends in time."""
    Machine(root)
    process = root.start([*VM, "--timeout", "6"], """exec perl -e 'use Fcntl; fcntl STDOUT, F_SETFL, O_NONBLOCK;
        for (1..40) { $sum += $count while $count = syswrite STDOUT, "x" x 4096; select undef, undef, undef, 0.03 }
        open COUNT, ">count"; print COUNT $sum'""")
    time.sleep(9)
    assert len(process.communicate(timeout=PATIENCE)[0]) == int(root.read("count")) > 512 << 10
    assert process.returncode == 0
