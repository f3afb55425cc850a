"""Which shares go through the file view, which are :direct, and how the view's server starts and ends."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
from boxes import Box
from images import BUSYBOX, oci_archive
from lab import BROKERED, HUSHBOX, PATIENCE, descendants, helper_of, is_running, next_line, wait_until

SECOND = "sk-made-up-second-0123456789abcdef"


def types_of(caller, flags, *paths, **options):
    script = f"stat -fc %T {' '.join(map(str, paths))}"
    return ["view" if "fuse" in name else "plain" for name in caller.sh(flags, script, **options).stdout.split()]


def server_of(box):
    status = next((box.caller.home / ".local/share/hushbox").glob("*/*/status"))
    keeper = dict(line.split("=") for line in status.read_text().split())["pid"]
    return next(pid for pid, name in descendants(keeper) if name == "hushbox-view")


@pytest.fixture
def system_folder(cleanup):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", "/usr/src"], check=True)
    cleanup.callback(subprocess.run, ["umount", "-l", "/usr/src"], check=True)
    return Path("/usr/src")


def test_the_callers_own_files_are_served_and_nothing_else(anyone):
    for name in "data/file", "data/beside", "one", "shown", "fast/file", "bin/tool", ".pyenv/shims/tool":
        anyone.write(anyone.home / name, f"{name}\n")
    home = anyone.home
    flags = ["-v", "../data:/data", "-v", "../one:/one", "--show", "../shown", "-v", "../fast:/fast:direct",
             "-v", "cache:/cache"]
    env = {"PATH": f"{home}/bin:{home}/.pyenv/shims:/usr/bin:/bin"}
    served, plain = [".", "/data", "/one", home / "shown", home / "bin"], ["/fast", "/cache", home / ".pyenv", "/usr"]
    assert types_of(anyone, flags, *served, *plain, env=env) == ["view"] * 5 + ["plain"] * 4
    assert anyone.sh(flags, f"cat /one {home}/shown /data/file").stdout == "one\nshown\ndata/file\n"
    described = anyone.hushbox("run", "--dry-run", *flags, env=env, status=0).stdout
    assert described.count("(file view)") == 5 and f"/fast from {home}/fast (direct)" in described


def test_the_top_of_the_mount_is_out_of_reach(anyone):
    anyone.write("../data/inner/file", "")
    mounts = anyone.sh(["-v", "../data:/data:ro"], "grep ' - fuse' /proc/self/mountinfo; ls /.. /dev").stdout
    rows = [line.split() for line in mounts.splitlines() if " - fuse" in line]
    assert {row[4]: row[5].split(",")[:3] for row in rows} == {
        "/data": ["ro", "nosuid", "nodev"], "/run/hushbox/git": ["ro", "nosuid", "nodev"],
        str(anyone.workspace): ["rw", "nosuid", "nodev"]}
    assert "/" not in [row[3] for row in rows] and "fuse" not in mounts.splitlines()


def test_only_the_server_has_the_device(anyone):
    def devices(pid):
        return [link for link in Path(f"/proc/{pid}/fd").iterdir() if link.exists() and link.stat().st_rdev == fuse]

    fuse = os.stat("/dev/fuse").st_rdev
    process = anyone.start(["--no-workspace", "-v", ".:/data:ro"], "read line")
    server, agent = helper_of(process, "view"), helper_of(process, "agent")
    assert [pid for pid, _ in descendants(process.pid) if devices(pid)] == [server]
    assert os.readlink(f"/proc/{server}/ns/pid") != os.readlink(f"/proc/{agent}/ns/pid")


def test_a_run_that_shares_nothing_has_no_server(user):
    for flags, count in ([], 1), (["--no-workspace"], 0), (["--workspace", ".:direct"], 0):
        assert [name for _, name in descendants(user.start(flags, "read line").pid)].count("hushbox-view") == count


@pytest.mark.parametrize("mode", ["rw", "cow"])
def test_a_volume_in_the_workspace_outlasts_the_hosts_changes(anyone, mode):
    flags = ["--workspace", f".:{mode}", "-v", f"cache:{anyone.workspace}/app/node_modules"]
    process = anyone.start(flags, "read line; echo kept >app/node_modules/file; ls app/node_modules")
    anyone.host("mkdir -p app/node_modules; touch app/new app/node_modules/hosts; chmod 775 app app/node_modules")
    assert process.communicate(b"\n")[0] == b"file\n"
    assert os.listdir(anyone.workspace / "app/node_modules") == ["hosts"]
    assert anyone.sh(["-v", "cache:/cache"], "cat /cache/file").stdout == "kept\n"


@pytest.mark.parametrize("who", ["0", "1000:1000"])
def test_an_images_user_owns_the_workspace(any_store, who):
    caller = any_store.caller
    any_store.load(oci_archive(BUSYBOX))
    caller.write("log", f"{caller.key}\n", mode=0o600)
    result = caller.sh(["--image", "app", "-u", who, "--workspace", ".", *BROKERED],
                       "stat -c %u log; [ $(cat log) = $KEY ] && touch made", status=0)
    assert result.stdout.split() == who.split(":")[:1] and (caller.workspace / "made").stat().st_uid == caller.uid


def test_a_direct_folder_is_shared_as_it_is(anyone):
    anyone.write(".env", f"KEY={anyone.key}\n")
    script = "cat .env; mkdir -p .vscode; echo guest >.vscode/tasks.json"
    assert anyone.key not in anyone.sh(BROKERED, script).stdout
    assert not (anyone.workspace / ".vscode/tasks.json").exists()
    assert anyone.sh([*BROKERED, "--workspace", ".:ro,direct"], script).stdout == f"KEY={anyone.key}\n"
    assert not (anyone.workspace / ".vscode/tasks.json").exists()
    anyone.sh(["--workspace", ".:direct"], script, status=0)
    assert anyone.read(".vscode/tasks.json") == "guest\n"


@pytest.mark.parametrize("share", [["--workspace", ".:direct"], ["--no-workspace", "-v", ".:/data:direct"]])
def test_nothing_that_must_be_hidden_may_lie_in_a_direct_folder(user, share):
    user.write("token", SECOND)
    user.write("app.env", f"KEY={SECOND}\n")
    for flags in (["--hide", "token"], [*BROKERED, "--secret-from", "KEY=file:token"],
                  [*BROKERED, "--env-file", "app.env"]):
        assert ":direct" in user.hushbox("run", *share, *flags, "true", status=125).stderr
        user.hushbox("run", *flags, "true", status=0)
    user.hushbox("run", *share, "--env-file", "app.env", "true", status=0)


def test_hushboxs_state_stays_hidden_in_a_direct_folder(user):
    user.sh(["--home", "agent"], "echo kept >~/file", status=0)
    user.write("../control", "kept\n")
    script = "mv ~/.local ~/moved; grep -rl kept ~"
    assert user.sh(["--workspace", f"{user.home}:direct"], script).stdout == f"{user.home}/control\n"


@pytest.mark.parametrize("flags, cure", [
    (["--workspace", ".:cow,direct"], "keep one"), (["-v", "/:/host:ro"], ":direct"),
    (["--workspace", ".:direct", "--host", "ssh://nowhere.invalid"], "another machine"),
])
def test_what_cannot_be_shared_that_way_is_refused(user, flags, cure):
    assert cure in user.hushbox("run", "--dry-run", *flags, "true", status=125).stderr


@pytest.mark.parametrize("name", [".config", ".local/share", ".ssh", ".aws/sso"])
def test_a_folder_that_is_no_project_is_not_shared_unasked(user, name):
    folder = user.write(user.home / name / "note", "text").parent
    result = user.sh([], f"cat {folder}/note", cwd=folder)
    assert result.stdout == "" and "--workspace ." in result.stderr
    project = user.write(user.home / ".config/editor/note", "text").parent
    assert user.sh([], "cat note", cwd=project).stdout == "text"


def test_the_workspace_is_not_reached_through_a_link_that_a_guest_made(user):
    private = user.write("../private/note", "private").parent.resolve()
    user.sh([], f"ln -s {private} app", status=0)
    assert "a guest may have made" in user.hushbox("run", "--workspace", "app", "true", status=125).stderr
    assert user.sh(["--workspace", private], "cat note").stdout == "private"


@pytest.mark.parametrize("save", ["echo $KEY >app/new; mv app/new app/v1/key", "echo $KEY >app/new; mv app/new app/key",
                                  "mkdir new; echo $KEY >new/key; mv app old; mv new app"])
def test_a_source_in_a_system_folder_never_shows(anyone, root, system_folder, save):
    root.host("mkdir -p app/v1; echo $KEY >app/v1/key; ln -s v1/key app/key; echo text >app/v1/control",
              cwd=system_folder)
    flags = [*BROKERED, "--secret-from", f"KEY=file:{system_folder}/app/key"]
    process = anyone.start(flags, f"read line; grep -rh . {system_folder}")
    # With the keeper stopped, nothing could be put back.
    os.kill(keeper := helper_of(process, "keeper"), signal.SIGSTOP)
    root.host(save, cwd=system_folder)
    seen = root.host(f"grep -rh . /proc/{helper_of(process, 'agent')}/root{system_folder} || true").stdout
    os.kill(keeper, signal.SIGCONT)
    assert root.key not in seen + process.communicate(b"\n")[0].decode()
    assert "text" in seen or "mv app" in save


def test_an_update_reaches_the_view_before_it_is_answered(user):
    user.write("log", f"{user.key} {SECOND}\n")
    box = Box(user, *BROKERED)
    assert SECOND in box.out("cat log")
    os.kill(server := server_of(box), signal.SIGSTOP)
    update = user.spawn([HUSHBOX, "update", box.name, *BROKERED], env={"KEY": SECOND})
    with pytest.raises(subprocess.TimeoutExpired):
        update.wait(0.5)
    os.kill(server, signal.SIGCONT)
    assert update.wait(PATIENCE) == 0
    seen = box.out("cat log")
    assert len(seen) == len(user.read("log")) and user.key not in seen and SECOND not in seen


def test_an_exec_sees_the_hosts_last_write_and_not_its_status_file(anyone):
    box = Box(anyone)
    for number in range(5):
        anyone.write("file", f"{number}\n")
        assert box.out("cat file status; echo forged >status; true", "--status-file", "status") == f"{number}\n"
        assert json.loads(anyone.read("status"))["exit_code"] == 0


MAPS = """
import mmap, os, time
pages = mmap.mmap(os.open("file", os.O_RDWR), 0)
pages[:] = b"guest"
print("written", flush=True)
time.sleep(600)
"""


def test_what_a_killed_process_had_mapped_is_written(anyone):
    anyone.write("file", "hosts")
    anyone.write("maps.py", MAPS)
    anyone.sh([], "mkfifo /tmp/out; python3 maps.py >/tmp/out & read line </tmp/out", status=0)
    assert anyone.read("file") == "guest"


def test_the_sandbox_ends_when_its_server_dies(anyone):
    process = anyone.start([], "echo kept >file; echo written; sleep 600")
    assert next_line(process.stdout) == "written\n"
    helpers = descendants(process.pid)
    os.kill(helper_of(process, "view"), signal.SIGKILL)
    assert process.wait(PATIENCE) == 125 and b"hushbox-view" in process.stderr.read()
    assert anyone.read("file") == "kept\n" and not any(is_running(pid) for pid, _ in helpers)


def test_the_server_ends_when_its_keeper_dies(anyone):
    process = anyone.start([], "while :; do echo text >file; done")
    helpers = descendants(process.pid)
    os.kill(helper_of(process, "keeper"), signal.SIGKILL)
    wait_until(lambda: not any(is_running(pid) for pid, _ in helpers))


@pytest.mark.slow
def test_a_stopped_server_does_not_keep_a_sandbox_past_its_time(user):
    process = user.start(["--timeout", "1s"], "exec 3>file; while :; do echo text >&3; done")
    helpers, start = descendants(process.pid), time.monotonic()
    os.kill(helper_of(process, "view"), signal.SIGSTOP)
    assert process.wait(PATIENCE) == 125 and b"stopped answering" in process.stderr.read()
    assert time.monotonic() - start < 15 and not any(is_running(pid) for pid, _ in helpers)


def test_doctor_names_the_cure_for_a_closed_device(user, root, cleanup):
    def verdict():
        checks = json.loads(user.hushbox("doctor", "--json", status=0).stdout)["checks"]
        return next(check for check in checks if check["name"] == "view")

    assert "serves" in verdict()["detail"]
    closed = root.write("closed", "", mode=0o600)
    subprocess.run(["mount", "--bind", closed, "/dev/fuse"], check=True)
    cleanup.callback(subprocess.run, ["umount", "/dev/fuse"], check=True)
    assert "chmod 666 /dev/fuse" in verdict()["detail"]
    user.sh(["--workspace", ".:direct"], "true", status=0)
    refusal = user.hushbox("run", "-v", "..:/data", "true", status=125).stderr
    assert ":direct" in refusal and "/dev/fuse" in refusal
