"""No removal, conflict or patch discards work, unless that is asked for by name."""

import json
import os
import signal
import struct

import boxes
import pytest
from boxes import names
from lab import HUSHBOX, PATIENCE, descendants, next_line, wait_until
from remote import Remote
from services import Model, Server
from test_review import FILES, IDENTITY, REPOSITORY, WORK, Box, contents

COW = ["--workspace", ".:cow"]
ACL = "system.posix_acl_access"


def conflicts(caller):
    return {path.name.partition("-")[2]: path.read_bytes()
            for path in caller.home.glob(".local/share/hushbox/conflicts/*/*")}


def kept_refs(caller, folder="."):
    listed = caller.host(f"git -C {folder} for-each-ref --format='%(refname) %(subject)' refs/hushbox").stdout
    return dict(line.removeprefix("refs/hushbox/").split(" ", 1) for line in listed.splitlines())


def commit(name):
    return f"echo {name} >{name}; git add {name}; git commit -qm {name}"


def acl_for(uid):
    """The owner and that user may read and write, and the group nothing."""
    entries = (0x01, 6, -1), (0x02, 6, uid), (0x04, 0, -1), (0x10, 6, -1), (0x20, 0, -1)
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


def test_rm_refuses_changes_until_they_are_applied(anyone):
    box = Box(anyone, REPOSITORY)
    box.work("git status; touch file; echo work >result")
    anyone.hushbox("stop", "box", status=0)
    refusal = anyone.hushbox("rm", "box", status=125).stderr
    assert ": result; " in refusal and "hushbox diff box" in refusal and "-f" in refusal and refusal.count("\n") == 1
    box.apply()
    anyone.hushbox("rm", "box", status=0)
    assert anyone.read("result") == "work\n" and names(anyone, "ls") == []


def test_rm_refuses_edits_of_an_env_file_and_not_reads(user):
    user.write(".env", f"TOKEN={user.key}\n")
    runs = [("shown", ["--show", ".env"], "echo NEW=work >>.env"), ("replaced", [], "echo NEW=work >.env"),
            ("hidden", [], "cat .env"), ("given", ["--env-file", ".env"], "cat .env")]
    for name, flags, script in runs:
        user.hushbox("run", "--name", name, *COW, *flags, "--", "sh", "-c", script, status=0)
    user.hushbox("rm", "hidden", "given", status=0)
    for name in "shown", "replaced":
        assert "not applied: .env;" in user.hushbox("rm", name, status=125).stderr
    user.hushbox("rm", "-f", "replaced", status=0)
    user.hushbox("apply", "shown", status=0)
    user.hushbox("rm", "shown", status=0)
    assert user.read(".env") == f"TOKEN={user.key}\nNEW=work\n"


def test_rm_counts_control_files_but_not_what_git_init_leaves(user):
    for name, script in ("bare", "git init -q a"), ("hooked", "git init -q b; touch b/.git/hooks/pre-push"):
        user.hushbox("run", "--name", name, *COW, "--", "sh", "-c", script, status=0)
        user.hushbox("apply", name, status=0)
    user.hushbox("rm", "bare", status=0)
    assert "not applied: b/.git/hooks/pre-push;" in user.hushbox("rm", "hooked", status=125).stderr
    user.hushbox("rm", "-f", "hooked", status=0)


def test_rm_refuses_what_it_cannot_compare_or_apply(user):
    for name, script in ("large", "truncate -s 5G huge"), ("moved", "touch new"), ("idle", "true"):
        user.hushbox("run", "--name", name, *COW, "--", "sh", "-c", script, status=0)
    assert "cannot be applied: huge" in user.hushbox("rm", "large", status=125).stderr
    user.workspace.rename(user.home / "elsewhere")
    assert "put that folder back" in user.hushbox("rm", "moved", "idle", status=125, cwd=user.home).stderr
    user.workspace.mkdir()
    assert names(user, "ls") == ["large", "moved"]
    user.hushbox("rm", "-f", "large", "moved", status=0)


