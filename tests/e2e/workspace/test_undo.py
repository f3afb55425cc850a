"""`undo` puts the shares back as they were before a run, and leaves what the host has written since."""

import json
import os
import re
import signal

import pytest

from lab import helper_of, next_line

REPOSITORY = """git init -q; git config user.name a; git config user.email a@example.test
mkdir src; echo one >src/a; echo ignored >.gitignore; git add .; git commit -qm first
echo two >>src/a; git stash -q; echo unsaved >>src/a
echo notes >untracked; echo built >ignored; ln -s src/a link; mkdir empty"""
PICTURE = r"""find . -type d -printf '%p %m\n' -o -printf '%p %y %m %u %l %T@\n' | sort
find . -type f | sort | xargs cksum"""


def picture(caller):
    return caller.host(PICTURE).stdout


def records(caller):
    return [path for path in caller.home.glob(".local/share/hushbox/runs/*") if re.fullmatch("[0-9a-f]{12}", path.name)]


@pytest.mark.parametrize("script", [
    "git clean -qfdx; git reset -q --hard; git stash clear",
    "rm -rf .[!.]* *",
    "mv src lib; echo x >lib/a; mkdir src; chmod 400 untracked; git add -A lib; git commit -qm x; git gc -q",
], ids=["reset", "remove", "commit"])
def test_one_command_brings_all_back(anyone, script):
    anyone.host(REPOSITORY)
    before = picture(anyone)
    anyone.sh([], script, status=0)
    assert picture(anyone) != before
    result = anyone.hushbox("undo", status=0)
    assert picture(anyone) == before, result
    assert "restored .git/ (" in result.stdout and "untracked\n" in result.stdout and "warning" not in result.stderr


def test_it_lists_what_it_did_and_keeps_the_guests_work(user):
    user.host("echo mine >changed; echo mine >moved; mkdir gone; touch gone/a gone/b")
    user.sh([], r"echo theirs >changed; mv moved there; rm -r gone; mkdir new; echo made >new/file; "
            r"touch $(printf 'e\033[2J'); cp -p changed copy; chmod 500 new", status=0)
    result = user.hushbox("undo", status=0)
    assert result.stdout == ("restored changed\nremoved  copy\nremoved  e\\x1b[2J\nrestored gone/ (2 files)\n"
                             "moved    there -> moved\nremoved  new/ (1 file)\n")
    [kept] = re.findall(r"kept in (\S+),", result.stderr)
    assert user.host(f"cd {kept}; cat changed new/file").stdout == "theirs\nmade\n"


def test_the_hosts_writes_stay(user):
    user.host("for name in during since lost; do echo old >$name; done")
    guest = user.start([], "for name in during since lost; do echo guest >$name; done; echo ready; read line; rm lost")
    assert next_line(guest.stdout) == "ready\n"
    user.host("echo host >during; echo host >lost; echo host >made")
    guest.communicate(b"\n")
    user.host("echo host >since")
    listed = json.loads(user.hushbox("undo", "--json", status=0).stdout)
    assert {each["path"]: each["result"] for each in listed} == {"during": "left", "lost": "restored", "since": "left"}
    assert user.host(f"cat during lost made since {listed[0]['saved']}").stdout == "host\n" * 4 + "old\n"


@pytest.mark.parametrize("folder", [".", "new"])
def test_the_hosts_commit_keeps_the_guests_objects(user, folder):
    commit = "git -c user.name=a -c user.email=a@example.test commit -q --allow-empty -m"
    user.host(REPOSITORY)
    user.sh([], f"git init -q {folder}; cd {folder}; echo guest >made; git add made; {commit} guest", status=0)
    user.host(f"cd {folder}; git switch -qc mine; {commit} host")
    assert "has used the repository" in user.hushbox("undo", status=0).stdout
    assert user.host(f"cd {folder}; git fsck >&2; test ! -e made; git show mine:made").stdout == "guest\n"


