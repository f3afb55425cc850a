"""Nothing that hushbox runs on the host comes from where a guest can write. A planted program only makes ~/ran."""

import json
import shlex

import pytest
from boxes import Box
from lab import API, BEARER, BROKERED, HUSHBOX, wait_until

PLANTED = '#!/bin/sh\n: >"$HOME/ran"\ncat "$HOME/key"\n'
MODULE = "import os; open(os.environ['HOME'] + '/ran', 'w')\n"


@pytest.fixture
def owner(anyone):
    return prepare(anyone)


def prepare(caller):
    """Has a vault of their own in ~/tools, and what a guest might leave in the workspace."""
    caller.write("../key", caller.key)
    caller.write("../tools/vault", '#!/bin/sh\ncat "$HOME/key"\n', 0o755)
    caller.write("bin/vault", PLANTED, 0o755)
    caller.write("script", PLANTED)
    caller.write("lib/sitecustomize.py", MODULE)
    caller.write("json.py", MODULE)
    caller.write("hook.js", "require('fs').writeFileSync(process.env.HOME + '/ran', '')")
    caller.env["PATH"] = f"{caller.home}/tools:/usr/bin:/bin"
    return caller


def ran(caller):
    found = (caller.home / "ran").exists()
    (caller.home / "ran").unlink(missing_ok=True)
    return found


def read_from(caller, command, *flags, **options):
    return caller.hushbox("run", *BROKERED, "--secret-from", f"KEY=cmd:{command}", *flags, "true", **options)


def follow_cure(caller, result):
    [line] = result.stderr.splitlines()
    caller.hushbox(*shlex.split(line.partition("run: hushbox ")[2]), cwd="/", status=0)


@pytest.mark.parametrize("command, name, value", [
    ("vault", "PATH", "{w}/bin:{path}"),
    ("vault", "PATH", "bin:{path}"),
    ("vault", "PATH", "{h}/alias:{path}"),
    ("vault", "PATH", "{h}/tools/../project/bin:{path}"),
    ("python3 -c 'import json'; vault", "PYTHONPATH", ""),
    ("python3 -c 0; vault", "PYTHONPATH", "/usr/lib:{w}/lib"),
    ("node -e 0; vault", "NODE_OPTIONS", "--no-warnings --require={w}/hook.js"),
    ("node -e 'try { require(\"hook\") } catch {}'; vault", "NODE_PATH", "{w}"),
    ("bash -c :; vault", "BASH_ENV", "$HOME/project/script"),
    ("~/tools/wrapper", "VIRTUAL_ENV", "{w}"),
    ("~/tools/wrapper", "ANY_TOOLS_HOME", "{h}/alias/.."),
])
def test_a_source_is_not_steered_into_the_workspace(user, command, name, value):
    prepare(user).host("ln -s project/bin ~/alias")
    user.write("../tools/wrapper", '#!/bin/sh\n"$VIRTUAL_ENV$ANY_TOOLS_HOME/bin/vault" 2>/dev/null || vault\n', 0o755)
    env = {name: value.format(w=user.workspace, h=user.home, path=user.env["PATH"])}
    user.host(command, env=env)
    assert ran(user)
    assert read_from(user, command, env=env, status=0).stderr == "" and not ran(user)


def test_a_source_starts_in_the_root_with_what_is_safe_of_its_variables(owner):
    names = ["LD_PRELOAD", "LD_LIBRARY_PATH", "AWS_CONFIG_FILE", "OLDPWD"]
    env = dict.fromkeys(names, f"{owner.workspace}/lib") | {
        "PYTHONPATH": f"/opt/a::{owner.workspace}/later:/opt/b", "VAULT_PATH": "secret/ci", "OWN": f"{owner.home}/key"}
    result = read_from(owner, "(pwd; env) >~/seen; vault", env=env, status=0)
    folder, *lines = owner.read("../seen").splitlines()
    seen = dict(line.split("=", 1) for line in lines)
    assert folder == seen["PWD"] == "/" and not set(names) & set(seen)
    assert [seen[name] for name in ("PYTHONPATH", "VAULT_PATH", "OWN")] == ["/opt/a:/opt/b", "secret/ci", env["OWN"]]
    assert "ran without AWS_CONFIG_FILE" in result.stderr