def test_rm_finds_changes_on_a_sandboxs_own_disk(root):
    root.hushbox("run", "--name", "box", "--disk", "16m", *COW, "--", "touch", "new", status=0)
    assert ": new; " in root.hushbox("rm", "box", status=125).stderr
    root.hushbox("rm", "-f", "box", status=0)


def test_keep_work_kills_only_one_without_changes(user):
    box = Box(user)
    box.work("touch new")
    assert "discard" in user.hushbox("rm", "-f", "--keep-work", "box", status=125).stderr
    box.work("rm new")
    user.hushbox("rm", "-f", "--keep-work", "box", status=0)
    assert names(user, "ls") == []


def test_one_that_removes_itself_stays_if_it_has_changes(user):
    assert user.sh(["--rm", "--name", "idle", *COW], "true", status=0).stderr == ""
    assert "'ended' was not removed" in user.sh(["--rm", "--name", "ended", *COW], "echo work >a", status=0).stderr
    process = user.start(["--rm", "--name", "killed", *COW], "echo work >b; echo done; sleep 600")
    assert next_line(process.stdout) == "done\n"
    os.kill(json.loads(user.hushbox("inspect", "--json", "killed").stdout)["keeper_pid"], signal.SIGKILL)
    process.wait(PATIENCE)
    user.hushbox("image", "prune", status=0)
    assert names(user, "ls") == ["ended", "killed"]
    user.host(f"for name in ended killed; do {HUSHBOX} apply $name; {HUSHBOX} rm $name; done")
    assert user.read("a") == user.read("b") == "work\n"


def test_the_services_discard_changes_only_when_asked(user):
    server = Server(user, *COW)
    model = Model(user, server=server)
    for name in "idle", "api", "mcp":
        server.create(name)
    for name in "api", "mcp":
        server.sh("touch new", name)
    assert "not applied: new" in server.ask("DELETE", "/v1/sandboxes/api", status=409)["message"]
    assert "discard" in model.call("remove", fails=True, name="mcp")
    server.ask("DELETE", "/v1/sandboxes/idle", status=204)
    server.ask("DELETE", "/v1/sandboxes/api?discard=true", status=204)
    model.call("remove", name="mcp", discard=True)
    assert names(user, "ls") == []


def test_force_keeps_the_hosts_files(anyone):
    box = Box(anyone, "mkdir folder; touch edited deleted link calm")
    box.work("echo guest | tee edited link calm; rm -r deleted folder")
    anyone.host("echo 1 >edited; echo 2 >deleted; echo 3 >folder/new; ln -sf target link")
    line = box.apply("--force").stderr
    [folder] = anyone.home.glob(".local/share/hushbox/conflicts/*")
    assert str(folder) in line and folder.stat().st_uid == anyone.uid and anyone.read("edited") == "guest\n"
    assert conflicts(anyone) == {"edited.host": b"1\n", "deleted.host": b"2\n", "folder%new.host": b"3\n",
                                 "link.host-link": b"target"}


@pytest.mark.parametrize("before, guests, hosts, kept", [
    ("true", "true", commit("host"), {"heads/main": "host"}),
    ("true", "true", commit("host") + "; git gc -q", {"heads/main": "host"}),
    ("git gc -q", "true", commit("host") + "; git gc -q", {"heads/main": "host"}),
    ("true", "git gc -q --prune=now", commit("host"), {"heads/main": "host"}),
    ("true", "git gc -q", f"git switch -qc side; {commit('host')}; git tag v1; git gc -q",
     {"heads/main": "first", "heads/side": "host", "tags/v1": "host"}),
    ("true", "git switch -qc other", "git switch -q --detach; " + commit("host"), {"HEAD": "host"}),
    ("true", "true", "git switch -qc side; " + commit("host"), {}),
], ids=["loose", "packed", "hidden", "collected", "both-packed", "detached", "apart"])
def test_force_keeps_the_hosts_commits(user, before, guests, hosts, kept):
    box = Box(user, f"{REPOSITORY}; {before}")
    box.work(f"{commit('guest')}; {guests}")
    user.hushbox("stop", "box", status=0)
    user.host(hosts)
    assert ("refs/hushbox/box/1/" in box.apply("--force").stderr) == bool(kept)
    assert kept_refs(user) == {f"box/1/{name}": subject for name, subject in kept.items()}
    log = user.host("git reflog expire --expire=all --all; git gc -q --prune=now; git fsck; git log --all --format=%s")
    assert sorted(log.stdout.split()) == ["first", "guest", "host"] and box.diff().stdout == ""


