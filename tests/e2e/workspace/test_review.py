"""A :cow workspace changes only through `apply`, which writes what `diff` shows and nothing that git would run."""

import json
import os
import random
import stat
import subprocess

import pytest

from lab import HUSHBOX, PATIENCE, TESTER, wait_until

IDENTITY = "[user]\nname = Tester\nemail = tester@example.test\n"
REPOSITORY = "git init -qb main; echo text >file; git add .; git commit -qm first"
FILES = """mkdir -p gone/deep remade/deep was-folder kept; seq 30 >edited; printf 'no end' >unended; ln -s edited link
    for name in gone/deep/a remade/deep/a remade/same was-folder/a was-file was-plain script touched kept/a; do
        echo "$name" >$name
    done; : >empty"""
WORK = """sed -i 's/^4$/four/; /^25$/d' edited; printf ' still' >>unended; ln -sf script link; chmod +x script
    rm -r gone remade was-folder was-file empty; mkdir -p remade/deep was-file new/deep; echo remade/same >remade/same
    echo b >remade/deep/b; echo a >was-folder; echo a >was-file/a; ln -sf edited was-plain; touch touched new/empty
    echo a >'new/deep/two words'; echo a >new/café"""


class Box:
    """A sandbox over the caller's workspace."""

    def __init__(self, caller, layout="", flags=()):
        self.caller = caller
        caller.write("../.gitconfig", IDENTITY)
        caller.host(layout)
        caller.cleanup.callback(caller.hushbox, "rm", "-f", "box")
        caller.hushbox("create", "box", "--workspace", ".:cow", *flags, status=0)

    def work(self, script, *flags):
        return self.caller.hushbox("exec", "box", *flags, "--", "sh", "-ec", script, status=0)

    def diff(self, *flags, status=0, **options):
        return self.caller.hushbox("diff", *flags, "box", status=status, **options)

    def apply(self, *flags, status=0, **options):
        return self.caller.hushbox("apply", *flags, "box", status=status, **options)

    def paths(self, having="path"):
        return {change["path"] for change in json.loads(self.diff("--json").stdout) if change[having]}


def contents(folder):
    def describe(path):
        mode = path.lstat().st_mode
        return mode, os.readlink(path) if stat.S_ISLNK(mode) else stat.S_ISREG(mode) and path.read_bytes()

    return {str(path.relative_to(folder)): describe(path) for path in folder.rglob("*")}


def mount_disk(cleanup, folder, options):
    subprocess.run(["mount", "-t", "tmpfs", "-o", options, "disk", folder], check=True)
    cleanup.callback(subprocess.run, ["umount", "-l", folder], check=True)


@pytest.mark.parametrize("is_stopped", [False, True], ids=["running", "stopped"])
def test_apply_gives_what_the_same_work_gives_on_the_host(anyone, is_stopped):
    work = WORK + "; mkdir bare; printf 'a\\0b' >binary; seq 700000 >large; truncate -s 1M holes; chmod 700 kept"
    box = Box(anyone, FILES + "; cp -a . ../expected")
    before = contents(anyone.workspace)
    box.work(work)
    anyone.host(work, cwd=anyone.home / "expected")
    if is_stopped:
        anyone.hushbox("stop", "box", status=0)
    brief, patch = box.diff("--brief").stdout, box.diff().stdout
    assert {"M edited", "D gone/deep/a", "D remade/deep/a", "A bare/", "M kept/", "M script"} < set(brief.splitlines())
    assert "touched" not in brief and "same" not in brief
    assert "# A binary (binary)" in patch and "# A large (large)" in patch
    assert contents(anyone.workspace) == before

    assert box.apply().stdout == brief
    assert contents(anyone.workspace) == contents(anyone.home / "expected")
    assert box.diff().stdout == "" and json.loads(box.apply("--json").stdout) == []


