"""A guest cannot take the host's memory through its folders, and is the first to be killed. Nothing is exhausted."""

import os
from pathlib import Path

import pytest
from backends import Jail
from lab import descendants, helper_of

HOST_BYTES = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
# Each tmpfs that the guest can write: its device, its blocks and their size, and its inodes.
LIST = """for folder in $(awk '$3 == "tmpfs" || $2 == "/" {print $2}' /proc/mounts); do
    [ -d $folder ] && touch $folder/made 2>/dev/null &&
        echo $folder $(stat -c %d $folder) $(stat -fc '%b %S %c' $folder)
done; true"""


def adjustment(pid):
    return int(Path(f"/proc/{pid}/oom_score_adj").read_text())


@pytest.mark.parametrize("flags", [[], ["--disk", "1g"], ["--disk", "100000g"]], ids=["plain", "disk", "huge-disk"])
def test_the_folders_share_one_bound(anyone, flags):
    rows = [line.split() for line in anyone.sh(flags, LIST, status=0).stdout.splitlines()]
    assert {row[0] for row in rows} == {"/tmp", "/var/tmp", "/dev/shm", str(anyone.home)}
    devices = {device: (int(blocks) * int(size), int(inodes)) for _, device, blocks, size, inodes in rows}
    assert all(size and inodes for size, inodes in devices.values()), "zero is no limit"
    assert sum(size for size, _ in devices.values()) <= HOST_BYTES // 2 + 8192
    assert sum(inodes for _, inodes in devices.values()) * 1024 <= HOST_BYTES // 8


def test_the_folders_stay_apart_but_fill_together(anyone):
    result = anyone.sh([], """stat -c %a /tmp /var/tmp /dev/shm ~; stat -fc %a /dev/shm
        head -c 40960 /dev/zero >/tmp/made; stat -fc %a /dev/shm; ls -A /var/tmp /dev/shm | grep -c made""")
    *modes, before, after, seen = result.stdout.split()
    assert (modes, int(before) - int(after), seen) == (["1777", "1777", "1777", "700"], 10, "0")


@pytest.mark.parametrize("in_image", [False, True], ids=["host", "image"])
def test_the_guest_is_killed_before_hushbox_and_the_host(anyone, in_image):
    process = anyone.start([*(Jail(anyone).flags if in_image else []), "--secret", "KEY@api.example.test"],
                           "cat $SSL_CERT_FILE >/dev/null; echo; cat")
    process.stdout.readline()
    agent = helper_of(process, "agent")
    assert {adjustment(pid) for pid in [agent, *dict(descendants(agent))]} == {1000}
    assert {adjustment(helper_of(process, name)) for name in ("keeper", "gateway")} == {adjustment("self")} != {1000}
