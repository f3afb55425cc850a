"""The workspace's copy on another machine. Where a test writes to that copy itself, it plays a hostile machine."""

import os
import secrets
import signal

import pytest
from boxes import Box
from lab import BROKERED, PATIENCE, descendants, next_line, wait_until
from remote import Remote
from scan import stored_files

pytestmark = [pytest.mark.slow, pytest.mark.sanitized]
SHARED = ["--workspace", "."]
COMMIT = "git -c user.name=n -c user.email=n@example.test commit -q"


@pytest.fixture
def place(user):
    return Remote(user)


def files(folder):
    return {str(path.relative_to(folder)): path for path in folder.rglob("*")
            if not path.is_dir() and ".git" not in path.parts[len(folder.parts):]}


def finish(process, status=0):
    _, errors = process.communicate(b"\n", timeout=PATIENCE)
    assert process.returncode == status, errors
    return errors.decode()


def test_only_what_has_changed_is_sent(place):
    def stamps():
        return {name: path.lstat().st_ctime_ns for name, path in files(place.volumes()[0]).items()}

    caller = place.caller
    caller.host("mkdir deep; for name in same edited gone deep/same; do echo old >$name; done; ln -s same link")
    place.sh(SHARED, "echo guest >made", status=0)
    before = stamps()
    caller.host("echo new >edited; rm gone; echo new >added")
    assert place.sh(SHARED, "cat edited added link made; ls gone").stdout == "new\nnew\nold\nguest\n"
    assert {name for name, _ in stamps().items() ^ before.items()} == {"edited", "gone", "added"}


def test_no_change_of_an_earlier_guest_passes_for_the_callers_file(place):
    place.caller.host("echo cache >.gitignore; echo good >file")
    script = "cat file cache; touch -r file /tmp/time; echo evil | tee cache >file; touch -r /tmp/time file"
    assert [place.sh(["--workspace", ".:cow"], script).stdout for _ in range(2)] == ["good\n"] * 2
    assert (place.volumes()[0] / "file").read_text() == "evil\n" and place.caller.read("file") == "good\n"
    assert "+evil" in place.caller.hushbox("diff", status=0).stdout


@pytest.mark.parametrize("workspace", [".", "src"])
def test_what_is_sent_is_what_git_does_not_ignore(place, workspace):
    caller = place.caller
    caller.write(".gitignore",
                 "*.o\n!keep.o\n/top\nbuild/\ndoc/**/*.tmp\n**/gen/out\n\\#hash\n# note\nspace \n[ab].c\n")
    caller.write("src/.gitignore", "!local.o\n/only\nall/**\n")
    for name in ("a.o keep.o top build/x build/forced doc/a.tmp doc/x/y/b.tmp doc/b.txt gen/out #hash space a.c c.c "
                 "only all/x/y local.o secret x/build x/top x/gen/out nested/a.o").split():
        caller.write(name, "text")
        caller.write(f"src/{name}", "text")
    caller.host("git init -q; echo secret >>.git/info/exclude; git add -f build/forced src/build/forced")
    expected = caller.host(f"git -C {workspace} ls-files -co --exclude-standard").stdout.split()
    place.sh(["--workspace", workspace], "true", status=0)
    assert sorted(files(place.volumes()[0])) == sorted(expected) and "build/x" not in expected


def test_what_git_ignores_stays_on_its_side_unless_it_is_shown(place):
    caller = place.caller
    caller.host("printf 'cache\\ndist\\n' >.gitignore; mkdir -p dist old/cache; echo mine >old/cache/file; : >old/sent")
    result = place.sh([*SHARED, "--show", "dist"], "mkdir cache; echo 1 >cache/built; echo 2 >dist/built; rm -r old")
    assert "not brought back, as git ignores it: cache;" in result.stderr
    assert sorted(files(caller.workspace)) == [".gitignore", "dist/built", "old/cache/file"]
    result = place.sh(SHARED, "cat cache/built dist/built")
    assert result.stdout == "1\n" and "not brought back" not in result.stderr


def test_what_the_view_would_keep_from_a_guest_is_never_sent(place):
    caller, (hidden, plain, control) = place.caller, (secrets.token_hex(12) for _ in range(3))
    caller.host(f"""git init -q; git remote add origin https://me:{hidden}@git.example.test/repo
        mkdir deep private; echo A={hidden} | tee .env deep/.env.local private/file; echo {hidden} >token
        echo //registry.example.test/:_authToken={hidden} >.npmrc; printf 'KEY=%s\\nPLAIN={plain}\\n' $KEY >values
        echo {hidden} >../outside; ln -s ../outside link; echo {control} >ordinary
        echo $KEY >log; echo {hidden} >terraform.tfstate
        printf -- '-----BEGIN PRIVATE KEY-----\\n{hidden}\\n-----END PRIVATE KEY-----\\n' >deploy""")
    box = place.box(*SHARED, *BROKERED, "--env-file", "values", "--hide", "private", "--secret", "T@api.example.test",
                    "--secret-from", "T=file:token")
    assert box.out("ls private; echo $PLAIN") == f"{plain}\n" and box.out("cat .env").startswith("A=")
    assert "terraform.tfstate" in box.stderr and "--show" in box.stderr
    box.do("update", "--revoke", "T")
    caller.host(f"echo B={hidden} >.env.later; touch token private/file")
    assert "git.example.test/repo" in box.out("cat .git/config")
    assert stored_files(place.far, control) and not any(stored_files(place.far, value)
                                                        for value in (hidden, plain, caller.key))