def test_files_of_an_images_other_users_become_the_callers(anyone):
    anyone.host("""mkdir -p ../image/bin ../image/etc ../image/tmp; cd ../image; cp /bin/busybox bin
                   for name in sh mkdir chown chmod rm; do ln -s busybox bin/$name; done; tar cf ../image.tar .""")
    anyone.hushbox("image", "import", anyone.home / "image.tar", "tiny", status=0)
    box = Box(anyone, "echo old | tee edited >deleted", ["--image", "tiny"])
    box.work("mkdir own; echo new >own/a; echo new >edited; rm deleted; chmod 700 own own/a; chown -R 33:33 own edited")
    anyone.hushbox("stop", "box", status=0)
    assert box.apply().stdout == "D deleted\nM edited\nA own/a\n"
    assert anyone.host("cat edited own/a; find . ! -user $(id -u) -o ! -group $(id -g)").stdout == "new\nnew\n"


@pytest.mark.parametrize("tool", ["git apply", "patch -p1"])
def test_the_diff_is_a_patch(user, tool):
    choose = random.Random(1)
    for index, size in enumerate([0, 1, 5, 40, 40, 300, 6000]):
        for folder in ".", "../other":
            user.write(f"{folder}/text{index}", "".join(choose.choices(["a\n", "b\n", "c\r\n", "\n", "-- d"], k=size)))
    box = Box(user, FILES + "; cp -a . ../patched", ["-v", f"{user.home}/other:/other:ro"])
    # Neither tool swaps a folder and a file in one run.
    box.work(WORK + "; rm -r was-folder was-file; cp /other/* .; echo a >\"$(printf 'odd\\t\\033\"')\"")
    user.host(tool, input=box.diff(input=b"").stdout, cwd=user.home / "patched")
    box.apply()
    assert contents(user.home / "patched") == contents(user.workspace)


def test_a_small_edit_makes_a_small_hunk(user):
    box = Box(user, "seq 20 >file")
    box.work("sed -i s/^10/ten/ file")
    assert box.diff().stdout == ("diff --git a/file b/file\n--- a/file\n+++ b/file\n@@ -7,7 +7,7 @@\n"
                                 " 7\n 8\n 9\n-10\n+ten\n 11\n 12\n 13\n")


def test_nothing_can_hide_a_line_from_the_reviewer(user):
    box = Box(user)
    box.work("printf 'bad\\r\\033[2Kgood\\342\\200\\256\\tend\\n' >\"$(printf 'a\\nb\\033\\342\\200\\256')\"")
    for form in "--brief", "--json":
        assert not set(box.diff(form).stdout) & set("\x1b\u202e")
    assert box.diff("--brief").stdout == 'A "a\\012b\\033\\342\\200\\256"\n'
    assert b"+bad\r\x1b[2K" in box.diff(input=b"").stdout

    reader, terminal = os.openpty()
    with open(reader, "rb", buffering=0) as screen, open(terminal, "wb") as output:
        subprocess.run([HUSHBOX, "diff", "box"], stdout=output, check=True, timeout=PATIENCE, **user.popen_options())
        shown = b""
        while b"end" not in shown:
            shown += screen.read(4096)
    assert b"+bad\\x0d\\x1b[2Kgood\\xe2\\x80\\xae\tend" in shown and b"\x1b" not in shown


def test_commits_on_both_sides_get_a_cure_that_keeps_the_hosts(user):
    box = Box(user, REPOSITORY)
    box.work("echo guest >>file; git commit -qam guest")
    user.host("echo host >other; git add other; git commit -qm host")
    assert "take only the guest's files with 'hushbox diff box | git apply'" in box.apply(status=125).stderr
    assert user.host(f"{HUSHBOX} diff box | git apply; cat file; git log --format=%s").stdout.split() == [
        "text", "guest", "host", "first"]


def test_the_patch_undoes_no_edit_of_the_hosts(user):
    box = Box(user, REPOSITORY + "; echo old | tee doomed >binary")
    box.work("echo guest >>file; rm doomed; printf 'a\\0b' >binary; echo calm >new")
    user.host("echo mine | tee -a file doomed >>binary")
    result = user.host(f"{HUSHBOX} diff box | tee ../patch | git apply; cat file doomed binary new")
    assert result.stdout.split() == ["text", "mine", "old", "mine", "old", "mine", "calm"]
    assert "only as comments" in result.stderr and "\n# +guest\n" in user.read("../patch")


