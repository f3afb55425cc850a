"""A fork runs where and as its source does, and leaves no snapshot. test_sdk.py has each package's call of it."""

import shutil
import sys

import pytest
from backends import BACKENDS, Jail
from boxes import Box, folders, names
from lab import HUSHBOX, SOURCE, wait_until
from services import Server

PROGRAM = """
import sys, hushbox
source = hushbox.Sandbox.open(sys.argv[1])
try:
    hushbox.Sandbox.create(source.name + "-bad", ["no-such-program"], fork=source.name)
    sys.exit("a fork that cannot start did not fail")
except hushbox.HushboxError:
    source.fork(source.name + "-fork", detach=True)
"""
KEPT = "host", "backend", "vm-accel", "kube-namespace", "user", "memory", "ttl"
PROBE = "id -u; uname -r; cat /tmp/file"


def fork_of(source, *flags):
    return Box(source.caller, "--fork", source.name, *flags)


@pytest.mark.parametrize("backend", [pytest.param(name, marks=[pytest.mark.slow] * (name != "jail"))
                                     for name in BACKENDS])
def test_a_fork_keeps_the_backend_the_host_the_limits_and_the_user(user, backend):
    place = BACKENDS[backend](user)
    source = place.box("--user", "1000:1000", "--ttl", "1h", "--allow", "api.example.test",
                       *["--memory", "1g"] * (backend in ("vm", "kubernetes")))
    source.sh("echo written >/tmp/file")
    fork, bad = (Box(user, name=source.name + end, create=False) for end in ("-fork", "-bad"))
    shutil.copytree(SOURCE / "sdk/python/hushbox", user.workspace / "hushbox")
    user.execute([sys.executable, "-c", PROGRAM, source.name], status=0, env={"HUSHBOX_BIN": HUSHBOX})

    ours, theirs = fork.facts(), source.facts()
    assert [ours[key] for key in KEPT] == [theirs[key] for key in KEPT] and ours["allow"] == []
    seen = fork.out(PROBE)
    assert seen == source.out(PROBE) and seen.startswith("1000\n") and seen.endswith("written\n")
    assert names(getattr(place, "far", user), "snapshot", "ls") == []
    source.do("rm", "-f")
    fork.restart()
    assert fork.out(PROBE) == seen
    for box in fork, bad:
        box.do("rm", "-f")
    wait_until(lambda: not place.remains())


def test_a_limit_holds_in_a_fork_unless_it_is_given_another(root):
    source = Jail(root).box("--pids", "12")
    script = "for i in $(seq 20); do sleep 600 >/dev/null 2>&1 & done; echo all"
    assert fork_of(source).out(script, status=None) == ""
    assert fork_of(source, "--pids", "100").out(script) == "all\n"


def test_a_stopped_sandbox_can_be_forked_for_one_run(user):
    source = Box(user)
    source.sh("echo written >~/file")
    source.do("stop")
    before = folders(user)
    assert user.sh(["--fork", source.name], "cat ~/file; rm ~/file").stdout == "written\n"
    assert folders(user) == before
    assert fork_of(source).out("cat ~/file") == "written\n"


def test_a_tenants_fork_keeps_its_limits_and_user_and_names_no_other_sandbox(user):
    server = Server(user, *Jail(user).flags, "--ttl", "2h")
    server.ask("POST", "/v1/sandboxes", {"name": "box", "user": "app", "ttl": "1h"}, 201)
    [stored_name] = names(user, "ls")
    fork = server.ask("POST", "/v1/sandboxes/box/fork", {"name": "twin"}, 201)
    assert (fork["ttl"], fork["from"]) == ("1h", "box")
    assert server.ask("POST", "/v1/sandboxes/twin/exec", {"argv": ["id", "-u"]})["stdout"] == "1000\n"
    server.ask("POST", "/v1/sandboxes/box/fork", {}, 404, tenant="bob")
    server.ask("POST", "/v1/sandboxes", {"fork": stored_name}, 400, tenant="bob")


def test_what_cannot_be_forked_is_refused_and_leaves_nothing(user):
    source = Box(user)
    before = folders(user)
    for flags, words in [(["--fork", "missing"], "missing"), (["--fork", source.name, "--image", "a"], "leave out"),
                         (["--fork", source.name, "--host", "ssh://far"], "leave out --host"),
                         (["--fork", source.name, "--", "no-such-program"], "not found")]:
        assert words in user.hushbox("create", "fork", *flags, status=125).stderr
    assert names(user, "ls") == [source.name] and folders(user) == before
