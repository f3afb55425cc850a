"""No backend goes without the conformance tests."""

import re
from pathlib import Path

from backends import BACKENDS

LIST = Path(__file__).parents[3] / "src/backend/list.h"


def test_the_suite_has_every_backend_of_the_product():
    assert sorted(BACKENDS) == sorted(re.findall(r"^    BACKEND\w*\((\w+)\)", LIST.read_text(), re.M))
