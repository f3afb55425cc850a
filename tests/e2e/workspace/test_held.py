"""What the host would obey, and what stands in for its credentials, reaches it only through `apply`."""

import json
import re

import pytest

from boxes import names
from lab import HUSHBOX, PATIENCE, next_line
from test_review import IDENTITY, REPOSITORY, Box

TASKS = ".vscode/tasks.json"
COW = ["--workspace", ".:cow"]
BOTH = pytest.mark.parametrize("flags", [[], COW], ids=["held", "cow"])


def brief(caller, *arguments):
    return caller.hushbox("diff", "--brief", *arguments, status=0).stdout


def create(caller, *flags):
    caller.cleanup.callback(caller.hushbox, "rm", "-f", "box")
    caller.hushbox("create", "box", *flags, status=0)
    return lambda script: caller.hushbox("exec", "box", "--", "sh", "-ec", script, status=0)


def stored(caller):
    return b"".join(path.read_bytes() for path in (caller.home / ".local").rglob("*") if path.is_file())


def test_a_control_file_waits_for_apply(anyone):
    anyone.write(TASKS, "mine\n")
    anyone.write(".envrc", "use nix\n")
    line = anyone.sh([], f"echo theirs >{TASKS}; mkdir .claude; echo {{}} >.claude/settings.json; echo a >plain").stderr
    assert line.count("\n") == 1 and f".claude/settings.json, {TASKS};" in line
    assert "hushbox diff" in line and "hushbox apply" in line
    assert anyone.read(TASKS) == "mine\n" and anyone.read("plain") == "a\n"
    assert "\n-mine\n+theirs\n" in anyone.hushbox("diff", status=0).stdout
    assert anyone.hushbox("apply", status=0).stdout == f"A .claude/settings.json\nM {TASKS}\n"
    assert anyone.read(TASKS) == "theirs\n" and (anyone.workspace / ".claude/settings.json").stat().st_uid == anyone.uid
    assert brief(anyone) == "" and anyone.sh([], "true").stderr == ""


def test_a_held_file_that_equals_the_hosts_is_no_change(user):
    user.write(TASKS, "same\n")
    user.write(".env", f"TOKEN={user.key}\n")
    assert user.sh([], f"echo same >{TASKS}; cp .env /tmp/a; cat /tmp/a >.env; git init -q new").stderr == ""
    assert json.loads(user.hushbox("diff", "--json", status=0).stdout) == [] and user.sh([], "true").stderr == ""


def test_a_later_run_sees_the_hosts_and_names_what_waits(user):
    user.write(TASKS, "mine\n")
    for _ in range(2):
        user.sh([], f"echo first >{TASKS}")
    later = user.sh([], f"cat {TASKS}; echo second >.mcp.json")
    assert later.stdout == "mine\n" and f"an earlier run still holds {TASKS};" in later.stderr
    [first] = re.findall(r"holds .*'hushbox diff (\w+)'", later.stderr)
    assert (brief(user), brief(user, first)) == ("A .mcp.json\n", f"M {TASKS}\n")
    user.hushbox("discard", status=0)
    user.hushbox("apply", first, status=0)
    assert user.read(TASKS) == "first\n" and not (user.workspace / ".mcp.json").exists()


def test_a_repeated_command_leaves_an_earlier_run_alone(user):
    user.sh([], "echo first >.mcp.json")
    user.sh([], f"mkdir .vscode; echo second >{TASKS}; touch plain")
    user.hushbox("apply", status=0)
    for command in "apply", "discard":
        assert "an earlier one has" in user.hushbox(command, status=0).stderr
    assert not (user.workspace / ".mcp.json").exists() and brief(user) == "A .mcp.json\n"
    assert user.hushbox("apply", status=0).stdout == "A .mcp.json\n"


