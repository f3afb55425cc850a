"""A real terminal emulator: a tmux of the caller's, with an interactive bash in its one pane."""

import time

from lab import PATIENCE, PREFIX

CONFIG = """set -g status off
set -g default-terminal tmux-256color
set -g escape-time 0
set -s set-clipboard on
"""
MODES = "#{alternate_on} #{mouse_any_flag} #{mouse_sgr_flag} #{cursor_flag} #{wrap_flag} #{insert_flag} " \
        "#{keypad_cursor_flag} #{keypad_flag} #{scroll_region_upper} #{e|-:#{pane_height},#{scroll_region_lower}}"


class Screen:
    def __init__(self, caller):
        self.caller = caller
        config = caller.write(caller.home / "outer.conf", CONFIG)
        self.tmux("-f", config, "new-session", "-d", "-x", 100, "-y", 24,
                  f"PATH={PREFIX}/bin:/usr/bin:/bin PS1='host% ' HISTFILE= exec bash --norc -i")
        caller.cleanup.callback(self.tmux, "kill-server")
        self.expect("host%")

    def tmux(self, *words):
        return self.caller.execute(["tmux", "-u", "-S", self.caller.home / "outer.socket", *map(str, words)],
                                   status=0).stdout

    def text(self, colours=False):
        return self.tmux("capture-pane", "-p", "-J", *["-e"] * colours)

    def ask(self, pattern):
        return self.tmux("display-message", "-p", pattern).strip()

    def modes(self):
        return self.ask(MODES)

    def type(self, keys):
        self.tmux("send-keys", "-H", *(f"{byte:x}" for byte in keys.encode()))

    def paste(self, text):
        self.tmux("set-buffer", "-b", "pasted", text, ";", "paste-buffer", "-p", "-d", "-b", "pasted")

    def click(self, row, column, button=0):
        """As a terminal does, only once a program has asked for the mouse."""
        self.until(lambda: self.ask("#{mouse_any_flag}") == "1")
        if self.ask("#{mouse_sgr_flag}") == "1":
            self.type(f"\x1b[<{button};{column};{row}M" + (button < 64) * f"\x1b[<{button};{column};{row}m")
        else:
            self.type("".join(f"\x1b[M{32 + code:c}{32 + column:c}{32 + row:c}" for code in (button, 3)))

    def resize(self, rows, columns):
        self.tmux("resize-window", "-x", columns, "-y", rows)

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE / 2
        while not condition():
            assert time.monotonic() < deadline, f"the screen has:\n{self.text(colours=True)!r}\n{self.text()}"
            time.sleep(0.03)

    def expect(self, text, colours=False):
        self.until(lambda: text in self.text(colours))

    def run(self, line):
        """Types a line, whose status status() then gives."""
        self.type(f"{line}; echo status=$?.\r")

    def expect_status(self, status):
        self.expect(f"status={status}.")
