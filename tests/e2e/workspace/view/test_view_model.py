"""Random operations from both sides, mirrored on a reference tree that no sandbox touches.

For a long run: --fault-seed SEED --fault-rounds SEEDS --model-steps OPERATIONS.
"""

import os
import runpy
import time

import pytest
from boxes import Box
from lab import BROKERED, SOURCE
from sides import MOMENT_SECONDS, Side, guest_in, guest_of

pytestmark = pytest.mark.slow

OPERATIONS = SOURCE / "tests/e2e/programs/file_operations.py"
tree_of = runpy.run_path(str(OPERATIONS))["tree"]
NAMES = ["a", "b", "c", "d", "e f", "é\n"]
CONTROL_NAMES = ["a", "b", ".vscode", "tasks.json", ".devcontainer", ".mcp.json"]


def pytest_generate_tests(metafunc):
    metafunc.parametrize("round_", range(metafunc.config.getoption("fault_rounds")))


@pytest.fixture
def steps(request):
    return request.config.getoption("model_steps")


def without(tree, *keys):
    return {path: {key: value for key, value in facts.items() if key not in keys} if isinstance(facts, dict) else facts
            for path, facts in tree.items()}


def differences(found, expected):
    return {path: (found.get(path), expected.get(path)) for path in found | expected
            if found.get(path) != expected.get(path)}


class Model:
    def __init__(self, caller, chance, names=NAMES):
        self.caller, self.chance, self.names, self.history = caller, chance, names, []
        self.top = caller.home / "reference"
        caller.host(f"mkdir {self.top}")
        self.sides = {}
        self.add("reference", Side(caller, cwd=self.top))
        self.add("host", Side(caller))

    def add(self, name, side):
        side.do(OPERATIONS.read_text() + "os.umask(0o022)")
        self.sides[name] = side

    def choose(self, side):
        """An operation as source text. Most succeed, as their paths are chosen from what there is."""
        pick, number = self.chance.choice, self.chance.randrange
        folders, files = [], []
        for folder, inner, names in os.walk(self.top):
            folders.append(os.path.relpath(folder, self.top))
            files += [f"{folders[-1]}/{name}" for name in names]
        folders.sort()
        files.sort()

        def fresh():
            return f"{pick([folder for folder in folders if folder.count('/') < 2])}/{pick(self.names)}"

        def among(paths):
            return pick(paths) if paths and number(10) else fresh()

        file, folder, new, other = among(files), among(folders[1:]), fresh(), among(files + folders[1:])
        either, slot = pick([file, file, folder]), (side, number(3))
        offset, size = pick([0, number(5000), number(300000)]), pick([1, number(100), number(9000), number(200000)])
        data = f"{offset}, {number(1 << 30)}, {size}"
        # Root's guest has no capabilities, unlike its host, so there the owner keeps every permission.
        mode = pick([0o700, 0o755, 0o755, 0o777] + ([0o555, 0o444, 0o200, 0o644] if self.caller.uid else []))
        name = f"user.{number(2)}"
        on_file = pick([f"put, {data}", f"put, {data}", f"get, {offset}, {size}", f"os.ftruncate, {offset}",
                        f"put_mapped, {data}", f"os.posix_fallocate, {offset}, {size + 1}",
                        f"copy_from, {other!r}, {size}", "os.fsync"])
        # Nothing tells of a write through the host's mapping until the file is closed.
        on_held = "os.fsync" if side == "host" and "mapped" in on_file else on_file
        plain = [
            (6, f"once({new!r}, os.O_WRONLY | os.O_CREAT | {pick(['os.O_TRUNC', 'os.O_EXCL'])}, put, {data})"),
            (2, f"once({file!r}, os.O_WRONLY | os.O_APPEND, os.write, noise({number(99)}, {size}))"),
            (4, f"once({file!r}, os.O_RDWR, {on_file})"),
            (1, f"os.truncate({file!r}, {offset})"),
            (3, f"os.mkdir({new!r})"),
            (2, f"os.rmdir({folder!r})"),
            (4, f"os.unlink({file!r})"),
            (5, f"os.rename({either!r}, {pick([new, other])!r})"),
        ]
        rest = [
            (1, f"rename({either!r}, {pick([new, other])!r}, {pick([1, 2])})"),
            (2, f"os.link({file!r}, {new!r}, follow_symlinks=False)"),
            (1, f"os.symlink({'/'.join(self.chance.choices(self.names, k=pick([1, 2])))!r}, {new!r})"),
            (0.3, f"os.mkfifo({new!r})"),
            (1, f"os.chmod({either!r}, {mode:#o})"),
            (1, f"os.utime({either!r}, ns=(0, {number(1 << 60)})); os.stat({either!r}).st_mtime_ns"),
            (1, f"os.setxattr({either!r}, {name!r}, noise({number(99)}, {number(40)}))"),
            (0.5, f"os.removexattr({either!r}, {name!r})"),
            (2, f"hold({slot}, {file!r}, {pick(['0', 'os.O_CREAT', 'os.O_TRUNC'])})"),
            (4, f"held({slot}, {on_held})"),
            (1, f"release({slot})"),
        ]
        weights, sources = zip(*plain + (rest if self.names is NAMES else []))
        return self.chance.choices(sources, weights)[0]

    def story(self):
        return f"after {len(self.history)} operations, the last of them:\n" + "\n".join(self.history[-12:])

    def step(self, side):
        source = self.choose(side)
        result = self.sides[side](source)
        self.history.append(f"{side}: {source} -> {result}")
        # As between two file systems, mv(1) would then copy.
        if result != "EXDEV" or self.names is NAMES:
            assert result == self.sides["reference"](source), self.story()

    def compare(self, seconds=0):
        """The guest has that long to see what the host does, with the host's inode numbers and times."""
        guest, host, reference = (self.sides[name] for name in ("guest", "host", "reference"))
        hosts, opened, deadline = host("tree()"), reference("open_files('guest')"), time.monotonic() + seconds
        wrong = differences(without(hosts, "inode", "time"), without(reference("tree()"), "inode", "time"))
        assert not wrong, f"the host's tree is not the reference: {wrong} {self.story()}"
        while (wrong := differences(guest("tree()"), hosts) | differences(guest("open_files('guest')"), opened)):
            assert time.monotonic() < deadline, f"the guest's tree is not the host's: {wrong} {self.story()}"
            time.sleep(0.005)

    def assert_busy(self):
        failed = sum(line.rpartition(" -> ")[2].startswith("E") for line in self.history)
        assert 0 < failed < 0.8 * len(self.history)


