"""Suites that nobody here wrote give the same results in the view as in the bare folder."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from sides import FILE_SYSTEM, FUSE, mount_tmpfs, program

pytestmark = pytest.mark.slow

# Debian's libpython3.11-testsuite lacks test_sqlite3. PyPy's package has CPython 3.9's, which 3.11 can run.
SQLITE_TESTS = "/usr/lib/pypy3.9/sqlite3/test"
# Each stressor that works only on files in its folder, with a count of operations and its own options. FUSE has no
# FIEMAP, chown needs more ids than a guest has, and fpunch takes a minute, so those are left out.
STRESSORS = {
    "access": "50", "chdir": "2 --chdir-dirs 64", "chmod": "20", "copy-file": "10 --copy-file-bytes 128m",
    "dentry": "300 --dentries 128", "dir": "300 --dir-dirs 128", "dirdeep": "100", "dirmany": "300", "dnotify": "1",
    "fallocate": "2 --fallocate-bytes 1m", "fcntl": "50", "filename": "200", "flock": "300",
    "fsize": "5", "hdd": "100 --hdd-bytes 2m --hdd-opts wr-rnd,rd-rnd,iovec,utimes", "inotify": "1", "lease": "20",
    "link": "1", "locka": "300", "lockf": "300", "lockofd": "300", "mknod": "50",
    "mmap": "2 --mmap-file --mmap-bytes 256k", "msync": "20 --msync-bytes 1m", "readahead": "50 --readahead-bytes 1m",
    "rename": "200", "seek": "200 --seek-size 1m", "sendfile": "20 --sendfile-size 1m", "symlink": "1",
    "sync-file": "1 --sync-file-bytes 1m", "touch": "200", "utime": "100", "xattr": "1",
}


def in_both(caller, *command):
    """Runs a command in the view and in the bare folder, at once. Returns the two results."""
    def run(name, suffix):
        folder = caller.workspace / name
        caller.host(f"mkdir -p {name}/tmp; touch -d 2001-01-01 {name} {name}/tmp")
        before = folder.stat().st_mtime
        result = caller.hushbox("run", "--workspace", f"{folder}{suffix}", "-e", f"TMPDIR={folder}/tmp", "--",
                                "sh", "-c", f'{FILE_SYSTEM}; exec "$@"', "sh", *command, cwd=folder)
        file_system, _, result.stdout = result.stdout.partition("\n")
        assert file_system and (file_system + "\n" == FUSE) == (name == "view"), result.stderr
        assert max(folder.stat().st_mtime, (folder / "tmp").stat().st_mtime) > before, f"it ran elsewhere: {result}"
        return result

    with ThreadPoolExecutor() as threads:
        return list(threads.map(run, ["view", "bare"], ["", ":direct"]))


@pytest.mark.parametrize("module, least_passed", [
    ("test_os", 200), ("test_shutil", 100), ("test_pathlib", 250), ("test_tempfile", 90), ("test_mmap", 30),
    ("test_fcntl", 8), pytest.param(SQLITE_TESTS, 250, id="test_sqlite3"),
])
def test_cpython(user, module, least_passed):
    results = in_both(user, *program("cpython_suite"), module)
    assert [result.returncode for result in results] == [0, 0], [result.stderr[-2000:] for result in results]
    view, bare = (json.loads(result.stdout) for result in results)
    assert view["temporary"] == str(user.workspace / "view/tmp") and view["paths inside"] > 0
    assert list(bare["outcomes"].values()).count("ok") >= least_passed
    differing = [case for case in view["outcomes"] | bare["outcomes"]
                 if view["outcomes"].get(case) != bare["outcomes"].get(case)]
    assert not differing, "\n".join(f"{case}: {view['why'].get(case) or bare['why'].get(case)}" for case in differing)


@pytest.mark.parametrize("name", STRESSORS)
def test_stress_ng(user, name):
    # This one stops if anything else frees an inode on its disk.
    for folder in ["view", "bare"] * (name == "dirdeep"):
        mount_tmpfs(user, user.workspace / folder, "size=64m")
    results = in_both(user, "stress-ng", f"--{name}", "1", f"--{name}-ops", *STRESSORS[name].split(), "--verify",
                      "--temp-path", "tmp", "--timeout", "30", "--metrics-brief", "--stdout")
    for result in reversed(results):
        operations = re.search(rf"\] {name} +(\d+) +([\d.]+)", result.stdout)
        assert result.returncode == 0 and "fail:" not in result.stdout, result.stdout + result.stderr
        assert operations and int(operations[1]) > 0 and float(operations[2]) < 30, result.stdout
