"""Running in an image, exec and forks. Runc needs root, so its contenders are root's, and so are ours beside them."""

import json
import os
import subprocess
from typing import Iterator

from bench.common import HUSHBOX, LAB, Figure, medians, output, sandboxed, spawn
from bench.start import as_tester, timer

ROUNDS = 60
BUNDLE = LAB / "bundle"
RUNC = ["/usr/sbin/runc", "--root", str(LAB / "runc")]
IMAGE = ["--image", "debian"]
ROOTS_STORE = {"HUSHBOX_HOME": str(LAB / "roots-store")}


def write_bundle(command: list[str]) -> None:
    config = json.loads((BUNDLE / "config.json").read_text())
    config["process"] |= {"terminal": False, "args": command}
    (BUNDLE / "config.json").write_text(json.dumps(config))


def as_root(*arguments: str) -> None:
    subprocess.run([HUSHBOX, *arguments], env=ROOTS_STORE, check=True, stdout=subprocess.DEVNULL)


def measure_beside_runc() -> Iterator[Figure]:
    (BUNDLE / "rootfs").mkdir(parents=True)
    subprocess.run(["tar", "xf", LAB / "debian.tar", "-C", BUNDLE / "rootfs", "--exclude=./dev/*"], check=True)
    subprocess.run([*RUNC, "spec", "--bundle", BUNDLE], check=True)
    write_bundle(["/bin/sleep", "600"])
    spawn([*RUNC, "run", "--detach", "--bundle", str(BUNDLE), "long"], uid=0).wait()
    write_bundle(["/bin/true"])
    as_root("image", "import", "-q", str(LAB / "debian.tar"), "debian")
    as_root("create", "long", *IMAGE)
    try:
        ms = medians(ROUNDS, {
            "runc run": timer([*RUNC, "run", "--bundle", str(BUNDLE), f"short-{os.getpid()}"]),
            "run": timer(sandboxed(IMAGE, "/bin/true"), ROOTS_STORE),
            "runc exec": timer([*RUNC, "exec", "long", "/bin/true"]),
            "exec": timer([HUSHBOX, "exec", "long", "/bin/true"], ROOTS_STORE),
        })
    finally:
        subprocess.run([*RUNC, "delete", "--force", "long"], check=True)
        as_root("rm", "-f", "long")
    yield Figure("run --image", ms["run"], "ms", "runc run", ms["runc run"], at_most=0.25)
    yield Figure("exec", ms["exec"], "ms", "runc exec", ms["runc exec"], at_most=0.25)


def measure_forks() -> Iterator[Figure]:
    output([HUSHBOX, "image", "import", "-q", str(LAB / "debian.tar"), "debian"])
    output([HUSHBOX, "create", "first", *IMAGE])
    output([HUSHBOX, "snapshot", "create", "first", "small"])
    output([HUSHBOX, "exec", "first", "sh", "-c", "mkdir /big; cd /big; head -c 1G /dev/urandom | split -b 50K -a 4"])
    output([HUSHBOX, "snapshot", "create", "first", "large"])
    output([HUSHBOX, "rm", "-f", "first"])
    os.sync()
    ms = as_tester(lambda: medians(ROUNDS, {
        "image": timer(sandboxed(IMAGE, "/bin/true")),
        "small": timer(sandboxed(["--from", "small"], "/bin/true")),
        "large": timer(sandboxed(["--from", "large"], "/bin/true")),
    }))
    yield Figure("run --image, as an ordinary user", ms["image"], "ms")
    yield Figure("a fork of 1 GiB in 21,000 files", ms["large"], "ms", "a fork of nothing", ms["small"], at_most=1.2)


def measure() -> Iterator[Figure]:
    if os.environ["LAB_HAS_ROOT"] == "1":
        yield from measure_beside_runc()
    yield from measure_forks()
