"""--audit follows its name, and a pipe that nobody reads stops only new traffic."""

import fcntl
import json
import os

import pytest
from boxes import Box
from lab import API, BROKERED, HUSHBOX, next_line, wait_until
from services import Server


def paths(file):
    lines = file.read_text().splitlines() if file.exists() else []
    return [line["path"] for line in map(json.loads, lines) if "path" in line]


def rename(audit):
    audit.rename(audit.with_suffix(".1"))


def rename_and_create(audit):
    owner = audit.stat().st_uid
    rename(audit)
    audit.touch()
    os.chown(audit, owner, owner)


@pytest.mark.parametrize("rotate", [rename, rename_and_create, os.unlink, lambda audit: os.truncate(audit, 0)],
                         ids=["rename", "create", "remove", "truncate"])
def test_lines_go_to_the_file_that_has_the_name(anyone, rotate):
    audit = anyone.write(anyone.home / "logs/audit.jsonl", "", 0o600)
    audit.parent.chmod(0o700)
    box = Box(anyone, *BROKERED, "--audit", audit)
    for turn in "/first", "/second":
        box.sh(f"curl -fs {API}{turn}")
        wait_until(lambda: paths(audit) == [turn] and '"close"' in audit.read_text())
        assert rotate is rename_and_create or audit.stat().st_mode & 0o777 == 0o600
        rotate(audit)


def test_a_rotation_before_the_first_line_or_of_the_folder(user):
    audit = user.write(user.home / "logs/audit.jsonl", "")
    box = Box(user, "--allow", "203.0.113.10", "--audit", audit)
    rename(audit)
    box.sh("curl -fs http://203.0.113.10/first")
    assert paths(audit) == ["/first"]
    user.host(f"cd {user.home}; mv logs old; mkdir logs")
    wait_until(lambda: box.sh("curl -fs http://203.0.113.10/later") and paths(audit))


def test_the_services_audit_file_is_followed(user):
    audit = user.home / "audit.jsonl"
    server = Server(user, "--allow", "api.example.test", "--audit", str(audit))
    server.create(allow=["api.example.test"])
    server.sh(f"curl -fs {API}/before")
    wait_until(lambda: '"close"' in audit.read_text())
    rename(audit)
    server.sh(f"curl -fs {API}/after")
    wait_until(lambda: paths(audit) == ["/after"])
    assert paths(audit.with_suffix(".1")) == ["/before"]


@pytest.mark.parametrize("plant", ["ln -s ../victim", "mkfifo", "ln other"])
@pytest.mark.parametrize("by_guest", [False, True], ids=["another", "its-own"])
def test_what_a_guest_leaves_at_the_name_is_not_written(user, plant, by_guest):
    """Its own guest cannot take the name at all. The host stands for another guest, which can."""
    victim, other, audit = user.write(user.home / "victim", ""), user.write("other", ""), user.workspace / "audit.jsonl"
    process = user.start([*BROKERED, "--audit", audit], f"read line; ! {plant} audit.jsonl && curl -fs {API}/after")
    rename(audit)
    if not by_guest:
        user.host(f"{plant} audit.jsonl")
    stdout, stderr = process.communicate(b"\n")
    assert stdout == b"ok\n" and (b"lines still go to the rotated file" in stderr) != by_guest
    assert victim.read_text() == other.read_text() == ""
    assert paths(audit if by_guest else audit.with_suffix(".1")) == ["/after"]


def test_a_guest_cannot_take_the_name_by_moving_its_folder(user):
    user.write("logs/audit.jsonl", "")
    user.sh([*BROKERED, "--audit", "logs/audit.jsonl"], f"mkdir a && mv a b && ! mv logs c && curl -s {API}/", status=0)


def test_without_a_file_the_network_is_closed_until_there_can_be_one(user, world):
    audit = user.write(user.home / "logs/audit.jsonl", "")
    box = Box(user, *BROKERED, "--audit", audit)
    audit.unlink()
    audit.parent.rmdir()
    wait_until(lambda: box.sh(f"curl -fs {API}/", status=None).returncode)
    box.sh(f"! curl -fs {API}/refused")
    user.host(f"mkdir {audit.parent}")
    wait_until(lambda: box.sh(f"curl -fs {API}/again", status=None).returncode == 0)
    assert "/again" in paths(audit) and "/refused" not in world.urls()


def test_a_descriptor_of_the_caller_is_not_taken_for_a_name(user):
    user.host(f"{HUSHBOX} run --allow api.example.test --audit /dev/fd/3 -- curl -fs {API}/given 3>../audit.jsonl")
    assert paths(user.home / "audit.jsonl") == ["/given"]


def test_a_stalled_pipe_refuses_new_traffic_and_holds_up_nothing_else(user, world, cleanup):
    pipe = user.home / "pipe"
    user.host(f"mkfifo {pipe}")
    reader = cleanup.enter_context(open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0))
    fcntl.fcntl(reader, fcntl.F_SETPIPE_SZ, 4096)
    box = Box(user, "--allow", "api.example.test,203.0.113.10:7000", "--audit", pipe)
    echo = box.spawn("""python3 -uc 'import socket, sys
peer = socket.create_connection(("203.0.113.10", 7000))
for line in sys.stdin.buffer:
    peer.send(line)
    print(peer.recv(99).decode(), end="")'""")
    echo.stdin.write(b"before\n")
    assert next_line(echo.stdout) == "before\n"

    result = box.sh(f"for n in $(seq 100); do curl -fs {API}/$n || exit 0; done; exit 1")
    assert "the --audit pipe is full" in result.stderr
    box.do("update", "--allow", "other.example.test")
    echo.stdin.write(b"meanwhile\n")
    assert next_line(echo.stdout) == "meanwhile\n"

    read = bytearray()

    def is_open_again():
        read.extend(reader.read() or b"")
        return box.sh(f"curl -fs {API}/again", status=None).returncode == 0

    wait_until(is_open_again)
    wait_until(lambda: read.extend(reader.read() or b"") or (b"/again" in read and b'"dropped"' in read))
    lines = [json.loads(line) for line in read.splitlines()]
    assert [line["path"] for line in lines if line["event"] == "request"] == world.urls()