def test_a_hostile_machine_writes_nothing_that_a_guest_could_not(anyone):
    place, caller = Remote(anyone), anyone
    caller.host("""git init -q; git config core.hooksPath tools/hooks; mkdir -p tools/hooks folder ../outside
        echo TOKEN=made-up >.env; echo made-up >token; echo 'allow: [a.test]' >rules.yaml; echo kept >../outside/file
        echo kept >folder/file; ln -s ../outside link; echo ignored >.gitignore; echo kept >ignored""")
    guarded = [".git/config", ".env", "token", "rules.yaml", "../outside/file", "ignored"]
    before = [caller.read(name) for name in guarded]
    process = place.start([*SHARED, "--config", "rules.yaml", "--mount-secret", "T", "--secret-from", "T=file:token"],
                          "read go")
    place.far.host(r"""for name in .git/config .env token rules.yaml ignored .git/hooks/pre-commit .git/commondir
        do echo evil >$name; done
        rm -r tools link; ln -s /tmp tools; mkdir link; echo evil >link/file
        rm -r folder; ln -s ../outside folder
        git init -q nested; git init -q --bare bare; mkdir .GIT; echo evil >.GIT/config
        for folder in nested/.git bare; do git -C $folder config core.pager evil; echo evil >$folder/hooks/update; done
        echo fine >ordinary; chmod 4755 ordinary; mkfifo fifo; echo evil >"$(printf '.git/\033[2J')" """,
                   cwd=place.volumes()[0])
    errors = finish(process)
    assert [caller.read(name) for name in guarded] == before and (caller.workspace / "tools/hooks").is_dir()
    for name in (".git/hooks/pre-commit", ".git/commondir", "nested/.git/hooks/update", "bare/hooks/update", "fifo"):
        assert not os.path.lexists(caller.workspace / name), name
    assert caller.host("grep -rls evil nested bare .GIT || git -C nested status -s; git -C bare branch").stdout == ""
    status = (caller.workspace / "ordinary").stat()
    assert caller.read("ordinary") == "fine\n" and status.st_mode == 0o100755 and status.st_uid == caller.uid
    held = caller.hushbox("diff", "--brief", status=0).stdout
    assert all(name in held for name in ("token", "rules.yaml", "nested/.git/config", "bare/hooks/update"))
    assert "hushbox apply" in errors and "\033" not in errors + held
    assert place.sh(SHARED, "cat .git/config; ls .git/commondir").stdout == before[0]


def test_a_name_that_the_guest_adds_to_the_index_is_still_hidden(place):
    caller, value = place.caller, secrets.token_hex(12)
    caller.host("git init -q")
    caller.sh(["--host", "ssh://far"], ": >.env; git add .env; rm .env", status=0)
    caller.host(f"git ls-files | grep -x .env; echo A={value} >.env")
    assert value not in place.sh(SHARED, "cat .env", status=0).stdout and not stored_files(place.far, value)


def test_a_commit_comes_back_although_git_ran_here_meanwhile(place):
    caller = place.caller
    caller.host(f"git init -q; mkdir -p a/b; echo 1 >a/b/file; echo 1 >swap; git add .; {COMMIT} -m first")
    process = caller.start(["--host", "ssh://far"], f"""read go; git mv a moved; rm swap; mkdir swap
        printf '#!/bin/sh' >swap/tool; chmod +x swap/tool; ln -s moved link; git add .; {COMMIT} -m second""")
    caller.host("touch a/b/file.tmp; rm a/b/file.tmp; git read-tree HEAD; git status")
    assert finish(process) == ""
    assert caller.host("git fsck; git status --short; git log --format=%s; ls").stdout.split() == [
        "second", "first", "link", "moved", "swap"]


def test_a_conflict_loses_neither_side(place):
    caller = place.caller
    caller.host("for name in both theirs ours edited; do echo old >$name; done")
    process = place.start(SHARED, "read go; echo guest | tee both theirs; rm edited")
    caller.host("echo host | tee both ours edited")
    errors = finish(process)
    assert caller.host("cat both theirs ours edited").stdout.split() == ["host", "guest", "host", "host"]
    [saved] = caller.home.glob(".local/share/hushbox/conflicts/*/*")
    assert saved.read_text() == "guest\n" and "both, edited: changed on the host too" in errors
    assert str(saved.parent) in errors


