"""A registry that resets or stalls at a seeded point of a pull, and a pull that must outlast a power cut."""

import random
import socket
import struct
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from images import Store, entry, oci_archive, tar
from lab import PATIENCE, Caller
from registries import Registry

NOISE = random.Random(0).randbytes(200000)
LAYERS = [tar(entry(f"part{number}", NOISE)) for number in range(2)]
TRIES = 5


class Faulty(Registry):
    """Fails `count` answers for one of its documents or layers, the last of them with a stall if it `stalls`."""

    def __init__(self, world, port, seed, count, stalls):
        super().__init__(world, port)
        self.publish(*LAYERS)
        self.chance, self.count, self.stalls = random.Random(seed), count, stalls
        self.victim = list(self.blobs.values())[seed % len(self.blobs)]
        self.ended = threading.Event()
        world.cleanup.callback(self.ended.set)
        self.intercept = self.fail

    def fail(self, request):
        if self.find(request) != self.victim or not self.count:
            return None
        self.count -= 1
        head = f"HTTP/1.1 200 OK\r\nContent-Length: {len(self.victim)}\r\n\r\n".encode()
        # Half of the cuts fall in the head. What a stall follows is too little to count as speed.
        is_stall = self.stalls and not self.count
        end = len(head) + self.chance.choice([0, min(len(self.victim), 1000) if is_stall else len(self.victim)])
        request.peer.sendall((head + self.victim)[:self.chance.randrange(end)])
        if is_stall:
            self.ended.wait(PATIENCE)
        elif self.chance.random() < 0.5:
            request.peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        return True


def pull_through_faults(user, world, seed, count=TRIES, stalls=False):
    (home := user.home / str(seed)).mkdir()
    store = Store(Caller(user.uid, home, user.cleanup))
    registry = Faulty(world, 5000 + seed, seed, count, stalls)
    if count == TRIES:
        result = store.pull(registry.image, status=None)
        store.assert_refused(result, f"cannot fetch from {registry.host}")
        assert result.stderr.endswith("; try again\n") and ("too slow" in result.stderr) == stalls, result.stderr
    store.pull(registry.image)
    assert registry.count == 0 and [path.read_bytes() for path in store.files("part*")] == [NOISE] * 2


def test_a_pull_outlasts_a_few_resets(user, world):
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda seed: pull_through_faults(user, world, seed, count=2), range(4)))


@pytest.mark.slow
def test_lasting_faults_end_a_pull_and_leave_nothing(user, world):
    """Side by side, since a stall takes 30 seconds to show."""
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda seed: pull_through_faults(user, world, seed, stalls=seed >= 6), range(8)))


def mount_disk(cleanup, disk):
    """Without the timer that commits its journal, so that only a flush writes to it."""
    path = disk.with_suffix(".mounted")
    subprocess.run(["mount", "--mkdir", "-o", "loop,commit=600", disk, path], check=True)
    cleanup.callback(subprocess.run, ["umount", "-l", path], check=True)
    return path


@pytest.mark.parametrize("work", ["pull", "import"])
def test_an_image_outlasts_a_power_cut(root, world, cleanup, work):
    """A copy of a mounted disk has what a power cut would have left."""
    store = Store(root)
    root.host("/sbin/mke2fs -qt ext4 disk 16M")
    store.path.symlink_to(mount_disk(cleanup, root.workspace / "disk"))
    store.path.chmod(0o700)
    store.pull(Registry(world).publish(*LAYERS).image) if work == "pull" else store.load(oci_archive(*LAYERS))
    root.host("cp disk copy")

    store.path.unlink()
    store.path.symlink_to(mount_disk(cleanup, root.workspace / "copy"))
    assert [path.read_bytes() == NOISE for path in store.files("part*")] == [True, True]
    assert not store.files("blobs")