@pytest.mark.parametrize("command", [
    "{w}/bin/vault", "~/project/bin/vault", '"$HOME"/project/bin/vault', "${{PROJECT}}/bin/vault", "sh {w}/script",
    ". {w}/script", "sh <{w}/script", "cat {w}/script | sh", "cd {w} && bin/vault", "cd ~; sh project/script",
    "sh -c 'true; {w}/bin/vault'", 'echo "$(A=b {w}/bin/vault)"', "PATH={w}/bin:$PATH vault", "linked",
    "timeout 9 linked", "interpreted", "~/alias/vault",
])
def test_a_source_that_names_a_guests_program_is_refused(user, command):
    prepare(user).host("ln -s project/bin ~/alias; ln -s ~/project/bin/vault ~/tools/linked; ln -s /bin/sh bin/shell")
    user.write("../tools/interpreted", PLANTED.replace("/bin/sh", f"{user.workspace}/bin/shell"), 0o755)
    command, env = command.format(w=user.workspace), {"PROJECT": str(user.workspace)}
    read_from(user, command, "--workspace", ".:ro", env=env, status=0)
    assert ran(user)
    [line] = read_from(user, command, env=env, status=125).stderr.splitlines()
    assert f"in {user.workspace}, which a guest can write" in line and not ran(user)


def test_a_source_with_a_relative_path_is_told_why_it_fails(user):
    [line] = read_from(prepare(user), "./bin/vault", status=125).stderr.splitlines()
    assert "outside the workspace" in line and "give it full paths" in read_from(user, "cat script", status=125).stderr


def test_a_source_may_read_data_there_but_not_through_a_link(owner):
    owner.write("sealed", owner.key)
    for command in f"cat {owner.workspace}/sealed | tr -d x", 'head -n1 "$WHERE" 2>/dev/null':
        read_from(owner, command, env={"WHERE": f"{owner.workspace}/sealed"}, status=0)
    owner.sh([], f"ln -sf {owner.home}/key sealed", status=0)
    assert "through a link" in read_from(owner, f"cat {owner.workspace}/sealed", status=125).stderr


@pytest.mark.parametrize("flags", [[], ["--workspace", ".:cow"], ["--no-workspace", "-v", "./bin:/tools"]])
def test_a_folder_that_was_shared_earlier_counts_until_it_is_trusted(owner, flags):
    env = {"PATH": f"{owner.workspace}/bin:/usr/bin:/bin"}
    read_from(owner, "vault", "--no-workspace", env=env, status=0)
    assert ran(owner)
    owner.sh(flags, "true", status=0)
    result = read_from(owner, "vault 2>/dev/null", env=env, cwd=owner.home, status=125)
    assert "an earlier guest could write" in result.stderr and not ran(owner)
    follow_cure(owner, result)
    read_from(owner, "vault", env=env, cwd=owner.home, status=0)
    assert ran(owner)


def test_a_shared_folder_is_known_after_it_is_moved(user):
    if prepare(user).host("stat -c %W .").stdout == "0\n":
        pytest.skip("this file system keeps no birth times")
    user.sh([], "true", status=0)
    user.host("mv ~/project ~/\"it's moved\"")
    result = read_from(user, "~/\"it's moved\"/bin/vault", cwd=user.home, status=125)
    assert not ran(user)
    follow_cure(user, result)
    read_from(user, "~/\"it's moved\"/bin/vault", cwd=user.home, status=0)


def test_a_volume_counts_too(user):
    prepare(user).sh(["-v", "data:/data"], "cp bin/vault /data", status=0)
    env = {"PATH": f"{user.home}/.local/share/hushbox/volumes/data/data:{user.env['PATH']}"}
    user.host("vault", env=env)
    assert ran(user)
    read_from(user, "vault", env=env, status=0)
    assert not ran(user)


def test_after_the_home_folder_was_shared_ordinary_use_goes_on(user):
    prepare(user).sh(["--workspace", user.home], "true", status=0)
    user.sh([], "true", status=0)
    site = user.host("python3 -m site --user-site", status=None, cwd="/").stdout.strip()
    user.write(f"{site}/usercustomize.py", MODULE)
    source = "python3 -c 'import os; print(open(os.environ[\"HOME\"] + os.sep + \"key\").read())'"
    user.host(source, cwd="/")
    assert ran(user)
    assert read_from(user, source, status=0).stderr == read_from(user, "cat ~/key", status=0).stderr == ""
    assert not ran(user)
    follow_cure(user, read_from(user, "~/tools/vault", status=125))
    read_from(user, "vault", status=0)
    read_from(user, "~/project/bin/vault", "--no-workspace", status=125)


