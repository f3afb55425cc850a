"""The file view, with saving for `undo` on, beside the same jail with the bare folder.

`view` takes every measure, and `view:git view:rg` only those.
"""

import base64
import hashlib
import io
import json
import random
import shutil
import statistics
import subprocess
import tarfile
import time
from functools import cache, partial
from pathlib import Path
from typing import Callable, Iterator, Optional

from bench import processes
from bench.common import BROKERED, TESTER, WORKSPACE, Figure, medians, output, sandboxed, spawn
from bench.start import as_tester, timer

SOURCE = Path(__file__).parents[1]
ROUNDS = 5
# The suffix of --workspace, and more flags.
WAYS = {"bare": (":direct", list[str]()), "view": ("", list[str]()), "secret": ("", BROKERED)}
IDLE_SANDBOXES = 20


def make_folder(name: str, script: str = "") -> Path:
    output(["sh", "-ec", f"mkdir view-{name}; cd view-{name}; {script}"])
    return WORKSPACE / f"view-{name}"


def in_folder(folder: Path, way: str, script: str) -> list[str]:
    suffix, flags = WAYS[way]
    return sandboxed(["--workspace", f"{folder}{suffix}", "-v", f"{inputs()}:/inputs:direct", *flags],
                     "bash", "-ec", f"cd {folder}; {script}")


@cache
def inputs() -> Path:
    return make_folder("inputs")


def figures(name: str, seconds: dict[str, float], at_most: Optional[float]) -> Iterator[Figure]:
    for way, label in ("view", name), ("secret", f"{name}, with a secret"):
        yield Figure(label, seconds[way] * 1000, "ms", "the bare folder", seconds["bare"] * 1000, at_most=at_most)


def compare(name: str, folder: Path, script: str, made: str, at_most: Optional[float],
            rounds: int = ROUNDS) -> Iterator[Figure]:
    """Times whole runs, so that closing the record counts. What a run has `made` is removed before the next."""
    def elapsed(way: str) -> float:
        output(["sync", "-f", "."])
        start = time.perf_counter()
        output(in_folder(folder, way, script))
        seconds = time.perf_counter() - start
        output(["sh", "-ec", f"cd {folder}; rm -r {made}"])
        return seconds

    yield from figures(name, medians(rounds, {way: partial(elapsed, way) for way in WAYS}), at_most)


def compare_cold_and_warm(name: str, folder: Path, command: str) -> Iterator[Figure]:
    """Cold is the first time in a sandbox, and warm the median of the next five. The host's caches are warm."""
    timed = f'start=$EPOCHREALTIME; result=$({command}); echo "$start $EPOCHREALTIME $(cksum <<<$result)"'
    warm: dict[str, list[float]] = {way: [] for way in WAYS}
    results = set[str]()

    def cold(way: str) -> float:
        lines = [line.split() for line in output(in_folder(folder, way, f"for _ in {{0..5}}; do {timed}; done"))
                 .splitlines()]
        seconds = [float(end) - float(start) for start, end, *_ in lines]
        results.update(line[2] for line in lines)
        warm[way] += seconds[1:]
        return seconds[0]

    yield from figures(f"{name}, cold", medians(ROUNDS, {way: partial(cold, way) for way in WAYS}), 4)
    yield from figures(f"{name}, warm", {way: statistics.median(warm[way]) for way in WAYS}, 1.5)
    if len(results) != 1:
        raise RuntimeError(f"{command} gave different results")


