"""Where the jail's groups go, on whichever version of cgroups the host has. test_enforcement.py has the limits."""

import fcntl
import os
import secrets
from pathlib import Path

import pytest
from kernel import as_caller_after
from lab import HUSHBOX, helper_of, wait_until

TOP = Path("/sys/fs/cgroup")
IS_V2 = (TOP / "cgroup.controllers").exists()
NO_SUCH_PID = 1 << 23


def make_nest(caller, controller):
    """A group that no other lab sweeps, and a preexec_fn after which hushbox makes its groups there."""
    own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    if IS_V2 and (own[""] != "/" or Path("/run/systemd/system").exists()):
        pytest.skip("the host's cgroups are not ours to arrange")
    path = "/" if IS_V2 else next(controller + path for names, path in own.items() if controller in names.split(","))
    nest = TOP / path.strip("/") / f"lab_{secrets.token_hex(4)}"
    leaf = nest / "leaf" if IS_V2 else nest
    leaf.mkdir(parents=True)
    if IS_V2:
        (TOP / "cgroup.subtree_control").write_text(f"+{controller}")
    caller.cleanup.callback(wait_until, lambda: not caller.host(f"find {nest} -type d -delete", status=None).returncode)
    return nest, lambda: (leaf / "cgroup.procs").write_text("0")


def lock(cleanup, group):
    cleanup.callback(os.close, held := os.open(group, os.O_RDONLY))
    fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
    return held


def test_a_sweep_spares_the_empty_group_of_a_keeper_in_another_pid_namespace(root, cleanup):
    nest, enter = make_nest(root, "memory")
    dead, unseen = (nest / f"hushbox_{NO_SUCH_PID}_{number}" for number in range(2))
    dead.mkdir()
    unseen.mkdir()
    lock(cleanup, unseen)
    process = root.start(["--memory", "100m"], "cat", preexec_fn=enter)
    assert unseen.exists() and not dead.exists()
    [own] = nest.glob(f"hushbox_{helper_of(process, 'keeper')}_*")
    pytest.raises(BlockingIOError, lock, cleanup, own)


def test_the_cgroups_may_be_mounted_under_any_name(root):
    hide = f"mkdir 'a b\\c'; mount --rbind {TOP} 'a b\\c'; umount -l {TOP}"
    run = [HUSHBOX, "run", "--no-workspace", "--memory", "40m", "tail", "/dev/zero"]
    assert "more memory than --memory 40m" in as_caller_after(root, hide, *run).stderr
    assert "no cgroup file system" in as_caller_after(root, f"umount -l {TOP}", *run).stderr


def test_more_cpus_than_the_caller_has(root):
    nest, enter = make_nest(root, "cpu")
    (nest / ("cpu.max" if IS_V2 else "cpu.cfs_quota_us")).write_text("100000")
    root.sh(["--cpus", "1"], "true", preexec_fn=enter, status=0)
    result = root.hushbox("run", "--cpus", "2", "true", preexec_fn=enter, status=0 if IS_V2 else 125)
    assert IS_V2 or "more than hushbox's own cgroup has" in result.stderr