@pytest.mark.parametrize("command, stays", [
    ("git status", False),
    ("git add untracked", True),
    ("git update-index --assume-unchanged src/a", True),
    ("git commit -qm host", True),
])
def test_an_index_that_the_host_only_refreshed_is_undone(user, command, stays):
    user.host(REPOSITORY + "; git add src/a")
    before = user.host("git ls-files -sv").stdout
    user.sh([], "git reset -q --hard; echo guest >made; git add made", status=0)
    user.host(f"touch -d yesterday .gitignore; ln .git/index ../guests; {command}; test ! .git/index -ef ../guests")
    hosts = user.host("git ls-files -sv").stdout
    result = user.hushbox("undo", status=0)
    assert hosts != before and user.host("git fsck >&2; git ls-files -sv").stdout == (hosts if stays else before)
    assert ("left " in result.stdout) == stays


@pytest.mark.parametrize("commands, kept", [
    (["git status", "git status; git branch side"], 0),
    (["git add untracked", "git status"], 1),
    (["git status", "git add untracked"], 2),
    (["git commit -qm host", "git status"], 1),
], ids=["looked", "staged-first", "staged-last", "committed"])
def test_a_refresh_between_a_guests_commands_is_not_the_index_to_restore(user, commands, kept):
    user.host(REPOSITORY + "; git add src/a")
    indexes = [user.host("git ls-files -sv").stdout]
    guest = user.start([], "git reset -q --hard; for n in 1 2; do touch $n; git add $n; echo ready; read line; done;"
                       "touch 3; git add 3")
    for days, command in enumerate(commands, 1):
        assert next_line(guest.stdout) == "ready\n"
        user.host(f"touch -d '{days} days ago' .gitignore; ln -f .git/index ../guests; {command};"
                  "test ! .git/index -ef ../guests")
        indexes.append(user.host("git ls-files -sv").stdout)
        guest.stdin.write(b"\n")
        guest.stdin.flush()
    assert guest.wait() == 0 and len(set(indexes)) == 3
    user.host("touch -d yesterday .gitignore; git status")
    for _ in range(2):
        user.hushbox("undo", status=0)
        assert user.host("git fsck >&2; git ls-files -sv").stdout == indexes[kept]


def test_after_a_killed_server_the_hosts_write_stays(user):
    user.host("echo old >guests; echo old >hosts")
    guest = user.start([], "exec 3>guests 4>hosts; echo guest >&3; echo guest >&4; echo ready; sleep 60")
    assert next_line(guest.stdout) == "ready\n"
    os.kill(helper_of(guest, "view"), signal.SIGKILL)
    assert guest.wait() == 125
    (user.workspace / "hosts").write_text("host\n")
    assert "hosts" in user.hushbox("undo", status=0).stderr
    assert user.host("cat guests hosts").stdout == "old\nhost\n"


def test_which_run_is_meant(user):
    assert "no run" in user.hushbox("undo", status=0).stderr
    user.host("mkdir below; echo 0 >file")
    for script in "echo 1 >file", "echo 2 >file", "cat file":
        user.sh([], script, status=0)
    assert user.hushbox("undo", status=0, cwd=user.workspace / "below").stdout == "restored file\n"
    again = user.hushbox("undo", status=0)
    assert again.stdout == "" and user.read("file") == "1\n"
    user.hushbox("undo", *re.findall(r"'hushbox undo (\w+)'", again.stderr), status=0)
    assert user.read("file") == "0\n"
    assert "nobody" in user.hushbox("undo", "nobody", status=125).stderr


def test_what_was_not_saved_is_not_called_nothing(user):
    user.host("mkdir node_modules; touch node_modules/a")
    user.sh([], "touch made", status=0)
    user.sh([], "rm -r node_modules", status=0)
    result = user.hushbox("undo", status=0)
    assert result.stdout == "unsaved  node_modules/\n" and "nothing to undo" not in result.stderr
    [earlier] = re.findall(r"'hushbox undo (\w+)'", result.stderr)
    assert user.hushbox("undo", earlier, status=0).stdout == "removed  made\n"
    assert "nothing to undo" in user.hushbox("undo", earlier, status=0).stderr


