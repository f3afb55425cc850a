"""Each command meets each kind of fault at seeded moments. trials.py says what must hold afterwards."""

import subprocess
import tempfile
from pathlib import Path

import pytest
from faults import ROOMY, AtCall, Fault, FewDescriptors, FullDisk, NoMemory
from images import Store
from lab import HAS_ROOT, HUSHBOX, IS_SANITIZED, LAB, TESTER, Caller
from trials import TRIALS

pytestmark = [pytest.mark.slow, pytest.mark.skipif(IS_SANITIZED, reason="LeakSanitizer does not run under ptrace")]
each_trial = pytest.mark.parametrize("kind", TRIALS, ids=lambda kind: kind.__name__)

# Below this, the loader cannot open a library.
MIN_DESCRIPTORS = 4
ENOUGH_DESCRIPTORS = 64


@pytest.fixture
def rounds(request):
    return request.config.getoption("fault_rounds")


@pytest.fixture
def begin(cleanup, world):
    """Sets a trial up, for a caller whose whole home is a tmpfs."""
    trials = []

    def begin(kind, program=HUSHBOX):
        if kind.uid == 0 and not HAS_ROOT:
            pytest.skip("only root can call hushbox as root")
        home = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir=LAB)))
        subprocess.run(["mount", "-t", "tmpfs", "-o", f"{ROOMY},mode=700", "home", home], check=True)
        cleanup.callback(subprocess.run, ["umount", "-l", home], check=True)
        trials.append(kind(Store(Caller(TESTER if kind.uid is None else kind.uid, home, cleanup)), world, program))
        return trials[-1]

    yield begin
    for trial in trials:
        trial.check_the_rest_is_whole()


def strike(trial, census, fault_at, chance, rounds):
    """Counts each program's moments in a run without a fault, and then picks among them."""
    whole = trial.meet(census)
    assert whole.status == 0
    for program, count in whole.calls.items():
        for moment in chance.sample(range(1, count + 1), min(rounds, count)):
            # The count differs a little from run to run.
            while moment and not trial.meet(fault_at(program, moment)).struck:
                moment = moment * 2 // 3
            # These two may be ended before they have done anything.
            assert moment or program in ("hushbox-agent", "hushbox-gateway"), f"{program} was never struck"


@each_trial
def test_a_kill_of_any_process(begin, kind, chance, rounds):
    strike(begin(kind), AtCall("kill"), lambda program, moment: AtCall("kill", program, moment), chance, rounds)


@each_trial
def test_one_call_that_gets_no_descriptor(begin, kind, chance, rounds):
    strike(begin(kind), AtCall("starve"), lambda program, moment: AtCall("starve", program, moment), chance, rounds)


@each_trial
def test_a_failed_allocation(begin, kind, chance, rounds):
    strike(begin(kind, NoMemory.install()), NoMemory(),
           lambda program, moment: NoMemory(program, moment, lasts=chance.random() < 0.25), chance, rounds)


@each_trial
def test_a_low_limit_of_descriptors(begin, kind, chance, rounds):
    trial = begin(kind)
    assert trial.meet(FewDescriptors(ENOUGH_DESCRIPTORS)).status == 0
    assert trial.meet(FewDescriptors(MIN_DESCRIPTORS)).status == 125
    limits = range(MIN_DESCRIPTORS + 1, ENOUGH_DESCRIPTORS // 2)
    for limit in chance.sample(limits, min(rounds, len(limits))):
        trial.meet(FewDescriptors(limit))


@each_trial
def test_a_full_disk(begin, kind, chance, rounds):
    trial = begin(kind)
    assert trial.meet(Fault()).status == 0
    assert (trial.meet(FullDisk(trial.caller.home, "pages", 0)).status != 0) == kind.needs_room
    rooms = [(unit, room) for unit in ("pages", "inodes") for room in range(20)]
    for unit, room in chance.sample(rooms, min(rounds, len(rooms))):
        trial.meet(FullDisk(trial.caller.home, unit, room))