def test_the_hosts_edit_is_a_conflict(user):
    user.write(TASKS, "old\n")
    user.sh([], f"echo theirs | tee .mcp.json >{TASKS}")
    user.write(TASKS, "mine\n")
    assert f"too: {TASKS};" in user.hushbox("apply", status=125).stderr and not (user.workspace / ".mcp.json").exists()
    user.hushbox("apply", "--force", status=0)
    [kept] = user.home.glob(".local/share/hushbox/conflicts/*/*")
    assert (user.read(TASKS), kept.read_text()) == ("theirs\n", "mine\n")


def test_a_running_guest_sees_what_is_applied_or_discarded(anyone):
    anyone.host(f"git init -q; mkdir .vscode; echo mine >{TASKS}; cd .git/hooks; echo a >pre-push; echo b >pre-commit")
    work = create(anyone)
    assert TASKS in work(f"echo theirs | tee .mcp.json >{TASKS}; rm -r .git/hooks").stderr
    assert work("true").stderr == ""
    anyone.hushbox("discard", "--", TASKS, ".git/hooks/pre-push", status=0)
    assert work(f"cat {TASKS}; ls .git/hooks").stdout == "mine\npre-push\n"
    assert anyone.hushbox("apply", "box", "--", ".mcp.json", status=0).stdout == "A .mcp.json\n"
    anyone.write(".mcp.json", "later\n")
    assert work("cat .mcp.json").stdout == "later\n" and "D .git/hooks/pre-commit\n" in brief(anyone)
    anyone.hushbox("discard", "box", status=0)
    assert work("cat .git/hooks/pre-commit").stdout == "b\n" and brief(anyone, "box") == ""


def test_apply_writes_only_what_the_diff_showed(user):
    user.host("mkdir ../other")
    work = create(user, "-v", f"{user.home}/other:/other")
    work("echo good >.mcp.json")
    for later in "echo evil >.mcp.json", "echo evil >/other/.mcp.json":
        user.hushbox("diff", status=0)
        work(later)
        assert "since the last diff" in user.hushbox("apply", status=125).stderr
    assert brief(user) == f"A {user.home}/other/.mcp.json\nA .mcp.json\n"
    user.hushbox("apply", "--", "../other", status=0)
    assert user.read("../other/.mcp.json") == "evil\n" and brief(user) == "A .mcp.json\n"


def test_a_held_hook_and_config_work_after_apply(user):
    user.write("../.gitconfig", IDENTITY)
    user.host(REPOSITORY)
    user.sh([], "git config alias.hi '!echo hi'; cd .git/hooks; printf '#!/bin/sh\\ntouch ran' >pre-commit;"
                "chmod 4755 pre-commit", status=0)
    assert "+\thi = !echo hi" in user.hushbox("diff", status=0).stdout
    user.hushbox("apply", status=0)
    assert user.host("git hi; git commit -q --allow-empty -m a; ls").stdout.split() == ["hi", "file", "ran"]
    assert (user.workspace / ".git/hooks/pre-commit").stat().st_mode == 0o100755


@BOTH
def test_values_go_back_only_into_their_own_file(user, flags):
    user.write(".env", f"PORT=3000\nTOKEN={user.key}\n", 0o600)
    work = create(user, *flags)
    for number in 1, 2:
        work(f"sed -i '1i ADDED{number}=true' .env; cp .env copy")
        patch = user.hushbox("diff", status=0).stdout
        assert f"+ADDED{number}=true" in patch and user.key not in patch and "-TOKEN" not in patch
        user.hushbox("apply", status=0)
    assert user.read(".env") == f"ADDED2=true\nADDED1=true\nPORT=3000\nTOKEN={user.key}\n"
    assert "TOKEN=" in user.read("copy") and user.key not in user.read("copy") + work("cat .env").stdout
    assert (user.workspace / ".env").stat().st_mode == 0o100600 and user.key.encode() not in stored(user)


@BOTH
def test_a_brokered_value_is_in_no_diff(user, flags):
    user.write("notes", f"a {user.key}\nb\nc {user.key}\n")
    user.sh([*flags, "--secret", "KEY@api.test"], "sed -i s/^b/d/ notes", status=0)
    patch = user.hushbox("diff", status=0).stdout
    assert "+d\n" in patch and "-a" not in patch.replace("- a/", "") and user.key not in patch
    user.hushbox("apply", status=0)
    assert user.read("notes") == f"a {user.key}\nd\nc {user.key}\n"


