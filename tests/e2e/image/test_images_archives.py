"""Importing and exporting archives."""

import io
import json
import os
import tarfile

import pytest
from images import (BUSYBOX, DEBIAN, HELLO, Blobs, config_of, digest, entry, hardlink, needs_debian,
                    oci_archive, squeeze, symlink, tar)

NAME = "org.opencontainers.image.ref.name"


def docker_archive(paths, layers, *entries, config_name=None):
    config = json.dumps(config_of(layers)).encode()
    config_name = config_name or f"{digest(config)[7:]}.json"
    manifest = [{"Config": config_name, "RepoTags": None, "Layers": paths}]
    return tar(*entries, entry(config_name, config, mode=0o600, uid=7),
               entry("manifest.json", json.dumps(manifest).encode()))


def test_a_root_file_system_comes_down_a_pipe(any_store):
    root = tar(*((info, archive.extractfile(info).read() if info.isfile() else b"")
                 for archive in [tarfile.open(fileobj=io.BytesIO(BUSYBOX))] for info in archive),
               entry("manifest.json", b"[]"))
    any_store.hushbox("image", "import", "-", "app", input=squeeze(root), status=0)
    assert any_store.sh("/bin/cat /manifest.json") == "[]"


def test_a_docker_archive_may_have_linked_layers(any_store):
    other = tar(entry("other", b"other\n"))
    any_store.load(docker_archive(
        ["a/layer.tar", "b/layer.tar", "c/layer.tar", "d/layer.tar"], [HELLO, BUSYBOX, HELLO, other],
        entry("a/layer.tar", HELLO), entry("b/layer.tar", BUSYBOX), symlink("c/layer.tar", "../a/layer.tar"),
        entry("other.tar", other), hardlink("d/layer.tar", "other.tar")))
    assert any_store.sh("cat /hello /other") == "hello\nother\n"
    assert len(any_store.folders()) == 3


@pytest.mark.parametrize("kind", ["oci-archive", "docker-archive"])
def test_what_skopeo_writes_is_read(store, kind):
    settings = {"Entrypoint": ["sh", "-c"], "Cmd": ["echo $A; pwd"], "Env": ["PATH=/bin", "A=b c"],
                "WorkingDir": "/bin"}
    store.caller.write("in.tar", oci_archive(BUSYBOX, config=settings))
    store.caller.host(f"mkdir in; tar -xf in.tar -C in; skopeo copy -q oci:in {kind}:out.tar")
    store.hushbox("image", "import", "out.tar", "app", status=0)
    assert store.run() == "b c\n/bin\n"


def test_of_several_images_the_named_one_is_taken(store):
    blobs = Blobs()
    archive = blobs.archive(*(blobs.image(tar(entry(tag))) | {"annotations": {NAME: tag}} for tag in ("one", "two")))
    store.assert_refused(store.load(archive, "app:three", None), "several images")
    store.load(archive, "app:two")
    assert [path.name for path in store.files("*")] == ["two"]


def test_an_image_for_another_machine_is_remarked_on(store):
    assert "mips" in store.load(oci_archive(HELLO, architecture="mips")).stderr


def flip(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1:]


def spoil(part):
    blobs = Blobs()
    top = blobs.image(HELLO, compress=bytes)
    manifest = json.loads(blobs[top["digest"]])
    name = {"manifest": top, "config": manifest["config"], "layer": manifest["layers"][0]}[part]["digest"]
    blobs[name] = flip(blobs[name], 513 if part == "layer" else 5)
    return blobs.archive(top)


def nest(depth):
    blobs = Blobs()
    top = blobs.image(HELLO)
    for _ in range(depth - 1):
        top = blobs.index(top)
    return blobs.archive(top)


DAMAGED = {
    "empty": (b"", "empty"),
    "text": (b"no tar\n" * 200, "no tar"),
    "cut in a file": (BUSYBOX[:100000], "damaged"),
    "cut between files": (HELLO[:1024], "cut short"),
    "cut gzip": (squeeze(HELLO)[:-4], "cut short"),
    "gzip's checksum": (flip(squeeze(HELLO), -6), "gzip is not valid"),
    "header": (flip(tar(entry("a"), entry("b")), 513), "damaged"),
    "manifest": (spoil("manifest"), "manifest is damaged: its digest"),
    "config": (spoil("config"), "config is damaged: its digest"),
    "layer": (spoil("layer"), "it is damaged: its digest"),
    "diff id": (oci_archive(HELLO, rootfs={"type": "layers", "diff_ids": [digest(b"other")]}),
                "its tar is damaged"),
    "no diff id": (oci_archive(HELLO, rootfs={"type": "layers", "diff_ids": []}), "diff_ids"),
    "size": (oci_archive(HELLO, edit=lambda manifest: manifest["layers"][0].update(size=5)), "its size"),
    "huge layer": (oci_archive(HELLO, edit=lambda manifest: manifest["layers"][0].update(size=1 << 40)), "64 GiB"),
    "huge config": (oci_archive(HELLO, edit=lambda manifest: manifest["config"].update(size=1 << 30)), "8 MiB"),
    "path as a digest": (oci_archive(HELLO, edit=lambda manifest: manifest["config"].update(digest="sha256:../x")),
                         "sha256 digest"),
    "no layers": (oci_archive(), "no layers"),
    "many layers": (oci_archive(*[b""] * 161), "more than 160 layers"),
    "deep index": (nest(5), "more than 4 deep"),
    "windows": (oci_archive(HELLO, os="windows"), "no image for linux"),
    "command": (oci_archive(HELLO, config={"Cmd": [1]}), "Cmd"),
    "docker's config": (docker_archive(["a"], [HELLO], entry("a", HELLO), config_name="0" * 64 + ".json"),
                        "its digest"),
    "docker's layer": (docker_archive(["a"], [HELLO], entry("a", flip(HELLO, 513))), "its tar is damaged"),
    "fifo as a layer": (docker_archive(["a"], [HELLO], entry("a", type=tarfile.FIFOTYPE)), "not a file"),
}