def test_the_documented_merge_follows_a_forced_apply(user):
    box = Box(user, REPOSITORY + "; git branch -M main; echo 1 >other; git add other; git commit -qm second")
    box.work("echo guest >>file; git commit -qam guest")
    user.host("echo host | tee other >new; git add .; git commit -qm host")
    box.apply("--force")
    assert user.host("git stash -qu; git merge -q --no-edit refs/hushbox/box/1/heads/main; cat file other new"
                     ).stdout.split() == ["text", "guest", "host", "host"]


def test_conflicts_refuse_everything_until_forced(anyone):
    box = Box(anyone, "mkdir folder remade left; echo 1 | tee edited deleted doomed same other remade/a")
    box.work("""for n in edited deleted added same calm left/new; do echo guest >$n; done
                rm -r doomed folder remade; mkdir remade""")
    assert box.paths("conflict") == set()
    anyone.host("""touch -r edited ../time; echo 2 >edited; touch -r ../time edited; echo guest >same
                   rm -r deleted left; echo host | tee added doomed other folder/new remade/new""")
    conflicts = {"edited", "deleted", "added", "doomed", "folder/new", "remade/new", "left"}
    assert box.paths("conflict") == conflicts and "# M edited (conflict" in box.diff().stdout

    before = contents(anyone.workspace)
    refusal = box.apply(status=125).stderr
    assert all(word in refusal for word in [*conflicts, "--force"]) and "calm" not in refusal
    assert contents(anyone.workspace) == before
    box.apply("--force")
    assert anyone.host("cat edited deleted added left/new other").stdout == "guest\n" * 4 + "host\n"
    assert not {"doomed", "folder", "remade/new"} & set(contents(anyone.workspace))


@pytest.mark.parametrize("restarts", [False, True], ids=["running", "restarted"])
def test_it_applies_again_after_more_work(user, restarts):
    box = Box(user, "mkdir remade gone; touch remade/old gone/old deleted; echo 0 >mine; echo 0 >more")
    box.work("rm -r remade gone deleted; mkdir remade new idle; echo 1 | tee mine more new/a new/b idle/a")
    box.apply()
    user.host("mkdir gone; rm -r idle; touch more; for n in mine deleted gone/h remade/h new/h; do echo host >$n; done")
    if restarts:
        user.hushbox("stop", "box", status=0)
        user.hushbox("start", "box", status=0)
    assert box.paths() == set()

    box.work("echo 2 >more; rm new/a; echo 2 >remade/old")
    assert box.diff("--brief").stdout == box.apply().stdout == "M more\nD new/a\nA remade/old\n"
    assert user.host("cat mine deleted gone/h remade/h new/h more").stdout == "host\n" * 5 + "2\n"
    box.work("echo 2 >mine")
    assert box.paths("conflict") == {"mine"}


def test_commits_come_through_whoever_looks_at_the_status(anyone):
    box = Box(anyone, REPOSITORY)
    for name, then in ("second", "true"), ("third", "git gc -q"):
        box.work(f"git status; echo a >{name}; git add .; git commit -qm {name}; {then}")
        anyone.host("touch -d @$$ file; git status")
        lines = box.diff("--brief").stdout.splitlines()
        assert len(lines) == 2 and lines[0] == f"A {name}" and lines[1].startswith("# git's own files in .git: ")
        assert box.apply().stderr == ""
    assert anyone.host("git fsck --strict; git status -s; git log --format=%s").stdout == "third\nsecond\nfirst\n"

    box.work("git rm -q --cached second")
    anyone.host("git rm -q --cached third")
    assert box.paths("conflict") == {".git/index"}


