"""Guests cannot read hushbox's own output, wherever it is."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from boxes import Box
from lab import API, BROKERED, next_line, wait_until

EARLIER = "# earlier-output\n"


@pytest.fixture(params=["system", "path", "volume", "read-only", "workspace"])
def place(request, anyone, cleanup):
    """A folder that the guest sees at its own path, with a file `plain` as the control; and the flags for that."""
    folder, flags = anyone.home / "logs", []
    if request.param == "system":
        subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", "/usr/src"], check=True)
        cleanup.callback(subprocess.run, ["umount", "-l", "/usr/src"], check=True)
        folder = Path(tempfile.mkdtemp(dir="/usr/src"))
        os.chown(folder, anyone.uid, anyone.uid)
    elif request.param == "path":
        anyone.env["PATH"] += f":{folder}"
    elif request.param == "workspace":
        folder = anyone.workspace
    else:
        flags = ["-v", f"{folder}:{folder}" + ":ro" * (request.param == "read-only")]
    anyone.write(folder / "plain", "control\n")
    folder.chmod(0o755)
    return folder, flags


def test_no_output_file_is_readable(anyone, place):
    folder, flags = place
    for name in "audit.jsonl", "audit.jsonl.1", "audit.jsonl-20270101.gz", "audit-2027-01-01.jsonl", "audit.2":
        anyone.write(folder / name, EARLIER)
    anyone.write(folder / "audit.jsonl.md", "control\n")
    anyone.write(folder / "audit-2fa.jsonl", "control\n")
    anyone.write(folder / "rules.yaml", "allow:\n  - earlier.example.test\n")
    outputs = ["--audit", folder / "audit.jsonl", "--learn", folder / "rules.yaml", "--status-file", folder / "status"]
    result = anyone.sh([*flags, *BROKERED, *outputs], f"curl -so /dev/null {API}/seen; cat {folder}/*", status=0)
    assert result.stdout == "control\n" * 3
    assert "/seen" in (folder / "audit.jsonl").read_text() and "exited" in (folder / "status").read_text()


def test_rotation_uncovers_nothing(anyone, place):
    folder, flags = place
    audit = anyone.write(folder / "audit.jsonl", EARLIER)
    box = Box(anyone, *flags, *BROKERED, "--audit", audit)
    audit.rename(folder / "audit.jsonl.1")
    assert box.out(f"cat {folder}/*") == "control\n"
    anyone.write(audit, EARLIER)
    anyone.write(folder / "audit.jsonl.2.gz", EARLIER)
    if flags or folder == anyone.workspace:
        wait_until(lambda: box.out(f"cat {folder}/*") == "control\n")
    assert box.out(f"curl -so /dev/null {API}/seen; cat {folder}/*") == "control\n"


def test_another_sandboxs_audit_file_is_hidden_unless_shown(anyone, place):
    folder, flags = place
    audit = anyone.write(folder / "audit.jsonl", EARLIER)
    assert anyone.sh(flags, f"cat {audit}").stdout == EARLIER
    anyone.sh([*flags, "--audit", audit], "true", status=0)
    assert anyone.sh(flags, f"cat {audit}").stdout == EARLIER * (folder == anyone.workspace)
    assert anyone.sh([*flags, "--show", audit], f"cat {audit}").stdout == EARLIER


def test_a_state_folder_that_is_made_during_a_run_is_hidden(anyone, place):
    folder, flags = place
    env = {"HUSHBOX_HOME": str(folder / "state")}
    process = anyone.start(flags, f"read go; echo $(find {folder} -type f -size +0)", env=env)
    anyone.write(folder / "state/record", "made later")
    process.stdin.write(b"\n")
    # A PATH folder that holds the state folder is not shared at all.
    assert next_line(process.stdout) == f"{folder}/plain" * (str(folder) not in anyone.env["PATH"]) + "\n"


def test_learned_rules_that_git_tracks_stay_readable(user):
    user.write("rules.yaml", "allow:\n  - api.example.test\n")
    user.host("git init -q; git add rules.yaml")
    outputs = ["--learn", "rules.yaml", "--audit", "audit.jsonl"]
    assert user.sh(outputs, "git add .; git status -s").stdout == "A  rules.yaml\n"