@pytest.mark.parametrize("flags", [[], BROKERED], ids=["plain", "secret"])
def test_both_sides_agree(anyone, chance, steps, flags, round_):
    box = Box(anyone, *flags)
    model = Model(anyone, chance)
    model.add("guest", guest_in(box))
    while len(model.history) < steps:
        for _ in range(chance.randrange(1, 12)):
            model.step("guest")
        if chance.randrange(2):
            model.compare()
        for _ in range(chance.randrange(1, 6)):
            model.step("host")
        # After an exec the guest may not lag at all. A comparison fills the caches, so some rounds do without.
        if (way := chance.randrange(3)):
            model.history.append("exec")
            box.sh("true")
        if way < 2:
            model.compare(0 if way else MOMENT_SECONDS)
    model.compare()
    model.assert_busy()


def lasting(tree):
    """What `undo` owes: all but inode numbers, and the times of what is no file."""
    return {path: {key: value for key, value in facts.items()
                   if key != "inode" and (key != "time" or "content" in facts)} for path, facts in tree.items()}


@pytest.mark.parametrize("length", [0.05, 1], ids=["short", "long"])
def test_undo_gives_the_tree_from_before(anyone, chance, steps, length, round_):
    model = Model(anyone, chance)
    for _ in range(150):
        model.step("host")
    before = lasting(tree_of(anyone.workspace))
    model.add("guest", guest_of(anyone))
    for _ in range(max(int(steps * length), 20)):
        model.step("guest")
    model.compare()
    model.sides["guest"].end()
    assert lasting(tree_of(anyone.workspace)) != before
    result = anyone.hushbox("undo", status=0)
    wrong = differences(lasting(tree_of(anyone.workspace)), before)
    assert not wrong, f"{wrong} {result.stderr} {model.story()}"


def test_apply_gives_the_tree_that_the_guest_saw(user, chance, steps, round_):
    def shape(tree):
        return without(tree, "inode", "time", "links")

    model = Model(user, chance, CONTROL_NAMES)
    for _ in range(40):
        model.step("host")
    guest = guest_of(user)
    model.add("guest", guest)
    for count in range(steps):
        model.step("guest")
        if count % 10 == 0:
            wrong = differences(shape(guest("tree()")), shape(tree_of(model.top)))
            assert not wrong, f"{wrong} {model.story()}"
    for side in guest, model.sides["reference"]:
        side.do("os.makedirs('last/.vscode'); write('last/.vscode/tasks.json', b'{}')")
    guest.end()
    assert not (user.workspace / "last/.vscode/tasks.json").exists()
    user.hushbox("apply", status=0)
    wrong = differences(shape(tree_of(user.workspace)), shape(tree_of(model.top)))
    assert not wrong, f"{wrong} {model.story()}"