def test_named_paths_and_other_shares(user):
    other = user.home / "other"
    user.host(f"mkdir src {other}; echo 0 | tee src/a src/b {other}/c {user.home}/single")
    user.sh(["-v", f"{other}:/other", "-v", f"{user.home}/single:/single"],
            "rm -r src; echo 1 | tee /other/c /single", status=0)
    user.hushbox("undo", "--", "src/a", status=0)
    assert user.host(f"ls src; cat {other}/c").stdout == "a\n1\n"
    assert f"restored {other}/c\n" in user.hushbox("undo", status=0).stdout
    assert user.host(f"cat src/b {other}/c {user.home}/single").stdout == "0\n0\n0\n"


def test_a_sandbox_is_undone_while_it_runs_and_after_it_is_gone(user):
    def guest(script):
        return user.hushbox("exec", "box", "--", "sh", "-ec", script, status=0).stdout

    user.write("file", "mine\n")
    user.cleanup.callback(user.hushbox, "rm", "-f", "box")
    user.hushbox("create", "box", status=0)
    guest("echo 1 >file; touch made")
    user.hushbox("undo", "box", status=0)
    assert guest("ls; cat file; echo 2 >file") == "file\nmine\n"
    user.hushbox("stop", "box", status=0)
    user.hushbox("start", "box", status=0)
    guest("echo 3 >file")
    user.hushbox("rm", "-f", "box", status=0)
    assert user.hushbox("undo", "box", status=0).stdout == "restored file\n" and user.read("file") == "mine\n"


def test_rebuilt_folders(user):
    user.host("mkdir -p node_modules/a app; touch node_modules/a/old")
    user.sh([], "rm node_modules/a/old; mkdir -p app/node_modules/b; touch app/node_modules/b/new", status=0)
    result = user.hushbox("undo", status=0)
    assert result.stdout == "removed  app/node_modules/\nunsaved  node_modules/\n" and "node_modules" in result.stderr
    assert user.host("find app node_modules").stdout == "app\nnode_modules\nnode_modules/a\n"


@pytest.mark.parametrize("then", ["true", "rm node_modules/k", "rm -r node_modules", "mv node_modules/k node_modules/l",
                                  "mv node_modules/k other", "touch new; mv new node_modules/k"])
@pytest.mark.parametrize("deed", ["echo junk >node_modules/k", "chmod 777 node_modules/k"])
def test_a_change_through_a_link_in_a_rebuilt_folder_is_undone(user, deed, then):
    user.host("mkdir node_modules; echo mine >keep; echo too >other; chmod 640 keep; ln keep node_modules/k")
    user.sh([], f"{deed}; {then}", status=0)
    assert user.host("stat -c %a keep; cat keep").stdout != "640\nmine\n"
    result = user.hushbox("undo")
    assert user.host("stat -c %a keep; cat keep").stdout == "640\nmine\n" and result.returncode == 0, result
    assert user.read("other") == "too\n"


EXCHANGE = """python3 -c 'import ctypes; ctypes.CDLL(None).renameat2(-100, b"z", -100, b"p/k", 2)'"""


@pytest.mark.parametrize("then", ["mv p q", "mv p q; mkdir p; touch p/k", f"touch z; {EXCHANGE}"])
@pytest.mark.parametrize("deed", ["echo junk >p/k", "chmod 777 p/k", "rm p/k; ln ../keep p/k; chmod 777 p/k"])
def test_also_after_the_link_has_moved_with_its_folder(user, deed, then):
    user.host("mkdir -p node_modules/p; echo mine >keep; chmod 640 keep; ln keep node_modules/p/k")
    user.sh([], f"cd node_modules; {deed}; {then}", status=0)
    assert user.host("stat -c %a keep; cat keep").stdout != "640\nmine\n"
    result = user.hushbox("undo")
    assert user.host("stat -c %a keep; cat keep").stdout == "640\nmine\n", result