def test_runs_at_the_same_time_have_copies_of_their_own(place):
    first, second = (place.start(SHARED, f"echo >{name}; read go; ls >{name}") for name in ("first", "second"))
    assert finish(first) == finish(second) == ""
    assert [place.caller.read(name) for name in ("first", "second")] == ["first\n", "second\n"]


def test_a_named_sandbox_is_synced_around_each_exec(place):
    caller, box = place.caller, place.box(*SHARED)
    caller.write("folder/file", "1\n")
    box.sh("echo 2 >>folder/file; echo MINE=1 >.env")
    caller.host("echo 3 >>folder/file")
    assert box.out("cat folder/file .env; rm -r folder") == "1\n2\n3\nMINE=1\n"
    assert os.listdir(caller.workspace) == [".env"]
    caller.write("folder/again", "4\n")
    assert box.out("cat folder/*; (sleep 0.2; echo late >late) >/dev/null 2>&1 &") == "4\n"
    wait_until((place.volumes()[0] / "late").exists)
    box.do("stop", "--time", "0")
    assert caller.read("late") == "late\n"


def test_a_cow_workspace_gathers_changes_across_execs(place):
    caller = place.caller
    caller.host("mkdir folder; for name in folder/a folder/b file other; do echo old >$name; done")
    box = place.box("--workspace", ".:cow")
    box.sh("rm -r folder; echo guest >file; : >brief")
    caller.host("echo host >other")
    assert box.out("mkdir folder; echo new >folder/a; rm brief; cat other") == "host\n"
    box.restart()
    assert box.out("cat file") == "guest\n" and caller.read("file") == "old\n"
    assert box.do("diff", "--brief").stdout == "M file\nM folder/a\nD folder/b\n"
    box.do("apply")
    assert sorted(files(caller.workspace)) == ["file", "folder/a", "other"] and box.do("diff").stdout == ""


def test_work_survives_a_lost_connection(place):
    caller, box = place.caller, place.box(*SHARED)
    caller.write("kept", "kept\n")
    process = box.spawn("echo work >file; echo done; sleep 600")
    assert next_line(process.stdout) == "done\n"
    os.kill(next(pid for pid, name in descendants(box.facts()["keeper_pid"]) if name == "ssh"), signal.SIGKILL)
    assert process.wait(PATIENCE) == 125 and b"the connection to far was lost" in process.stderr.read()
    box.do("wait", status=None)
    assert not (caller.workspace / "file").exists()
    box.do("start")
    box.sh("true")
    assert caller.read("file") == "work\n"

    box.do("stop", "--time", "0")
    place.far.host(f"rm -r {place.volumes()[0].parent}")
    assert "copy has been removed" in box.do("start", status=125).stderr and caller.read("kept") == "kept\n"


def test_an_edit_made_while_changes_come_back_is_not_lost(place):
    caller, box = place.caller, place.box(*SHARED)
    process = box.spawn("echo guest | tee edited >left; mkdir many; cd many; seq 3000 | xargs touch")
    wait_until((caller.workspace / "many").exists)
    caller.write("edited", "host\n")
    assert process.wait(PATIENCE) == 0
    assert box.out("echo more | tee -a edited left >/dev/null") == ""
    assert [caller.read(name) for name in ("edited", "left")] == ["host\nmore\n", "guest\nmore\n"]


def test_nothing_is_deleted_while_a_file_is_too_large_to_come_back(place):
    caller = place.caller
    caller.host("mkdir folder; echo work | tee moved folder/file")
    box = place.box(*SHARED)
    for script in "mv moved large; truncate -s 5G large; rm -r folder; echo new >small", "true":
        errors = box.sh(script).stderr
        assert sorted(files(caller.workspace)) == ["folder/file", "moved", "small"]
        assert "left out large: too large" in errors and "deletions" in errors
    assert box.sh("truncate -s 5 large").stderr == ""
    assert sorted(os.listdir(caller.workspace)) == ["large", "small"] and caller.read("large") == "work\n"


