"""Making images, good and bad, and looking at what the store made of them."""

import gzip
import hashlib
import io
import json
import platform
import tarfile
from pathlib import Path

import pytest
from lab import LAB

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
INDEX, MANIFEST, CONFIG = (f"application/vnd.oci.image.{kind}.v1+json" for kind in ("index", "manifest", "config"))
LAYER = "application/vnd.oci.image.layer.v1.tar+gzip"
DEBIAN = LAB / "debian.tar"
needs_debian = pytest.mark.skipif(not DEBIAN.exists(), reason="tests/lab/debian-root has not made a Debian root")
DEBIAN_TOOLS = LAB / "debian-tools.tar"
needs_debian_tools = pytest.mark.skipif(not DEBIAN_TOOLS.exists(), reason="`tests/lab/debian-root tools` has not run")


def entry(name, data=b"", **fields):
    info = tarfile.TarInfo(name)
    for field, value in ({"size": len(data), "mode": 0o755, "mtime": 1000000000} | fields).items():
        setattr(info, field, value)
    return info, data


def folder(name, **fields):
    return entry(name, type=tarfile.DIRTYPE, **fields)


def symlink(name, target, **fields):
    return entry(name, type=tarfile.SYMTYPE, linkname=str(target), **fields)


def hardlink(name, target):
    return entry(name, type=tarfile.LNKTYPE, linkname=str(target))


def tar(*entries):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w") as archive:
        for info, data in entries:
            archive.addfile(info, io.BytesIO(data) if data else None)
    return out.getvalue()


TOOLS = "sh cat find stat sort readlink rm mkdir ln mkfifo truncate dd chown chmod touch du".split()
BUSYBOX = tar(folder("bin"), entry("bin/busybox", Path("/bin/busybox").read_bytes()),
              *(symlink(f"bin/{tool}", "busybox") for tool in TOOLS))
HELLO = tar(entry("hello", b"hello\n"))


def digest(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


def squeeze(data):
    return gzip.compress(data, 1, mtime=0)


def config_of(layers, **changes):
    return {"architecture": ARCHITECTURE, "os": "linux", "config": {"Env": ["PATH=/bin"]},
            "rootfs": {"type": "layers", "diff_ids": [digest(layer) for layer in layers]}} | changes


class Blobs(dict):
    """By digest. Each method returns the descriptor of what it added."""

    def add(self, content, media_type, **more):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self[digest(data)] = data
        return {"mediaType": media_type, "digest": digest(data), "size": len(data), **more}

    def image(self, *layers, compress=squeeze, edit=lambda manifest: None, **config):
        manifest = {"schemaVersion": 2, "mediaType": MANIFEST, "config": self.add(config_of(layers, **config), CONFIG),
                    "layers": [self.add(compress(layer), LAYER) for layer in layers]}
        edit(manifest)
        return self.add(manifest, MANIFEST)

    def index(self, *descriptors):
        return self.add({"schemaVersion": 2, "mediaType": INDEX, "manifests": descriptors}, INDEX)

    def archive(self, *descriptors):
        return tar(*(entry(f"blobs/{name.replace(':', '/')}", data) for name, data in self.items()),
                   entry("index.json", json.dumps({"schemaVersion": 2, "manifests": descriptors}).encode()),
                   entry("oci-layout", b'{"imageLayoutVersion": "1.0.0"}'))


def oci_archive(*layers, **options):
    blobs = Blobs()
    return blobs.archive(blobs.image(*layers, **options))


def rewrite(cleanup, name, text):
    """Changes one of the lab's files in /etc for this test. It is never empty, as a gateway may be reading it."""
    cleanup.callback((LAB / name).write_text, (LAB / name).read_text())
    with open(LAB / name, "r+") as file:
        file.write(text)
        file.truncate()


class Store:
    """A caller's images."""

    def __init__(self, caller, has_many_ids=True):
        self.caller, self.has_many_ids = caller, has_many_ids
        self.hushbox = caller.hushbox
        self.path = caller.home / "store"
        caller.env["HUSHBOX_HOME"] = str(self.path)

    def load(self, archive, name="app", status=0):
        return self.hushbox("image", "import", self.caller.write("archive", archive), name, status=status)

    def pull(self, *arguments, status=0, **options):
        return self.hushbox("pull", *arguments, status=status, **options)

    def run(self, image="app"):
        return self.hushbox("run", "--image", image, status=0).stdout

    def sh(self, script, image="app"):
        return self.caller.sh(["--image", image], script, status=0).stdout

    def folders(self):
        return list(self.path.glob("trees/*"))

    def files(self, pattern):
        return list(self.path.glob(f"trees/*/fs/{pattern}"))

    def assert_empty(self):
        assert [json.loads(self.hushbox(kind, "ls", "--json", status=0).stdout) for kind in ("image", "snapshot")] == [
            [], []]
        assert self.folders() == []

    def assert_refused(self, result, words):
        assert result.returncode == 125 and words in result.stderr, result.stderr
        assert self.folders() == []
        self.assert_empty()