@BOTH
@pytest.mark.parametrize("path, script, loss", [
    ("app/.env", "mv app/.env app/.env.local", "all its values for good"),
    ("app/.env", "rm -r app", "all its values for good"),
    ("app/.env", "sed -i /TOKEN/d app/.env", "for good each value whose placeholder"),
    ("app/.env", "echo A=1 >new; mv new app/.env", "for good "),
    ("app/id_rsa", "echo new >app/id_rsa", "for good all in it"),
], ids=["moved", "folder", "dropped", "replaced", "lossy"])
def test_a_value_is_lost_only_by_name(user, flags, path, script, loss):
    user.write(path, f"PORT=3000\nTOKEN={user.key}\n" if "env" in path else f"\0{user.key}")
    assert "hushbox apply" in user.sh(flags, script, status=0).stderr
    assert user.key not in user.hushbox("diff", status=0).stdout
    for words in ["--", "."], ["--force"], ["--force", "--", "app"]:
        assert f"left out {path}: would lose {loss}" in user.hushbox("apply", *words, status=0).stderr
        assert user.key in user.read(path)
    user.hushbox("apply", "--", path, status=0)
    assert user.key not in user.host(f"cat {path} || true").stdout


@BOTH
def test_credentials_that_the_host_has_changed_are_never_overwritten(user, flags):
    user.write(".env", "TOKEN=0123456789abcdefgh\n")
    user.sh(flags, "echo A=1 >>.env", status=0)
    user.write(".env", f"NEW=1\nTOKEN={user.key}\n")
    assert user.key not in user.hushbox("diff", status=0).stdout
    assert "too: .env;" in user.hushbox("apply", status=125).stderr
    assert "merge it by hand" in user.hushbox("apply", "--force", "--", ".env", status=0).stderr
    assert user.read(".env") == f"NEW=1\nTOKEN={user.key}\n" and user.key.encode() not in stored(user)


@BOTH
def test_the_hosts_edit_under_a_running_guest_is_not_lost(user, flags):
    user.write(".env", f"PORT=3000\nTOKEN={user.key}\n")
    work = create(user, *flags)
    work("echo A=1 >>.env")
    user.write(".env", f"PORT=4000\nTOKEN={user.key}\n")
    assert "PORT=3000" in work("cat .env").stdout
    assert "too: .env;" in user.hushbox("apply", status=125).stderr and "PORT=4000" in user.read(".env")


def test_held_work_is_not_removed_unasked(user):
    user.sh(["--name", "kept"], "echo a >.mcp.json", status=0)
    assert "not applied: .mcp.json" in user.hushbox("rm", "kept", status=125).stderr
    assert "was not removed" in user.sh(["--name", "fleeting", "--rm"], "echo b >.mcp.json", status=0).stderr
    assert names(user, "ls") == ["fleeting", "kept"]
    user.hushbox("discard", "kept", status=0)
    user.hushbox("rm", "kept", status=0)
    user.hushbox("rm", "-f", "fleeting", status=0)
    assert user.sh([], "true").stderr == ""


def test_files_held_for_a_folder_that_has_gone_can_be_discarded(user):
    user.host("mkdir ../other")
    user.sh(["-v", f"{user.home}/other:/other"], "echo a >/other/.mcp.json", status=0)
    user.host("rmdir ../other")
    assert "put that folder back" in user.hushbox("apply", status=0).stderr
    user.hushbox("discard", status=0)
    assert user.sh([], "true").stderr == ""


def test_an_unnamed_run_is_reviewed_while_it_runs(user):
    process = user.start([], "echo a >.mcp.json; echo done; read line")
    assert next_line(process.stdout) == "done\n"
    assert user.hushbox("apply", status=0).stdout == "A .mcp.json\n"
    assert process.communicate(b"\n", timeout=PATIENCE)[1] == b"" and user.read(".mcp.json") == "a\n"