@pytest.mark.parametrize("case", DAMAGED)
def test_a_damaged_archive_is_refused(store, case):
    archive, words = DAMAGED[case]
    store.assert_refused(store.load(archive, status=None), words)


def test_archives_at_the_limits_are_taken(store):
    store.load(nest(4))
    store.load(oci_archive(*[b""] * 160))


def test_an_archive_cannot_name_the_hosts_files(store):
    outside = store.caller.write("outside.tar", HELLO)
    for archive in (docker_archive([str(outside)], [HELLO]), docker_archive([f"{'../' * 12}{outside}"], [HELLO]),
                    docker_archive(["a"], [HELLO], symlink("a", outside))):
        store.assert_refused(store.load(archive, status=None), "No such file")
    store.load(docker_archive(["a"], [HELLO], entry("a", HELLO)))


def make_snapshot(store, script, *options):
    store.hushbox("create", "box", *options, status=0)
    try:
        store.hushbox("exec", "box", "--", "sh", "-ec", script, status=0)
        store.hushbox("snapshot", "create", "box", "saved", status=0)
    finally:
        store.hushbox("rm", "-f", "box", status=0)


def in_fork(store, script, snapshot):
    store.hushbox("create", "fork", "--from", snapshot, status=0)
    try:
        return store.hushbox("exec", "fork", "--", "sh", "-ec", script, status=0).stdout
    finally:
        store.hushbox("rm", "-f", "fork", status=0)


def test_a_snapshot_survives_export_and_import(any_store):
    store, secret = any_store, any_store.caller.write("private/file", any_store.caller.key)
    store.load(oci_archive(BUSYBOX, tar(entry("t/gone"), entry("t/dir/old"), entry("t/owned", uid=7, mode=0o4700)),
                           config={"Env": ["PATH=/bin", "A=b"]}))
    make_snapshot(store, f"""cd /t; rm -r gone dir; mkdir dir; echo new >dir/caf\u00e9; ln dir/caf* hard; mkfifo fifo
        ln -s {secret} link; ln -s {secret.parent} folder; echo x >shut; chmod 0 shut; truncate -s 9M void
        echo end | dd of=holes bs=1M seek=8; truncate -s 20M holes""", "--image", "app")
    script = ("cd /t; find . | sort | while read f; do stat -c '%N %A %u %Y' $f; done; "
              "stat -c '%h %s' hard void holes; cat hard; dd if=holes bs=4 skip=2097152 count=1; echo $A")
    before = in_fork(store, script, "saved")
    assert "gone" not in before and "dir/old" not in before and before.endswith("new\nend\nb\n")

    archive = store.hushbox("snapshot", "export", "saved", "-", input=b"", status=0).stdout
    assert store.caller.key.encode() not in archive and len(archive) < len(BUSYBOX) + (1 << 20)
    store.hushbox("snapshot", "rm", "saved", status=0)
    store.hushbox("image", "rm", "app", status=0)
    store.assert_empty()
    store.hushbox("snapshot", "import", "-", "again", input=archive, status=0)
    assert in_fork(store, script, "again") == before

    store.caller.write("saved.tar", archive)
    store.caller.host("skopeo copy -q oci-archive:saved.tar oci:copied:saved; mkdir plain; tar -xf saved.tar -C plain; "
                      "umoci unpack --rootless --image plain:saved bundle")
    unpacked = store.caller.workspace / "bundle/rootfs/t"
    assert sorted(os.listdir(unpacked)) == "dir fifo folder hard holes link owned shut void".split()
    assert os.listdir(unpacked / "dir") == ["caf\u00e9"] and (unpacked / "holes").stat().st_size == 20 << 20


def test_a_snapshot_of_a_home_stays_one(store):
    make_snapshot(store, "echo kept >~/note")
    store.hushbox("snapshot", "export", "saved", "saved.tar", status=0)
    store.hushbox("snapshot", "import", "saved.tar", "again", status=0)
    assert in_fork(store, "cat ~/note; test -x /usr/bin/python3", "again") == "kept\n"


def test_a_file_that_looks_like_a_whiteout_is_not_exported(store):
    make_snapshot(store, "touch ~/.wh.note")
    result = store.hushbox("snapshot", "export", "saved", "-", status=125)
    assert ".wh.note would be read as a deletion" in result.stderr and result.stdout == ""


def test_a_damaged_or_hostile_snapshot_is_refused(store):
    for archive, words in DAMAGED["layer"], (oci_archive(tar(symlink("a", "/"), entry("a/b"))), "leaves the root"):
        store.assert_refused(store.hushbox("snapshot", "import", store.caller.write("bad", archive), "saved"), words)
    store.hushbox("snapshot", "import", "-", "saved", input=oci_archive(HELLO), status=0)


@pytest.mark.slow
@needs_debian
def test_a_debian_root_comes_out_as_tar_has_it(store):
    store.hushbox("image", "import", DEBIAN, "app", status=0)
    with tarfile.open(DEBIAN) as archive:
        expected = {f"{info.name[1:]} {info.mode:o} {info.uid} {info.gid} {int(info.mtime)}" for info in archive
                    if info.name.startswith(("./usr", "./var"))}
    assert expected - set(store.sh(r"find /usr /var -printf '%p %m %U %G %Ts\n'").splitlines()) == set()
