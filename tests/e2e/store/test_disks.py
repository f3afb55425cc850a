"""A power cut leaves no file of zeros, and a full disk leaves the old file whole and no read-only guest."""

import os
import secrets
import subprocess

import pytest
from backends import BACKENDS, Jail
from boxes import Box
from images import BUSYBOX
from lab import HAS_ROOT, HUSHBOX, LAB, PATIENCE, TESTER, wait_until
from registries import Registry
from remote import Remote
from services import Server
from test_kept_work import check_attributes, give_attributes
from test_review import mount_disk

# Few are flushed one by one, and many with their file system.
COUNTS = pytest.mark.parametrize("count", [2, 100], ids=["few", "many"])
STORE = ".local/share/hushbox"


class Disk:
    """An ext4 that writes nothing out by itself. A copy of its image has what a power cut would have left."""

    def __init__(self, caller, folder):
        if not HAS_ROOT:
            pytest.skip("only root can mount a disk")
        self.cleanup, self.folder, self.image = caller.cleanup, folder, LAB / f"disk-{secrets.token_hex(4)}"
        caller.host(f"mkdir -p {folder}")
        owner = f"root_owner={caller.uid}:{caller.uid}"
        subprocess.run(["/sbin/mke2fs", "-qt", "ext4", "-E", owner, self.image, "96M"],
                       check=True, stdout=subprocess.DEVNULL)
        self.mount(self.image, folder)
        (folder / "lost+found").rmdir()

    def mount(self, image, folder):
        subprocess.run(["mount", "--mkdir", "-o", "loop,commit=600,noauto_da_alloc", image, folder], check=True)
        self.cleanup.callback(subprocess.run, ["umount", "-l", folder], check=True)
        self.cleanup.callback(image.unlink)

    def flush(self):
        subprocess.run(["sync", "-f", self.folder], check=True)

    def after_cut(self):
        copy = LAB / f"cut-{secrets.token_hex(4)}"
        (self.folder / "control").write_text("not flushed")
        subprocess.run(["cp", "--sparse=always", self.image, copy], check=True)
        (self.folder / "control").unlink()
        self.mount(copy, folder := copy.with_suffix(".mounted"))
        assert not (folder / "control").exists() or (folder / "control").read_text() != "not flushed"
        return folder


def write_all(count, text):
    return f"mkdir -p tree; for n in $(seq {count}); do echo {text} >tree/$n; done"


def texts(folder, pattern="tree/*"):
    return [path.read_text() for path in folder.glob(pattern)]


@COUNTS
def test_what_was_applied_outlasts_a_power_cut(user, count):
    workspace, store = Disk(user, user.workspace), Disk(user, user.home / STORE)
    user.host(f"echo work >thesis; echo old >fought; {write_all(count // 2, 'old')}")
    box = Box(user, "--workspace", ".:cow")
    box.sh(f"mv thesis moved; echo guest >fought; {write_all(count, 'new')}")
    user.write("fought", "host\n")
    workspace.flush()
    box.do("apply", "--force")
    files, state = workspace.after_cut(), store.after_cut()
    assert texts(files) == ["new\n"] * count and texts(files, "[mt][oh]*") == ["work\n"]
    assert texts(state, "conflicts/*/*") == ["host\n"] and texts(state, "trees/*/changes/tree/*") == ["new\n"] * count
    assert user.hushbox("diff", box.name, env={"HUSHBOX_HOME": str(state)}, status=0).stdout == ""


@COUNTS
def test_a_snapshot_and_its_export_outlast_a_power_cut(user, count):
    workspace, store = Disk(user, user.workspace), Disk(user, user.home / STORE)
    box = Jail(user).box()
    box.sh(f"cd /; {write_all(count, 'new')}")
    box.do("snapshot create", "saved")
    after = {"HUSHBOX_HOME": str(store.after_cut())}
    assert user.sh(["--from", "saved"], "cat /tree/*", env=after).stdout == "new\n" * count
    user.hushbox("snapshot", "export", "saved", "saved.tar", status=0)
    assert (workspace.after_cut() / "saved.tar").read_bytes() == (user.workspace / "saved.tar").read_bytes()


