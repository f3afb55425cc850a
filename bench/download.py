"""One large HTTPS download under a plain --allow, which the gateway decrypts, reads and encrypts again."""

from functools import partial
from typing import Iterator

from bench.common import IN_WORLD, LAB, SERVER_ADDRESS, SERVER_NAME, Figure, medians, output, sandboxed, serving
from bench.requests import GIB, URL, nginx

ROUNDS = 7
ORIGIN = f"server {{ listen {SERVER_ADDRESS}:443 ssl http2; root {LAB}/files; }}"


def gigabits(prefix: list[str], version: str) -> float:
    size, seconds = output([*prefix, "curl", "-fsS", version, "-o", "/dev/null", "-w", "%{size_download} %{time_total}",
                            f"{URL}/large"]).split()
    if int(size) != GIB:
        raise RuntimeError(f"{size} bytes came")
    return GIB * 8 / float(seconds) / 1e9


def measure() -> Iterator[Figure]:
    (LAB / "files").mkdir(exist_ok=True)
    output(["sh", "-c", f"head -c {GIB} /dev/urandom >{LAB}/files/large"], 0)
    with serving([*IN_WORLD, *nginx("downloads", ORIGIN)], SERVER_ADDRESS, 443):
        for name, version in (("HTTP/1.1", "--http1.1"), ("HTTP/2", "--http2")):
            rate = medians(ROUNDS, {"direct": partial(gigabits, [], version),
                                    "hushbox": partial(gigabits, sandboxed(["--allow", SERVER_NAME]), version)})
            yield Figure(f"1 GiB download, read, {name}", rate["hushbox"], "Gbit/s", "direct", rate["direct"],
                         at_least=0.7)
    (LAB / "files/large").unlink()
