"""libhushbox, as a C program outside the source meets it."""

import json
import re
import shutil

import owners
import pytest
from boxes import Box, folders, names
from lab import IS_SANITIZED, PREFIX, SOURCE

LINK = dict(zip(["shared", "static"], re.findall(r"^cc app\.c .*", (SOURCE / "docs/sdk.md").read_text(), re.M),
                strict=True))
PAGE = PREFIX / "share/man/man3/libhushbox.3"
DECLARED = set(re.findall(r"^(?!typedef)\w.*\b(hushbox_\w+)\(", (PREFIX / "include/hushbox.h").read_text(), re.M))


def build(user, source, prefix=PREFIX, link="shared"):
    user.write("library.h", (SOURCE / "tests/e2e/programs/library.h").read_text())
    user.write("app.c", source)
    user.host(f"{LINK[link]} -o app -Wall -Wextra -Werror {'-fsanitize=address,undefined' * IS_SANITIZED}",
              env={"PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig", "LD_RUN_PATH": f"{prefix}/lib"})
    return [str(user.workspace / "app")]


def build_program(user, name):
    return build(user, (SOURCE / f"tests/e2e/programs/library_{name}.c").read_text())


@pytest.mark.parametrize("link", LINK)
def test_the_example_builds_against_a_moved_install_and_runs(user, world, link):
    moved = shutil.copytree(PREFIX, user.home / "moved", symlinks=True)
    # The program has a name that the library uses inside.
    [app] = build(user, (SOURCE / "examples/library.c").read_text() + "int buf_add;\n", moved, link)
    assert (str(moved) in user.execute(["ldd", app]).stdout) == (link == "shared")
    env = {"KEY": ""}
    if link == "static":
        assert "on PATH" in user.execute([app, "api.example.test"], input="x\n", env={"PATH": "../moved/bin"}).stderr
        env["PATH"] = f"/usr/bin:/bin:{moved}/bin"
    result = user.execute([app, "api.example.test"], input=f"{user.key}\n", env=env, status=0)
    output, _, events = result.stdout.partition("[exited 6]\n")
    assert output.split("[exited 0]\n") == ["hello\n", "", "STREAMED IN AND OUT\n", "", "a\nb\nin.txt\nout.txt\n", ""]
    assert {"start", "exec", "update"} <= {json.loads(line)["event"] for line in events.splitlines()}
    assert world.urls(holding=user.key) == world.urls() == ["/"] and "blocked api.example.test" in result.stderr
    assert folders(user) == []


@pytest.mark.parametrize("listing", ["--dynamic libhushbox.so", "--extern-only libhushbox.a"])
def test_it_exports_what_the_header_declares_and_nothing_else(user, listing):
    symbols = user.host(f"nm --defined-only --format=just-symbols {listing}", cwd=PREFIX / "lib").stdout.split()
    suffix = "@@HUSHBOX_0" if ".so" in listing else ""
    assert set(symbols) - {"HUSHBOX_0"} == {name + suffix for name in DECLARED} and "hushbox_run" in DECLARED


def test_the_manual_page_names_real_functions_and_its_example_runs(user):
    page = user.execute(["groff", "-man", "-ww", "-Tascii", "-P-cbou", PAGE], status=0)
    assert page.stderr == "" and set(re.findall(r"(hushbox_\w+)\(", page.stdout)) <= DECLARED
    example = re.search(r"EXAMPLES\n(.*\n {7}})\n", page.stdout, re.S)[1]
    assert user.execute(build(user, example), status=0).stdout == "hello\n"


def test_many_threads_run_create_and_exec_at_once(user):
    facts = json.loads(user.execute(build_program(user, "threads"), status=0).stdout)
    assert len(facts["allow"]) == 16 * 3
    assert folders(user) == [] and names(user, "ls") == []


def test_a_run_with_unread_output_can_be_freed_beside_an_exec(user):
    Box(user, name="held", create=False)
    assert user.execute(build_program(user, "unread"), status=0).stdout == "ready, freed\n"


def test_no_value_shows(user, world):
    owners.check_no_value_shows(user, world, build_program(user, "owner"), {})


def test_a_planted_leak_is_found(user):
    owners.check_a_planted_leak_is_found(user, build_program(user, "owner"), {})


def test_a_sandbox_ends_with_its_program_unless_detached(user):
    owners.check_only_the_detached_outlives(user, build_program(user, "owner"), {})
