"""Files into and out of a named sandbox."""

import json
import os

import pytest
from boxes import Box
from lab import BROKERED

LISTING = "cd {}; find . -printf '%p %y %m %l\\n' | sort; find . -type f -exec cksum {{}} + | sort; stat -c %Y tool"


@pytest.mark.parametrize("is_stopped", [False, True], ids=["running", "stopped"])
def test_a_tree_goes_in_and_comes_out_the_same(anyone, is_stopped):
    anyone.write("tree/deep/er/data", os.urandom(3 << 20))
    anyone.write("tree/odd \x1b name", "")
    anyone.write("tree/tool", "#!/bin/sh\n", 0o755)
    anyone.host("ln -s /etc/passwd tree/link; mkdir -m 500 tree/closed; touch -d 2001-01-01 tree/tool")
    box = Box(anyone, "--no-workspace", *BROKERED)
    if is_stopped:
        box.do("stop")
    anyone.hushbox("cp", "tree", f"{box.name}:", status=0, env={"KEY": ""})
    anyone.hushbox("cp", f"{box.name}:tree", "back", status=0, env={"KEY": ""})
    assert box.facts()["state"] == ("stopped" if is_stopped else "running")
    box.do("start")
    original = anyone.host(LISTING.format("tree")).stdout
    assert anyone.host(LISTING.format("back")).stdout == box.out(LISTING.format("tree")) == original


@pytest.mark.parametrize("source, destination, result", [
    ("folder/file", "existing", "existing/file"),
    ("folder/file", "new", "new"),
    ("folder", "existing", "existing/folder/file"),
    ("folder/", "new", "new/file"),
    ("folder/.", "existing", "existing/file"),
])
def test_where_a_copy_lands(user, source, destination, result):
    make = "mkdir folder existing; echo text >folder/file"
    user.host(make)
    box = Box(user, "--no-workspace")
    box.sh(make)
    user.hushbox("cp", source, f"{box.name}:{destination}", status=0)
    user.hushbox("cp", f"{box.name}:{source}", destination, status=0)
    assert user.read(result) == box.out(f"cat {result}") == "text\n"


def test_links_that_the_guest_made_lead_nowhere_on_the_host(anyone):
    private = anyone.write(anyone.home / "private/key", "the host's")
    box = Box(anyone, "--no-workspace")
    box.sh(f"mkdir out; ln -s {private} out/file; ln -s {private.parent} out/folder; mkfifo out/fifo")
    anyone.hushbox("cp", f"{box.name}:out", ".", status=0)
    assert os.readlink(anyone.workspace / "out/file") == str(private) and anyone.read("out/file") == "the host's"
    box.sh("rm out/*; mkdir out/folder; echo guest | tee out/file out/folder/key")
    assert "out/folder" in anyone.hushbox("cp", f"{box.name}:out", ".", status=125).stderr
    assert "final slash" in anyone.hushbox("cp", f"{box.name}:out/file", "out/folder", status=125).stderr
    assert anyone.read("out/file") == "guest\n"
    assert [path.read_text() for path in private.parent.iterdir()] == ["the host's"]


def test_no_set_id_program_comes_out(user):
    box = Box(user, "--no-workspace")
    assert box.out("touch tool; chmod 6755 tool; stat -c %a tool") == "6755\n"
    user.hushbox("cp", f"{box.name}:tool", ".", status=0)
    assert (user.workspace / "tool").stat().st_mode & 0o7777 == 0o755


def test_one_file_goes_through_pipes_and_a_folder_is_listed(user):
    box = Box(user)
    data = os.urandom(1 << 20)
    user.hushbox("cp", "-", f"{box.name}:/tmp/new/\x1bfile", input=data, status=0)
    assert user.hushbox("cp", f"{box.name}:/tmp/new/\x1bfile", "-", input=b"", status=0).stdout == data
    [entry] = json.loads(user.hushbox("ls", "--json", f"{box.name}:/tmp/new", status=0).stdout)
    assert (entry["name"], entry["type"], entry["size"]) == ("\x1bfile", "file", 1 << 20)
    assert "\\x1bfile" in user.hushbox("ls", f"{box.name}:/tmp/new", status=0).stdout


def test_what_is_hidden_stays_hidden_while_it_is_stopped(user):
    user.write("app.env", f"KEY={user.key}\n")
    user.write("plain", "seen")
    box = Box(user, *BROKERED, "--env-file", "app.env")
    box.do("stop")
    assert [user.hushbox("cp", f"{box.name}:{name}", "-", status=0).stdout
            for name in ("app.env", "plain")] == ["", "seen"]


@pytest.mark.parametrize("source, destination, words", [
    ("{}:missing", "old", "in the sandbox: cannot read missing: No such file"),
    ("missing", "{}:/tmp", "cannot read missing: No such file"),
    ("old", "{}:/usr/", "Read-only"),
    ("old", "{}:/tmp/no/such/", "folder that exists"),
    ("{}:/etc/passwd", "no/such", "folder that exists"),
    ("{}:/usr/share/common-licenses", "old", "Not a directory"),
    ("{}:/tmp/deep", "out", "256 levels"),
    ("old", "new", "NAME:PATH"),
])
def test_a_failed_copy_says_why_and_loses_nothing(user, source, destination, words):
    user.write("old", "kept")
    box = Box(user, "--no-workspace")
    box.sh(f"mkdir -p /tmp/deep/{'d/' * 300}")
    assert words in user.hushbox("cp", source.format(box.name), destination.format(box.name), status=125).stderr
    assert user.read("old") == "kept" and not list(user.workspace.glob(".hushbox*"))


def test_the_files_that_secrets_come_from_stay_out(user):
    user.write("keys.env", f"KEY={user.key}\n")
    user.write("deep/token", "made-up-token-0123456789")
    user.write("plain", "text\n")
    user.host("ln keys.env other-name")
    flags = ["--no-workspace", "--env-file", "keys.env"]
    box = Box(user, *flags, *BROKERED, "--secret", "TOKEN@api.example.test", "--secret-from", "TOKEN=file:deep/token")
    assert user.hushbox("cp", ".", f"{box.name}:/tmp/in", status=0).stderr.count("left out") == 3
    assert "must not get" in user.hushbox("cp", "keys.env", f"{box.name}:/tmp/in", status=125).stderr
    assert box.out("find /tmp/in -type f") == "/tmp/in/plain\n"

    user.write("keys.env", "MODE=ci\n")
    without_secrets = Box(user, *flags)
    user.hushbox("cp", ".", f"{without_secrets.name}:/tmp/in", status=0)
    assert without_secrets.out("find /tmp/in -type f | wc -l") == "4\n"


def test_a_copy_replaces_no_device_or_pipe(user):
    box = Box(user)
    box.sh("echo text >/tmp/file")
    user.host("mkfifo ../pipe; ln -s pipe ../link")
    for destination in "../pipe", "../link":
        assert "copy to '-'" in user.hushbox("cp", f"{box.name}:/tmp/file", destination, status=125).stderr
    assert (user.home / "link").is_symlink() and (user.home / "link").is_fifo()
    assert user.hushbox("cp", f"{box.name}:/tmp/file", "-", status=0).stdout == "text\n"
