"""What test_memory_folders.py shows for the jail."""

import pytest
from backends import Machine
from lab import descendants, next_line
from test_memory_folders import adjustment

pytestmark = pytest.mark.slow


def test_the_folders_share_one_bound_and_qemu_is_killed_first(user):
    process = user.start(Machine(user).backend_flags, "stat -c %d /tmp /var/tmp /dev/shm ~ | uniq | wc -l; cat")
    assert next_line(process.stdout) == "1\n"
    assert [adjustment(pid) for pid, name in descendants(process.pid) if name.startswith("qemu")] == [1000]
    assert adjustment(process.pid) < 1000
