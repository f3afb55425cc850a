"""Promise 6, no root and no daemon; and the walls of the jail and of the gateway."""

import ctypes
import os
import socket
import textwrap
from pathlib import Path

import pytest
import seccomp
from lab import API, BROKERED, HUSHBOX, descendants, helper_of, next_line


def status_of(pid):
    return dict(line.split(":\t", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines() if ":\t" in line)


def guest_of(process):
    return next(pid for pid, name in descendants(process.pid) if name == "sh")


def test_the_guest_is_in_namespaces_of_its_own_without_privilege(anyone):
    guest = guest_of(anyone.start([], "read line"))
    for kind in ("user", "mnt", "pid", "net", "ipc", "uts", "cgroup"):
        assert os.readlink(f"/proc/{guest}/ns/{kind}") != os.readlink(f"/proc/self/ns/{kind}")
    status = status_of(guest)
    assert {int(status[name], 16) for name in ("CapEff", "CapPrm", "CapBnd", "CapAmb")} == {0}
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
    assert "0" not in (status["Uid"] + " " + status["Gid"] + " " + status["Groups"]).split()


def test_the_gateway_is_confined(anyone, world):
    process = anyone.start(BROKERED, f"curl -s {API}/; read line")
    assert next_line(process.stdout) == "ok\n"
    gateway = helper_of(process, "gateway")
    status = status_of(gateway)
    assert (status["NoNewPrivs"], status["Seccomp"], int(status["CapPrm"], 16)) == ("1", "2", 0)
    assert "0" not in status["Uid"].split() and Path(f"/proc/{gateway}/environ").read_bytes() == b""


def test_roots_guest_is_not_the_hosts_root(root):
    probe = "cat /etc/shadow >/dev/null && echo read; test -w /proc/sys/kernel/core_pattern && echo writable; :"
    assert root.host(probe).stdout == "read\nwritable\n"
    assert root.sh([], probe).stdout == ""


@pytest.mark.parametrize("attempt", [
    "os.chmod('file', 0o4755)", "os.chmod('file', 0o2755)", "os.open('new', os.O_CREAT, 0o4755)",
    "os.mknod('new', 0o104755)", "os.mknod('new', 0o20666, os.makedev(1, 3))",
    "os.setxattr('file', 'security.capability', bytes.fromhex('01000002' + '80000000' + '00' * 12))",
])
def test_roots_guest_cannot_leave_a_privileged_file(root, attempt):
    root.write("file", "")
    assert "PermissionError" in root.python([], f"import os; os.chmod('file', 0o755); {attempt}", status=1).stderr
    root.execute(["python3", "-c", f"import os; {attempt}"], status=0)


def test_root_shares_a_folder_as_its_owner(root):
    os.chown(root.workspace, 1500, 1500)
    root.sh([], "echo made >made", status=0)
    assert (root.workspace / "made").stat().st_uid == 1500


@pytest.mark.parametrize("call, arguments", [
    ("unshare", "0x10000000"), ("clone3", "0, 0"), ("setns", "-1, 0"), ("bpf", "-1, 0, 0"), ("keyctl", "0, -3, 0"),
    ("io_uring_setup", "1, 0"), ("open_tree", "-1, 0, 0"), ("mount", "0, 0, 0, 0, 0"), ("socket", "16, 3, 12"),
    ("name_to_handle_at", "-1, 0, 0, 0, 0"), ("socket", "0x100000010, 3, 12"),
])
def test_system_calls_off_the_list_are_refused(user, call, arguments):
    probe = textwrap.dedent(f"""
        import ctypes, errno
        libc = ctypes.CDLL(None, use_errno=True)
        number = {seccomp.resolve_syscall(seccomp.Arch.NATIVE, call)}
        failed = libc.syscall(*map(ctypes.c_long, [number, {arguments}])) < 0
        print(failed and ctypes.get_errno() in (errno.EPERM, errno.ENOSYS))""")
    assert user.python([], probe).stdout == "True\n"
    if user.execute(["python3", "-c", probe]).stdout != "False\n":
        pytest.skip(f"this kernel refuses {call} to everyone")


def test_the_guest_sees_and_signals_only_its_own_processes(user):
    outside = user.spawn(["sleep", "600"])
    user.host(f"kill -0 {outside.pid}")
    *seen, own = user.sh([], f"kill -0 {outside.pid} || echo /proc/[0-9]* $$").stdout.split()
    assert seen == ["/proc/1", f"/proc/{own}"]


def test_no_descriptor_is_inherited(user):
    listing = "sh -c 'ls /proc/$$/fd' 7</etc/passwd"
    assert "7" in user.host(listing).stdout.split()
    assert user.host(f"{HUSHBOX} run {listing}").stdout.split() == ["0", "1", "2"]


def test_a_file_behind_stdin_cannot_be_opened_for_writing(user):
    path = user.write("../input", "kept")
    user.host(f"{HUSHBOX} run sh -c 'echo changed >/proc/self/fd/0' <{path} || :")
    assert path.read_text() == "kept"


def test_the_hosts_shared_memory_is_out_of_reach(user):
    libc = ctypes.CDLL(None)
    segment = libc.shmget(0, 4096, 0o1666)
    user.cleanup.callback(libc.shmctl, segment, 0, None)
    assert len(user.host("cat /proc/sysvipc/shm").stdout.splitlines()) > 1
    assert len(user.sh([], "cat /proc/sysvipc/shm").stdout.splitlines()) == 1


@pytest.mark.parametrize("place", ["/run/docker.sock", "/tmp/agent-{}", "{}/project/dev.sock", "{}/tools/bin/x.sock",
                                   "\0abstract-{}"])
def test_the_hosts_sockets_are_out_of_reach(user, place):
    path = place.format(user.home if place[0] == "{" else user.home.name)
    user.write("../tools/bin/tool", "")
    server = user.cleanup.enter_context(socket.socket(socket.AF_UNIX))
    server.bind(path)
    server.listen()
    if path[0] == "/":
        user.cleanup.callback(os.unlink, path)
        os.chmod(path, 0o777)
    connect = f"import socket; socket.socket(socket.AF_UNIX).connect({path!r})"
    env = {"PATH": f"{user.home}/tools/bin:/usr/bin:/bin"}
    user.execute(["python3", "-c", connect], status=0)
    user.python([], connect, status=1, env=env)
    if path[0] == "/":
        user.python(["-v", f"{path}:/shared.sock"], connect.replace(path, "/shared.sock"))


def test_the_guests_own_sockets_work(user):
    assert user.python([], """
        import socket
        for path in "/tmp/own.sock", "own.sock":
            server = socket.create_server(path, family=socket.AF_UNIX)
            socket.socket(socket.AF_UNIX).connect(path)
            print("connected")""").stdout == "connected\n" * 2
