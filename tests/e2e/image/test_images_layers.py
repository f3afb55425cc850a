"""What a layer's tar becomes, and the tars that are refused."""

import bz2
import lzma
import os
import stat
import tarfile

import pytest
import zstandard
from images import (BUSYBOX, HELLO, entry, folder, hardlink, oci_archive, squeeze, symlink, tar)


def listing(store, top):
    return store.sh(f"find {top} -mindepth 1 | sort").split()


def test_whiteouts_and_opaque_folders(any_store):
    lower = tar(*(entry(f"t/{name}") for name in
                  "gone kept linked dir/old opaque/old late/old again/old after/old file/old same".split()))
    upper = tar(entry("t/.wh.gone"), hardlink("t/.wh.linked", "t/.wh.gone"), entry("t/.wh.dir"),
                hardlink("t/empty", "t/.wh.gone"),
                entry("t/opaque/.wh..wh..opq"), entry("t/opaque/.wh.old"), entry("t/opaque/new"),
                entry("t/late/new"), entry("t/late/.wh..wh..opq"),
                entry("t/.wh.again"), entry("t/again/new"),
                entry("t/after/new"), entry("t/.wh.after"),
                entry("t/file"), folder("t/file"),
                entry("t/same"), entry("t/.wh.same"), entry(".wh..wh.plnk/1"))
    any_store.load(oci_archive(BUSYBOX, lower, upper))
    assert listing(any_store, "/t") == [f"/t/{name}" for name in "after after/new again again/new empty file kept late "
                                        "late/new opaque opaque/new same".split()]


def test_a_whiteout_that_hides_nothing_is_not_listed(any_store):
    """Overlayfs lists the whiteouts of a folder that it does not merge with another."""
    any_store.load(oci_archive(BUSYBOX, tar(entry("t/late/old")), tar(
        entry("t/alone/.wh.never"), entry("t/alone/new"), entry("t/late/.wh.old"), entry("t/late/.wh..wh..opq"))))
    assert any_store.sh("cd /t; echo alone/* late/*; rm -r alone late; echo *") == "alone/new late/*\n*\n"


def test_an_opaque_root_hides_all_below_it_in_every_image(store):
    fresh = tar(entry(".wh..wh..opq"), entry("t/new"))
    for name in "first", "second":
        store.load(oci_archive(tar(entry(f"t/{name}")), fresh, BUSYBOX), name)
        assert store.sh("find /t -type f", name) == "/t/new\n"


def test_a_layer_may_be_there_twice(store):
    store.load(oci_archive(BUSYBOX, HELLO, tar(), tar(entry("hello", b"other\n")), tar(), HELLO, b""))
    assert store.sh("cat /hello") == "hello\n"


def test_later_entries_replace_earlier_ones(any_store):
    outside = any_store.caller.write("outside", "untouched")
    any_store.load(oci_archive(BUSYBOX, tar(entry("lower", b"old")), tar(
        entry("a/source", b"new\n"), entry("file", b"old"), hardlink("file", "a/source"), hardlink("file", "file"),
        entry("dir/inside"), hardlink("dir", "/a/source"), hardlink("lower", "./a/source"),
        symlink("out", outside), hardlink("out", "a/source"), symlink("out2", outside), entry("out2", b"new\n"))))
    assert any_store.sh("cat /file /dir /lower /out /out2; stat -c %h /file") == "new\n" * 5 + "5\n"
    assert outside.read_text() == "untouched"


def test_a_folder_that_is_read_only_can_be_replaced(store):
    store.load(oci_archive(BUSYBOX, tar(folder("t", mode=0o555), folder("t/closed", mode=0), entry("t", b"new\n"))))
    assert store.sh("cat /t") == "new\n"


def test_owners_modes_and_times_are_kept(any_store):
    any_store.load(oci_archive(BUSYBOX, tar(
        folder(".", mode=0o700), folder("t", mode=0o1555, mtime=5), entry("t/suid", mode=0o6755, uid=7, gid=8),
        entry("elsewhere"), entry("t/shut", b"x", mode=0, uid=65534, gid=65534), entry("t/far", uid=1 << 20, gid=50000),
        symlink("t/link", "/bin/sh", uid=7), entry("t/fifo", type=tarfile.FIFOTYPE), entry("t/implied/x"))))
    far_group = 50000 if any_store.caller.uid == 0 else 0
    owners = ["7:8", "65534:65534", f"0:{far_group}", "7:0"] if any_store.has_many_ids else ["0:0"] * 4
    shown = any_store.sh("cd /t; stat -c '%A %Y' . suid shut fifo; stat -c %u:%g suid shut far link; readlink link; "
                         "stat -c %a implied")
    assert shown.splitlines() == ["dr-xr-xr-t 5", "-rwsr-sr-x 1000000000", "---------- 1000000000",
                                  "prwxr-xr-x 1000000000", *owners, "/bin/sh", "755"]
    assert {stat.S_IMODE(path.stat().st_mode) for path in any_store.path.glob("trees/*/fs")} == {0o755}


