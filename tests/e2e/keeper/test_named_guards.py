"""Guards of named sandboxes that must hold at awkward moments, and against awkward files."""

import contextlib
import fcntl
import os
import signal
import socket
from pathlib import Path

import pytest
from boxes import Box, folders
from images import BUSYBOX, entry, folder, oci_archive, symlink, tar
from lab import (API, BEARER, BROKERED, HUSHBOX, OWN_BROKERED, OWN_NAME, PATIENCE, PREFIX, descendants, next_line,
                 wait_until)

SECOND = "sk-made-up-second-0123456789abcdef"


def processes_of(box):
    [own] = folders(box.caller)
    return descendants(dict(line.split("=") for line in (own / "status").read_text().split())["pid"])


def agent_of(box):
    return next(pid for pid, _ in processes_of(box) if "\t1\nNSpgid" in Path(f"/proc/{pid}/status").read_text())


def test_a_revocation_holds_while_the_sandbox_is_stopping(user, world):
    box = Box(user, *BROKERED, "--allow", "api.example.test")
    process = box.spawn(f"""trap 'echo asked' TERM; echo ready
        while :; do read path && curl -s {BEARER} {API}/$path >/dev/null && echo sent; done""")
    assert next_line(process.stdout) == "ready\n"
    user.spawn([HUSHBOX, "stop", "--time", "600", box.name])
    assert next_line(process.stdout) == "asked\n"
    for path in b"before\n", b"after\n":
        process.stdin.write(path)
        assert next_line(process.stdout) == "sent\n"
        box.do("update", "--revoke", "KEY", status=None)
    assert (world.urls(), world.urls(user.key)) == (["/before", "/after"], ["/before"])


def test_another_user_is_told_that_the_keeper_did_nothing(user, root):
    box = Box(user, *BROKERED)
    theirs = {"HUSHBOX_HOME": str(user.home / ".local/share/hushbox")}
    box.do("update", "--deny", "other.example.test")
    assert "another user" in root.hushbox("update", box.name, "--revoke", "KEY", env=theirs, status=125).stderr
    assert "another user" in root.hushbox("stop", box.name, env=theirs, status=125).stderr
    box.do("update", "--revoke", "KEY")


def test_a_link_in_place_of_a_source_holds_up_no_revocation(user):
    user.write("token", SECOND)
    user.write("plain", "made-up-plain-value")
    box = Box(user, *BROKERED, "--secret", "TOKEN@api.example.test", "--secret-from", "TOKEN=file:token")
    user.host("mkdir folder; rm token; ln -s folder token")
    box.do("update", "--revoke", "KEY")
    assert box.out("echo ${KEY-unset}") == "unset\n"
    fresh = ["--secret-from", "TOKEN=file:plain"]
    assert "guest can read" in box.do("update", *fresh, status=125).stderr


def test_a_source_is_not_read_again_through_a_link_in_the_workspace(user):
    private = user.write(user.home / "private/key", "the host's")
    token = user.write("token", "first")
    box = Box(user, "--mount-secret", "KEY", "--secret-from", "KEY=file:token", "--secret-refresh", "KEY=1s")
    token.write_text("second")
    wait_until(lambda: box.out("cat $KEY_FILE") == "second")
    user.host(f"ln -s {private} draft; mv draft token")
    wait_until(lambda: "a guest may have made" in box.do("events").stdout or box.out("cat $KEY_FILE") != "second")
    assert box.out("cat $KEY_FILE") == "second"


@pytest.mark.parametrize("change", [["--revoke", "KEY"], BROKERED], ids=["revoked", "replaced"])
def test_a_former_value_is_still_kept_from_the_guest(user, change):
    user.key = "plain-words-that-look-harmless"
    user.write(user.home / ".config/git/ignore", f"control\n{user.key}\n")
    user.write(user.home / "app.env", f"COPY={user.key}\n")
    box = Box(user, *BROKERED)
    box.do("update", *change, env={"KEY": SECOND})
    excludes = box.out("cat $(git config core.excludesFile)")
    assert "control" in excludes.split() and user.key not in excludes
    assert "former value of KEY" in box.sh("true", "--env-file", user.home / "app.env", status=125).stderr
    assert "former value of KEY" in box.sh(f"echo {user.key}", status=125).stderr
    assert box.out("echo $COPY", "-e", "COPY=other") == "other\n"


