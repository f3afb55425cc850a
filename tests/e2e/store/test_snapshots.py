"""Snapshots and forks."""

import os

import pytest
from boxes import Box, folders, names
from images import BUSYBOX, entry, folder, oci_archive, tar
from lab import API, BEARER, BROKERED, next_line
from scan import host_leaks

BASE = tar(entry("gone", b"x"), folder("swapped"), entry("swapped/old"), entry("big", os.urandom(4 << 20)))
CHANGES = """rm /gone; rm -r /swapped; mkdir /swapped /new; touch /swapped/new; cd /new; echo text >file; ln file hard
    ln -s /etc/passwd link; mkfifo fifo; truncate -s 1G holes; chown 12:34 file; chmod 4750 file; mkdir -m 0 closed
    touch -d 2001-01-01 file"""
LOOK = ("find /gone /swapped /new 2>&1 | sort; cd /new; "
        "stat -c '%n %F %a %u:%g %h %s' f* h* l*; stat -c %Y file; cat hard")


def blocks(store):
    return sum(path.lstat().st_blocks for path in store.path.rglob("*") if os.access(path.parent, os.X_OK))


@pytest.mark.parametrize("is_stopped", [False, True], ids=["running", "stopped"])
def test_a_fork_has_the_files_as_they_were(any_store, is_stopped):
    any_store.load(oci_archive(BUSYBOX, BASE))
    first = Box(any_store.caller, "--image", "app")
    first.sh(CHANGES)
    expected = first.out(LOOK)
    assert "/swapped/old" not in expected and ("12:34" in expected) == any_store.has_many_ids
    if is_stopped:
        first.do("stop")
    before = blocks(any_store)
    first.do("snapshot create", "saved")
    forks = [Box(any_store.caller, "--from", "saved") for _ in range(3)]
    assert (blocks(any_store) - before) * 512 < 1 << 20
    forks[0].sh("echo more >>/new/file")
    first.do("rm", "-f")
    any_store.hushbox("snapshot", "rm", "saved", status=0)
    any_store.hushbox("image", "rm", "app", status=0)
    forks[1].restart()
    assert forks[1].out(LOOK) == expected != forks[0].out(LOOK)
    any_store.hushbox("rm", "-f", *(fork.name for fork in forks), status=0)
    any_store.assert_empty()


def test_snapshots_stack_and_survive_an_export(any_store):
    any_store.load(oci_archive(BUSYBOX, BASE))
    first = Box(any_store.caller, "--image", "app")
    first.sh(CHANGES.replace("1G", "1M"))
    first.do("snapshot create", "one")
    second = Box(any_store.caller, "--from", "one")
    second.sh("rm /new/link; touch /new/later")
    second.do("snapshot create", "two")
    any_store.hushbox("snapshot", "export", "two", "two.tar", status=0)
    expected = second.out(LOOK)
    any_store.caller.env["HUSHBOX_HOME"] += "-other"
    any_store.hushbox("snapshot", "import", "two.tar", "copy", status=0)
    assert any_store.caller.sh(["--from", "copy"], LOOK).stdout == expected
    any_store.caller.env["HUSHBOX_HOME"] = str(any_store.path)


def test_a_fork_inherits_files_alone_and_a_snapshot_holds_no_value(user, world):
    mounted = "made-up-mounted-" + os.urandom(8).hex()
    first = Box(user, *BROKERED, "--mount-secret", "HELD", "-e", "MODE=ci", "-v", "cache:/cache", env={"HELD": mounted})
    first.sh(f"curl -s {BEARER} {API}/echo >~/answer; env >~/variables; echo planted-control >~/file; wc -c $HELD_FILE")
    first.do("snapshot create", "saved")
    user.hushbox("snapshot", "export", "saved", "saved.tar", status=0)
    user.host("mkdir open; cd open; tar xf ../saved.tar; for blob in blobs/*/*; do zcat -f $blob >>all; done")
    assert host_leaks(user, user.key) == host_leaks(user, mounted) == []
    assert str(user.workspace / "open/all") in host_leaks(user, "planted-control")
    fork = Box(user, "--from", "saved")
    seen = fork.out(f"cat ~/file; echo [$KEY$MODE$HELD_FILE]; ls -d /cache {user.workspace}/*; curl -s {API}/fork",
                    status=6)
    assert seen == "planted-control\n[]\n" and world.urls() == ["/echo"]


def test_a_socket_leaves_no_trace_in_a_fork(user):
    box = Box(user)
    box.sh("""cd; mkdir run; python3 -c 'from socket import *; socket(AF_UNIX).bind("run/socket")'""")
    box.do("snapshot create", "saved")
    assert user.sh(["--from", "saved"], "cd; ls -A run; rmdir run", status=0).stdout == ""


def test_a_running_guest_is_paused_and_goes_on(user):
    box = Box(user)
    # Each pair is equal whenever the writer is between two steps, or off by one.
    user.write("writer.py", """if True:
        import itertools, os
        os.chdir(os.environ["HOME"])
        first, last = (os.open(name, os.O_WRONLY | os.O_CREAT) for name in ("a", "z"))
        open("m", "wb").write(os.urandom(30 << 20))
        print("writing", flush=True)
        for count in itertools.count():
            os.pwrite(first, b"%12d" % count, 0), os.pwrite(last, b"%12d" % count, 0)
        """)
    assert next_line(box.spawn("python3 writer.py").stdout) == "writing\n"
    box.spawn("kill -STOP $$")
    box.do("snapshot create", "saved")
    first, last = map(int, user.sh(["--from", "saved"], "cat a z").stdout.split())
    assert first - last in (0, 1) and int(box.out("sleep 0.2; cat ~/a")) > first
    assert box.out("ps -eo stat= | grep -c T") == "1\n"


def test_a_snapshot_is_never_overwritten(user):
    box = Box(user)
    box.sh("echo one >~/file")
    box.do("snapshot create", "saved")
    box.sh("echo two >~/file")
    assert "already" in box.do("snapshot create", "saved", status=125).stderr
    assert user.sh(["--from", "saved"], "cat ~/file").stdout == "one\n" and names(user, "snapshot", "ls") == ["saved"]


def test_a_tree_of_any_depth_is_refused_as_a_snapshot_and_still_removed(anyone):
    box = Box(anyone)
    box.do("exec", "python3", "-c", "import os\nos.chdir(os.environ['HOME'])\n"
           "for _ in range(3000): os.mkdir('d'); os.chdir('d')\nos.chmod('.', 0)")
    assert "deep" in box.do("snapshot create", "saved", status=125).stderr
    assert len(folders(anyone)) == 1
    box.do("rm", "-f")
    assert folders(anyone) == []


def test_prune_keeps_what_is_built_on(store):
    store.load(oci_archive(BUSYBOX), "used")
    store.load(oci_archive(BUSYBOX, BASE), "unused")
    running = store.caller.start(["--image", "unused"], "read line; cat /gone")
    Box(store.caller, "--image", "used")
    assert store.hushbox("image", "prune", status=0).stdout == "unused:latest\n"
    assert running.communicate(b"\n")[0] == b"x"
    assert names(store, "image", "ls") == ["used:latest"] and len(store.folders()) == 2
