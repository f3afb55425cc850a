"""What the guest sees of the host's files."""

import os
from pathlib import Path

import pytest
from lab import next_line, wait_until


def test_only_the_workspace_is_shared(anyone):
    private = anyone.write("../private", "private\n")
    script = f"cat {private}; ls -A /tmp /var/tmp/lab* $HOME; touch /usr/made /etc/made /made; echo made >made; pwd"
    result = anyone.sh([], script)
    assert "private" not in result.stdout and result.stdout.endswith(f"{anyone.workspace}\n")
    assert result.stderr.count("Read-only file system") == 3
    assert (anyone.workspace / "made").stat().st_uid == anyone.uid
    assert anyone.sh(["--show", private], f"cat {private}; echo x >>{private} && echo wrote").stdout == "private\n"


def test_home_and_tmp_are_writable_and_thrown_away(anyone):
    anyone.sh([], "touch ~/mark /tmp/mark /var/tmp/mark /dev/shm/mark", status=0)
    assert anyone.sh([], "ls ~/mark /tmp/mark /var/tmp/mark /dev/shm/mark").stdout == ""
    assert not (anyone.home / "mark").exists()


def test_the_home_folder_is_no_workspace_unless_named(user):
    user.write("../private", "private")
    user.write("../.ssh/id_ed25519", "key")
    result = user.sh([], "cat private", cwd=user.home)
    assert result.stdout == "" and "--workspace ." in result.stderr
    assert user.sh([], f"cat {user.home}/private", cwd="/").stdout == ""
    assert user.sh(["--workspace", "."], "cat private .ssh/id_ed25519", cwd=user.home).stdout == "private"


@pytest.mark.parametrize("flags, outcome", [
    ([], "text wrote"), (["--workspace", ".:ro"], "text"), (["--no-workspace"], ""), (["--workspace", "../other"], ""),
])
def test_workspace_options(anyone, flags, outcome):
    path = anyone.write("file", "text\n")
    anyone.write("../other/file", "")
    assert anyone.sh(flags, f"cat {path} && echo >>{path} && echo wrote").stdout.split() == outcome.split()


def test_a_workspace_with_an_odd_name_behind_a_link(user):
    real = user.write("../a b:c,d\né/file", "text").parent.resolve()
    (user.home / "link").symlink_to(real)
    assert user.sh(["--workspace", user.home / "link"], f"cat file {user.home}/link/file").stdout == "texttext"


def test_volumes(anyone):
    data = anyone.write("../data/file", "text\n").parent
    flags = ["-v", f"{data}:/data", "-v", "../data:/usr/share/new/place:ro", "-v", f"{data}/file:/etc/one-file"]
    result = anyone.sh(flags, "cat /usr/share/new/place/file /etc/one-file; touch /data/made /usr/share/new/place/no")
    assert result.stdout == "text\ntext\n"
    assert sorted(os.listdir(data)) == ["file", "made"] and not Path("/usr/share/new").exists()


@pytest.mark.parametrize("flags, path", [(["-v", "cache:/cache"], "/cache/file"), (["--home", "agent"], "~/file")])
def test_named_volumes_last(anyone, flags, path):
    anyone.sh(flags, f"echo kept >{path}", status=0)
    assert anyone.sh(flags, f"cat {path}").stdout == "kept\n"
    assert anyone.sh([], f"cat {path}").stdout == ""


def test_hushboxs_state_is_never_shared(user):
    user.sh(["--home", "agent"], "echo kept >~/file", status=0)
    search = "grep -rh kept ~/.local"
    assert user.host(search).stdout == "kept\n"
    assert user.sh(["--workspace", user.home], search).stdout == ""


def test_hide(anyone):
    anyone.write("file", "file\n")
    anyone.write("folder/inner", "inner\n")
    script = "cat file folder/inner; ls /usr/share/doc | head -n 1"
    assert len(anyone.sh([], script).stdout.split()) == 3
    flags = ["--hide", "file", "--hide", "folder", "--hide", "/usr/share/doc"]
    assert anyone.sh(flags, f"mv folder f2; mv file f3; cat f2/* f3; {script}").stdout == ""


@pytest.mark.parametrize("name", [".env", ".env.local", "services/api/.env"])
def test_env_files_have_stand_ins_until_shown(anyone, name):
    path = anyone.write(name, f"KEY={anyone.key}\n")
    script = f"cat {name}; ln {name} hard; cp {name} copy; mv {name} moved; grep -r KEY .; echo x >{name}"
    seen = anyone.sh([], script).stdout
    assert seen.startswith("KEY=") and anyone.key not in seen
    assert anyone.sh(["--show", name], f"cat {name}").stdout == path.read_text() == f"KEY={anyone.key}\n"


def test_a_file_that_the_host_saves_anew_stays_hidden(anyone):
    anyone.write("notes", "old\n")
    anyone.write("control", "text")
    process = anyone.start(["--hide", "notes"], 'read line; echo "[$(cat notes control)]"')
    assert next_line(process.stderr) == "hushbox: hidden from the guest: notes\n"
    anyone.write("saved", "new\n").rename(anyone.workspace / "notes")
    assert process.communicate(b"\n")[0] == b"[text]\n"