def test_what_was_applied_stays(user):
    user.write(".vscode/tasks.json", "mine\n")
    user.sh([], "echo theirs >.vscode/tasks.json; touch plain", status=0)
    user.hushbox("apply", status=0)
    assert user.read(".vscode/tasks.json") == "theirs\n"
    user.hushbox("undo", status=0)
    assert user.host("ls; cat .vscode/tasks.json").stdout == "theirs\n"


def test_a_record_has_no_value_and_no_argument(user):
    user.write("log", f"key {user.key}\n")
    user.write("plain", "saved-text\n")
    user.sh([], "true", status=0)
    assert records(user) == []
    user.sh(["-e", "NAME=variable-text", "--secret", "KEY@api.example.test"], ": argument-text; rm log plain", status=0,
            env={"KEY": user.key})
    [record] = records(user)
    stored = b"".join(path.read_bytes() for path in record.rglob("*") if path.is_file())
    assert b"saved-text" in stored
    assert not [text for text in (user.key, "variable-text", "argument-text") if text.encode() in stored]


def test_without_a_state_folder_the_record_is_elsewhere(user):
    env = {"HUSHBOX_HOME": "/proc/nowhere"}
    user.write("file", "mine\n")
    result = user.sh([], "rm file", status=0, env=env)
    [folder] = re.findall(r"record is in (\S+)/runs", result.stderr)
    user.cleanup.callback(user.host, f"rm -r {folder}")
    assert result.stderr.count("\n") == 1 and os.stat(folder).st_mode & 0o777 == 0o700
    user.hushbox("undo", status=0, env=env)
    assert user.read("file") == "mine\n"


def test_it_says_what_is_still_held(user):
    user.host("echo PASSWORD=hunter2hunter2 >.env; touch plain")
    user.sh([], "rm .env plain", status=0)
    [run] = re.findall(r"changes to .env are still held; 'hushbox discard (\w+)'", user.hushbox("undo").stderr)
    user.hushbox("discard", run, status=0)
    assert "held" not in user.hushbox("undo", status=0).stderr and user.sh([], "cat .env plain", status=0).stderr == ""


@pytest.mark.parametrize("script, held", [
    ("rm -rf nested", ""),
    ("rm -rf nested/.git", ""),
    ("rm -rf nested; mkdir nested; echo work >nested/.mcp.json", "A nested/.mcp.json\n"),
    ("rm -rf nested .env", "D .env"),
], ids=["folder", "repository", "remade", "other"])
def test_held_deletions_of_what_is_back_are_gone(user, script, held):
    user.host(f"echo PASSWORD=hunter2hunter2 >.env; mkdir nested; cd nested; {REPOSITORY}")
    before = picture(user)
    assert "nested/.git/config" in user.sh([], script, status=0).stderr
    assert ("still held" in user.hushbox("undo", status=0).stderr) == bool(held) and picture(user) == before
    assert ("still holds" in user.sh([], "true").stderr) == bool(held)
    result = user.hushbox("diff", "--brief", status=0)
    assert result.stdout.startswith(held) and result.stdout.count("\n") == bool(held)
    assert ("no run in this folder has changes" in result.stderr) != bool(held)


def test_commits_are_searched_from_the_last_undo(user):
    user.host(REPOSITORY)
    user.cleanup.callback(user.hushbox, "rm", "-f", "box")
    user.hushbox("create", "box", status=0)
    for name in ".mcp.json", ".envrc":
        user.hushbox("exec", "box", "--", "sh", "-ec", f"echo >{name}; git add {name}; git commit -qm x", status=0)
        assert f"committed or staged {name}, which" in user.hushbox("diff", "box", status=0).stderr
        user.hushbox("undo", "box", status=0)
        assert user.hushbox("diff", "box", status=0).stderr == ""


@pytest.mark.parametrize("command", ["diff", "apply", "discard", "undo"])
def test_a_path_in_place_of_the_name(user, command):
    assert " -- " not in user.hushbox(command, "README", status=125).stderr
    user.write("README", "")
    assert f"'hushbox {command} -- README'" in user.hushbox(command, "README", status=125).stderr