def test_force_keeps_every_stash_of_the_hosts(user):
    box = Box(user, REPOSITORY)
    box.work("echo guest >file; git stash -qm guest")
    user.host("for name in one two; do echo $name >file; git stash -qm $name; done")
    box.apply("--force")
    assert set(kept_refs(user).values()) == {"On main: one", "On main: two"}


def test_force_keeps_the_commits_of_a_linked_work_tree(anyone):
    box = Box(anyone, f"{REPOSITORY}; git worktree add -q --detach linked")
    box.work("cd linked; " + commit("guest"))
    anyone.host("cd linked; " + commit("host"))
    box.apply("--force")
    assert kept_refs(anyone) == {"box/1/HEAD": "host"}


def test_a_kept_commit_outlasts_later_conflicts_and_the_guest(user):
    box = Box(user, REPOSITORY)
    rounds = [("true", "true"), ("git pack-refs --all", "git pack-refs --all"),
              ("git pack-refs --all; sed -i /hushbox/d .git/packed-refs; rm -rf .git/refs/hushbox;"
               "mkdir -p .git/refs/hushbox/box/1/heads; git rev-parse HEAD >.git/refs/hushbox/box/1/heads/main",
               "true")]
    for number, (guests, hosts) in enumerate(rounds, 1):
        user.hushbox("start", "box", status=0)
        box.work(f"{commit(f'guest{number}')}; {guests}")
        user.hushbox("stop", "box", status=0)
        user.host(f"{commit(f'host{number}')}; {hosts}")
        box.apply("--force")
    assert kept_refs(user) == {f"box/{number}/heads/main": subject
                               for number, subject in enumerate(["host1", "host2", "guest3"], 1)}
    # The guest had packed its branch, and the host's loose one hides that.
    assert user.host("git log -1 --format=%s").stdout == "host3\n"


@pytest.mark.parametrize("hashes", ["sha1", "sha256"])
def test_git_applies_the_whole_diff(user, hashes):
    box = Box(user, f"""{FILES}; head -c 70000 /dev/urandom | tee changed moved erased to-text to-link >only-mode
                        echo text >to-binary; git init -q --object-format={hashes}; cp -a . ../patched""")
    box.work(WORK + """; printf '\\0' >>changed; mv moved new/; rm erased; echo text >to-text; ln -sf edited to-link
        chmod +x only-mode; printf 'a\\0b' >to-binary; seq 700000 >large; truncate -s 1M holes
        for size in 1 2 3 40 41 42 43 44 45 300000; do (printf '\\0'; head -c $size /dev/urandom) >random$size; done""")
    user.host("git apply", input=box.diff(input=b"").stdout, cwd=user.home / "patched")
    box.apply()
    assert contents(user.home / "patched") == contents(user.workspace)


@pytest.mark.parametrize("later", ["echo evil >a", "touch new", "chmod +x a", "rm a", "rm old", "echo old >edited",
                                   "git commit -qam unseen"])
def test_apply_refuses_what_the_last_diff_did_not_show(user, later):
    box = Box(user, f"echo old | tee old edited; {REPOSITORY}")
    box.work("echo good | tee a edited")
    box.diff()
    before = contents(user.workspace)
    box.work(later)
    assert "since the last diff" in box.apply("--force", status=125).stderr and contents(user.workspace) == before
    box.diff("--brief")
    box.work("touch edited; git status")
    box.apply()
    box.work("echo unreviewed >more")
    assert box.apply().stdout == "A more\n"


def give_attributes(caller):
    """Ids that no user namespace of the caller's has."""
    for name in "shared", "plain":
        caller.write(name, "old\n", 0o660)
    os.setxattr(caller.workspace / "shared", "user.note", b"kept")
    os.setxattr(caller.workspace / "shared", ACL, acl_for(1234))
    os.setxattr(caller.workspace, "system.posix_acl_default", acl_for(4321))