def test_what_git_would_obey_is_left_out(anyone):
    box = Box(anyone, REPOSITORY + "; git config include.path ../extra; mkdir tools")
    # Set after the start, so that the guest's own view does not protect them.
    anyone.host("git config core.hooksPath tools/hooks; git config --add include.path ../way/in; git init -q late")
    obeyed = [".git/config.worktree", ".git/commondir", ".git/info/attributes", ".git/objects/info/alternates",
              ".git/rebase-merge/git-rebase-todo", ".git/CONFIG", ".git/modules/a/b/config", ".git/modules/c/hooks/x",
              ".git/worktrees/w/gitdir", ".git/worktrees/w/config.worktree", "file-form/.git", "upper/.GIT/config",
              "upper/.GIT/Hooks/x", "extra", "tools/HOOKS/pre-commit", "late/.git/hooks/pre-commit"]
    allowed = [".git/modules/a/b/HEAD", ".git/modules/c/HEAD", ".git/worktrees/w/HEAD", ".git/refs/notes/config",
               "plain/config", "plain/hooks/x", "tools/other", "upper/.GIT/HEAD"]
    box.work("git init -q nested; git -C nested commit -q --allow-empty -m inner; git init -q --bare bare.git;"
             "git -C nested config core.pager evil; touch nested/.git/hooks/pre-commit;"
             "mkdir linked objects refs; ln -s ../plain linked/.git; ln -s plain way; ln -s /tmp .git/refs/link;"
             "cp .git/HEAD .git/config .;"
             + "".join(f"mkdir -p $(dirname {path}); echo guest >{path};" for path in obeyed + allowed))
    obeyed += ["nested/.git/hooks/pre-commit", "bare.git/config", "bare.git/hooks", "bare.git/HEAD",
               "linked/.git", "way", ".git/refs/link", "HEAD", "config"]
    assert ".git/commondir" in box.paths("left_out") and "# A extra (left out: a control file" in box.diff().stdout
    assert "left out" in box.apply("--force").stderr
    written = contents(anyone.workspace)
    assert [path for path in obeyed if path in written] == [] and set(allowed) < set(written)
    assert anyone.host("git -C nested log --format=%s").stdout == "inner\n"
    assert "bare = false" in anyone.read("nested/.git/config") and "evil" not in anyone.read("nested/.git/config")


def test_the_callers_own_hooks_path_is_left_out_of_new_repositories(user):
    user.hushbox("run", "--name", "box", "--workspace", ".:cow", "--", "sh", "-ec",
                 "mkdir -p new/checks; touch new/checks/pre-commit new/file", status=0)
    assert user.hushbox("diff", "--brief", "box").stdout == "A new/checks/pre-commit\nA new/file\n"
    user.write(user.home / ".gitconfig", "[core]\nhooksPath = checks\n")
    assert "left out new/checks" in user.hushbox("apply", "box", status=0).stderr
    assert set(contents(user.workspace)) == {"new", "new/file"}


def test_a_repository_cannot_be_made_in_steps(user):
    box = Box(user)
    box.work("mkdir -p a/objects a/refs b; echo '[a]b=c' | tee a/config >b/config; echo 'ref: refs/heads/x' >b/HEAD")
    assert box.apply().stderr == ""
    box.work("cp b/HEAD a; mkdir b/objects b/refs; git --git-dir=a config a.b; git --git-dir=b config a.b")
    assert "a/HEAD, b/objects, b/refs" in box.apply().stderr
    assert not {"a/HEAD", "b/objects", "b/refs"} & set(contents(user.workspace))


def test_credentials_that_the_host_added_survive_a_forced_apply(anyone):
    box = Box(anyone, f"mkdir app gone remade; touch .env.example gone/a; {REPOSITORY}; echo $KEY >app/.env")
    box.work("mv app moved || true; rm -r gone remade; mkdir remade; echo guest | tee .env .env.example .env.new")
    anyone.host("for name in .env gone/.env remade/.env; do echo $KEY >$name; done")
    assert anyone.key not in box.diff().stdout
    assert "too: .env, gone/.env, remade/.env;" in box.apply(status=125).stderr
    assert anyone.read("app/.env") == f"{anyone.key}\n"
    assert "left out .env, gone/.env, remade/.env" in box.apply("--force").stderr
    assert anyone.host("cat .env gone/.env remade/.env").stdout == f"{anyone.key}\n" * 3
    assert anyone.read("app/.env") == f"{anyone.key}\n" and anyone.key not in anyone.read("moved/.env")
    assert anyone.host("cat .env.example .env.new; ls gone").stdout == "guest\n" * 2


