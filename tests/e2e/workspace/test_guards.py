"""What one guest leaves in a workspace does not open more to the next, or to the host's git."""

import subprocess
import time

import pytest
from faults import FullDisk

IDENTITY = "[user]\nname = Tester\nemail = tester@example.test\n"


def with_repository(caller):
    caller.write("../.gitconfig", IDENTITY)
    caller.host("git init -qb main; echo text >file; git add .; git commit -qm first")
    return caller


@pytest.fixture
def owner(user):
    return with_repository(user)


@pytest.mark.parametrize("folder", ["data", "worktrees"])
def test_a_made_up_work_tree_does_not_share_the_folder_above(user, folder):
    private = user.write("../private", "private\n")
    shared = user.write(f"../{folder}/file", "").parent.resolve()
    user.sh(["--workspace", ".:direct", "-v", f"{shared}:/data:direct"],
            f"mkdir /data/tree; echo $PWD/.git >/data/tree/gitdir;"
            f"echo ../.. >/data/tree/commondir; echo 'gitdir: {shared}/tree' >.git", status=0)
    result = user.sh([], f"cat {private}")
    assert result.stdout == "" and "leads out of the workspace" in result.stderr
    assert user.sh(["--show", private], f"cat {private}").stdout == "private\n"


@pytest.mark.parametrize("common", ["nowhere", "../other"])
def test_a_commondir_is_held_and_leaves_the_config_guarded(owner, common):
    owner.host(f"git remote add origin https://me:{owner.key}@git.example.test/a.git; mkdir other")
    config = owner.read(".git/config")
    assert ".git/commondir" in owner.sh([], f"echo {common} >.git/commondir", status=0).stderr
    assert not (owner.workspace / ".git/commondir").exists()
    owner.write(".git/commondir", f"{common}\n")
    shown = owner.sh([], "cat .git/config; for f in config hooks/new MERGE_MSG; do echo guest >>.git/$f; done").stdout
    assert "git.example.test" in shown and owner.key not in shown
    assert (owner.read(".git/config"), owner.read(".git/MERGE_MSG")) == (config, "guest\n")
    assert not (owner.workspace / ".git/hooks/new").exists()


def test_a_link_does_not_choose_how_a_file_is_blanked(owner):
    owner.host(f"git config user.name 'Test User'; git remote add origin https://me:{owner.key}@git.example.test/a.git")
    assert owner.key in owner.read(".git/config")
    owner.sh([], "ln -s .git/config .netrc", status=0)
    assert owner.key not in owner.sh([], "cat .git/config .netrc").stdout


PLANTS = ["ln -s {} .npmrc", "git init -q nested; git -C nested config include.path {}"]


@pytest.mark.parametrize("plant", PLANTS)
def test_a_blanked_copy_does_not_open_a_file_that_is_closed_to_the_guest(root, plant):
    settings = root.write("../sdk/bin/settings", f"password = one\nlicence = {root.key}\n", mode=0o600).resolve()
    env = {"PATH": f"{settings.parent}:/usr/bin:/bin"}
    root.sh([], plant.format(settings), status=0)
    assert root.key not in root.sh([], f"cat {settings}", env=env).stdout
    settings.chmod(0o644)
    assert root.key in root.sh([], f"cat {settings}", env=env).stdout


@pytest.mark.parametrize("plant", PLANTS)
def test_a_blanked_copy_does_not_take_the_place_of_hiding(user, plant):
    login = user.write("../sdk/bin/credentials", f"session_token = one\naccess_key = {user.key}\n").resolve()
    env = {"PATH": f"{login.parent}:/usr/bin:/bin"}
    user.sh([], plant.format(login), status=0)
    assert user.key not in user.sh([], f"cat {login}", env=env).stdout
    assert user.key in user.sh(["--show", login], f"cat {login}", env=env).stdout


def test_a_link_in_a_read_only_workspace_opens_nothing(user):
    private = user.write("../private/bin/tool", "private", mode=0o755).resolve()
    user.host(f"mkdir -p .venv/bin; ln -s {private} .venv/bin/python")
    assert user.host("cat .venv/bin/python").stdout == "private"
    assert user.sh(["--workspace", ".:ro"], f"cat {private}").stdout == ""


def test_a_link_on_path_is_not_followed_on_through_the_workspace(user):
    private = user.write("../private/bin/tool", "private", mode=0o755).resolve()
    env = {"PATH": f"{user.home}/bin:/usr/bin:/bin"}
    user.host(f"mkdir ~/bin; ln -s $PWD/tool ~/bin/tool; ln -s {private} tool")
    assert user.sh([], f"cat {private}", env=env).stdout == ""
    user.host(f"ln -sf {private} ~/bin/tool")
    assert user.sh([], f"cat {private}", env=env).stdout == "private"


