"""A store that the first release made, by formats/make-store, opens whole and can be used."""

import json
import shutil
import struct
import subprocess
from pathlib import Path

import pytest
from boxes import Box, names
from lab import SOURCE, TESTER, Caller

HOME = Path("/run/old-store")
SHELL = ["-v", "/bin/busybox:/bin/busybox:ro"]
MAGIC = b"hushbox baseline\n"
HAS_DIGEST, IS_APPLIED = 2, 4


def restamp(baseline, workspace):
    """A baseline knows the host's files by inode and change time, which no archive can bring back."""
    data = bytearray(baseline.read_bytes())
    version, count = struct.unpack_from(">II", data, len(MAGIC))
    assert data.startswith(MAGIC) and version == 1
    at = len(MAGIC) + 8
    for _ in range(count):
        [length] = struct.unpack_from(">I", data, at)
        path, flags = data[at + 4:at + 4 + length].decode(), data[at + 4 + length]
        at += 4 + length + 1
        if not flags & IS_APPLIED:
            status = (workspace / path).lstat()
            struct.pack_into(">QQQQ", data, at + 4, status.st_ino, status.st_size, status.st_mtime_ns,
                             status.st_ctime_ns)
        at += 36 + (32 if flags & HAS_DIGEST else 0)
    assert at == len(data)
    baseline.write_bytes(data)


@pytest.fixture
def old(cleanup):
    HOME.mkdir()
    cleanup.callback(shutil.rmtree, HOME)
    caller = Caller(TESTER, HOME, cleanup)
    caller.env["HUSHBOX_HOME"] = str(HOME / "store")
    subprocess.run(["tar", "-xp", "--xattrs", "--numeric-owner", "-C", HOME, "-f",
                    SOURCE / "tests/e2e/formats/store-0.1.0.tar.xz"], check=True)
    [baseline] = HOME.glob("store/trees/*/baseline")
    restamp(baseline, caller.workspace)
    return caller


def test_its_image_snapshot_and_volume_run(old):
    assert [sorted(names(old, *kind, "ls")) for kind in (["image"], ["snapshot"], ["volume"], [])] == [
        ["app:latest"], ["ready"], ["data"], ["dev", "work"]]
    old.hushbox("image", "prune", status=0)
    assert old.sh(["--image", "app", *SHELL], "cat /etc/origin /etc/removed; ls /saved").stdout == "image\nimage\n"
    assert old.sh(["--from", "ready", *SHELL], "cat /etc/origin /etc/removed /saved /later; stat -c %u:%g /saved"
                  ).stdout == "image\nsnapshot\n7:8\n"
    assert old.sh(["--image", "app", *SHELL, "-v", "data:/data"], "echo more >>/data/file; cat /data/file",
                  status=0).stdout == "volume\nmore\n"


def test_its_sandbox_starts_with_its_files_and_options(old):
    box = Box(old, name="dev", create=False)
    box.do("start")
    assert box.out("cat /etc/origin /saved /later /data/file; echo $MODE; test ! -e /etc/removed"
                   ) == "image\nsnapshot\nsandbox\nvolume\nci\n"
    assert box.out("echo $KEY") == box.out("cat /placeholder") != old.key + "\n"
    assert (box.facts()["allow"], box.facts()["labels"]) == (["other.example.test"], {"team": "web"})
    box.sh("echo new >/new")
    box.do("snapshot create", "again")
    assert old.sh(["--from", "again", *SHELL], "cat /saved /later /new").stdout == "snapshot\nsandbox\nnew\n"


def test_its_unapplied_changes_are_shown_and_applied(old):
    box = Box(old, name="work", create=False)
    changes = {item["path"]: item["change"] for item in json.loads(box.do("diff", "--json").stdout)
               if not item["conflict"]}
    assert changes == {
        "added": "added", "link": "added", "replaced/new": "added", "edited": "modified", "applied": "modified",
        "contested": "modified", "deleted": "deleted", "folder": "deleted", "folder/deleted": "deleted",
        "replaced/old": "deleted"}
    box.do("start")
    assert box.out("cat untouched edited ~/kept; ls replaced") == "host\nguest\nguest\nnew\n"
    assert "-host\n+guest\n" in box.do("diff").stdout and old.read("edited") == "host\n"
    box.do("apply")
    assert {str(path.relative_to(old.workspace)): path.read_text() for path in old.workspace.rglob("*")
            if path.is_file()} == {"untouched": "host\n"} | dict.fromkeys(
                ["added", "link", "replaced/new", "edited", "applied", "contested"], "guest\n")
    assert (old.workspace / "added").stat().st_mode & 0o777 == 0o755 and box.do("diff").stdout == ""


def test_its_baseline_still_finds_a_conflict(old):
    box = Box(old, name="work", create=False)
    old.write("contested", "the host's edit\n")
    assert [item["path"] for item in json.loads(box.do("diff", "--json").stdout) if item["conflict"]] == ["contested"]
    assert box.do("apply", status=None).returncode != 0 and old.read("contested") == "the host's edit\n"
