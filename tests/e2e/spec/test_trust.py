"""Trust is in a config file's content: `hushbox trust`, and what --learn does to a file and to its trust."""

import json
import os
import shlex
import signal
import subprocess

import pytest
import yaml
from lab import API, HAS_ROOT, HUSHBOX, helper_of, next_line

STRICT, LAX = "allow: [api.example.test]\n", "allow: [public]\n"
KEYS = "secrets: {KEY: {for: [api.example.test]}}\n"
CONFIG, LEARN = ["--config", "conf/box.yaml"], ["--learn", "conf/box.yaml"]


def run(caller, *flags, status=0, **options):
    return caller.hushbox("run", *flags, "true", status=status, **options).stderr


def follow_cure(caller, errors, **options):
    [line] = errors.splitlines()
    return caller.hushbox(*shlex.split(line.partition("run: hushbox ")[2]), status=0, **options)


@pytest.mark.parametrize("change", [
    "cp lax conf/box.yaml", "mv lax conf/box.yaml", "ln -sf ../lax conf/box.yaml", "ln -sf /etc/empty conf/box.yaml",
    "mv conf old; mkdir new; mv lax new/box.yaml; ln -s new conf", ": >conf/box.yaml",
])
def test_a_file_that_a_guest_changed_is_refused_until_it_is_trusted(user, change):
    path = user.write("conf/box.yaml", STRICT)
    user.write("lax", LAX)
    user.write("t", f"tenant={user.key}\n")
    change = change.replace("/etc/empty", str(user.write("../empty", "")))
    user.host("ln -s project ~/alias; ln -s project/conf/box.yaml ~/linked.yaml; mkdir sub")
    run(user, *CONFIG)
    run(user, *CONFIG)
    user.sh([], change, status=0)
    for flags, folder in [(CONFIG, "."), ([*CONFIG, "--trust-config"], "."), ([*CONFIG, "--no-workspace"], "."),
                          ([*CONFIG, "--dry-run"], "."), (["--config", "../conf/box.yaml"], "sub"),
                          (["--config", "alias/conf/box.yaml"], ".."), (["--config", path], "/")]:
        assert "has changed" in run(user, *flags, cwd=user.workspace / folder, status=125), flags
    serve = ["serve", "--listen", "127.0.0.1:0", "--tokens", "t"]
    for command in ["create", "box"], ["policy", "show"], ["mcp"], serve:
        assert "has changed" in user.hushbox(*command, *CONFIG, status=125).stderr, command
    follow_cure(user, run(user, *CONFIG, status=125))
    run(user, *CONFIG)
    run(user, "--config", "../linked.yaml")


def test_a_change_is_seen_through_a_link_a_descriptor_and_a_move(user):
    user.write("conf/box.yaml", STRICT)
    run(user, *CONFIG)
    user.sh([], "echo 'allow: [public]' >conf/lax; ln -sf lax conf/box.yaml", status=0)
    user.host("ln -s project/conf/box.yaml ~/linked.yaml")
    assert "has changed" in run(user, "--config", "../linked.yaml", status=125)
    user.host("mv conf/lax conf/box.yaml")
    assert "has changed" in user.host(f"{HUSHBOX} run --config /dev/stdin true <conf/box.yaml", status=125).stderr
    if user.host("stat -c %W .").stdout != "0\n":
        user.host("mv ~/project ~/moved")
        assert "has changed" in run(user, *CONFIG, cwd=user.home / "moved", status=125)


def test_a_fifo_in_its_place_stalls_nothing(user):
    user.sh([], "mkdir conf; mkfifo conf/box.yaml", status=0)
    assert "name a YAML or JSON file" in run(user, *CONFIG, status=125)
    user.hushbox("trust", "conf/box.yaml", status=125)


def test_a_file_that_no_guest_could_write_changes_freely(anyone):
    for text in STRICT, KEYS, LAX:
        run(anyone, "--config", anyone.write("../box.yaml", text))
        anyone.host(f"echo {shlex.quote(text)} | {HUSHBOX} run --config /dev/fd/0 true")
    for text in STRICT, LAX:
        run(anyone, "--workspace", "../other:ro", "--config", anyone.write("../other/box.yaml", text))


def test_an_earlier_workspace_is_a_workspace(user):
    user.write("conf/box.yaml", KEYS)
    user.sh([], "true", status=0)
    assert "--trust-config" in run(user, *CONFIG, "--no-workspace", status=125)
    run(user, *CONFIG, "--no-workspace", "--trust-config")
    follow_cure(user, run(user, *CONFIG, status=125))
    run(user, *CONFIG)


def test_a_dry_run_and_a_refused_run_record_nothing(user):
    for text, flags, status in (STRICT, ["--dry-run"], 0), (KEYS, [], 125), ("alow: x", [], 125), (LAX, [], 0):
        user.write("conf/box.yaml", text)
        assert "has changed" not in run(user, *CONFIG, *flags, status=status)