def check_attributes(caller):
    path = caller.workspace / "shared"
    assert caller.read("shared") == caller.read("plain") == "new\n" and os.listxattr(caller.workspace / "plain") == []
    assert os.getxattr(path, ACL) == acl_for(1234) and os.getxattr(path, "user.note") == b"kept"


def test_a_file_that_apply_replaces_keeps_its_attributes(anyone):
    give_attributes(anyone)
    box = Box(anyone)
    box.work("for name in shared plain; do echo new >/tmp/a; chmod 660 /tmp/a; mv /tmp/a $name; done")
    box.apply()
    check_attributes(anyone)


@pytest.fixture
def place(user):
    user.write("../.gitconfig", IDENTITY)
    return Remote(user)


def cut_connection(keeper_pid):
    os.kill(next(pid for pid, name in descendants(keeper_pid) if name == "ssh"), signal.SIGKILL)


@pytest.mark.slow
def test_a_sync_keeps_attributes_and_the_guests_commits(place):
    caller = place.caller
    caller.host(REPOSITORY)
    give_attributes(caller)
    box = boxes.Box(caller, *place.backend_flags)
    process = box.spawn(f"git config user.name n; git config user.email n@example.test; {commit('guest')};"
                        "echo new | tee shared >plain; echo done; read line")
    assert next_line(process.stdout) == "done\n"
    caller.host(commit("host"))
    errors = process.communicate(b"\n", timeout=PATIENCE)[1].decode()
    assert process.returncode == 0
    assert f"the guest's commits are kept in .git under refs/hushbox/{box.name}/1/" in errors
    assert kept_refs(caller) == {f"{box.name}/1/heads/main": "guest"}
    assert caller.host("git fsck; git log --format=%s").stdout == "host\nfirst\n"
    check_attributes(caller)


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--rm"]], ids=["lasting", "fleeting"])
def test_changes_that_are_still_on_the_host_are_not_removed(place, flags):
    caller, box = place.caller, place.box("--workspace", ".", *flags)
    process = box.spawn("echo work >file; echo done; sleep 600")
    assert next_line(process.stdout) == "done\n"
    cut_connection(box.facts()["keeper_pid"])
    box.do("wait", status=None)
    wait_until(place.is_at_rest)
    assert f"'hushbox start {box.name}' and 'hushbox stop {box.name}'" in box.do("rm", status=125).stderr
    box.do("start")
    box.do("stop")
    box.do("rm")
    assert caller.read("file") == "work\n" and place.volumes() == []

    place.sh(["--workspace", ".", "--name", "whole", "--rm"], "echo work >other", status=0)
    wait_until(place.is_at_rest)
    assert caller.read("other") == "work\n" and place.volumes() == [] and not place.remains()


@pytest.mark.slow
def test_the_next_run_leaves_a_copy_that_still_has_changes(place):
    caller = place.caller
    process = caller.start([*place.backend_flags, "--workspace", "."], "echo work >file; echo done; sleep 600")
    assert next_line(process.stdout) == "done\n"
    cut_connection(process.pid)
    assert process.wait(PATIENCE) == 125
    [volume] = place.volumes()
    assert volume.parent.name in place.sh(["--workspace", "."], "true", status=0).stderr
    assert place.sh(["--workspace", "."], "true", status=0).stderr == ""
    assert (volume / "file").read_text() == "work\n" and len(place.volumes()) == 2


@pytest.mark.slow
def test_an_unnamed_cow_run_on_a_host_keeps_its_changes(place):
    assert "hushbox apply" in place.sh(COW, "echo work >file", status=0).stderr
    assert place.caller.hushbox("apply", status=0).stdout == "A file\n" and place.caller.read("file") == "work\n"


@pytest.mark.slow
def test_discard_renews_a_cow_sandboxs_copy(place):
    place.caller.write("file", "old\n")
    box = place.box(*COW)
    box.sh("echo new | tee file >added")
    box.do("stop")
    assert "renewed whole" in box.do("discard", "--", "file", status=125).stderr
    box.do("discard")
    box.do("start")
    assert box.out("cat *") == "old\n" and box.do("diff").stdout == ""
