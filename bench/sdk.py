"""The round trip of an exec of /bin/true: by each SDK, in a program that already runs, and by the command."""

import contextlib
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Callable, Iterator

from bench.common import ENVIRONMENT, HUSHBOX, WORKSPACE, Figure, medians, output
from bench.start import PAUSE_SECONDS, ROUNDS, as_tester, timer

SOURCE = Path(__file__).parents[1]
FOLDER = WORKSPACE / "sdk"
NAME = "sdk"

# For each line of input, these make one exec and print its milliseconds.
PYTHON = f"""
import sys, time, hushbox
box = hushbox.Sandbox.open("{NAME}")
for _ in sys.stdin:
    start = time.perf_counter()
    box.exec(["/bin/true"]).check()
    print((time.perf_counter() - start) * 1000, flush=True)
"""
ASYNCIO = f"""
import asyncio, sys, time, hushbox.aio
async def main():
    box = await hushbox.aio.Sandbox.open("{NAME}")
    for _ in sys.stdin:
        start = time.perf_counter()
        (await box.exec(["/bin/true"])).check()
        print((time.perf_counter() - start) * 1000, flush=True)
asyncio.run(main())
"""
TYPESCRIPT = f"""
import {{ createInterface }} from 'node:readline';
import {{ Sandbox }} from 'hushbox';
const box = await Sandbox.open('{NAME}');
for await (const _ of createInterface(process.stdin)) {{
  const start = performance.now();
  (await box.exec(['/bin/true'])).check();
  console.log(performance.now() - start);
}}
"""
PROGRAMS = {
    "Python": [sys.executable, "-c", PYTHON],
    "Python, asyncio": [sys.executable, "-c", ASYNCIO],
    "TypeScript": ["node", "--input-type=module", "-e", TYPESCRIPT],
}


def asker(command: list[str], programs: contextlib.ExitStack) -> Callable[[], float]:
    program = programs.enter_context(subprocess.Popen(
        command, cwd=FOLDER, env=ENVIRONMENT | {"HUSHBOX_BIN": HUSHBOX}, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
        bufsize=0))

    def elapsed_ms() -> float:
        assert program.stdin and program.stdout
        time.sleep(PAUSE_SECONDS)
        program.stdin.write(b"\n")
        return float(program.stdout.readline())

    return elapsed_ms


def compare() -> dict[str, float]:
    with contextlib.ExitStack() as programs:
        contenders = {name: asker(command, programs) for name, command in PROGRAMS.items()}
        ms = medians(ROUNDS, contenders | {"command": timer([HUSHBOX, "exec", NAME, "/bin/true"])})
    return ms


def measure() -> Iterator[Figure]:
    shutil.copytree(SOURCE / "sdk/python/hushbox", FOLDER / "hushbox")
    shutil.copy(SOURCE / "sdk/typescript/package.json", FOLDER)
    subprocess.run([SOURCE / "node_modules/.bin/tsc", "-p", SOURCE / "sdk/typescript", "--outDir", FOLDER / "dist"],
                   check=True)
    output([HUSHBOX, "create", NAME, "--no-workspace"])
    try:
        ms = as_tester(compare)
    finally:
        output([HUSHBOX, "rm", "-f", NAME])
    for name in PROGRAMS:
        yield Figure(f"exec from {name}", ms[name], "ms", "hushbox exec", ms["command"])
