"""Another machine for --host: a real sshd in the world, and a user there with a home and a store of their own."""

import functools
import json
import os
import re
import subprocess
import tempfile
from pathlib import Path

import pytest
from backends import Jail, tools_archive
from boxes import folders
from images import rewrite
from lab import HUSHBOX, LAB, Caller, World, wait_until
from scan import stored_files

SSHD = "/usr/sbin/sshd"
ADDRESS, PORT = "203.0.113.30", 2222
FAR_UID, FAR_IDS = 1501, "far:2000:15000\n"


@functools.cache
def key(name):
    """A made-up key's file. Its public half is beside it."""
    path = LAB / f"ssh-{name}"
    kind = "ecdsa" if name == "ecdsa" else "ed25519"
    subprocess.run(["ssh-keygen", "-q", "-t", kind, "-N", "", "-C", name, "-f", path], check=True)
    return path


def public(name):
    return key(name).with_suffix(".pub").read_text()


def processes_of_user(uid):
    listed = subprocess.run(["ps", "-o", "pid=,stat=,comm=", "-u", str(uid)], capture_output=True, text=True).stdout
    return [(int(pid), name) for pid, state, name in (line.split(None, 2) for line in listed.splitlines())
            if state[0] != "Z"]


class Remote(Jail):
    backend_flags = ["--host", "ssh://far"]
    uid = FAR_UID

    def prepare(self):
        if not os.path.exists(SSHD):
            pytest.skip("openssh-server is not installed")
        cleanup = self.caller.cleanup
        self.far = Caller(self.uid, Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir=LAB))), cleanup)
        for name, line in dict(passwd=f"far:*:{self.uid}:{self.uid}::{self.far.home}:/bin/sh\n",
                               group=f"far:x:{self.uid}:\n", subuid=FAR_IDS, subgid=FAR_IDS).items():
            rewrite(cleanup, name, (LAB / name).read_text() + line)
        # ssh finds its config by the account, and not by $HOME.
        rewrite(cleanup, "passwd", re.sub(rf"(?m)^(\w+:x:{self.caller.uid}:\d+:[^:]*):[^:]*", rf"\1:{self.caller.home}",
                                          (LAB / "passwd").read_text()))
        self.far.host(f"mkdir -p ~/.local/bin; ln -s {HUSHBOX} ~/.local/bin")
        self.far.hushbox("image", "import", "-", self.image, input=tools_archive(), status=0)
        self.start_sshd()
        self.configure()
        cleanup.callback(wait_until, self.is_at_rest)

    def start_sshd(self):
        keys, config = self.far.write("../keys", public("user")), LAB / "sshd_config"
        config.write_text(f"""ListenAddress {ADDRESS}:{PORT}
            HostKey {key("host")}
            AuthorizedKeysFile {keys}
            PidFile none
            StrictModes no
            PasswordAuthentication no
            KexAlgorithms curve25519-sha256
            AcceptEnv *
            """)
        os.makedirs("/run/sshd", exist_ok=True)
        log = self.far.home.with_suffix(".log")
        # Not through `ip netns exec`, which would hide the cgroups from it.
        self.sshd = World.inside(lambda: subprocess.Popen([SSHD, "-D", "-f", config, "-E", log]))
        self.caller.cleanup.enter_context(self.sshd)
        self.caller.cleanup.callback(self.sshd.kill)
        wait_until(lambda: log.exists() and "Server listening" in log.read_text())

    def configure(self, *lines, known="host"):
        """Writes the caller's ssh config, with these lines first."""
        home = self.caller.home
        self.caller.write(home / "identity", key("user").read_text(), 0o600)
        self.caller.write(home / "known", f"[{ADDRESS}]:{PORT} {public(known)}" if known else "")
        self.caller.write(home / ".ssh/config", "\n".join([
            *lines, f"HostName {ADDRESS}", f"Port {PORT}", "User far", f"IdentityFile {home}/identity",
            f"UserKnownHostsFile {home}/known", ""]))

    def processes(self):
        return processes_of_user(self.uid)

    def is_at_rest(self):
        """A keeper whose caller was killed still brings the changes back, and then both ends clear up."""
        return not any(name.startswith("hushbox") for _, name in self.processes() + processes_of_user(self.caller.uid))

    def volumes(self):
        return sorted(self.far.home.glob(".local/share/hushbox/volumes/*/data"))

    def leaks(self, value):
        """The lab has one table of processes, so the scan of the caller's machine covers those of the other."""
        return super().leaks(value) + stored_files(self.far, value)

    def remains(self):
        images = json.loads(self.far.hushbox("image", "ls", "--json", status=0).stdout)
        return folders(self.caller) + folders(self.far)[len(images):] + self.processes()
