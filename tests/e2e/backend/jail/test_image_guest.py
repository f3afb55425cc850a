"""What it is like to run in an image."""

import os
import subprocess

import pytest
from boxes import Box
from images import (BUSYBOX, DEBIAN, DEBIAN_TOOLS, entry, folder, needs_debian, needs_debian_tools, oci_archive,
                    symlink, tar)
from lab import BROKERED, OWN, OWN_BROKERED, OWN_NAME, next_line, wait_until
from websites import files, serve_site, wheel

ACCOUNTS = tar(
    folder("etc"), entry("etc/passwd", b"root:x:0:0::/root:/bin/sh\napp:x:1000:1001::/home/app:/bin/sh\n", mode=0o644),
    entry("etc/group", b"root:x:0:\napp:x:1001:\nextra:x:50:other,app\n", mode=0o644),
    folder("home"), folder("home/app", uid=1000, gid=1001, mode=0o700), entry("home/app/own", uid=1000, mode=0o600),
    *(symlink(f"bin/{tool}", "busybox") for tool in "echo id ls mv mount head sleep".split()))


def load(store, **config):
    store.load(oci_archive(BUSYBOX, ACCOUNTS, config={"Env": ["PATH=/bin", "A=image", "B=image"], **config}))


@pytest.mark.parametrize("arguments, expected", [
    ([], "entry cmd"),
    (["given"], "entry given"),
    (["--entrypoint", "echo"], ""),
    (["--entrypoint", "echo", "given"], "given"),
    (["--entrypoint", "", "echo", "given"], "given"),
])
def test_the_entrypoint_and_the_command_apply(store, arguments, expected):
    load(store, Entrypoint=["echo", "entry"], Cmd=["cmd"])
    assert store.hushbox("run", "--image", "app", *arguments, status=0).stdout == f"{expected}\n"


def test_the_variables_the_user_and_the_folder_apply(any_store):
    load(any_store, User="app", WorkingDir="/not/there")
    script = "echo $A $B $HOME $PATH $PWD; id -u; id -g; echo more >>~/own && echo wrote >/dev/stdout"
    assert any_store.caller.sh(["--image", "app", "-e", "B=flag"], script).stdout == (
        "image flag /home/app /bin /not/there\n1000\n1001\nwrote\n")
    assert any_store.caller.sh(["--image", "app", "-u", "0", "-w", "/etc"], "id -u; echo $HOME $PWD").stdout == (
        "0\n/root /etc\n")
    assert "no user" in any_store.hushbox("run", "--image", "app", "-u", "nobody", status=125).stderr


def test_an_exec_runs_as_the_user_that_it_names(any_store):
    load(any_store)
    box = Box(any_store.caller, "--image", "app")
    assert box.out("id -u") == "0\n" and "no user" in box.sh("true", "-u", "nobody", status=125).stderr
    if any_store.has_many_ids:
        assert box.out("id -G; touch /etc/x || echo refused", "-u", "app") == "1001 50\nrefused\n"
        assert box.out("id -u; id -G", "-u", "65534:extra") == "65534\n50\n"
    else:
        assert "subordinate ids" in box.sh("true", "-u", "app", status=125).stderr


@pytest.mark.parametrize("who", ["root", "app", "4242:4242"])
def test_any_user_writes_a_shared_folder_as_the_caller(any_store, who):
    load(any_store)
    caller = any_store.caller
    caller.write("old", "", 0o600)
    caller.sh(["--image", "app", "-u", who, "--workspace", ".", "-v", "data:/data", "--mount-secret", "KEY"],
              "echo more >>old && mkdir new && cat $KEY_FILE >new/file && touch /data/file", status=0)
    assert caller.read("new/file") == caller.key
    assert {(path.stat().st_uid, path.stat().st_gid) for path in caller.workspace.rglob("*")} == {(caller.uid,) * 2}


def test_nothing_of_the_host_is_there_and_a_run_leaves_nothing(any_store):
    load(any_store)
    layers = sorted(any_store.folders())
    script = (f"ls -d /usr {any_store.caller.workspace} /left /tmp; touch /left; "
              "chown 7:7 /left; mkdir -m 0 /c; chown 7 /c")
    assert any_store.sh(script) == any_store.sh(script) == "/tmp\n"
    assert sorted(any_store.folders()) == layers


def test_its_root_is_not_the_hosts_and_cannot_undo_the_guards(any_store):
    load(any_store)
    caller = any_store.caller
    caller.write("notes", "made-up-value")
    caller.write("seen", "control")
    process = caller.start(["--image", "app", "--workspace", ".", "--hide", "notes"], """cat seen notes; echo
        mount -t tmpfs x /tmp || busybox umount $PWD || mv notes moved || busybox mknod /disk b 8 0 ||
            echo 1 >/proc/sys/kernel/sysrq || cat /proc/1/environ || touch /run/hushbox/x || echo refused
        echo $$; exec sleep 603""")
    assert [next_line(process.stdout) for _ in range(2)] == ["control\n", "refused\n"]
    owners = wait_until(lambda: subprocess.run("ps -o uid= $(pgrep -f '^sleep 603')", shell=True, text=True,
                                               capture_output=True).stdout.split())
    assert "0" not in owners


def test_roots_guest_makes_set_id_programs_only_where_the_host_cannot_run_them(root):
    root.hushbox("image", "import", root.write("archive", oci_archive(BUSYBOX)), "app", status=0)
    script = "touch file; chmod 4755 file; stat -c %a file"
    assert root.sh(["--image", "app"], script).stdout == "4755\n"
    assert root.sh(["--image", "app", "--workspace", "."], script).stdout == "644\n"