def test_devices_and_privileged_attributes_are_left_out(any_store):
    attributes = {f"SCHILY.xattr.{name}": "y" for name in (
        "user.note", "user.overlay.opaque", "user.overlay.redirect", "trusted.overlay.opaque", "security.capability")}
    any_store.load(tar(folder("t", pax_headers=attributes), entry("t/file", pax_headers=attributes),
                       entry("t/null", type=tarfile.CHRTYPE, devmajor=1, devminor=3),
                       entry("t/whiteout", type=tarfile.CHRTYPE), entry("t/disk", type=tarfile.BLKTYPE, devmajor=8)))
    [file] = any_store.files("t/*")
    assert os.listxattr(file) == os.listxattr(file.parent) == ["user.note"]


def test_names_keep_their_bytes(store):
    names = ["caf\u00e9", "cafe\u0301", "latin\udce9", "a b\n;c", "long" * 60]
    store.load(tar(*(entry(f"t/{name}") for name in names), symlink("link", names[1]), hardlink("hard", "t/caf\u00e9")))
    assert sorted(path.name for path in store.files("t/*")) == sorted(names)
    assert os.readlink(store.files("hard")[0].with_name("link")) == names[1]


@pytest.mark.parametrize("form", ["gnu", "posix"])
def test_sparse_files_stay_sparse(store, form):
    store.caller.host(f"""echo start >holes; truncate -s 50G holes; echo end >>holes; truncate -s 100G holes
                          tar --sparse --format={form} -cf holes.tar holes""")
    store.hushbox("image", "import", "holes.tar", "app", status=0)
    [path] = store.files("holes")
    with path.open("rb") as file:
        assert (file.read(6), os.pread(file.fileno(), 4, 50 << 30)) == (b"start\n", b"end\n")
    assert path.stat().st_size == 100 << 30 and path.stat().st_blocks < 1000


def in_two_parts(compress):
    return lambda data: compress(data[:700]) + compress(data[700:])


@pytest.mark.parametrize("compress", [bytes, squeeze, zstandard.compress, lzma.compress, bz2.compress],
                         ids=["none", "gzip", "zstd", "xz", "bzip2"])
def test_compression_is_told_by_the_bytes(store, compress):
    store.load(compress(oci_archive(HELLO, compress=in_two_parts(compress))))
    assert [path.read_text() for path in store.files("hello")] == ["hello\n"]


def test_a_layer_may_lack_its_padding(store):
    store.load(oci_archive(HELLO[:512 + 6]))
    assert [path.read_text() for path in store.files("hello")] == ["hello\n"]


def test_a_link_within_the_root_may_be_written_through(store):
    store.load(tar(folder("usr/lib"), symlink("lib", "usr/lib"), entry("lib/new/file"), entry("/absolute")))
    assert store.files("usr/lib/new/file") and store.files("absolute")


LEAVES = "leaves the root"
UP = "../" * 12
HOSTILE = {
    "dots": (lambda out: [entry(f"{UP}{out}/new")], LEAVES),
    "dots inside": (lambda out: [folder("a"), entry("a/../../new")], LEAVES),
    "absolute link": (lambda out: [symlink("a", out), entry("a/new")], LEAVES),
    "relative link": (lambda out: [symlink("a", f"{UP}{out}"), entry("a/b/new")], LEAVES),
    "two links": (lambda out: [symlink("a/b", ".."), symlink("c", "a/b/.."), entry("c/new")], LEAVES),
    "swapped folder": (lambda out: [entry("a/x"), symlink("a", out), entry("a/victim")], LEAVES),
    "hard link": (lambda out: [hardlink("a", f"{UP}{out}/victim")], LEAVES),
    "hard link through a link": (lambda out: [symlink("a", out), hardlink("b", "a/victim")], LEAVES),
    "absolute hard link": (lambda out: [hardlink("a", f"{out}/victim")], "hard link to no file"),
    "whiteout through a link": (lambda out: [symlink("a", out), entry("a/.wh.victim")], LEAVES),
    "whiteout of the parent": (lambda out: [entry(".wh...")], LEAVES),
    "loop": (lambda out: [symlink("a", "a"), entry("a/new")], "symbolic links"),
    "file as a folder": (lambda out: [entry("a"), entry("a/new")], "Not a directory"),
    "depth": (lambda out: [entry("a/" * 256 + "new")], "more than 256 folders deep"),
    "size": (lambda out: [entry("a", size=65 << 30)], "larger than 64 GiB"),
    "escapes in a name": (lambda out: [entry("../\x1b[2Jx")], r"\x1b[2Jx"),
}


@pytest.mark.slow
def test_hostile_layers_are_refused(any_store):
    victim = any_store.caller.write("outside/victim", "untouched")
    for entries, words in HOSTILE.values():
        result = any_store.load(oci_archive(HELLO, tar(entry("first"), *entries(victim.parent))), status=None)
        any_store.assert_refused(result, words)
    assert (os.listdir(victim.parent), victim.read_text(), victim.stat().st_nlink) == (["victim"], "untouched", 1)
    any_store.load(oci_archive(HELLO, tar(symlink("a", victim), entry("b/" * 255 + "new"))))
