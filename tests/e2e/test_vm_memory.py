"""QEMU is the guest, as far as the host's kernel can tell."""

import pytest
from backends import Machine
from lab import descendants
from test_memory_folders import adjustment

pytestmark = pytest.mark.slow


def test_qemu_is_killed_before_the_hosts_programs(user):
    process = user.start(Machine(user).backend_flags, "cat")
    assert [adjustment(pid) for pid, name in descendants(process.pid) if name.startswith("qemu")] == [1000]
    assert adjustment(process.pid) < 1000
