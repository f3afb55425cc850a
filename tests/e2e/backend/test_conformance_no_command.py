"""No backend exits with 0 for a command that it never ran."""

import pytest
from backends import BACKENDS
from boxes import Box, names

ELSEWHERE = [pytest.param(name, marks=pytest.mark.slow) for name in ("ssh", "kubernetes")]


@pytest.mark.parametrize("backend", ["jail", *ELSEWHERE])
def test_an_image_with_no_known_command_is_refused_with_cures_that_work(user, backend):
    place, box = BACKENDS[backend](user), Box(user, create=False)
    for flags in [], ["-d", "--name", box.name], ["--name", box.name]:
        assert "nothing to run" in place.run(*flags, status=125).stderr
    assert names(user, "ls") == []
    assert place.run("--", "sh", input="echo ran", status=0).stdout == "ran\n"
    assert place.run("--entrypoint", "pwd", status=0).stdout == "/\n"


def test_a_shell_stands_in_only_where_it_has_input(user):
    box = Box(user)
    assert user.hushbox("run", input="echo ran", status=0).stdout == box.do("exec", input="echo ran").stdout == "ran\n"
    assert "no input" in user.hushbox("run", "-d", status=125).stderr
    assert "no input" in box.do("exec", "-d", status=125).stderr


def test_create_runs_an_entrypoint_that_is_named(user):
    box = BACKENDS["jail"](user).box("--entrypoint", "false")
    assert box.do("wait").stdout == "1\n"