def test_an_unnamed_cow_run_keeps_its_changes(anyone):
    assert "hushbox diff" in anyone.sh(COW, "mkdir src; echo a | tee src/a >src/b", status=0).stderr
    anyone.host("mkdir src")
    assert anyone.hushbox("apply", "--", "a", cwd=anyone.workspace / "src", status=0).stdout == "A src/a\n"
    assert brief(anyone) == "A src/b\n"
    anyone.hushbox("discard", status=0)
    assert brief(anyone) == "" and anyone.host("ls src").stdout == "a\n"


def test_a_cow_run_that_keeps_nothing_says_so_first(user):
    lines = user.sh([*COW, "--disk", "16m"], "echo started >&2; touch made", status=0).stderr.splitlines()
    assert "end with this run" in lines[0] and "--name" in lines[0] and lines[1:] == ["started"]
    assert brief(user) == "" and "end with this run" not in user.sh(COW, "touch made", status=0).stderr


def test_a_cow_layers_control_files_wait_to_be_named(user):
    box = Box(user)
    box.work(f"mkdir .vscode src; echo good | tee {TASKS} src/.mcp.json src/a")
    assert "\n# +good\n" in box.diff().stdout
    assert f"left out {TASKS}, src/.mcp.json: a control file" in box.apply().stderr
    assert "left out src/.mcp.json" in user.hushbox("apply", "box", "--", "src", status=0).stderr
    assert user.host("find . -type f").stdout == "./src/a\n"
    box.work("echo evil >src/.mcp.json")
    assert "since the last diff" in user.hushbox("apply", "box", "--", "src/.mcp.json", status=125).stderr
    user.hushbox("apply", "box", "--", ".vscode", status=0)
    user.hushbox("stop", "box", status=0)
    assert user.read(TASKS) == "good\n" and "src/.mcp.json" in user.hushbox("rm", "box", status=125).stderr


def test_harmless_git_settings_come_through_from_a_cow_layer(user):
    box = Box(user, f"{REPOSITORY}; git remote add origin https://me:$KEY@example.test/a")
    box.work("git remote add new https://example.test/b; git config core.pager evil; git init -q nested")
    assert user.key not in box.diff().stdout and "left out .git/config:" in box.apply().stderr
    settings = user.host("git config -l; git -C nested config core.bare").stdout
    assert "remote.new.url" in settings and user.key in settings and "evil" not in settings
    user.hushbox("apply", "box", "--", ".git/config", status=0)
    assert user.host("git config core.pager").stdout == "evil\n" and user.key in user.read(".git/config")
    user.hushbox("stop", "box", status=0)
    user.hushbox("rm", "box", status=0)


def test_a_cow_guests_own_credentials_are_applied_again(user):
    box = Box(user)
    for value in "0123456789abcdefgh", "hgfedcba9876543210":
        box.work(f"echo TOKEN={value} >.env")
        assert box.apply().stderr == "" and user.read(".env") == f"TOKEN={value}\n"


def test_a_hidden_file_is_neither_shown_nor_written(user):
    user.write("private", user.key)
    box = Box(user, flags=["--hide", "private"])
    box.work("echo a >new; cp new other; mv other private || true")
    assert user.key not in box.diff().stdout
    user.hushbox("apply", "--force", "box", "--", "private", "new", status=0)
    assert (user.read("private"), user.read("new")) == (user.key, "a\n")


def test_diff_folds_what_the_hosts_git_ignores(user):
    box = Box(user, f"mkdir out; echo a >out/tracked; {REPOSITORY}; printf 'out/\\n*.log\\n' >.gitignore")
    box.work("mkdir out/deep; echo b | tee out/tracked out/deep/a out/b a.log hidden; echo hidden >>.gitignore")
    assert brief(user, "box") == ("M .gitignore\nA hidden\nM out/tracked\n"
                                  "# ignored by git, in a.log, out: 3 added, 0 modified, 0 deleted\n")
    assert "+b" in user.hushbox("diff", "box", "--", "out/deep", status=0).stdout
    box.apply()
    assert user.read("out/deep/a") == "b\n"