def test_a_folder_that_a_guest_still_has_cannot_be_trusted(user):
    box = Box(user)
    assert "running sandbox" in user.hushbox("trust", "--folder", ".", status=125).stderr
    box.do("stop", "--time", "0")
    user.hushbox("trust", "--folder", ".", status=0)
    box.do("start")
    read_from(prepare(user), "~/project/bin/vault", "--no-workspace", status=125)


def test_applying_a_guests_changes_makes_a_folder_shared_again(user):
    box = Box(prepare(user), "--workspace", ".:cow")
    box.sh("cp bin/vault added")
    box.do("stop", "--time", "0")
    user.hushbox("trust", "--folder", ".", status=0)
    read_from(user, "~/project/bin/vault", "--no-workspace", status=0)
    box.do("apply")
    read_from(user, "~/project/added", "--no-workspace", status=125)


def test_without_a_state_folder_runs_work_and_no_writable_folder_is_trusted(user):
    env = {"HUSHBOX_HOME": "/usr/none"}
    [warning] = read_from(prepare(user), "cat ~/key", env=env, status=0).stderr.splitlines()
    assert "this run's record is in /var/tmp/" in warning
    assert "HUSHBOX_HOME" in read_from(user, "~/project/bin/vault", "--no-workspace", env=env, status=125).stderr


def test_a_refresh_passes_over_a_folder_that_was_shared_since(user, world):
    prepare(user).write("../other/vault", PLANTED, 0o755)
    box = Box(user, *BROKERED, "--secret-from", "KEY=cmd:vault", "--secret-refresh", "KEY=1s",
              env={"PATH": f"{user.home}/other:{user.env['PATH']}"})
    assert ran(user)
    user.sh(["--workspace", "../other"], "true", status=0)
    for fresh in user.key + "-second", user.key + "-third":
        ran(user)
        user.write("../key", fresh)
        wait_until(lambda: box.sh(f"curl -s {BEARER} {API}/") and world.urls(fresh))
    assert not ran(user)


def test_sshs_proxy_command_is_checked(user):
    """A stand-in for ssh prints the config, and fails to connect."""
    prepare(user).write("../tools/ssh", '#!/bin/sh\n[ "$1" = -G ] && exec cat ~/ssh-config\npwd >~/ran\n', 0o755)
    for command, is_run in ("nc %h %p", True), ("~/project/bin/vault %h", False):
        user.write("../ssh-config", f"proxycommand {command}\n")
        result = user.hushbox("run", "--host", "ssh://far", "--workspace", ".", "true", status=125)
        assert ("ProxyCommand would run" in result.stderr) != is_run
        assert not is_run or user.read("../ran") == "/\n"
        assert ran(user) == is_run


@pytest.mark.parametrize("place, login, words", [
    ("../config", {"exec": {"command": "vault", "args": ["token"]}}, None),
    ("config", {"token": "made-up"}, None),
    ("config", {"exec": {"command": "vault"}}, "names a program"),
    ("config", {"tokenFile": "../key"}, "token file"),
    ("../config", {"exec": {"command": "project/bin/vault"}}, "plug-in"),
    ("../config", {"exec": {"command": "sh", "args": ["~/project/script"]}}, "plug-in"),
])
def test_a_kubeconfig_leads_to_no_program_of_a_guests(user, place, login, words):
    """A stand-in for kubectl only tells that it was run."""
    prepare(user).write("../tools/kubectl", "#!/bin/sh\n: >~/ran; exit 1\n", 0o755)
    user.sh([], "true", status=0)
    user.write(place, json.dumps({"users": [{"name": "me", "user": login}]}))
    result = user.execute([HUSHBOX, "run", "--backend", "kubernetes", "--image", "app", "true"], status=125,
                          env={"KUBECONFIG": place})
    assert ran(user) == (not words) and (words or "") in result.stderr