UPLOADS = f"""
import os, socket, ssl, sys
plain = socket.create_connection(("{OWN_NAME}", 443))
peer = ssl.create_default_context().wrap_socket(plain, server_hostname="{OWN_NAME}")
peer.sendall(b"POST / HTTP/1.1\\r\\nHost: {OWN_NAME}\\r\\nTransfer-Encoding: chunked\\r\\n\\r\\n")
for line in sys.stdin:
    data = (os.environ["KEY"] + " " * 200 + line + " " * 200).encode()
    try:
        peer.sendall(b"%x\\r\\n%s\\r\\n" % (len(data), data))
        print("sent", flush=True)
    except OSError:
        print("cut", flush=True)
"""


def test_a_secret_that_moves_to_another_host_leaves_its_open_uploads(user, world):
    received = bytearray()

    def collect(peer):
        while data := peer.recv(4096):
            received.extend(data)

    world.serve(collect)
    user.write("client.py", UPLOADS)
    box = Box(user, *OWN_BROKERED, "--secret-in", "KEY=body", "--allow", OWN_NAME)
    process = box.spawn("python3 client.py")
    for word, change in (b"one", ["--allow", "other.example.test"]), (b"two", ["--revoke", "KEY", *BROKERED]):
        process.stdin.write(word + b"\n")
        assert next_line(process.stdout) == "sent\n"
        wait_until(lambda: word in received)
        box.do("update", *change)
    process.stdin.write(b"three\n")
    assert next_line(process.stdout) == "cut\n" and received.count(user.key.encode()) == 2


def test_the_agent_runs_from_a_read_only_mount(user, root):
    box = Box(user)
    assert os.statvfs(f"/proc/{agent_of(box)}/exe").f_flag & os.ST_RDONLY
    assert not os.statvfs(next(PREFIX.rglob("hushbox-agent"))).f_flag & os.ST_RDONLY


def test_a_command_cannot_start_in_a_descriptor_of_the_agent(user):
    box = Box(user)
    assert box.out("pwd -P", "-w", "/proc/self/root/tmp") == "/tmp\n"
    assert {box.sh("true", "-w", f"/proc/self/fd/{fd}", status=None).returncode for fd in range(16)} == {125}


@pytest.mark.parametrize("name", ["proc", "sys", "data", "run/hushbox"])
def test_nothing_is_mounted_over_an_images_root(store, name):
    store.load(oci_archive(BUSYBOX, tar(folder("real"), symlink(name, "/real"))), "control")
    store.load(oci_archive(BUSYBOX, tar(symlink(name, "/"))))
    run = ["run", "-v", "cache:/data", "--image"]
    assert "in the way" in store.hushbox(*run, "app", "sh", "-c", ":", status=125).stderr
    store.hushbox(*run, "control", "sh", "-c", ":", status=0)


def test_an_image_cannot_stand_in_for_the_sandboxs_proc(store):
    store.caller.host("mkdir -p inner/self/ns; mkfifo inner/self/ns/user")
    store.load(oci_archive(BUSYBOX, tar(folder("real/inner"), symlink("proc", "/real/inner"), symlink("z", "/real"))))
    process = store.caller.spawn([HUSHBOX, "run", "--image", "app", "-v", ".:/z:direct",
                                  "find", "/proc/", "-type", "p"])
    assert process.communicate(timeout=PATIENCE / 6)[0] == b"/proc/self/ns/user\n"


def test_the_links_of_a_sandbox_are_not_made_in_a_shared_folder(store):
    store.caller.write("hosts", "the host's")
    store.load(oci_archive(BUSYBOX, tar(folder("etc"), entry("etc/hosts"), symlink("data", "/etc"))))
    assert "localhost" in store.sh("cat /etc/hosts")
    store.caller.sh(["--image", "app", "-v", ".:/data"], "", status=0)
    assert not (store.caller.workspace / "hosts").is_symlink()
    assert sorted(os.listdir(store.caller.workspace)) == ["archive", "hosts"]