@cache
def sources_archive() -> Path:
    """10,000 files of made-up source, of 4 KiB on average, in 1,000 folders."""
    chance = random.Random(1)
    text = " ".join(chance.randbytes(chance.randrange(1, 6)).hex() + "\n" * (n % 8 == 0) for n in range(20000)).encode()
    with tarfile.open(path := inputs() / "sources.tar", "w") as archive:
        for number in range(10000):
            member = tarfile.TarInfo(f"tree/part{number // 200}/module{number // 10}/file{number}.c")
            member.size, member.mode = min(int(chance.expovariate(1 / 4096)), len(text) // 2), 0o644
            member.mtime = 1700000000
            archive.addfile(member, io.BytesIO(text[chance.randrange(len(text) // 2):]))
    return path


@cache
def repository() -> Path:
    return make_folder("repository", f"""tar xf {sources_archive()}; git init -q; git add .
        git -c user.name=bench -c user.email=bench@example.test -c gc.auto=0 commit -qm first
        echo needle | tee -a tree/part7/module140/file1400.c >untracked""")


def measure_npm() -> Iterator[Figure]:
    """This project's own lock file, with its packages packed again from node_modules, as the lab has no registry."""
    def leave_out_nested(member: tarfile.TarInfo) -> Optional[tarfile.TarInfo]:
        return None if member.name == "package/node_modules" else member

    folder, lock = make_folder("npm"), json.loads((SOURCE / "package-lock.json").read_text())
    for number, (path, package) in enumerate(lock["packages"].items()):
        if path and (SOURCE / path).exists():
            with tarfile.open(packed := inputs() / f"{number}.tgz", "w:gz", compresslevel=1,
                              dereference=True) as archive:
                archive.add(SOURCE / path, "package", filter=leave_out_nested)
            package["resolved"] = f"file:/inputs/{packed.name}"
            package["integrity"] = "sha512-" + base64.b64encode(hashlib.sha512(packed.read_bytes()).digest()).decode()
    (folder / "package-lock.json").write_text(json.dumps(lock))
    shutil.copy(SOURCE / "package.json", folder)
    yield from compare("npm ci", folder, "npm ci --offline --no-audit --no-fund --no-update-notifier --loglevel=error; "
                       "test -s node_modules/typescript/lib/tsc.js", "node_modules", 1.15, 3)


def measure_build() -> Iterator[Figure]:
    folder = make_folder("build")
    for name in "src", "include":
        shutil.copytree(SOURCE / name, folder / name)
    (folder / "Makefile").write_text("""
CFLAGS = -O1 -MMD -D_GNU_SOURCE -Iinclude -Isrc -DHUSHBOX_VERSION='"0"' -DHUSHBOX_HELPER_DIR='"/"'
out/all.a: $(patsubst src/%.c,out/%.o,$(wildcard src/policy/*.c src/spec/*.c src/store/*.c src/lib/*.c))
\tar rcs $@ $^
out/%.o: src/%.c
\tmkdir -p $(@D) && $(CC) $(CFLAGS) -c -o $@ $<
""")
    subprocess.run(["chown", "-R", f"{TESTER}:{TESTER}", folder], check=True)
    yield from compare("a C build", folder, 'make -s -j"$(nproc)"', "out", 1.15, 3)


def measure_git() -> Iterator[Figure]:
    yield from compare_cold_and_warm("git status", repository(), "git status --short")


def measure_rg() -> Iterator[Figure]:
    yield from compare_cold_and_warm("rg", repository(), "rg -l needle . | sort")


def measure_unpack() -> Iterator[Figure]:
    yield from compare("unpacking 10,000 files", make_folder("unpack"), f"tar xf /inputs/{sources_archive().name}",
                       "tree", 3)


def measure_write() -> Iterator[Figure]:
    yield from compare("writing 512 MiB", make_folder("write"), "dd if=/dev/zero of=big bs=1M count=512 status=none",
                       "big", None)


def in_memory(name: str, folders: int, files: int) -> Path:
    """On a tmpfs, where so many files are soon made and soon gone."""
    folder = make_folder(name)
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"uid={TESTER},gid={TESTER},mode=755,nr_inodes=0", "bench", folder],
                   check=True)
    output(["python3", "-c", f"""import os
for folder in range({folders}):
    os.makedirs(path := f"{folder}/{{folder // 100}}/{{folder}}")
    for file in range({files}):
        os.mknod(f"{{path}}/file{{file}}.c")"""])
    return folder


def measure_start() -> Iterator[Figure]:
    empty, full = in_memory("empty", 0, 0), in_memory("million", 20000, 50)
    ms = as_tester(lambda: medians(60, {
        name: timer(sandboxed(["--workspace", workspace], "/bin/true"))
        for name, workspace in (("bare", f"{empty}:direct"), ("empty", str(empty)), ("full", str(full)))}))
    subprocess.run(["umount", empty, full], check=True)
    yield Figure("a start in an empty folder", ms["empty"], "ms", "the bare folder", ms["bare"])
    yield Figure("a start in a million files", ms["full"], "ms", "an empty folder", ms["empty"], at_most=1.2)


def memory_of(count: int, folder: Path, way: str, script: str) -> float:
    """The proportional memory of each of so many sandboxes, once they have run a script."""
    members = []
    for _ in range(count):
        members.append(process := spawn(in_folder(folder, way, f"{script}; echo; exec cat"), stdin=subprocess.PIPE,
                                        stdout=subprocess.PIPE))
        if not process.stdout or process.stdout.readline() != "\n":
            raise RuntimeError(f"{script} failed")
    time.sleep(1)
    total = processes.proportional_mib(processes.with_descendants([process.pid for process in members]))
    for process in members:
        process.communicate()
    return total / count


def measure_memory() -> Iterator[Figure]:
    folder = in_memory("walked", 5000, 20)
    walk = "test $(find . -type f -size -2 | wc -l) = 100000; ! rg -q needle ."
    for label, count, script, at_most in (("an idle sandbox's memory", IDLE_SANDBOXES, "ls >/dev/null", 5),
                                          ("memory after walking 100,000 files", 1, walk, 64)):
        yield Figure(f"{label}, bare", memory_of(count, folder, "bare", script), "MiB")
        yield Figure(label, memory_of(count, folder, "view", script), "MiB", at_most=at_most)
        yield Figure(f"{label}, with a secret", memory_of(count, folder, "secret", script), "MiB", at_most=at_most)
    subprocess.run(["umount", folder], check=True)


MEASURES: dict[str, Callable[[], Iterator[Figure]]] = {
    "npm": measure_npm,
    "build": measure_build,
    "git": measure_git,
    "rg": measure_rg,
    "unpack": measure_unpack,
    "write": measure_write,
    "start": measure_start,
    "memory": measure_memory,
}


def measure() -> Iterator[Figure]:
    for one in MEASURES.values():
        yield from one()
