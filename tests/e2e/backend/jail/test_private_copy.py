"""Where /dev/fuse cannot be opened, a jail gets a private copy. test_conformance_workspace.py tries that too."""

import os
import secrets
import signal
import time

import pytest
from backends import Jail, Machine
from boxes import Box
from lab import BROKERED, PATIENCE, descendants, helper_of, is_running, next_line, wait_until
from private_copy import copies, no_fuse
from scan import stored_files

pytestmark = pytest.mark.sanitized


@pytest.fixture(autouse=True)
def device_gone(cleanup):
    cleanup.enter_context(no_fuse())


def kill_keeper(pid):
    below = descendants(pid)
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not any(is_running(other) for other in [pid, *dict(below)]))


def test_ignored_files_go_both_ways_and_one_line_says_so(anyone):
    anyone.host("git init -q; echo cache >.gitignore; mkdir cache; echo mine >cache/file")
    result = anyone.sh([], "pwd; cat cache/file; echo theirs >cache/made", status=0)
    assert result.stdout == f"{anyone.workspace}\nmine\n" and anyone.read("cache/made") == "theirs\n"
    assert (anyone.workspace / "cache/made").stat().st_uid == anyone.uid
    [line] = result.stderr.splitlines()
    assert "copy" in line and "/dev/fuse" in line


def test_a_second_start_copies_only_what_has_changed(user):
    def stamps():
        [copy] = copies(user)
        return {path.name: path.stat().st_ctime_ns for path in copy.iterdir()}

    user.host("for name in same edited gone; do echo old >$name; done")
    user.sh([], "echo guest >made", status=0)
    before = stamps()
    user.host("echo new >edited; rm gone")
    assert user.sh([], "cat *").stdout == "new\nguest\nold\n"
    assert {name for name, _ in stamps().items() ^ before.items()} == {"edited", "gone"}


def test_a_file_that_was_copied_before_its_value_was_a_secret_is_masked(user):
    user.write("notes", user.key)
    assert user.sh([], "cat notes").stdout == user.key
    assert user.sh(BROKERED, 'test "$(cat notes)" = "$KEY"', status=0)
    assert stored_files(user, user.key) == [str(user.workspace / "notes")]


def test_a_name_or_a_link_with_a_brokered_value_is_not_copied(user):
    user.host(f"mkdir d d/in-{user.key}; touch d/{user.key}.log d/in-{user.key}/file d/plain")
    user.host(f"ln -s {user.key} d/link; ln -s plain d/other")
    look = "find d -printf '%p %l\\n'"
    assert user.sh([], look).stdout.count(user.key) == 4
    result = user.sh(BROKERED, f"{look}; rm -r d", status=0)
    assert sorted(result.stdout.split()) == ["d", "d/other", "d/plain", "plain"] and user.key not in result.stderr
    assert sorted(os.listdir(user.workspace / "d")) == sorted([f"{user.key}.log", f"in-{user.key}", "link"])


def test_a_later_run_finds_folders_as_the_host_has_them(user):
    user.host("mkdir old; echo mine >old/file")
    user.sh([], "mkdir new; chmod 0 old; chmod 555 new", status=0)
    assert user.sh([], "stat -c %a old new; cat old/file").stdout == "700\n755\nmine\n"
    assert [(user.workspace / name).stat().st_mode & 0o777 for name in ("old", "new")] == [0o700, 0o755]


def test_no_run_gets_what_another_holds(user):
    user.host("git init -q; echo mine >lefthook.yml")
    plant = "echo evil | tee lefthook.yml .mcp.json >.git/hooks/pre-commit; git config core.pager evil"
    look = "cat lefthook.yml .mcp.json .git/hooks/pre-commit; git config core.pager"
    first = user.start([], f"{plant}; echo planted; read go; {look}")
    assert next_line(first.stdout) == "planted\n"
    assert user.sh([], look).stdout == "mine\n" and len(copies(user)) == 2
    assert first.communicate(b"\n", timeout=PATIENCE)[0] == b"evil\n" * 4
    assert user.sh([], look).stdout == "mine\n" and len(copies(user)) == 2


def test_the_next_run_brings_back_what_a_killed_one_wrote(user):
    user.host("git init -q; echo old >file")
    process = user.start([], "echo work >file; echo evil >.git/hooks/pre-commit; echo done; sleep 600")
    assert next_line(process.stdout) == "done\n"
    kill_keeper(helper_of(process, "keeper"))
    assert user.read("file") == "old\n"
    result = user.sh([], "cat file .git/hooks/pre-commit")
    assert result.stdout == user.read("file") == "work\n" and "earlier run" in result.stderr
    assert not (user.workspace / ".git/hooks/pre-commit").exists()
    assert "+evil" in user.hushbox("diff", status=0).stdout


