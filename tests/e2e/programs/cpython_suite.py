"""Runs one of CPython's test modules in the current folder, and prints the outcome of each case as JSON."""

import importlib
import importlib.util
import itertools
import json
import os
import sqlite3
import sys
import tempfile
import unittest
from pathlib import Path

from test import support
from test.support import os_helper

places = set()


def note_place(event, arguments):
    if event in ("open", "os.mkdir", "sqlite3.connect") and isinstance(arguments[0], (str, bytes)):
        places.add(os.fsdecode(arguments[0]))


def load_sqlite(folder):
    """Most of these cases ask for a database in memory. Each gets a file, or the folder would hardly be used."""
    support.TESTFN, support.unlink = os_helper.TESTFN, os_helper.unlink  # where 3.9 had them
    connect, numbers, suite = sqlite3.connect, itertools.count(), unittest.TestSuite()
    sqlite3.connect = lambda database, *rest, **named: connect(
        f"{next(numbers)}.db" if database == ":memory:" else database, *rest, **named)
    for path in sorted(Path(folder).glob("*.py")):
        spec = importlib.util.spec_from_file_location(f"sqlite_{path.stem}", path)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        suite.addTest(module.suite())
    return suite


class Outcomes(unittest.TestResult):
    started = []

    def startTest(self, test):
        self.started.append(test.id())


name, start = sys.argv[1], os.getcwd()
report = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
support.verbose, support.use_resources = 0, []
suite = (load_sqlite(name) if os.path.isdir(name) else
         unittest.defaultTestLoader.loadTestsFromModule(importlib.import_module(f"test.{name}")))
sys.addaudithook(note_place)
suite.run(result := Outcomes())
outcomes = dict.fromkeys(result.started, "ok")
outcomes |= {test.id(): "skipped" for test, _ in result.skipped}
outcomes |= {test.id(): "failed" for test, _ in result.failures + result.errors}
json.dump({"outcomes": outcomes, "temporary": tempfile.gettempdir(),
           "why": {test.id(): text for test, text in result.skipped + result.failures + result.errors},
           "paths inside": sum(os.path.join(start, place).startswith(start + "/") for place in places)}, report)
report.close()