def test_a_file_that_the_host_saves_anew_in_a_toolchain_is_hidden_again(anyone):
    login = anyone.write(anyone.home / ".pyenv/.npmrc", "old\n")
    anyone.write(anyone.home / ".pyenv/shims/control", "text")
    process = anyone.start([], 'while read line; do echo "[$(cat ~/.pyenv/.npmrc ~/.pyenv/shims/control)]"; done',
                           env={"PATH": f"{anyone.home}/.pyenv/shims:/usr/bin:/bin"})
    anyone.write("saved", "new\n").rename(login)
    wait_until(lambda: process.stdin.write(b"\n") and next_line(process.stdout) == "[text]\n")


@pytest.mark.parametrize("name, text, kept", [
    (".npmrc", "registry=https://npm.example.test/\n//npm.example.test/:_authToken={}\n", "registry=https://npm"),
    (".pypirc", "[pypi]\nusername = __token__\npassword = {}\n", "[pypi]"),
    (".netrc", "machine a.test login me password {}\n", "machine a.test"),
])
def test_logins_in_the_workspace_are_blanked(user, name, text, kept):
    user.write(name, text.format(user.key))
    shown = user.sh([], f"cat {name}").stdout
    assert kept in shown and user.key not in shown
    assert user.key in user.sh(["--show", name], f"cat {name}").stdout


def test_registry_settings_come_without_their_credentials(user):
    user.write("../.npmrc", f"@acme:registry=https://npm.example.test/\n//npm.example.test/:_authToken={user.key}\n")
    user.write("../.config/pip/pip.conf", f"[global]\nindex-url = https://me:{user.key}@pip.example.test/simple\n")
    shown = user.sh([], 'cat "$NPM_CONFIG_GLOBALCONFIG" "$PIP_CONFIG_FILE"').stdout
    assert "@acme:registry=https://npm.example.test/" in shown and "https://pip.example.test/simple" in shown
    assert user.key not in shown


TOOL = '#!/bin/sh\ncat "$(dirname "$(readlink -f "$0")")/{}"\n'


@pytest.mark.parametrize("on_path, program, data", [
    (".pyenv/shims", ".pyenv/shims/tool", "../versions/3.12/lib/data"),
    (".nvm/versions/node/v20/bin", ".nvm/versions/node/v20/lib/node_modules/npm/bin/cli", "../package.json"),
    (".local/bin", ".local/share/pipx/venvs/tool/bin/tool", "../lib/data"),
    ("sdk/bin", "sdk/bin/tool", "../lib/data"),
])
def test_a_toolchain_on_path_works_and_opens_nothing_else(user, on_path, program, data):
    tool = user.write(user.home / program, TOOL.format(data), mode=0o755)
    user.write(os.path.normpath(tool.parent / data), "works\n")
    if not (user.home / on_path / "tool").exists():
        user.host(f"mkdir -p ~/{on_path}; ln -s {tool} ~/{on_path}/tool")
    for name in (".local/share/other/notes", "sdk/notes", ".ssh/id", f"{on_path.split('/')[0]}/.npmrc"):
        user.write(user.home / name, "private\n")
    result = user.sh([], f"tool; grep -rh private ~; touch ~/{on_path}/new && echo wrote",
                     env={"PATH": f"{user.home}/{on_path}:{user.home}:/usr/bin:/bin"})
    assert result.stdout == "works\n"


@pytest.mark.slow
def test_a_real_virtual_environment_works(user):
    user.host("python3 -m venv --without-pip ../venv; echo 'print(42)' >$(echo ../venv/lib/*/site-packages)/mine.py")
    assert user.sh([], "python -m mine", env={"PATH": f"{user.home}/venv/bin:/usr/bin:/bin"}).stdout == "42\n"


def test_rustup_finds_its_toolchains_and_not_cargos_login(user):
    user.write("../.cargo/bin/rustup", "#!/bin/sh\ncat ~/.rustup/settings.toml ~/.cargo/credentials.toml\n", mode=0o755)
    user.write("../.rustup/settings.toml", "stable\n")
    user.write("../.cargo/credentials.toml", "token\n")
    env = {"PATH": f"{user.home}/.cargo/bin:/usr/bin:/bin"}
    assert user.host("rustup", env=env).stdout == "stable\ntoken\n"
    assert user.sh([], "rustup", env=env).stdout == "stable\n"


def test_a_link_that_a_guest_made_opens_nothing_for_the_next(user):
    private = user.write("../private/bin/tool", "private", mode=0o755)
    user.sh([], f"mkdir bin; ln -s {private} bin/tool; ln -s {private.parent} linked", status=0)
    env = {"PATH": f"{user.workspace}/bin:{user.workspace}/linked:/usr/bin:/bin"}
    assert user.host("cat bin/tool", env=env).stdout == "private"
    assert user.sh([], f"cat {private}", env=env).stdout == ""
    assert "link" in user.hushbox("run", "-v", "./linked:/data", "true", status=125).stderr
