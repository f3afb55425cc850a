"""The store after a kill, on a full disk, and across formats."""

import os
import random
import signal
import sqlite3
import subprocess
import time

import pytest
from boxes import Box, folders, names
from images import BUSYBOX, entry, oci_archive, tar
from lab import HUSHBOX, SOURCE, descendants, wait_until


def query(store, sql):
    with sqlite3.connect(f"file:{store.path}/store.db?mode=rw", uri=True) as database:
        return database.execute(sql).fetchall()


def assert_whole(store):
    """After the next command, the records are sound, and the folders are just those that they name."""
    def is_swept():
        names(store, "ls")
        named = query(store, "SELECT folder FROM layers UNION SELECT folder FROM items WHERE folder NOT NULL")
        return sorted(path.name for path in store.folders()) == sorted(name for name, in named)

    wait_until(is_swept)
    assert query(store, "PRAGMA integrity_check") == [("ok",)] and query(store, "PRAGMA foreign_key_check") == []


def test_a_newer_format_is_refused_by_name_and_left_as_it_is(store):
    store.load(oci_archive(BUSYBOX))
    query(store, "PRAGMA user_version = 99")
    before = (store.path / "store.db").read_bytes(), store.folders()
    for command in (["ls"], ["image", "prune"], ["run", "--image", "app", "sh"], ["create", "a"]):
        assert "format 99" in store.hushbox(*command, status=125).stderr
    assert ((store.path / "store.db").read_bytes(), store.folders()) == before
    query(store, "PRAGMA user_version = 1")
    assert store.sh("echo works") == "works\n"


def test_a_damaged_file_is_named_and_no_folder_is_swept_for_it(store):
    store.load(oci_archive(BUSYBOX))
    (store.path / "store.db").write_bytes(b"rubbish " * 1000)
    assert "store.db" in store.hushbox("image", "prune", status=125).stderr and len(store.folders()) == 1


def test_a_newer_hushboxs_backend_is_not_taken_for_the_jail(store):
    box = Box(store.caller, "--backend", "jail")
    box.restart()
    box.do("stop", "--time", "0")
    query(store, "UPDATE item_fields SET field = 'option.backend=newer' WHERE field = 'option.backend=jail'")
    assert "no backend 'newer'" in box.do("start", status=125).stderr


def test_a_sandbox_whose_folder_is_no_folder_can_be_removed(store):
    box = Box(store.caller)
    box.do("stop", "--time", "0")
    [folder] = store.folders()
    folder.rename(store.caller.home / "moved")
    store.caller.write(folder, "")
    box.do("rm")
    assert names(store, "ls") == []


def test_format_1_opens_whole(store):
    store.caller.host(f"mkdir -p {store.path}/trees/{'a' * 12}/fs {store.path}/trees/{'b' * 12}/fs; cd {store.path}\n"
                      f"tar xC trees/{'a' * 12}/fs; echo kept >trees/{'b' * 12}/fs/file; touch store.db", input=BUSYBOX)
    with sqlite3.connect(store.path / "store.db") as database:
        database.executescript((SOURCE / "tests/e2e/formats/store-1.sql").read_text())
    box = Box(store.caller, name="dev", create=False)
    box.do("start")
    assert box.out("cat /file; echo $MODE $KEY") == "kept\nci sk-hushboxAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA\n"
    assert (box.facts()["allow"], box.facts()["labels"]) == (["other.example.test"], {"team": "web"})
    assert store.sh("echo $PATH") == store.caller.sh(["--from", "ready"], "echo $PATH").stdout == "/bin\n"


@pytest.mark.slow
@pytest.mark.parametrize("whom", ["caller", "all"])
def test_a_kill_at_any_moment_leaves_it_whole(store, whom):
    chance = random.Random(1)
    store.load(oci_archive(BUSYBOX, tar(*(entry(f"file{number}") for number in range(300)))))
    keep = Box(store.caller, "--image", "app")
    keep.sh("touch /file*; echo kept >/kept; chown 7 /file1*")
    store.caller.cleanup.callback(store.hushbox, "rm", "-f", "new")
    commands = [["create", "new", "--image", "app"], ["stop", "new"], ["start", "new"], ["rm", "-f", "new"],
                ["update", keep.name, "--allow", "api.example.test"], ["snapshot", "create", keep.name, "saved"],
                ["snapshot", "rm", "saved"], ["run", "--image", "app", "sh", "-c", "touch /file*; chown 7 /bin"],
                ["volume", "create", "data"], ["volume", "rm", "data"], ["image", "import", "archive", "again"],
                ["image", "rm", "again"]]
    cut_short = 0
    for command in commands * 4:
        process = store.caller.spawn([HUSHBOX, *command])
        time.sleep(chance.random() ** 2 * 0.05)
        process.send_signal(signal.SIGSTOP)
        for pid, _ in descendants(process.pid) if whom == "all" else []:
            subprocess.run(["kill", "-9", str(pid)], capture_output=True)
        process.kill()
        cut_short += process.wait() == -signal.SIGKILL
        assert_whole(store)
        store.hushbox(*command)
        if names(store, "snapshot", "ls"):
            assert store.caller.sh(["--from", "saved"], "cat /kept").stdout == "kept\n"
    assert cut_short >= 10 and keep.out("cat /kept") == "kept\n"


def test_on_a_full_disk_nothing_is_lost_and_removing_still_works(store, cleanup):
    store.path.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size=12m,uid={store.caller.uid}", "small", store.path], check=True)
    cleanup.callback(subprocess.run, ["umount", "-l", store.path], check=True)
    store.load(oci_archive(BUSYBOX))
    keep, hog = Box(store.caller, "--image", "app"), Box(store.caller, "--image", "app")
    keep.sh("echo kept >/kept")
    hog.sh("cat /dev/zero >/big", status=1)
    for command in (["create", "new", "--image", "app"], ["snapshot", "create", keep.name, "saved"],
                    ["update", keep.name, "--allow", "api.example.test"]):
        assert os.strerror(28) in store.hushbox(*command, status=125).stderr
        assert_whole(store)
    keep.do("stop")
    hog.do("rm", "-f")
    keep.do("snapshot create", "saved")
    keep.do("start")
    assert keep.out("cat /kept") == "kept\n" and len(folders(store.caller)) == 3