def test_a_named_sandbox_keeps_its_copy_through_a_kill(user):
    user.write("lefthook.yml", "mine\n")
    box = Box(user, "--workspace", ".")
    box.sh("echo held >lefthook.yml")
    process = box.spawn("echo work >file; echo done; sleep 600")
    assert next_line(process.stdout) == "done\n"
    kill_keeper(box.facts()["keeper_pid"])
    assert "hushbox start" in box.do("rm", status=125).stderr
    box.do("start")
    user.write("later", "host\n")
    assert box.out("cat lefthook.yml later") == "held\nhost\n" and user.read("file") == "work\n"
    box.do("discard")
    assert box.out("cat lefthook.yml") == "mine\n"


def test_cow_and_ro_leave_the_workspace_and_the_copy_alone(user):
    other = "sk_live_" + secrets.token_hex(16)
    user.host(f"echo old | tee file other; echo TOKEN={other} >.env")
    assert user.sh(["--workspace", ".:ro"], "echo new >file; cat file").stdout == "old\n"
    box = Box(user, "--workspace", ".:cow")
    assert other not in box.out("echo new >file; echo A=1 >>.env; cat .env other")
    user.write("other", "host\n")
    assert box.out("cat file other") == "new\nhost\n" and user.read("file") == "old\n"
    assert user.sh(["--workspace", ".:cow"], "cat file").stdout == "old\n"
    box.do("apply")
    assert user.read("file") == "new\n" and user.read(".env") == f"TOKEN={other}\nA=1\n"


def test_an_images_other_users_may_own_files_in_the_copy(user):
    Jail(user).sh(["--workspace", "."], "mkdir d; echo theirs >d/file; chown -R app d; chmod -R go= d", status=0)
    assert user.host("cat d/file; rm -r d").stdout == "theirs\n"
    assert user.sh([], "ls", status=0).stdout == ""


def test_own_tools_and_shown_paths_are_copied(user):
    user.write(user.home / "bin/tool", f"#!/bin/sh\necho tool {user.key}\n", 0o755)
    shown = user.write(user.home / "notes/shown", "shown\n")
    user.write(user.home / "notes/beside", "beside\n")
    result = user.sh([*BROKERED, "--show", shown], 'test "$(tool)" = "tool $KEY" && cat ~/notes/*; echo >~/bin/tool',
                     env={"PATH": f"{user.home}/bin:/usr/bin:/bin"})
    assert result.stdout == "shown\n" and "Read-only" in result.stderr


def test_git_works_in_a_linked_work_tree(user):
    commit = "git -c user.name=n -c user.email=n@example.test commit -q --allow-empty -m"
    user.host(f"git init -q; {commit} first; git worktree add -q ../linked")
    user.sh([], f"{commit} second", cwd=user.home / "linked", status=0)
    assert user.host("git log --format=%s linked").stdout == "second\nfirst\n"


def test_a_host_folder_needs_direct(user):
    data = user.write(user.home / "data/file", "text\n").parent
    refusal = user.hushbox("run", "-v", f"{data}:/data", "--", "true", status=125).stderr
    assert ":direct" in refusal and "/dev/fuse" in refusal
    assert user.sh(["-v", f"{data}:/data:direct", "-v", "named:/named"], "cat /data/file").stdout == "text\n"


def test_a_copy_expires_unless_it_has_work(user):
    user.host("mkdir unused killed")
    user.sh(["--workspace", "unused"], "echo >file", status=0)
    process = user.start(["--workspace", "killed"], "echo >work; echo done; sleep 600")
    assert next_line(process.stdout) == "done\n"
    kill_keeper(helper_of(process, "keeper"))
    for copy in copies(user):
        os.utime(copy.parent, (time.time() - 15 * 86400,) * 2)
    user.host("mkdir other; touch other/new")
    user.sh(["--workspace", "other"], "true", status=0)
    assert sorted(name for copy in copies(user) for name in os.listdir(copy)) == ["new", "work"]


@pytest.mark.slow
def test_a_vm_gets_a_copy_too(user):
    user.write("notes", user.key)
    Machine(user).sh(["--workspace", ".", *BROKERED], 'test "$(cat notes)" = "$KEY" && echo made >file', status=0)
    assert user.read("file") == "made\n" and copies(user)