def test_discard_takes_paths_out_of_a_stopped_cow_layer(anyone):
    box = Box(anyone, "mkdir -p gone/deep remade; echo old | tee gone/a gone/deep/a gone/deep/b remade/a remade/b")
    box.work("echo 1 >applied")
    box.apply()
    box.work("rm -r gone remade; mkdir remade; echo new | tee remade/a remade/c applied")
    assert "stop 'box' first" in anyone.hushbox("discard", "box", status=125).stderr
    anyone.hushbox("stop", "box", status=0)
    assert "no change to" in anyone.hushbox("discard", "box", "--", "misspelt", status=125).stderr
    anyone.hushbox("discard", "box", "--", "gone/deep/a", "remade/a", "applied", status=0)
    assert brief(anyone, "box") == "D gone/a\nD gone/deep/b\nD remade/b\nA remade/c\n"
    anyone.hushbox("start", "box", status=0)
    assert box.work("find . -type f | sort | xargs cat").stdout == "1\nold\nold\nnew\n"


def test_a_folder_is_deleted_in_steps(user):
    box = Box(user, "mkdir gone remade; touch gone/a gone/b remade/a remade/b")
    box.work("rm -r gone remade; mkdir remade")
    assert user.host(f"{HUSHBOX} apply box -- gone/a remade/a").stdout == "D gone/a\nD remade/a\n"
    assert box.apply().stdout == "D gone/b\nD remade/b\n" and user.host("find .").stdout == ".\n./remade\n"


def test_a_moved_stand_in_is_said_to_lack_its_values(user):
    user.write(".env", "PASSWORD=hunter2hunter2\n")
    user.sh([], "mkdir config; mv .env config", status=0)
    for command in "diff", "apply":
        result = user.hushbox(command, status=0)
        assert "moved copy has only placeholders" in result.stdout + result.stderr
    user.host("mv .env config")
    user.hushbox("discard", status=0)
    assert user.read("config/.env") == "PASSWORD=hunter2hunter2\n" and user.sh([], "true").stderr == ""


def test_apply_names_what_it_leaves_out_once(user):
    user.write(".env", "PASSWORD=hunter2hunter2\n")
    user.sh(COW, "rm .env; touch .mcp.json plain", status=0)
    result = user.hushbox("apply", status=0)
    assert result.stdout == "A plain\n" and [result.stderr.count(name) for name in (".env", ".mcp.json")] == [1, 1]
    assert [each["left_out"] for each in json.loads(user.hushbox("apply", "--json", status=0).stdout)] == [True, True]


def test_the_last_line_names_a_file_once(user):
    user.host(f"mkdir .vscode; echo a >{TASKS}; git init -q; git add .;"
              "git -c user.name=a -c user.email=a@example.test commit -qm tasks")
    line = user.sh([], "git worktree add -q wt", status=0).stderr
    assert line.count(TASKS) == 1 and f"review: wt/{TASKS};" in line
    assert "only equal to HEAD" in line and "committed or staged the same" in line


def test_a_rebase_in_progress_crowds_out_no_other_name(user):
    user.host("git init -q; git config user.name a; git config user.email a@example.test; echo 0 >file; git add file;"
              "git commit -qm 0; git branch topic; echo 1 >file; git commit -qam 1")
    line = user.sh([], "git switch -q topic; echo 2 >file; git commit -qam 2; ! git rebase @{-1} >/dev/null 2>&1;"
                   "echo >.mcp.json", status=0).stderr
    assert "review: .git/rebase-merge/, .mcp.json;" in line and "rebase or cherry-pick" in line
    user.hushbox("apply", status=0)
    user.sh([], "git rebase --abort", status=0)


def test_a_forced_removal_offers_no_review(user):
    assert "held for your review" in create(user)("echo a >.mcp.json").stderr
    assert user.hushbox("rm", "-f", "box", status=0).stderr == ""
