"""The helper and its workers in the middle of their work: what they hold, and what is left if they are cut short."""

import fcntl
import os
import signal
import subprocess
import threading
from pathlib import Path

import pytest
from images import BUSYBOX, HELLO, digest, entry, oci_archive, tar
from lab import HAS_ROOT, HUSHBOX, IS_SANITIZED, PATIENCE, descendants, is_running, wait_until
from registries import AUTH, BASIC, PASSWORD, Registry, log_in, write_credential_helper, write_docker_config
from scan import host_leaks, memory_holds

LARGE = tar(entry("first"), entry("noise", os.urandom(3 << 20)))


def helper_and_worker(store, process):
    wait_until(lambda: store.files("first"))
    return [pid for pid, name in descendants(process.pid) if name == "hushbox-image"]


def start_pull(store, world):
    """Returns once half of a layer has come. The rest does not, until the test ends."""
    registry, ended = Registry(world).publish(LARGE, compress=bytes), threading.Event()

    def stall(request):
        if request.headers["Authorization"] != BASIC:
            return 401, {"WWW-Authenticate": "Basic"}, b""
        if request.path.endswith(digest(LARGE)) and not request.headers["Range"]:
            request.peer.sendall(f"HTTP/1.1 200 OK\r\nContent-Length: {len(LARGE)}\r\n\r\n".encode() + LARGE[:2 << 20])
            ended.wait(PATIENCE)
            return True

    registry.intercept = stall
    world.cleanup.callback(ended.set)
    log_in(store.caller, registry.host)
    return store.caller.spawn([HUSHBOX, "pull", registry.image]), ended


def start_import(store):
    process = store.caller.spawn([HUSHBOX, "image", "import", "-", "app"])
    process.stdin.write(LARGE[:2 << 20])
    return process


@pytest.mark.parametrize("victim", ["caller", "helper", "worker"])
@pytest.mark.parametrize("work", ["pull", "import"])
def test_a_kill_leaves_nothing(store, world, work, victim):
    process, ended = start_pull(store, world) if work == "pull" else (start_import(store), threading.Event())
    helper, worker = helper_and_worker(store, process)
    os.kill({"caller": process.pid, "helper": helper, "worker": worker}[victim], signal.SIGKILL)
    if victim == "worker":
        ended.set()
        process.stdin.close()
    assert process.wait(PATIENCE) == (-signal.SIGKILL if victim == "caller" else 125)
    wait_until(lambda: not is_running(helper) and not is_running(worker))
    store.load(HELLO)
    store.hushbox("image", "rm", "app", status=0)
    store.assert_empty()


@pytest.mark.parametrize("victim", ["caller", "helper"])
def test_a_credential_helper_ends_with_the_pull(store, world, victim):
    registry = Registry(world)
    registry.intercept = lambda request: (401, {"WWW-Authenticate": "Basic"}, b"")
    write_credential_helper(store.caller, "waits", "exec sleep 100")
    write_docker_config(store.caller, {"credsStore": "waits"})
    process = store.caller.spawn([HUSHBOX, "pull", registry.image])
    wait_until(lambda: "sleep" in dict(descendants(process.pid)).values())
    helper, sleeper = dict(descendants(process.pid))
    os.kill(process.pid if victim == "caller" else helper, signal.SIGKILL)
    wait_until(lambda: not is_running(helper) and not is_running(sleeper))


def test_the_password_shows_nowhere(any_store, world):
    process, ended = start_pull(any_store, world)
    helper, worker = helper_and_worker(any_store, process)
    assert host_leaks(any_store.caller, PASSWORD) == []
    assert host_leaks(any_store.caller, AUTH) == [str(any_store.caller.home / ".docker/config.json")]
    if HAS_ROOT:
        assert [memory_holds(pid, PASSWORD) or memory_holds(pid, AUTH) for pid in (helper, worker)] == [True, False]
    ended.set()
    output = b"".join(process.communicate(timeout=PATIENCE)).decode()
    assert process.returncode == 0 and PASSWORD not in output and AUTH not in output
    assert host_leaks(any_store.caller, PASSWORD) == [] and len(host_leaks(any_store.caller, AUTH)) == 1


