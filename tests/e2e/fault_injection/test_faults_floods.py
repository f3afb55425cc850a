"""A guest floods its output or its channel. test_faults_network.py has connections and DNS."""

import marshal
import random
import re
from pathlib import Path
from subprocess import DEVNULL

import pytest
from backends import Machine, all_gone
from boxes import Box, folders
from lab import (API, BEARER, BROKERED, HUSHBOX, IS_SANITIZED, PATIENCE, descendants, helper_of, is_running,
                 next_line, wait_until)
from test_vm import VM, frame, opening

FLOOD = "yes out & yes error >&2 & wait"
MIB = 1 << 20

pytestmark = pytest.mark.sanitized


def stayed_below(pid, most_bytes):
    peak_kib = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])
    return IS_SANITIZED or peak_kib << 10 < most_bytes


def bytes_written(pid):
    return int(re.search(r"wchar: (\d+)", Path(f"/proc/{pid}/io").read_text())[1])


def test_output_waits_for_its_reader_and_ends_with_it(user):
    process = user.start(BROKERED, "exec yes")
    [writer] = wait_until(lambda: [pid for pid, name in descendants(process.pid) if name == "yes"])
    processes, taken = descendants(process.pid), 0
    while taken < 64 * MIB:
        taken += len(process.stdout.read(MIB))
    wait_until(lambda: Path(f"/proc/{writer}/stat").read_text().split()[2] == "S")
    assert taken <= bytes_written(writer) < taken + 4 * MIB
    assert all(stayed_below(pid, 8 * MIB) for pid in (process.pid, helper_of(process, "keeper")))
    process.stdout.close()
    assert process.wait(PATIENCE) == 141 and all_gone(processes)


def test_a_flooded_log_stays_small_and_the_sandbox_answers(user, world):
    box = Box.detached(user, BROKERED, FLOOD)
    keeper, [folder] = box.facts()["keeper_pid"], folders(user)
    wait_until(lambda: len(list(folder.glob("log*"))) == 2)
    assert box.out(f"curl -sS {BEARER} {API}/") == "ok\n" and world.urls(user.key) == ["/"]
    assert stayed_below(keeper, 8 * MIB)
    box.do("stop")
    assert sum(path.stat().st_size for path in folder.glob("log*")) < 17 * MIB
    assert [event["event"] for event in box.events()][0] == "start" and box.facts()["exit_code"] == 143


# Each write is of whole frames, so that the agent's own do not tear them.
SPEAKER = """
import ctypes, marshal, os
port = ctypes.CDLL(None).syscall(438, os.pidfd_open(1), 3, 0)
os.set_blocking(port, True)
once, endless = marshal.load(open("frames", "rb"))
for frames in once:
    os.write(port, frames)
print("said", flush=True)
while True:
    os.write(port, endless)"""


@pytest.mark.slow
def test_a_flood_on_the_channel_reaches_nothing_and_holds_up_no_stop(root, world, request):
    """Each frame is well formed: a connection that comes and goes, news of no interest, or data for no stream."""
    chance = random.Random(request.config.getoption("fault_seed"))
    idle = [frame(39, 0), frame(35, 4), frame(3, 4000, bytes(4)), frame(1, 4000, chance.randbytes(200))]
    once = [b"".join(chance.choice([opening(number) + frame(2, number) + frame(4, number + 1), *idle])
                     for number in range(first, first + 32, 2)) for first in range(1 << 31, (1 << 31) + 32000, 32)]
    Machine(root)
    root.write("frames", marshal.dumps((once, b"".join(idle * 12))))
    box = Box(root, *VM, *BROKERED)
    keeper = box.facts()["keeper_pid"]
    processes = descendants(keeper)
    process = root.spawn([HUSHBOX, "exec", box.name, "--", "/usr/bin/python3", "-ISc", SPEAKER], stderr=DEVNULL)
    assert next_line(process.stdout) == "said\n" and stayed_below(keeper, 16 * MIB)
    box.do("stop")
    assert process.wait(PATIENCE) == 143 and all_gone(processes)
    # The keeper answers `stop`, so it can only go afterwards.
    wait_until(lambda: not is_running(keeper))
    assert any("blocked" in event["message"] for event in box.events()) and world.seen("connect", "dns", "udp") == []
