"""A real terminal with an interactive bash in it."""

import fcntl
import os
import re
import select
import struct
import termios

from lab import PATIENCE, PREFIX

PROMPT = "host% "


class Terminal:
    def __init__(self, caller):
        self.master, self.slave = os.openpty()
        caller.cleanup.callback(os.close, self.master)
        caller.cleanup.callback(os.close, self.slave)
        self.unread = ""
        self.resize(24, 80)
        caller.spawn(["bash", "--norc", "--noediting", "-i"], stdin=self.slave, stdout=self.slave, stderr=self.slave,
                     env={"PS1": PROMPT, "TERM": "xterm", "PATH": f"{PREFIX}/bin:/usr/bin:/bin"},
                     start_new_session=True, preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0))
        self.expect(PROMPT)

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def modes(self):
        return termios.tcgetattr(self.slave)

    def type(self, keys):
        os.write(self.master, keys.encode())

    def expect(self, pattern):
        while not (found := re.search(pattern, self.unread)):
            assert select.select([self.master], [], [], PATIENCE / 3)[0], f"no {pattern!r} in {self.unread!r}"
            self.unread += os.read(self.master, 65536).decode(errors="replace")
        self.unread = self.unread[found.end():]
        return found

    def status(self):
        """Waits for the shell, and asks it how the last command ended."""
        self.expect(PROMPT)
        self.type("echo status=$?\n")
        status = int(self.expect(r"status=(\d+)")[1])
        self.expect(PROMPT)
        return status
