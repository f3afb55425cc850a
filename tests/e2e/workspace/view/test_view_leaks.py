"""The view's server has the values and writes the run's record, so the scan for leaks covers both."""

from boxes import Box
from lab import BROKERED
from scan import host_leaks

NAMES = ["added-to", "emptied", "removed", "replaced", "made-a-hook", "put-in-a-package", ".env"]
WORK = """echo more >>added-to; : >emptied; rm removed; echo new >draft; mv draft replaced; echo PORT=1 >>.env
    mkdir .vscode node_modules; mv made-a-hook .vscode/tasks.json; mv put-in-a-package node_modules; rm plain"""


def test_no_value_reaches_the_record_or_a_line(user):
    originals = sorted(str(user.write(name, f"KEY={user.key}\n")) for name in NAMES)
    user.write("plain", "saved for undo\n")
    box = Box(user, *BROKERED)
    results = [box.sh(f"set -e; {WORK}"), box.do("diff")]
    assert "+more" in results[1].stdout and any("/runs/" in path for path in host_leaks(user, "saved for undo"))
    assert sorted(host_leaks(user, user.key)) == originals

    results += [box.do(*words) for words in (["stop"], ["undo"], ["events"], ["discard"])]
    assert sorted(host_leaks(user, user.key)) == originals
    assert not any(user.key in result.stdout + result.stderr for result in results)
