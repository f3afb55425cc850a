"""What every language's binding must show, given its "owner" program.

That program reads a secret, a variable and "leak" or "tight" from three lines of stdin. It makes the sandboxes "held"
and, detached, "kept", both with the secret as KEY. It provokes errors, and prints those and every reply. It starts
$SCRIPT in "kept" with the variable as VARIABLE, passes on that command's first line, and waits. With "leak", it also
prints both values and writes them to a file.
"""

import hashlib
import secrets

from boxes import Box, folders, names
from lab import API, BEARER, HUSHBOX, descendants, is_running, next_line, wait_until
from scan import host_leaks, proc_files, stored_files

SCRIPT = f'curl -sf {BEARER} {API}/echo >reply; echo "ready $(printf %s "$VARIABLE" | sha256sum)"; exec sleep 86431'

# hushbox wipes its own arguments and environment, so a later look would miss what they held.
RECORDER = f'#!/bin/sh\n{{ echo "$@"; env; }} >>"$HOME/launches"\nexec {HUSHBOX} "$@"\n'


class Owner:
    def __init__(self, user, command, env, mode="tight"):
        self.secret, self.variable = "sk-" + secrets.token_hex(20), "v-" + secrets.token_hex(20)
        self.kept = Box(user, name="kept", create=False)
        env = env | {"SCRIPT": SCRIPT, "HUSHBOX_BIN": str(user.write("recorder", RECORDER, 0o755))}
        self.process = user.spawn(command, env=env)
        self.process.stdin.write(f"{self.secret}\n{self.variable}\n{mode}\n".encode())
        self.printed = ""
        while not (line := next_line(self.process.stdout)).startswith("ready "):
            assert line, self.process.stderr.read()
            self.printed += line
        assert hashlib.sha256(self.variable.encode()).hexdigest() in line

    def kill(self):
        self.process.kill()
        self.printed += b"".join(self.process.communicate()).decode()
        assert "Sanitizer" not in self.printed


def check_no_value_shows(user, world, command, env):
    owner = Owner(user, command, env)
    assert world.urls(holding=owner.secret) == ["/echo"]
    for value in owner.secret, owner.variable:
        assert host_leaks(user, value) == []
    assert proc_files("environ", owner.variable) and not proc_files("environ", owner.secret)
    owner.kill()
    replies = owner.printed + "".join(owner.kept.do(verb).stdout for verb in ("events", "logs", "inspect"))
    assert "not_found" in owner.printed and "invalid" in owner.printed and "KEY@api.example.test" in owner.printed
    owner.kept.do("stop", "--time", "0")
    for value in owner.secret, owner.variable:
        assert value not in replies and host_leaks(user, value) == []


def check_a_planted_leak_is_found(user, command, env):
    owner = Owner(user, command, env, "leak")
    user.spawn(["sh", "-c", "read line", owner.secret], env={"LEAK": owner.variable})
    wait_until(lambda: proc_files("cmdline", owner.secret) and proc_files("environ", owner.variable, True))
    user.host('./recorder --version "$LEAK"', env={"LEAK": owner.variable})
    assert str(user.home / "launches") in stored_files(user, owner.variable)
    for value in owner.secret, owner.variable:
        assert value in owner.printed and str(user.workspace / "leak") in host_leaks(user, value)


def check_only_the_detached_outlives(user, command, env):
    owner = Owner(user, command, env)
    assert sorted(names(user, "ls")) == ["held", "kept"] and proc_files("cmdline", "sleep\x0086431")
    keeper = Box(user, name="held", create=False).facts()["keeper_pid"]
    held = [keeper, *(pid for pid, _ in descendants(keeper))]
    owner.kill()
    wait_until(lambda: not any(map(is_running, held)) and not proc_files("cmdline", "sleep\x0086431"))
    assert len(folders(user)) == 1 and names(user, "ls") == ["kept"] and owner.kept.out("echo here") == "here\n"