def test_a_hidden_file_is_not_sent_under_a_new_name(place):
    caller, hidden, control = place.caller, secrets.token_hex(12), secrets.token_hex(12)
    caller.host(f"mkdir private conf; echo {hidden} | tee token private/file conf/key; : >ordinary")
    other = secrets.token_hex(12)
    caller.write(".env", f"TOKEN={other}\n")
    box = place.box(*SHARED, "--hide", "private", "--hide", "conf/key", "--secret", "T@api.example.test",
                    "--secret-from", "T=file:token")
    caller.host(f"""echo {control} >ordinary; echo more >>.env; : >private/more
        for name in token .env private conf ordinary; do mv $name old-$name; done""")
    errors = box.sh("rm -r old-conf; echo guest >old-token").stderr
    assert stored_files(place.far, control) and not stored_files(place.far, hidden) + stored_files(place.far, other)
    assert "old-private" in errors and "old-token" in box.do("diff", "--brief").stdout
    assert caller.read("old-token") == caller.read("old-conf/key") == f"{hidden}\n"
    caller.host("cp old-.env shared")
    assert box.out("cat shared") == f"TOKEN={other}\nmore\n"


def test_a_guest_cannot_have_blanked_credentials_sent(place):
    caller, hidden = place.caller, secrets.token_hex(12)
    caller.host(f"""git init -q --bare bare; git -C bare remote add origin https://me:{hidden}@git.example.test/repo
        echo //registry.example.test/:_authToken={hidden} >.npmrc""")
    box = place.box(*SHARED)
    box.sh("rm bare/HEAD")
    caller.write(".npmrc", "fund=false\n")
    text = box.out("cat bare/config .npmrc")
    assert "git.example.test/repo" in text and "fund=false" in text and not stored_files(place.far, hidden)


def test_a_folder_that_cannot_be_written_costs_no_other_change(place):
    caller = place.caller
    caller.host("mkdir -p fixed/open; echo old | tee fixed/file fixed/open/file moved; chmod 555 fixed")
    errors = place.sh(SHARED, "mv moved fixed; rm fixed/file; echo new | tee fixed/open/file last", status=0).stderr
    assert "left out fixed/file, fixed/moved: in a folder that you cannot write to" in errors
    assert caller.host("cat fixed/file moved fixed/open/file last").stdout.split() == ["old", "old", "new", "new"]
    place.sh(SHARED, "rm -r fixed last", status=0)
    assert sorted(files(caller.workspace)) == ["fixed/file", "fixed/open/file", "moved"]


def test_an_ignored_control_file_does_not_reach_the_next_run(place):
    place.caller.write(".gitignore", ".envrc\ncache\n")
    place.sh(SHARED, "mkdir -p cache/.vscode; echo evil | tee .envrc cache/.vscode/tasks.json; echo kept >cache/file")
    assert place.sh(SHARED, "cat .envrc cache/.vscode/tasks.json cache/file").stdout == "kept\n"


def test_a_value_that_becomes_a_secret_is_taken_out_of_the_copy(place):
    caller, box = place.caller, place.box(*SHARED)
    caller.write("notes", caller.key)
    assert box.out("cat notes") == caller.key
    box.do("update", *BROKERED)
    box.sh('test "$(cat notes)" = "$KEY"')
    assert not stored_files(place.far, caller.key)


def test_both_sides_may_change_gits_config(place):
    caller = place.caller
    caller.host("git init -q")
    process = caller.start(["--host", "ssh://far"], "read go; git remote add theirs https://git.example.test/theirs")
    caller.host("git remote add mine https://git.example.test/mine")
    assert finish(process) == "" and caller.host("git remote").stdout == "mine\ntheirs\n"


def test_gits_config_waits_while_git_has_it_locked_here(place):
    caller = place.caller
    caller.host("git init -q; : >.git/config.lock")
    box = Box(caller, "--host", "ssh://far", *SHARED)
    assert "locked" in box.sh("git remote add theirs https://git.example.test/theirs").stderr
    assert caller.host("git remote; rm .git/config.lock").stdout == ""
    box.sh("true")
    assert caller.host("git remote").stdout == "theirs\n"


def test_a_held_folder_stays_as_the_guest_left_it(place):
    caller = place.caller
    caller.host("mkdir .devcontainer; echo mine | tee .devcontainer/devcontainer.json .devcontainer/Dockerfile")
    box = place.box(*SHARED)
    box.sh("rm -r .devcontainer")
    box.sh("mkdir -p .devcontainer; echo theirs >.devcontainer/devcontainer.json")
    assert box.out("cat .devcontainer/*") == "theirs\n" and caller.host("cat .devcontainer/*").stdout == "mine\n" * 2
    box.do("apply")
    assert caller.host("cat .devcontainer/*").stdout == "theirs\n"
    caller.write(".devcontainer/devcontainer.json", "again\n")
    assert box.out("cat .devcontainer/*") == "again\n" and box.do("diff").stdout == ""


def test_a_guest_that_closes_the_copy_does_not_stop_the_next_run(place):
    place.sh(SHARED, "echo made >file; chmod 0 .", status=0)
    assert place.volumes()[0].stat().st_mode & 0o777 == 0
    assert place.sh(SHARED, "cat file").stdout == "made\n"
