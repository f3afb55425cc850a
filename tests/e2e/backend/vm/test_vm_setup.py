"""`hushbox vm setup`, and the templates that it makes."""

import fcntl
import json
import os
import shutil
import signal
import subprocess

import pytest
from backends import Machine, all_gone, guest_kernel, processes_of
from lab import HUSHBOX, LAB, OWN_NAME, PREFIX, descendants, wait_until
from websites import files, serve_site

pytestmark = pytest.mark.slow
VM = Machine.backend_flags


def is_set_up(caller, program=HUSHBOX):
    checks = json.loads(caller.execute([program, "doctor", "--json"]).stdout)["checks"]
    return "has booted" in next(check["detail"] for check in checks if check["name"] == "tcg")


def mount(cleanup, *arguments):
    subprocess.run(["mount", *arguments], check=True)
    cleanup.callback(subprocess.run, ["umount", arguments[-1]], check=True)


@pytest.fixture
def no_kernel(cleanup):
    mount(cleanup, "-t", "tmpfs", "none", "/boot")


def offer_kernel(caller, world):
    """An apt that knows one repository, which has the kernel."""
    guest_kernel()
    caller.host(f"""cp -R {LAB}/kernel package; mkdir -p package/DEBIAN apt/lists/partial
        fields() {{ printf 'Package: %s\\nVersion: 1\\nArchitecture: all\\nMaintainer: none\\nDescription: a\\n' $1; }}
        fields linux-image-1 >package/DEBIAN/control; dpkg-deb -Znone --root-owner-group -b package kernel.deb
        {{ fields linux-image-amd64; printf 'Depends: linux-image-1\\n\\n'; fields linux-image-1
          echo "Filename: kernel.deb"; echo "Size: $(stat -c %s kernel.deb)"
          echo "SHA256: $(sha256sum <kernel.deb | cut -c-64)"; }} >Packages
        echo 'deb [trusted=yes] https://{OWN_NAME} /' >apt/sources.list; touch apt/status
        for name in Etc State Cache; do echo "Dir::$name \\"$PWD/apt\\";"; done >apt/conf
        echo "Dir::State::status \\"$PWD/apt/status\\";" >>apt/conf""")
    caller.env["APT_CONFIG"] = str(caller.workspace / "apt/conf")
    content = {f"/{name}": (caller.workspace / name).read_bytes() for name in ("kernel.deb", "Packages")}
    return serve_site(world, files(content))


def test_the_first_runs_get_a_kernel_and_boot_it_once(user, world, no_kernel):
    paths = offer_kernel(user, world)
    assert "apt-get update" in user.hushbox("run", *VM, "true", status=125).stderr
    user.host("apt-get update")
    processes = [user.spawn([HUSHBOX, "run", *VM, "echo", "ran"]) for _ in range(2)]
    results = [process.communicate(timeout=120) for process in processes]
    said = b"".join(errors for _, errors in results)
    assert [out for out, _ in results] == [b"ran\n"] * 2, said
    assert said.count(b"downloading") == said.count(b"booting") == paths.count("/kernel.deb") == 1
    assert user.hushbox("run", *VM, "true", status=0).stderr == ""
    # One that is installed later takes over.
    shutil.copy(guest_kernel(), "/boot")
    assert not is_set_up(user)


def test_a_change_of_qemu_kernel_or_agent_makes_a_new_template(user, cleanup):
    user.host(f"cp -R {LAB}/kernel {PREFIX} .")
    kernel, program = user.workspace / "kernel/boot" / guest_kernel().name, user.workspace / "prefix/bin/hushbox"
    user.execute([program, "vm", "setup", "--vm-accel", "tcg", "--kernel", kernel.relative_to(user.workspace)],
                 status=0)
    for path in (kernel, *user.workspace.glob("kernel/**/9p.ko*"), *user.workspace.glob("prefix/**/hushbox-agent")):
        before = path.stat()
        assert is_set_up(user, program)
        path.touch()
        assert not is_set_up(user, program)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    mount(cleanup, "--bind", shutil.copy("/usr/bin/qemu-system-x86_64", user.home), "/usr/bin/qemu-system-x86_64")

    # The first attempt is killed as it boots, which leaves nothing running, and the next one clears up.
    process = user.spawn([program, "run", *VM, "true"])
    wait_until(lambda: "qemu" in dict(descendants(process.pid)).values())
    processes = processes_of(process)
    process.send_signal(signal.SIGKILL)
    wait_until(lambda: all_gone(processes))
    # The old template stays while a start holds it, and a kernel that changes during the boot is not taken as booted.
    old = (user.home / ".local/share/hushbox/vm/tcg-1024m-1cpu").resolve()
    held = os.open(old, os.O_RDONLY)
    cleanup.callback(os.close, held)
    fcntl.flock(held, fcntl.LOCK_SH)
    process = user.spawn([program, "run", *VM, "true"])
    wait_until(lambda: "qemu" in dict(descendants(process.pid)).values())
    kernel.touch()
    assert b"has just changed" in process.communicate(timeout=120)[1]
    assert old.exists() and len(list(old.parent.glob("saved-*"))) == 2
    fcntl.flock(held, fcntl.LOCK_UN)
    assert "booting" in user.execute([program, "run", *VM, "true"], status=0).stderr
    assert len(list(old.parent.glob("saved-*"))) == 1


@pytest.mark.parametrize("damage, words", [
    ("rm kernel/boot/*", "No such file"), ("echo text | tee kernel/boot/*", "not an x86 kernel"),
    ("rm -r kernel/lib", "modules of"), ("find -name 9p.ko* -delete", "lacks the module 9p")])
@pytest.mark.sanitized
def test_a_bad_kernel_is_refused_and_not_remembered(user, damage, words):
    user.host(f"cp -R {guest_kernel().parents[1]} .; {damage}")
    kernel = f"kernel/boot/{guest_kernel().name}"
    assert words in user.hushbox("vm", "setup", "--vm-accel", "tcg", "--kernel", kernel, status=125).stderr
    assert list(user.home.glob(".local/share/hushbox/vm/*")) == []
