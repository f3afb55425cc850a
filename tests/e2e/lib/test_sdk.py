"""The Python and TypeScript packages: built, installed outside the source, and used by programs/sdk.*."""

import json
import re
import shutil
import subprocess
import sys

import owners
import pytest
from boxes import folders, names
from lab import HUSHBOX, LAB, PREFIX, SOURCE, wait_until

pytestmark = pytest.mark.slow

PROGRAMS = SOURCE / "tests/e2e/programs"
PROJECT = LAB / "sdk-project"
ENV = {"PATH": f"{PREFIX}/bin:/usr/bin:/bin", "PYTHONPATH": str(PROJECT / "site")}


def call(*command, cwd=PROJECT):
    result = subprocess.run(command, cwd=cwd, env=ENV | {"HOME": str(LAB / "sdk-home")}, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def copy_package(language):
    PROJECT.mkdir(exist_ok=True)
    return shutil.copytree(SOURCE / "sdk" / language, LAB / "sdk-source" / language,
                           ignore=shutil.ignore_patterns("build", "dist"))


def examples(language, fence):
    blocks = re.findall(rf"```{fence}\n(.*?)```", (SOURCE / "sdk" / language / "README.md").read_text(), re.S)
    return "".join(blocks).replace("example.com", "example.test")


@pytest.fixture(scope="module")
def python():
    source, pip = copy_package("python"), [sys.executable, "-m", "pip"]
    call(*pip, "wheel", "--no-index", "--no-build-isolation", source)
    call(*pip, "install", "--no-index", "--target", "site", *PROJECT.glob("hushbox-*-py3-none-any.whl"))
    shutil.copy(PROGRAMS / "sdk.py", PROJECT)
    (PROJECT / "readme.py").write_text(examples("python", "python"))


@pytest.fixture(scope="module")
def typescript():
    source = copy_package("typescript")
    (source.parent / "node_modules").symlink_to(SOURCE / "node_modules")
    (PROJECT / "package.json").write_text("{}")
    call("npm", "pack", "--offline", source)
    call("npm", "install", "--offline", "--no-audit", *PROJECT.glob("hushbox-*.tgz"))
    shutil.copy(PROGRAMS / "sdk.mts", PROJECT)
    (PROJECT / "readme.mts").write_text(examples("typescript", "ts"))
    call(SOURCE / "node_modules/.bin/tsc", "--strict", "--skipLibCheck", "--target", "es2022", "--lib", "es2022",
         "--module", "nodenext", "--typeRoots", SOURCE / "node_modules/@types", "--types", "node", "readme.mts",
         "sdk.mts")


@pytest.fixture(params=["sync", "asyncio", "typescript"])
def program(request):
    request.getfixturevalue("typescript" if request.param == "typescript" else "python")
    return ["node", PROJECT / "sdk.mjs"] if request.param == "typescript" else [
        sys.executable, PROJECT / "sdk.py", request.param]


@pytest.mark.parametrize("language, command, more", [("python", [sys.executable, PROJECT / "readme.py"], "1 2 3\n"),
                                                     ("typescript", ["node", PROJECT / "readme.mjs"], "")])
def test_the_readme_example_runs(request, user, world, language, command, more):
    request.getfixturevalue(language)
    user.write("api-key.txt", user.key)
    result = user.execute(command, env=ENV | {"KEY": ""}, status=0)
    assert (result.stdout, result.stderr) == ("hello\nstreamed\n" + more, "")
    assert world.urls(holding=user.key) == ["/"] and folders(user) == []


def test_the_installed_python_package_is_typed(python):
    (PROJECT / "typed.py").write_text((PROJECT / "readme.py").read_text() + """
size: int = box.read_text("a")  # type: ignore[assignment]
box.write_file("a", 1)  # type: ignore[arg-type]
""")
    call("mypy", "--strict", "typed.py")
    assert (PROJECT / "site/hushbox/py.typed").exists()


def test_the_packages_have_the_commands_version(python, typescript):
    version = call(HUSHBOX, "--version").split()[1]
    assert (PROJECT / f"site/hushbox-{version}.dist-info").exists()
    assert json.loads((PROJECT / "node_modules/hushbox/package.json").read_text())["version"] == version


def test_the_packages_have_the_licence(python, typescript):
    copies = [*PROJECT.glob("site/hushbox-*.dist-info/**/LICENSE"), PROJECT / "node_modules/hushbox/LICENSE"]
    assert [copy.read_text() for copy in copies] == [(SOURCE / "LICENSE").read_text()] * 2


def test_commands(user, program):
    user.execute([*program, "commands"], env=ENV, status=0)
    wait_until(lambda: not folders(user))


def test_files_updates_snapshots_and_life(user, world, program):
    user.cleanup.callback(user.hushbox, "rm", "-f", "second")
    user.execute([*program, "sandboxes"], env=ENV, status=0)
    assert world.urls(holding="made-up-first-key") == world.urls(holding="made-up-second-key") == ["/echo"]
    assert names(user, "snapshot", "ls") == [] and folders(user) == []


def test_a_sandbox_lasts_until_it_is_closed_or_its_program_returns(user, program):
    user.execute([*program, "holding"], env=ENV, status=0, start_new_session=True)
    wait_until(lambda: not folders(user))


def test_no_value_shows(user, world, program):
    owners.check_no_value_shows(user, world, [*program, "owner"], ENV)
    assert "--env=VARIABLE" in (user.home / "launches").read_text()


def test_a_planted_leak_is_found(user, program):
    owners.check_a_planted_leak_is_found(user, [*program, "owner"], ENV)


def test_a_sandbox_ends_with_its_program_unless_detached(user, program):
    owners.check_only_the_detached_outlives(user, [*program, "owner"], ENV)


def test_python_discards_changes_only_when_asked(user, python):
    user.execute([sys.executable, "-c", """if True:
        import hushbox
        with hushbox.Sandbox.create("box", workspace=".:cow") as box:
            box.exec("touch new")
        try:
            box.remove()
        except hushbox.HushboxError as error:
            assert error.code == "busy" and "not applied: new" in str(error), error
            box.remove(discard=True)
        else:
            raise SystemExit("it was removed")
        """], env=ENV, status=0)
    assert names(user, "ls") == []