@pytest.mark.parametrize("name", ["etc", "etc/resolv.conf", "proc", "run", "dev", "data"])
def test_an_images_links_lead_nowhere_on_the_host(store, name):
    target = store.caller.write(store.caller.home / "private/file", "the host's").parent
    store.load(oci_archive(BUSYBOX, tar(symlink(name, target))))
    store.hushbox("run", "--image", "app", *BROKERED, "-v", "cache:/data/inner", "sh", "-c", "echo guest >/data/file")
    assert [(path.name, path.read_text()) for path in target.iterdir()] == [("file", "the host's")]


def test_a_volume_is_mounted_through_an_images_link(store):
    store.load(oci_archive(BUSYBOX, tar(folder("real"), symlink("var", "/real"))))
    store.caller.write("file", "shared")
    assert store.caller.sh(["--image", "app", "-v", ".:/var/new/place"], "cat /real/new/place/file").stdout == "shared"


def test_the_view_holds_after_the_guest_has_moved_its_workspace(store):
    load(store)
    caller = store.caller
    caller.write(".env", "PORT=1\n")
    process = caller.start(["--image", "app", "--workspace", "."], "mv /var /moved; echo moved; read line; cat .env")
    assert next_line(process.stdout) == "moved\n"
    os.rename(caller.write("draft", f"PORT=2\nKEY={caller.key}\n"), caller.workspace / ".env")
    seen = process.communicate(b"\n")[0].decode()
    assert seen.startswith("PORT=") and caller.key not in seen


def test_a_disk_bounds_an_image(any_store):
    load(any_store)
    script = "head -c 9000000 /dev/zero >/file || echo full"
    assert any_store.caller.sh(["--image", "app", "--disk", "8m"], script).stdout == "full\n"
    assert any_store.sh(script) == ""


def test_pids_count_every_user_or_are_refused(any_store):
    load(any_store)
    result = any_store.hushbox("run", "--image", "app", "--pids", "3", "sh", "-c", "sleep 9 & sleep 9 & sleep 9 & wait")
    assert ("--pids cannot be enforced" if result.returncode == 125 else "can't fork") in result.stderr
    assert (result.returncode == 125) == (any_store.has_many_ids and any_store.caller.uid != 0)


def make_repository(caller):
    caller.write("tool/DEBIAN/control",
                 "Package: tool\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: a\n")
    caller.write("tool/DEBIAN/postinst", "#!/bin/sh -e\nuseradd -r tool\nchown tool:adm /usr/bin/tool\n"
                 "chmod 2755 /usr/bin/tool\nupdate-ca-certificates\n", 0o755)
    caller.write("tool/usr/bin/tool", "#!/bin/sh\necho installed $1\n", 0o755)
    caller.host("""dpkg-deb --root-owner-group -b tool tool.deb
        { cat tool/DEBIAN/control; echo "Filename: tool.deb"; echo "Size: $(stat -c %s tool.deb)"
          echo "SHA256: $(sha256sum <tool.deb | cut -c-64)"; } >Packages""")
    return {f"/{name}": (caller.workspace / name).read_bytes() for name in ("tool.deb", "Packages")}


@needs_debian
@pytest.mark.slow
def test_apt_installs_through_the_gateway_and_ten_forks_use_the_package(any_store, world):
    caller = any_store.caller
    paths = serve_site(world, files(make_repository(caller)), caller.key)
    any_store.hushbox("image", "import", DEBIAN, "debian", status=0)
    box = Box(caller, "--image", "debian", *OWN_BROKERED, *BROKERED)
    result = box.sh(f"""set -e; echo "deb [trusted=yes] https://{OWN_NAME} /" >/etc/apt/sources.list
        echo "machine {OWN_NAME} login ci password $KEY" >/etc/apt/auth.conf; chmod 600 /etc/apt/auth.conf
        apt-get update && apt-get install -y tool""")
    assert "/tool.deb" in paths and "W:" not in result.stderr
    # The bundle that the package has just rebuilt still has the sandbox's CA.
    box.sh("env -i openssl s_client -verify_return_error -connect api.example.test:443 </dev/null")
    box.do("snapshot create", "ready")
    assert [Box(caller, "--from", "ready").out(f"tool {number}") for number in range(10)] == [
        f"installed {number}\n" for number in range(10)]


@needs_debian_tools
@pytest.mark.slow
def test_pip_upgrades_a_package_that_came_with_the_image(store, world):
    """pip moves the old package's folder aside, and a folder of a layer cannot be renamed."""
    wheels = dict([wheel("greeting", "1.0", {"greeting/__main__.py": "print(1)", "greeting/old/__init__.py": ""}),
                   wheel("greeting", "2.0", {"greeting/__main__.py": "print(2)"})])
    links = "<!DOCTYPE html>" + "".join(f'<a href="/{name}">{name}</a>' for name in wheels)
    serve_site(world, files({"/greeting/": links.encode()} | {f"/{name}": data for name, data in wheels.items()}))
    pip = f"pip install -q --break-system-packages -i {OWN}"
    look = "python3 -m greeting; cd /usr/local/lib/python3*/dist-packages; echo * greeting/[a-z]*"

    store.hushbox("image", "import", DEBIAN_TOOLS, "debian", status=0)
    builder = Box(store.caller, "--image", "debian", "--allow", OWN_NAME)
    assert builder.out(f"{pip} greeting==1.0; {look}") == "1\ngreeting greeting-1.0.dist-info greeting/old\n"
    builder.do("snapshot create", "app")

    box = Box(store.caller, "--from", "app", "--allow", OWN_NAME)
    upgraded = "2\ngreeting greeting-2.0.dist-info greeting/[a-z]*\n"
    assert box.out(f"{pip} --upgrade greeting && {look}") == upgraded
    box.do("snapshot create", "upgraded")
    assert Box(store.caller, "--from", "upgraded").out(look) == upgraded
