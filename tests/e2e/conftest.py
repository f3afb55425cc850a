import contextlib
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("lab", "backends", "boxes", "images", "owners", "services")

from images import Store, rewrite  # noqa: E402
from lab import HAS_ROOT, LAB, TESTER, Caller, World  # noqa: E402


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


def make_caller(uid, cleanup):
    if uid == 0 and not HAS_ROOT:
        pytest.skip("only root can call hushbox as root")
    return Caller(uid, Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir=LAB))), cleanup)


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