@COUNTS
def test_a_copy_outlasts_a_power_cut(user, count):
    workspace, store = Disk(user, user.workspace), Disk(user, user.home / STORE)
    box = Jail(user).box()
    user.host(write_all(count * 3 // 4, "old"))
    user.hushbox("cp", "tree", f"{box.name}:/", status=0)
    assert texts(store.after_cut(), "trees/*/fs/tree/*") == ["old\n"] * (count * 3 // 4)
    user.hushbox("cp", "-", f"{box.name}:/tree/1", input="written\n", status=0)
    assert texts(store.after_cut(), "trees/*/fs/tree/1") == ["written\n"]
    box.sh(f"cd /; {write_all(count, 'new')}")
    user.hushbox("cp", f"{box.name}:/tree", ".", status=0)
    assert texts(workspace.after_cut()) == ["new\n"] * count


@pytest.mark.slow
@COUNTS
def test_both_ends_of_a_sync_outlast_a_power_cut(user, count):
    place = Remote(user)
    near, far = Disk(user, user.workspace), Disk(place.far, place.far.home / STORE / "volumes")
    user.host(write_all(count, "old"))
    box = place.box("--workspace", ".")
    assert texts(far.after_cut(), "*/data/tree/*") == ["old\n"] * count
    box.sh(write_all(count, "new"))
    assert texts(near.after_cut()) == texts(far.after_cut(), "*/data/tree/*") == ["new\n"] * count


@pytest.mark.parametrize("backend", ["jail", pytest.param("vm", marks=pytest.mark.slow)])
def test_a_write_to_a_full_disk_leaves_the_old_file(user, cleanup, backend):
    mount_disk(cleanup, user.workspace, f"size=256k,uid={TESTER},gid={TESTER},mode=755")
    user.host("echo old | tee plain target linked >fetched; ln -s target link; ln linked other")
    box = BACKENDS[backend](user).box("--workspace", ".")
    large = user.write("../large", "x" * 500000)
    user.hushbox("cp", large, f"{box.name}:/large", status=0)
    before = sorted(os.listdir(user.workspace))
    for name in "plain", "link", "linked", "new":
        assert "No space" in user.hushbox("cp", "-", f"{box.name}:{name}", input="x" * 500000, status=125).stderr
    assert "No space" in user.hushbox("cp", large, f"{box.name}:plain", status=125).stderr
    assert "No space" in user.hushbox("cp", f"{box.name}:/large", "fetched", status=125).stderr
    assert sorted(os.listdir(user.workspace)) == before and set(texts(user.workspace, "*")) == {"old\n"}

    for name in "link", "linked":
        user.hushbox("cp", "-", f"{box.name}:{name}", input="n", status=0)
    assert user.read("target") == user.read("other") == "n" and (user.workspace / "link").is_symlink()


def test_the_api_leaves_the_old_file_on_a_full_disk(user, cleanup):
    (shared := user.home / "shared").mkdir()
    mount_disk(cleanup, shared, f"size=256k,uid={TESTER},gid={TESTER},mode=755")
    server = Server(user, "--workspace", shared)
    server.create()
    server.ask("PUT", "/v1/sandboxes/box/files?path=file", b"old", status=204)
    refusal = server.ask("PUT", "/v1/sandboxes/box/files?path=file", bytes(500000), status=None)
    assert refusal["code"] == "no_space" and texts(shared, "*") == ["old"]


def test_a_written_file_keeps_its_mode_and_attributes(user):
    give_attributes(user)
    user.write("script", "old", 0o750)
    user.write("closed", "old", 0o444)
    box = Box(user)
    for name in "shared", "plain", "script", "/dev/null":
        user.hushbox("cp", "-", f"{box.name}:{name}", input="new\n", status=0)
    check_attributes(user)
    assert "denied" in user.hushbox("cp", "-", f"{box.name}:closed", status=125).stderr
    assert (user.workspace / "script").stat().st_mode == 0o100750 and user.read("closed") == "old"


@pytest.mark.parametrize("flags", [["--image", "tools"], ["--no-workspace"], ["--workspace", ".:cow"]],
                         ids=["image", "home", "cow"])
def test_a_guest_on_a_full_disk_can_write_or_is_refused(user, flags):
    store = Disk(user, user.home / STORE)
    Jail(user)
    box, refusals = Box(user, *flags), 0
    box.do("stop", "--time", "0")
    # Or overlayfs would get back the room of its last work folder.
    user.host(f"chmod u+rwx {store.folder}/trees/*/*.work/work; rm -r {store.folder}/trees/*/*.work/work")
    store.flush()
    user.host(f"fallocate -l $(df --output=avail -B1 {store.folder} | tail -1) {store.folder}/most || true;"
              f"cat /dev/zero >{store.folder}/rest || true; sync -f {store.folder}")
    for _ in range(200):
        started = box.do("start", status=None)
        if started.returncode == 0:
            break
        assert started.returncode == 125 and "free some space" in started.stderr
        refusals += "layers" in started.stderr or "apart" in started.stderr
        os.truncate(store.folder / "most", (store.folder / "most").stat().st_size - 1024)
        store.flush()
    (store.folder / "most").unlink()
    store.flush()
    box.sh("touch new ~/new")
    assert refusals


@pytest.mark.parametrize("flags", [[], ["--name", "box"]], ids=["plain", "named"])
def test_a_run_keeps_the_image_that_it_pulled_from_a_prune(store, world, flags):
    """After its pull, a run sweeps the store. Rubbish that is slow to remove holds it there."""
    registry, rubbish = Registry(world).publish(BUSYBOX), store.path / "trees/000000000000"

    def plant_rubbish(request):
        if not rubbish.exists():
            store.caller.host(f"mkdir {rubbish}; cd {rubbish}; seq 20000 | xargs touch")

    registry.intercept = plant_rubbish
    run = store.caller.spawn([HUSHBOX, "run", *flags, "--image", registry.image, "--", "sh", "-c", "echo ran"])
    wait_until(lambda: len(registry.requests) > 1 and not (rubbish / "1").exists())
    store.hushbox("image", "prune", status=0)
    output, errors = run.communicate(timeout=PATIENCE)
    assert output == b"ran\n", errors
