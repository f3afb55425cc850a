#!/usr/bin/env python3
"""A row of option_list.h that lacks a part, or contradicts itself, does not compile.

Usage: option_rows.py SOURCE_ROOT COMPILER...
"""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT, COMPILER = Path(sys.argv[1]), sys.argv[2:]
ROW = {
    "id": "SWAP",
    "name": '"swap"',
    "letter": "0",
    "argument": '"SIZE"',
    "section": "LIMITS",
    "help": '"a new limit"',
    "parser": "parse_memory_size",
    "field": "LIMIT(memory_bytes, 0)",
    "count": "SINGLE",
    "content": "PLAIN",
    "commands": "RUN | GRANT",
    "config": "ANY_CONFIG",
    "store": "STORED",
    "remote": "FORWARDED",
    "fork": "INHERITED",
    "tenant": "CAP_LIMIT",
    "backend": "ANY_BACKEND",
}


def compile_with(row):
    """The compiler's errors for the real list plus that row. No warning is turned into an error."""
    with tempfile.TemporaryDirectory() as folder:
        changed = Path(folder, "spec/option_list.h")
        changed.parent.mkdir()
        changed.write_text((ROOT / "src/spec/option_list.h").read_text() + f"OPTION({', '.join(row.values())})\n")
        flags = ["-std=gnu11", "-D_GNU_SOURCE", "-fsyntax-only", "-w", f"-I{folder}", "-Isrc", "-Iinclude"]
        for source in "src/spec/options.c", "src/spec/option_parse.c":
            done = subprocess.run([*COMPILER, *flags, source], cwd=ROOT, capture_output=True, text=True, check=False)
            if done.returncode:
                return done.stderr
    return ""


class OptionRows(unittest.TestCase):
    def test_a_complete_row_compiles(self):
        self.assertEqual(compile_with(ROW), "")

    def test_a_row_that_is_one_column_short_fails(self):
        for column in "letter", "remote", "backend":
            with self.subTest(column):
                self.assertIn("error", compile_with({key: word for key, word in ROW.items() if key != column}))

    def test_each_empty_column_fails(self):
        for column in ROW:
            with self.subTest(column):
                self.assertIn("error", compile_with(ROW | {column: ""}))

    def test_a_wrong_word_fails(self):
        for change, words in [
            ({"remote": "INHERITED", "fork": "FORWARDED"}, "REMOTE_INHERITED"),
            ({"parser": "parse_swap"}, "parse_swap"),
            ({"field": "LIMIT(swap_bytes, 0)"}, "swap_bytes"),
            ({"tenant": "FREE"}, "has CAP_LIMIT"),
            ({"field": "TEXT"}, "has CAP_LIMIT"),
            ({"field": "TEXT", "tenant": "CAP_RULES"}, "is for RULES"),
            ({"field": "TEXT", "tenant": "CAP_SECRETS"}, "is for a CREDENTIAL"),
            ({"field": "TEXT", "tenant": "CAP_SAME", "count": "LIST"}, "only the first item"),
            ({"commands": "RUN"}, "a grant must take it"),
            ({"store": "NOT_STORED"}, "STORED to hold at the next start"),
            ({"content": "SENSITIVE"}, "so it is LOCAL"),
        ]:
            with self.subTest(change):
                self.assertIn(words, compile_with(ROW | change))


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