def test_no_link_is_followed(anyone):
    box = Box(anyone, "mkdir folder ../outside; echo $KEY >../outside/a; touch file")
    box.work(f"echo guest | tee folder/a >file; ln -s {anyone.home}/outside/a link")
    anyone.host("rm -r folder file; ln -s ../outside folder; ln -s ../outside/a file")
    assert box.paths("conflict") == {"folder", "file"} and anyone.key not in box.diff().stdout
    box.apply("--force")
    assert anyone.host("cat folder/a file ../outside/a").stdout == f"guest\nguest\n{anyone.key}\n"
    assert (anyone.workspace / "link").is_symlink()


def test_only_plain_files_within_the_limits_are_written(user):
    box = Box(user)
    box.work("""mkfifo fifo; truncate -s 5G huge; mkdir -p closed $(printf 'd/%.0s' $(seq 258)); echo a >closed/a
                touch setuid; chmod 6755 setuid; chmod 0 closed/a closed
                python3 -c 'import os; os.setxattr("setuid", "user.note", b"a")'""")
    assert box.paths("left_out") == {"fifo", "huge", "d/" * 256 + "d"}
    assert box.apply().stderr.count("left out") == 3
    assert sorted(os.listdir(user.workspace)) == ["closed", "d", "setuid"] and user.read("closed/a") == "a\n"
    assert (user.workspace / "setuid").stat().st_mode == 0o100755 and os.listxattr(user.workspace / "setuid") == []


def test_a_mount_in_a_deleted_folder_is_not_emptied(user, cleanup):
    box = Box(user, "mkdir -p folder/disk; touch folder/a")
    box.work("rm -r folder")
    mount_disk(cleanup, user.workspace / "folder/disk", "size=1m")
    user.write("folder/disk/data", "kept")
    assert "mount point" in box.apply("--force").stderr
    assert set(contents(user.workspace)) == {"folder", "folder/disk", "folder/disk/data"}


def test_roots_files_get_the_workspaces_owner(root):
    box = Box(root, f"touch old; chown -R {TESTER}:{TESTER} .")
    box.work("mkdir new; echo a >new/a; echo a >old; ln -s old link")
    box.apply()
    assert root.host("find . -printf '%U:%G\\n'").stdout == f"{TESTER}:{TESTER}\n" * 5


def test_it_finishes_after_a_full_disk(user, cleanup):
    mount_disk(cleanup, user.workspace, f"size=256k,uid={TESTER},gid={TESTER},mode=755")
    box = Box(user, "echo old | tee a b >deleted")
    box.work("echo new >a; seq 100000 >b; rm deleted")
    assert "cannot write b: No space" in box.apply(status=125).stderr
    assert user.host("ls -A; cat a b").stdout.split() == ["a", "b", "deleted", "new", "old"]
    box.work("echo newer >a")
    # The options that the kernel lists name the owner as the machine knows it, which a user namespace may not.
    subprocess.run(["mount", "--options-mode=ignore", "-o", "remount,size=1m", user.workspace], check=True)
    assert box.apply().stdout == "M a\nM b\nD deleted\n"


def test_it_finishes_after_a_kill(user):
    box = Box(user, "mkdir many; cd many; for name in $(seq 300); do echo old >$name; done")
    box.work("cd many; for name in $(seq 300); do echo new >$name; done")
    user.hushbox("stop", "box", status=0)
    process = user.spawn([HUSHBOX, "apply", "box"], start_new_session=True)
    wait_until(lambda: user.read("many/1") == "new\n")
    os.killpg(process.pid, 9)
    process.wait()
    assert {user.read(f"many/{name}") for name in range(1, 301)} <= {"old\n", "new\n"}
    box.apply()
    assert list(contents(user.workspace / "many").values()) == [(0o100644, b"new\n")] * 300


def test_a_newer_or_damaged_baseline_is_refused(user):
    box = Box(user, "touch a")
    box.work("touch b")
    [baseline] = user.home.rglob("baseline")
    whole = baseline.read_bytes()
    for content, word in (whole.replace(b"\n\0\0\0\1", b"\n\0\0\0\2", 1), "format 2"), (whole[:-1], "damaged"):
        baseline.write_bytes(content)
        assert word in box.apply(status=125).stderr and baseline.read_bytes() == content
    baseline.write_bytes(whole)
    assert box.apply().stdout == "A b\n"
