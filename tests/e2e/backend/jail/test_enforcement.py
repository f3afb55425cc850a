"""Promise 4: what is asked for is enforced, or the launch is refused with the cause and the cure."""

import errno
import json
import subprocess

import pytest
import seccomp
from kernel import as_caller_after, refusing
from lab import BROKERED, HUSHBOX, IS_SANITIZED, PREFIX

CLONE_NEWUSER = 0x10000000
NO_USER_NAMESPACES = refusing("clone", errno.EPERM, seccomp.Arg(0, seccomp.MASKED_EQ, CLONE_NEWUSER, CLONE_NEWUSER))
HOG = "data = bytearray(b'x') * (200 << 20)"
FORK_UNTIL_REFUSED = """
import os, signal
count = 0
try:
    while count < 6000:
        os.posix_spawn("/bin/sleep", ["sleep", "600"], {})
        count += 1
except BlockingIOError:
    pass
print(count)
"""


def test_a_command_that_is_killed_for_memory_is_told_so(root):
    root.python(["--memory", "400m"], HOG)
    result = root.python(["--memory", "100m", "--status-file", "status.json"], HOG, status=137)
    assert "--memory 100m" in result.stderr
    assert json.loads(root.read("status.json")) == {"exit_code": 137, "reason": "memory"}


def test_a_child_that_is_killed_for_memory_is_named_too(root):
    result = root.sh(["--memory", "100m"], f'python3 -c "{HOG}"; exit 0', status=0)
    assert "a process was killed" in result.stderr


def test_files_in_memory_count(root):
    root.sh(["--memory", "100m"], "head -c 10m /dev/zero >/tmp/file", status=0)
    assert root.sh(["--memory", "100m"], "head -c 200m /dev/zero >/tmp/file").returncode != 0


@pytest.mark.slow
def test_cpus_caps_the_share(root):
    spin = """
        import time
        start, used = time.monotonic(), time.process_time()
        while time.process_time() < used + 0.2:
            pass
        print(0.2 / (time.monotonic() - start))"""
    capped = float(root.python(["--cpus", "0.05"], spin).stdout)
    assert capped < 0.06 < float(root.python([], spin).stdout)


def test_pids_caps_the_count(anyone):
    assert anyone.python(["--pids", "20"], FORK_UNTIL_REFUSED).stdout == "19\n"


@pytest.mark.slow
def test_a_fork_bomb_is_contained_with_no_flag(anyone):
    assert anyone.python([], FORK_UNTIL_REFUSED).stdout == "4095\n"


@pytest.mark.parametrize("flags", [["--memory", "1g"], ["--cpus", "1"]])
def test_a_limit_without_a_cgroup_is_refused(user, flags):
    result = user.hushbox("run", *flags, "touch", "started", status=125)
    assert f"{flags[0]} cannot be enforced" in result.stderr and "leave the limit out" in result.stderr
    assert not (user.workspace / "started").exists()


@pytest.mark.parametrize("flags, host, words", [
    ([], NO_USER_NAMESPACES, "--security-opt seccomp=unconfined"),
    ([], refusing("seccomp", errno.ENOSYS), "CONFIG_SECCOMP_FILTER"),
    pytest.param(BROKERED, refusing("mlock"), "ulimit -l",
                 marks=pytest.mark.skipif(IS_SANITIZED, reason="AddressSanitizer makes mlock do nothing")),
    ([], refusing("pivot_root"), "enter the guest's root"),
])
def test_a_host_that_lacks_something_is_refused(user, flags, host, words):
    assert words in user.hushbox("run", *flags, "touch", "started", preexec_fn=host, status=125).stderr
    assert not (user.workspace / "started").exists()


def test_a_masked_proc_names_the_container_option(user):
    assert as_caller_after(user, ":", HUSHBOX, "run", "true").returncode == 0
    result = as_caller_after(user, "mount --bind /dev/null /proc/uptime", HUSHBOX, "run", "true")
    assert result.returncode == 125 and "systempaths=unconfined" in result.stderr


def test_apparmors_restriction_is_named(user):
    """The kernel's refusal is real; the switch that Ubuntu's kernel adds is put where that one has it."""
    switch = "mount -t tmpfs none /proc/sys/kernel; echo 1 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns"
    result = as_caller_after(user, switch, HUSHBOX, "run", "true", preexec_fn=NO_USER_NAMESPACES)
    assert result.returncode == 125 and "share/hushbox/apparmor/hushbox" in result.stderr


def test_the_apparmor_profile_names_the_installed_keeper():
    profile = (PREFIX / "share/hushbox/apparmor/hushbox").read_text()
    assert f'"{PREFIX}/libexec/hushbox/hushbox-{{keeper,vm}}"' in profile and "userns," in profile
    # Debian 12's parser is older than the rule for user namespaces, but it can check the rest.
    older = profile.replace("abi/4.0", "abi/3.0").replace("userns,", "")
    subprocess.run(["apparmor_parser", "--skip-kernel-load", "--skip-cache"], input=older, text=True, check=True)


def checks(result):
    return {check["name"]: check for check in json.loads(result.stdout)["checks"]}


def test_doctor_tells_what_a_run_would_find(anyone):
    found = checks(anyone.hushbox("doctor", "--json", status=0))
    assert found["sandbox"]["ok"] and found["capture"]["ok"] and found["tls"]["ok"]
    for name, value in (("memory", "1g"), ("cpus", "1"), ("pids", "10")):
        assert found[name]["ok"] == (anyone.hushbox("run", f"--{name}", value, "true").returncode == 0)


def test_doctor_fails_with_the_cure(user):
    result = user.hushbox("doctor", preexec_fn=NO_USER_NAMESPACES, status=1)
    assert "FAIL" in result.stdout and "seccomp=unconfined" in result.stdout


def test_an_install_can_be_moved(user):
    user.host(f"cp -R {PREFIX} '../moved here'; ln -s '../moved here/bin/hushbox' link")
    assert user.host("./link run --allow 'GET a.test' echo ran").stdout == "ran\n"
    agent = "hushbox-agent" + "-sanitized" * IS_SANITIZED
    user.host(f"rm '../moved here/libexec/hushbox/{agent}'")
    # A whole install on PATH does not stand in for it.
    assert f"{agent} is missing" in user.host(f"PATH={PREFIX}/bin:$PATH ./link run true", status=125).stderr
