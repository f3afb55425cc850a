import collections
import contextlib
import functools
import os
import random
import re
import signal
import sys
import tempfile
from pathlib import Path

import pytest

# Tests import the modules of support/, and a few of each other's helpers, by their bare names.
HERE = Path(__file__).parent
sys.path[:0] = map(str, {HERE / "support", *(path.parent for path in HERE.rglob("test_*.py"))})

pytest.register_assert_rewrite("lab", "backends", "boxes", "cluster", "images", "owners", "services", "faults",
                               "sides", "trials")

from cluster import stop_cluster  # noqa: E402
from images import Store, rewrite  # noqa: E402
from lab import HAS_ROOT, LAB, TESTER, Caller, World, wait_until  # noqa: E402

QUICK_CASES = 1


def pytest_configure():
    """A shell starts its background jobs with these ignored, and hushbox would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGQUIT, signal.SIG_DFL)


def pytest_addoption(parser):
    parser.addoption("--fault-seed", default="1", help="chooses the moments at which faults strike")
    parser.addoption("--fault-rounds", type=int, default=1, help="how many for each command, fault and program")
    parser.addoption("--model-steps", type=int, default=300, help="how many operations in a run of the view's model")


def group_of(item):
    """A backend's tests stay in one lab, as they share what takes long to set up."""
    names = "(vm|kubernetes|ssh)"
    backend = re.search(rf"test_{names}\w*\.py|test_conformance.*\b{names}\b|credential/.*\[{names}\]", item.nodeid)
    return backend[backend.lastindex] if backend else item.path.name


def pytest_collection_modifyitems(items):
    cases = collections.Counter()
    for item in items:
        if item.get_closest_marker("slow") or re.search(r"\[(root|one-id)\b", item.name):
            item.add_marker("once")
        elif cases[item.function] < QUICK_CASES:
            item.add_marker("quick")
            cases[item.function] += 1
    items.sort(key=lambda item: (group_of(item).endswith(".py"), group_of(item)))


@functools.cache
def claim(path):
    with contextlib.suppress(FileExistsError):
        path.mkdir()
        return True
    return False


def pytest_runtest_protocol(item, nextitem):
    """Passes over what another lab has taken. See tests/run."""
    claims = os.environ.get("LAB_CLAIMS")
    if not claims or claim(Path(claims, group_of(item))):
        return None
    # The test before may have left its module's fixtures up for this one.
    item.session._setupstate.teardown_exact(nextitem)
    return True


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown(item, nextitem):
    """The cluster's processes and cgroups would be in the way of other tests."""
    if group_of(item) == "kubernetes" and (not nextitem or group_of(nextitem) != "kubernetes"):
        stop_cluster()


def pytest_sessionfinish():
    stop_cluster()


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def chance(request):
    return random.Random(f"{request.config.getoption('fault_seed')} {request.node.name}")


def remove_home(home):
    """The keeper of a run that the test has killed may still be closing its record there."""
    with contextlib.suppress(OSError):
        home.cleanup()
    return not os.path.exists(home.name)


def make_caller(uid, cleanup):
    if uid == 0 and not HAS_ROOT:
        pytest.skip("only root can call hushbox as root")
    home = tempfile.TemporaryDirectory(dir=LAB)
    cleanup.callback(wait_until, lambda: remove_home(home))
    return Caller(uid, Path(home.name), cleanup)


@pytest.fixture
def user(cleanup):
    return make_caller(TESTER, cleanup)


@pytest.fixture
def root(cleanup):
    return make_caller(0, cleanup)


@pytest.fixture(params=[TESTER, 0], ids=["user", "root"])
def anyone(request, cleanup):
    return make_caller(request.param, cleanup)


@pytest.fixture
def world(cleanup):
    return World(cleanup)


@pytest.fixture
def store(user):
    return Store(user)


@pytest.fixture(params=["user", "one-id", "root"])
def any_store(request, cleanup):
    if request.param == "one-id":
        rewrite(cleanup, "subuid", "")
    return Store(make_caller(0 if request.param == "root" else TESTER, cleanup), request.param != "one-id")