def test_trust_shows_what_is_granted_as_plain_text_and_without_values(user):
    user.write("hushbox.yaml", json.dumps({
        "secrets": {"KEY": {"for": "api.example.test", "from": f"cmd:vault --token {user.key}\x1b[2K\r\nread"}},
        "env": {"LITERAL": "a-literal-value", "MINE": None}, "upstream-proxy": "http://me:a-password@proxy.test:3128",
        "volumes": ["./data\u202e:/data"], "command": ["make", "test"]}))
    for flags in [], ["--json"]:
        shown = user.hushbox("trust", *flags, status=0).stdout
        assert shown.isascii() and all(line.isprintable() for line in shown.split("\n"))
        assert not any(value in shown for value in (user.key, "a-literal-value", "a-password"))
        assert all(word in shown for word in ("KEY@api.example.test", "cmd:vault", "read", "LITERAL", "MINE",
                                              "proxy.test", f"{user.workspace}/data", "make"))
    assert json.loads(shown)["file"] == str(user.workspace / "hushbox.yaml")


def test_a_broken_or_missing_file_is_not_trusted(user):
    assert "hushbox.yaml" in user.hushbox("trust", status=125).stderr
    user.write("hushbox.yaml", STRICT)
    user.hushbox("trust", status=0)
    user.write("hushbox.yaml", "alow: [public]\n")
    assert "line 1" in user.hushbox("trust", status=125).stderr
    user.write("hushbox.yaml", STRICT)
    run(user, "--config", "hushbox.yaml")


BY_HAND = """\
# Reviewed by the team.
timeout: 10m  # é
allow:
  - other.example.test  # for the tests

# Never.
deny: ['DELETE api.example.test/*']
command: [make]
"""


def learn(caller, *flags, host=API):
    return caller.sh([*LEARN, *flags], f"curl -s {host}/", status=0).stderr


@pytest.mark.parametrize("flags", [[], CONFIG], ids=["alone", "config"])
def test_learning_only_adds(anyone, flags):
    path = anyone.write("conf/box.yaml", BY_HAND, 0o640)
    assert learn(anyone, *flags, "--deny", "neighbour.example.test") == ""
    lines = iter(path.read_text().replace(', "neighbour.example.test"', "").splitlines())
    assert all(line in lines for line in BY_HAND.splitlines())
    assert yaml.safe_load(path.read_text()) == yaml.safe_load(BY_HAND) | {
        "allow": ["other.example.test", "api.example.test"],
        "deny": ["DELETE api.example.test/*", "neighbour.example.test"]}
    assert (path.stat().st_mode & 0o777, os.listdir(path.parent)) == (0o640, ["box.yaml"])
    before = path.read_text()
    learn(anyone, *CONFIG)
    assert path.read_text() == before


@pytest.mark.parametrize("text", ["notes: not a config\n", "allow: [", "allow: &both [a.test]\ndeny: *both\n"])
def test_a_file_that_cannot_be_added_to_is_refused_before_the_run(user, text):
    path = user.write("conf/box.yaml", text)
    result = user.hushbox("run", *LEARN, "echo", "ran", status=125)
    assert result.stdout == "" and "name another" in result.stderr and path.read_text() == text


def test_learning_keeps_trust_but_gives_none(user):
    user.host("mkdir conf")
    learn(user, "--allow", "host:8080")
    run(user, *CONFIG)
    learn(user, host="https://other.example.test")
    run(user, *CONFIG)
    for change in "echo 'allow: [public]' >conf/box.yaml", ": >conf/box.yaml":
        user.sh([], change, status=0)
        learn(user)
        assert "has changed" in run(user, *CONFIG, status=125)
    user.sh([], f"echo '{KEYS}' >planted.yaml", status=0)
    user.sh(["--learn", "planted.yaml"], f"curl -s {API}/", status=0)
    assert "--trust-config" in run(user, "--config", "planted.yaml", status=125)


def test_learning_writes_through_no_link_of_an_earlier_guests(user):
    precious = user.write("../box.yaml", STRICT)
    user.sh([], f"mkdir conf; ln -s {precious} conf/box.yaml", status=0)
    assert "link" in run(user, *LEARN, "--no-workspace", status=125) and precious.read_text() == STRICT


def test_an_edit_during_the_run_stays_and_a_kill_changes_nothing(user):
    path = user.write("../box.yaml", BY_HAND)
    for is_killed in True, False:
        process = user.start(["--learn", path], f"curl -s {API}/; read line")
        assert next_line(process.stdout) == "ok\n"
        user.write("../draft", BY_HAND + "pids: 99\n").rename(path)
        if is_killed:
            os.kill(helper_of(process, "keeper"), signal.SIGKILL)
        process.communicate(b"\n")
        assert (path.read_text() == BY_HAND + "pids: 99\n") == is_killed
    assert yaml.safe_load(path.read_text())["pids"] == 99 and '"api.example.test"' in path.read_text()


@pytest.mark.skipif(not HAS_ROOT, reason="mounts a small disk")
def test_on_a_full_disk_the_old_file_stays(user, cleanup):
    folder = user.home / "small"
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size=4k,uid={user.uid}", "small", folder], check=True)
    cleanup.callback(subprocess.run, ["umount", "-l", folder], check=True)
    path = user.write(folder / "box.yaml", BY_HAND)
    assert os.strerror(28) in user.sh(["--learn", path], f"curl -s {API}/").stderr
    assert path.read_text() == BY_HAND and os.listdir(folder) == ["box.yaml"]
