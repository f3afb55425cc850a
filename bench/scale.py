"""Time and peak memory at ten times a large everyday size, as ratios to that size."""

import io
import json
import os
import statistics
import tarfile
import time
from pathlib import Path
from typing import Callable, Iterator

from bench.common import HUSHBOX, TESTER, WORKSPACE, Figure, output

ROUNDS = 5
BUSYBOX = Path("/bin/busybox")
REQUESTS = 'curl -fsS -H "Authorization: Bearer $KEY" "https://api.example.test/zeros?65536#[1-200]" >/dev/null'
USE = f"--secret 'KEY@GET api.example.test' -- sh -c '{REQUESTS}'"


def with_rules(folder: Path, count: int) -> str:
    rules = [form.format(number) for number in range(count // 4) for form in (
        "host{}.example.test", "*.zone{}.example.test", "203.0.113.30:1{}", "https://api.example.test/v{}/*")]
    (folder / "spec.yaml").write_text(json.dumps({"allow": rules}))
    return f"hushbox run --config spec.yaml {USE}"


def with_secrets(folder: Path, count: int) -> str:
    (folder / "keys.env").write_text("".join(f"KEY{n}=sk-made-up-{os.urandom(16).hex()}\n" for n in range(count)))
    flags = " ".join(f"--secret KEY{n}@api.example.test" for n in range(count))
    return f"hushbox run --no-workspace --env-file keys.env {flags} {USE}"


def archive_of(files: dict[str, bytes]) -> bytes:
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(content), 0o755
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def with_layers(folder: Path, count: int) -> str:
    script = f"cd {folder}; umoci init --layout oci; umoci new --image oci:1"
    for layer in range(count):
        files = {f"layer{layer}/{n}": b"text" for n in range(50)} if layer else {"busybox": BUSYBOX.read_bytes()}
        (folder / f"{layer}.tar").write_bytes(archive_of(files))
        script += f"; umoci raw add-layer --image oci:1 {layer}.tar"
    output(["sh", "-ec", f"{script}; tar cf image.tar -C oci ."])
    return ("hushbox image import -q image.tar layers; "
            "hushbox run --no-workspace --image layers /busybox find / -xdev; hushbox image rm layers")


def with_files(folder: Path, count: int) -> str:
    (folder / "files.tar").write_bytes(archive_of({f"tree/{n % (count // 100)}/{n}": b"text\n" for n in range(count)}))
    output(["tar", "xf", str(folder / "files.tar"), "-C", str(folder)])
    return ("cd tree; hushbox run --name files --workspace .:cow -- sh -c 'date +%N | tee */*0'; hushbox diff files; "
            "hushbox apply files; hushbox rm files")


def run_once(folder: Path, script: str) -> tuple[float, float]:
    """Seconds, and the peak memory of the largest process in MiB."""
    start = time.perf_counter()
    output(["/usr/bin/time", "-f%M", f"-o{folder}/peak", "sh", "-ec",
            f"PATH={Path(HUSHBOX).parent}:$PATH; cd {folder}; {script}"])
    return time.perf_counter() - start, int((folder / "peak").read_text()) / 1024


def compare(what: str, count: int, prepare: Callable[[Path, int], str]) -> Iterator[Figure]:
    jobs = []
    for size in (count, 10 * count):
        (folder := WORKSPACE / f"{size}-{what}").mkdir()
        os.chown(folder, TESTER, TESTER)
        jobs.append((folder, prepare(folder, size)))
    samples = [[run_once(*job) for job in jobs] for _ in range(ROUNDS)]
    for index, (quantity, unit) in enumerate((("time", "s"), ("peak memory", "MiB"))):
        usual, large = (statistics.median(sample[job][index] for sample in samples) for job in (0, 1))
        yield Figure(f"{quantity} with {10 * count} {what}", large, unit, f"{count}", usual, at_most=10)
    output(["rm", "-rf", *(str(folder) for folder, _ in jobs)])


def measure() -> Iterator[Figure]:
    yield from compare("rules", 100, with_rules)
    yield from compare("secrets", 20, with_secrets)
    yield from compare("layers", 12, with_layers)
    yield from compare("files", 5000, with_files)