@pytest.mark.parametrize("source, destination", [("{}:/tmp/key", "link/key"), ("{}:/tmp/key", "link/"),
                                                 ("link/key", "{}:/tmp/key"), ("link/.", "{}:/tmp")])
def test_a_copy_does_not_leave_the_workspace_through_a_link(user, source, destination):
    private = user.write(user.home / "private/key", "the host's")
    user.write("inner/key", "shared")
    box = Box(user)
    box.sh(f"echo guest >/tmp/key; ln -s {private.parent} link")
    command = ["cp", source.format(box.name), destination.format(box.name)]
    assert "a guest may have made" in user.hushbox(*command, status=125).stderr
    assert (private.read_text(), box.out("cat /tmp/key")) == ("the host's", "guest\n")
    box.sh("rm link")
    user.host("mv inner link")
    user.hushbox(*command, status=0)
    assert user.read("link/key") == box.out("cat /tmp/key")


def test_a_copy_follows_no_link_that_appears_while_it_waits(user):
    private = user.write(user.home / "private/key", "the host's")
    box = Box(user)
    box.sh("mkdir /tmp/out; echo guest >/tmp/out/key")
    agent = agent_of(box)
    os.kill(agent, signal.SIGSTOP)
    copies = [user.spawn([HUSHBOX, "cp", f"{box.name}:/tmp/out/.", name]) for name in ("out", "control")]
    wait_until(lambda: sum(name == "hushbox-tree" and "poll" in Path(f"/proc/{pid}/wchan").read_text()
                           for pid, name in processes_of(box)) == len(copies))
    user.host(f"ln -s {private.parent} out")
    os.kill(agent, signal.SIGCONT)
    assert [copy.wait(PATIENCE) for copy in copies] == [125, 0]
    assert (private.read_text(), user.read("control/key")) == ("the host's", "guest\n")


@pytest.mark.slow
def test_a_silent_guest_holds_up_no_caller_for_ever(user):
    box = Box(user)
    commands = [["ls", f"{box.name}:/"], ["stats", box.name]]
    assert [user.hushbox(*command).returncode for command in commands] == [0, 0]
    os.kill(agent_of(box), signal.SIGSTOP)
    callers = [user.spawn([HUSHBOX, *command]) for command in commands]
    assert [caller.wait(PATIENCE * 1.25) for caller in callers] == [125, 125]


def test_a_volume_that_was_made_again_is_the_one_that_is_held(user):
    user.hushbox("volume", "create", "cache", status=0)
    volume = user.home / ".local/share/hushbox/volumes/cache"
    old = os.open(volume, os.O_RDONLY)
    fcntl.flock(old, fcntl.LOCK_EX)
    process = user.spawn([HUSHBOX, "run", "-v", "cache:/data", "--", "sh", "-c", "echo started; read line"])
    wait_until(lambda: f"-> FLOCK  ADVISORY  READ {process.pid} " in Path("/proc/locks").read_text())
    volume.rename(user.home / "removed")
    user.hushbox("volume", "create", "cache", status=0)
    os.close(old)
    assert next_line(process.stdout) == "started\n"
    assert "uses the volume" in user.hushbox("volume", "rm", "cache", status=125).stderr
    process.communicate(b"\n")
    user.hushbox("volume", "rm", "cache", status=0)


MOUNTED = ["--mount-secret", "KEY"]


@pytest.mark.parametrize("source", ["file:token", "fd:3", "file:/dev/fd/3"])
def test_a_source_that_a_start_passes_over_stays_hidden(user, source):
    for name in ("token", "second", "third", "control"):
        user.write(name, name)
    user.write("app.env", "SOURCE=fourth")
    box = Box(user, create=False)
    user.host(f"{HUSHBOX} create {box.name} --mount-secret KEY --secret-from KEY={source} 3<token")
    for flags, seen in (("KEY=file:second", "secondthird"), ("KEY=fd:3 3<third", "third"),
                        ("KEY=env:SOURCE --env-file app.env", "fourth"), ("KEY=cmd:'echo last'", "last")):
        user.host(f"{HUSHBOX} stop --time 0 {box.name}; {HUSHBOX} start {box.name} --secret-from {flags}")
        assert box.out("cat $KEY_FILE t* s* control") == f"{seen}control"
    assert box.out("cat app.env").startswith("SOURCE=hushbox")
    assert [user.hushbox("cp", f"{box.name}:{name}", "-").stdout for name in ("token", "control")] == ["", "control"]


