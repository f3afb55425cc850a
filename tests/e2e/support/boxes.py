"""Named sandboxes, as a caller handles them."""

import json
import secrets

from lab import HUSHBOX, next_line


class Box:
    def __init__(self, caller, *flags, name=None, create=True, **options):
        self.caller, self.name = caller, name or f"box{secrets.token_hex(4)}"
        caller.cleanup.callback(caller.hushbox, "rm", "-f", self.name)
        if create:
            self.stderr = caller.hushbox("create", self.name, *flags, status=0, **options).stderr

    @classmethod
    def detached(cls, caller, flags, script):
        box = cls(caller, create=False)
        caller.hushbox("run", "-d", "--name", box.name, *flags, "--", "sh", "-c", script, status=0)
        return box

    def do(self, command, *arguments, status=0, **options):
        return self.caller.hushbox(*command.split(), self.name, *arguments, status=status, **options)

    def sh(self, script, *flags, status=0, **options):
        return self.do("exec", *flags, "--", "sh", "-c", script, status=status, **options)

    def out(self, script, *flags, **options):
        return self.sh(script, *flags, **options).stdout

    def spawn(self, script, *flags):
        """Starts an exec with stdin open, and returns once it runs."""
        process = self.caller.spawn([HUSHBOX, "exec", self.name, *flags, "--", "sh", "-c", f"echo started; {script}"])
        assert next_line(process.stdout) == "started\n", process.stderr.read()
        return process

    def facts(self):
        return json.loads(self.do("inspect", "--json").stdout)

    def events(self):
        return [json.loads(line) for line in self.do("events", "--json").stdout.splitlines()]

    def port(self):
        return int(self.facts()["ports"][0].split(":")[-2])

    def restart(self, **options):
        self.do("stop", "--time", "0")
        return self.do("start", **options)


def names(caller, *command):
    return [item["name"] for item in json.loads(caller.hushbox(*command, "--json", status=0).stdout)]


def folders(caller):
    return [*caller.home.glob(".local/share/hushbox/trees/*"), *caller.home.glob("store/trees/*")]
