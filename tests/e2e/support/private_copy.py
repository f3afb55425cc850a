"""A machine on which /dev/fuse cannot be opened, so that a jail gets a private copy in place of the file view."""

import contextlib
import os
import subprocess

from backends import Jail


@contextlib.contextmanager
def no_fuse():
    """The lab has a mount namespace of its own. Not even root can open a device on a nodev mount."""
    if not os.path.exists("/dev/fuse"):
        yield
        return
    subprocess.run(["mount", "--bind", "-o", "nodev", "/dev/fuse", "/dev/fuse"], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "/dev/fuse"], check=True)


def copies(caller):
    """The private copies that are kept between runs."""
    return sorted(caller.home.glob(".local/share/hushbox/private-copies/*/files"))


class PrivateCopy(Jail):
    def prepare(self):
        self.caller.cleanup.enter_context(no_fuse())
        super().prepare()
