"""From a Debian image in a registry on loopback to its files on disk, as an ordinary user."""

import json
import shutil
import subprocess
import sys
import time
from typing import Callable, Iterator

from bench.common import HUSHBOX, LAB, WORKSPACE, Figure, medians, output, serving

ROUNDS = 5
PORT = 5000
IMAGE = f"127.0.0.1:{PORT}/debian:1"
DEBIAN = LAB / "debian.tar"
SCRATCH = WORKSPACE / "pull"


def timer(script: str) -> Callable[[], float]:
    def elapsed_s() -> float:
        output(["mkdir", str(SCRATCH)])
        subprocess.run(["sync", "-f", SCRATCH], check=True)
        start = time.perf_counter()
        output(["sh", "-ec", f"cd {SCRATCH}; {script}"])
        elapsed = time.perf_counter() - start
        shutil.rmtree(SCRATCH)
        return elapsed

    return elapsed_s


def measure() -> Iterator[Figure]:
    if not DEBIAN.exists():
        print("bench: pull is skipped, since tests/lab/debian-root has made no Debian root", file=sys.stderr)
        return
    settings = LAB / "registry.yml"
    settings.write_text(json.dumps({
        "version": "0.1", "log": {"level": "error", "accesslog": {"disabled": True}},
        "storage": {"filesystem": {"rootdirectory": str(LAB / "registry")}},
        "http": {"addr": f"127.0.0.1:{PORT}"}}))
    with serving(["sh", "-c", f"exec docker-registry serve {settings} 2>/dev/null"], "127.0.0.1", PORT):
        timer(f"umoci init --layout oci; umoci new --image oci:1; umoci raw add-layer --image oci:1 {DEBIAN}; "
              f"skopeo copy -q --dest-tls-verify=false oci:oci:1 docker://{IMAGE}")()
        seconds = medians(ROUNDS, {
            "hushbox": timer(f"HUSHBOX_HOME={SCRATCH}/store {HUSHBOX} pull -q {IMAGE}"),
            "peers": timer(f"skopeo copy -q --src-tls-verify=false docker://{IMAGE} oci:oci:1; "
                           "umoci --log error unpack --rootless --image oci:1 bundle"),
        })
    yield Figure("pull and unpack a Debian image", seconds["hushbox"], "s", "skopeo and umoci", seconds["peers"],
                 at_most=1.0)