def test_a_name_that_a_guest_put_in_the_index_beforehand_is_still_hidden(owner):
    owner.write(".env.defaults", "KEY=old\n")
    owner.host("git add .env.defaults")
    owner.sh([], "touch .env; echo KEY=example >.env.example; git add -f .env .env.example; rm .env", status=0)
    owner.write(".env", "KEY=real\n")
    owner.write(".env.defaults", "KEY=edited\n")
    hidden, *others = owner.sh([], "cat .env .env.example .env.defaults").stdout.splitlines()
    assert "real" not in hidden and others == ["KEY=example", "KEY=old"]


def test_the_index_alone_is_not_trusted_where_nothing_can_be_remembered(owner):
    owner.write(".env.example", "KEY=example\n")
    owner.host("git add .env.example; mkdir -m 500 ../closed")
    owner.write(".env", "KEY=real\n")
    owner.env["HUSHBOX_HOME"] = f"{owner.home}/closed/state"
    owner.sh([], "git add -f .env", status=0)
    seen = owner.sh([], "cat .env .env.example", status=0).stdout
    assert "real" not in seen and seen.endswith("\nKEY=example\n")


def test_a_full_disk_does_not_let_a_guest_unhide_a_file(owner, cleanup):
    (disk := owner.home / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "nr_inodes=100,mode=777", "disk", disk], check=True)
    cleanup.callback(subprocess.run, ["umount", "-l", disk], check=True)
    owner.env["HUSHBOX_HOME"] = str(disk)
    with FullDisk(disk, "inodes", 0).in_force():
        assert "free some space" in owner.hushbox("run", "true", status=125).stderr
    owner.sh([], "true", status=0)
    with FullDisk(disk, "inodes", 0).in_force():
        owner.sh([], "touch .env.new; git add -f .env.new", status=0)
        owner.write(".env", f"KEY={owner.key}\n")
        owner.write(".env.new", f"KEY={owner.key}\n")
        owner.sh([], "git add -f .env")
    seen = owner.sh([], "cat .env .env.new; git show :.env").stdout
    assert "KEY=" in seen and owner.key not in seen


@pytest.mark.parametrize("flood", ["printf '[include]\\npath=config\\n'", "yes a=b | head -20000"])
def test_a_guests_config_does_not_crowd_out_the_real_one(owner, flood):
    owner.host(f"git remote add origin https://me:{owner.key}@example.test/x; git config core.hooksPath checks")
    owner.host(f"mkdir other; {flood} >other/config; echo ../other >.git/commondir")
    shown = owner.sh([], "cat .git/config; mkdir -p checks; touch checks/pre-commit control").stdout
    assert "example.test" in shown and owner.key not in shown
    assert (owner.workspace / "control").exists() and not (owner.workspace / "checks/pre-commit").exists()


def test_many_env_files_do_not_crowd_out_the_real_one(user):
    user.write("service/.env", f"KEY={user.key}\n")
    user.host("seq -f .env.%g 2000 | xargs touch")
    seen = user.sh([], "cat .env.* service/.env", status=0).stdout
    assert seen.startswith("KEY=") and user.key not in seen


NESTED = "git init -q {0}; git -C {0} commit -q --allow-empty -m first; git -C {0} config core.fsmonitor planted"


@pytest.mark.parametrize("folder, deed", [
    ("closed/nested", "chmod 311 closed"),
    ("node_modules/nested", "git add node_modules/nested; git update-index --split-index"),
], ids=["closed", "split-index"])
def test_a_repository_that_is_hard_to_find_is_still_held(owner, folder, deed):
    assert owner.sh([], "mkdir -p closed/plain", status=0).stderr == ""
    assert f"{folder}/.git/config" in owner.sh([], f"{NESTED.format(folder)}; {deed}", status=0).stderr
    config = owner.read(f"{folder}/.git/config")
    assert "[core]" in config and "planted" not in config


@pytest.mark.slow
def test_many_large_configs_do_not_keep_a_run_past_its_time(user):
    user.host("seq -f 'hooksPath = h%g' 19000 | sed '1i[core]' >config;"
              "for n in $(seq 200); do mkdir -p $n/.git; ln config $n/.git; done")
    start = time.monotonic()
    user.sh(["--timeout", "3s"], "touch control; for n in $(seq 200); do mkdir $n/h1 && touch $n/h1/pre-commit; done")
    assert time.monotonic() - start < 20 and (user.workspace / "control").exists()
    assert not list(user.workspace.glob("*/h1/pre-commit"))
