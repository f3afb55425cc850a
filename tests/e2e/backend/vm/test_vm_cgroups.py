"""The jail's limits on cgroup v2, which a test host may lack. So hushbox itself runs in a VM, on Debian's kernel."""

import pytest
from backends import Machine
from lab import HUSHBOX, IS_SANITIZED, PREFIX, TESTER

pytestmark = [pytest.mark.slow, pytest.mark.skipif(IS_SANITIZED, reason="the sanitizers take minutes under emulation")]

AS_TESTER = f"setpriv --reuid {TESTER} --regid {TESTER} --clear-groups"
# As systemd delegates: the user owns a folder, and is in a leaf of it.
DELEGATE = f"""cd /sys/fs/cgroup; echo +memory +cpu +pids >cgroup.subtree_control; mkdir -p user/shell
    chown -R {TESTER} user; echo $$ >user/shell/cgroup.procs; cd /; set -- {AS_TESTER}"""
# The user's own systemd, which is asked for a scope.
SYSTEMD = f"""{DELEGATE}; mount -t tmpfs run /run; mkdir -p /run/systemd/system
    export HOME=/run/user/{TESTER} XDG_RUNTIME_DIR=/run/user/{TESTER}; install -d -m 700 -o {TESTER} $HOME
    (cd /sys/fs/cgroup/user; echo +memory +cpu +pids >cgroup.subtree_control; mkdir manager; chown -R {TESTER} .)
    sh -c 'echo $$ >/sys/fs/cgroup/user/manager/cgroup.procs; exec "$@"' - \\
        "$@" /lib/systemd/systemd --user --unit=dbus.service >&2 &
    for try in $(seq 30); do "$@" busctl --user status org.freedesktop.systemd1 >/dev/null && break; sleep 1; done"""
LIMITS = f"""run() {{ $AS {HUSHBOX} run --no-workspace "$@"; }}
    groups() {{ find /sys/fs/cgroup -name 'hushbox_*'; }}
    run --memory 40m -- tail /dev/zero; echo $?
    mkfifo /tmp/hold; run --memory 40m --cpus 0.5 -- sh -c 'echo; cat' <>/tmp/hold | {{
        read started; cd $(groups); pwd >&2; cat memory.max cpu.max; cd /; pkill -KILL -x -o hushbox-keeper; }}
    for try in $(seq 100); do [ -z "$(groups)" ] && echo gone && break; sleep 0.1; done"""


@pytest.mark.parametrize("prepare", ["", DELEGATE, SYSTEMD], ids=["root", "delegated", "systemd"])
def test_limits_hold_and_leave_no_group(root, prepare):
    Machine(root)
    result = root.sh([*Machine.backend_flags, "--show", PREFIX], f'{prepare}\nAS="$*"; {LIMITS}')
    assert result.stdout.splitlines() == ["137", str(40 << 20), "50000 100000", "gone"], result.stderr
    assert "more memory than --memory 40m" in result.stderr
    assert (".scope/hushbox_" in result.stderr) == (prepare == SYSTEMD), result.stderr


# The caller's own group has limits.
CONFINED = """cd /sys/fs/cgroup; echo +memory +cpu +pids >cgroup.subtree_control
    mkdir -p user/shell; echo +memory +cpu +pids >user/cgroup.subtree_control; echo $$ >user/shell/cgroup.procs
    echo 60M >user/shell/memory.max; echo 70000 100000 >user/shell/cpu.max; echo 300 >user/shell/pids.max; cd /"""
INHERITED = f"""run() {{ $AS {HUSHBOX} run --no-workspace "$@"; }}
    mkfifo /tmp/hold; run --memory 1g --cpus 0.5 -- sh -c 'echo; read go' <>/tmp/hold | {{
        read started; cd $(find /sys/fs/cgroup -name 'hushbox_*'); cat memory.max cpu.max pids.max
        echo >/tmp/hold; }}
    # The user's systemd has started without this controller, and so has none to delegate.
    cd /sys/fs/cgroup; echo +cpuset >cgroup.subtree_control; echo +cpuset >user/cgroup.subtree_control
    echo 0 >user/shell/cpuset.cpus && cd / && run --memory 1g true; echo $?; run true; echo $?"""


@pytest.mark.parametrize("prepare", ["", SYSTEMD], ids=["root", "systemd"])
def test_a_sandbox_keeps_to_the_limits_of_the_group_that_it_leaves(root, prepare):
    Machine(root)
    result = root.sh([*Machine.backend_flags, "--show", PREFIX], f'{prepare}\nAS="$*"; {CONFINED}; {INHERITED}')
    assert result.stdout.splitlines() == [str(60 << 20), "50000 100000", "300", "125" if prepare else "0", "0"], \
        result.stderr
    assert ("would leave your cgroup" in result.stderr) == bool(prepare)


def test_a_user_without_a_delegated_group_is_refused(root):
    Machine(root)
    result = root.sh([*Machine.backend_flags, "--show", PREFIX], f"{AS_TESTER} {HUSHBOX} run --memory 40m true")
    assert result.returncode == 125 and "is delegated to you" in result.stderr