@pytest.mark.parametrize("source", ["fd:3 3", "file:/dev/stdin "])
def test_an_update_refuses_a_descriptor_of_a_file_that_the_guest_can_read(user, source):
    user.write("token", SECOND)
    user.write("../token", SECOND)
    box = Box(user, *MOUNTED)
    update = f"{HUSHBOX} update {box.name} --secret-from KEY={source}"
    assert "guest can read" in user.host(f"{update}<token", status=125).stderr
    assert box.out("cat $KEY_FILE") == user.key
    user.host(f"{update}<../token")
    assert box.out("cat $KEY_FILE") == SECOND


def test_an_execs_env_file_does_not_bring_back_a_revoked_secret(user):
    user.write("app.env", f"KEY={SECOND}\nMODE=ci\n")
    box = Box(user, *BROKERED, "--env-file", "app.env")
    box.do("update", "--revoke", "KEY")
    box.restart()
    result = box.sh("echo ${KEY-unset} $MODE", "--env-file", "app.env")
    assert (result.stdout, result.stderr) == ("unset ci\n", "")
    assert box.out("echo $KEY", "--env-file", "app.env", "-e", "KEY=other") == "other\n"


def test_the_source_of_a_start_counts_until_the_sandbox_stops(user):
    first, second = user.write("../first", "first"), user.write("../second", "second")
    box = Box(user, *MOUNTED, "--secret-from", f"KEY=file:{first}", "--secret-refresh", "KEY=1s")
    box.do("stop", "--time", "0")
    box.do("start", "--secret-from", f"KEY=file:{second}")
    for change in (["--allow", "other.example.test"], MOUNTED):
        box.do("update", *change)
        second.write_text(change[0])
        assert wait_until(lambda: {"first", change[0]} & {box.out("cat $KEY_FILE")}) == {change[0]}
    box.restart()
    box.do("update", *MOUNTED)
    assert box.out("cat $KEY_FILE") == "first"


def test_an_update_is_not_done_while_a_keeper_that_hung_up_still_runs(user):
    box = Box(user, *BROKERED)
    box.do("stop", "--time", "0")
    [own] = folders(user)
    (own / "control").unlink(missing_ok=True)
    with open(own / "lock", "w") as lock, socket.socket(socket.AF_UNIX) as keeper, contextlib.chdir(own):
        fcntl.lockf(lock, fcntl.LOCK_EX, 1)
        keeper.bind("control")
        os.chmod("control", 0o666)
        keeper.listen()
        keeper.settimeout(PATIENCE / 6)
        update = user.spawn([HUSHBOX, "update", box.name, "--revoke", "KEY"])
        for _ in range(3):
            keeper.accept()[0].close()
        assert update.poll() is None
    assert update.wait(PATIENCE) == 0 and box.facts()["secret"] == []


@pytest.mark.parametrize("flags", [["--env-file", "{}"], [*MOUNTED, "--secret-from", "KEY=file:{}"]])
def test_a_link_does_not_lead_to_a_hidden_file_of_the_workspace(user, flags):
    user.write(".env", f"HIDDEN={SECOND}\n")
    seen = user.sh([], "cat .env; ln -s .env link").stdout
    assert seen.startswith("HIDDEN=") and SECOND not in seen
    assert "a guest may have made" in user.hushbox("run", *(flag.format("link") for flag in flags), "true").stderr
    user.sh([flag.format(".env") for flag in flags], "", status=0)


@pytest.mark.parametrize("command", ["logs", "events"])
def test_following_ends_when_the_reader_of_the_reports_goes(user, command):
    box = Box.detached(user, [], "echo one; sleep 600")
    ours, theirs = os.pipe()
    follower = user.spawn([HUSHBOX, command, "-f", f"--report-fd={theirs}", box.name], pass_fds=[theirs])
    os.close(theirs)
    assert next_line(follower.stdout) and follower.poll() is None
    os.close(ours)
    assert follower.wait(PATIENCE / 6) == 0