@pytest.mark.skipif(not HAS_ROOT, reason="only root can look into a process that is not dumpable")
def test_a_worker_is_confined(any_store, world):
    process, _ = start_pull(any_store, world)
    helper, worker = (Path(f"/proc/{pid}") for pid in helper_and_worker(any_store, process))
    status = dict(line.split(":\t", 1) for line in (worker / "status").read_text().splitlines() if ":\t" in line)
    assert (status["Seccomp"], status["NoNewPrivs"], int(status["CapPrm"], 16)) == ("2", "1", 0b11011)
    assert "0" not in status["Uid"].split()
    assert os.readlink(worker / "ns/user") != os.readlink(helper / "ns/user")

    root = any_store.files("first")[0].parent
    assert Path(os.readlink(worker / "root")) == root
    held = [os.readlink(path) for path in (worker / "fd").iterdir() if not (IS_SANITIZED and path.name == "2")]
    others = {name for name in held if name != "/dev/null" and not name.startswith(str(root))}
    assert sorted(name.partition(":")[0] for name in others) == ["pipe", "socket"]


def test_an_export_ends_with_its_caller(store):
    store.hushbox("snapshot", "import", "-", "saved", input=oci_archive(LARGE), status=0)
    process = store.caller.spawn([HUSHBOX, "snapshot", "export", "saved", "-"])
    assert process.stdout.read(1)
    helper, worker = dict(descendants(process.pid))
    assert "Seccomp:\t2" in Path(f"/proc/{worker}/status").read_text()
    process.kill()
    wait_until(lambda: not is_running(helper) and not is_running(worker))


def small_disk(store, cleanup, path):
    path.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size=3m,mode=700,uid={store.caller.uid},gid={store.caller.uid}",
                    "small", path], check=True)
    cleanup.callback(subprocess.run, ["umount", "-l", path], check=True)


def test_a_full_disk_is_named_and_leaves_nothing(any_store, world, cleanup):
    small_disk(any_store, cleanup, any_store.path)
    registry = Registry(world).publish(HELLO, LARGE)
    for result in (lambda: any_store.pull(registry.image, status=None)), (lambda: any_store.load(LARGE, status=None)):
        any_store.assert_refused(result(), "No space left on device; free some space")
    any_store.pull(registry.publish(BUSYBOX).image)


def test_an_export_to_a_full_disk_fails(store, cleanup):
    small_disk(store, cleanup, store.caller.workspace / "small")
    store.hushbox("snapshot", "import", "-", "saved", input=oci_archive(LARGE), status=0)
    assert "No space left on device" in store.hushbox("snapshot", "export", "saved", "small/out", status=125).stderr
    store.hushbox("snapshot", "export", "saved", "out", status=0)


WITHOUT_LANDLOCK = """
import errno, os, seccomp, sys
rules = seccomp.SyscallFilter(seccomp.ALLOW)
rules.set_attr(seccomp.Attr.CTL_NNP, 0)  # or newuidmap could not work
rules.add_rule(seccomp.ERRNO(errno.ENOSYS), "landlock_create_ruleset")
rules.load()
os.setgroups([])
os.setgid(int(sys.argv[1]))
os.setuid(int(sys.argv[1]))
os.execv(sys.argv[2], sys.argv[2:])
"""


def test_an_export_is_the_same_without_landlock(store):
    caller = store.caller
    store.hushbox("snapshot", "import", "-", "saved", input=oci_archive(HELLO, LARGE), status=0)
    store.hushbox("snapshot", "export", "saved", "with", status=0)
    caller.execute(["python3", "-c", WITHOUT_LANDLOCK, str(caller.uid), HUSHBOX, "snapshot", "export", "saved", "out"],
                   user=0, status=0)
    sizes = [(caller.workspace / name).stat().st_size for name in ("with", "out")]
    assert sizes[0] == sizes[1] > 3 << 20


def test_an_export_removes_a_draft_only_if_it_is_abandoned(store):
    store.hushbox("snapshot", "import", "-", "saved", input=oci_archive(HELLO), status=0)
    draft = store.caller.write("out.hushbox-draft", "another export's")
    with draft.open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        store.hushbox("snapshot", "export", "saved", "out", status=0)
        assert draft.read_text() == "another export's"
    store.hushbox("snapshot", "import", "out", "again", status=0)
    store.hushbox("snapshot", "export", "saved", "out", status=0)
    assert os.listdir(store.caller.workspace) == ["out"]
