"""The view is a real file system, which the guest and the host can use at once."""

import os
import signal
import socket
import struct
from pathlib import Path

import pytest
from backends import Jail
from boxes import Box
from lab import BROKERED, PATIENCE, next_line, wait_until
from sides import Side, guest_in, guest_of, mount_tmpfs, server_of

LOCKS = ["flock", "posix", "ofd"]
OPEN = "fd = os.open('file', os.O_RDWR)"


@pytest.fixture
def host(anyone):
    anyone.write("file", "text")
    return Side(anyone)


@pytest.fixture
def guest(anyone, host):
    return guest_of(anyone)


@pytest.mark.parametrize("kind", LOCKS)
def test_a_lock_holds_against_the_other_side(guest, host, kind):
    for holder, other in (guest, host), (host, guest):
        holder.do(f"{OPEN}; lock('{kind}', fd, 'read')")
        other.do(f"{OPEN}; lock('{kind}', fd, 'read'); lock('{kind}', fd, 'none')")
        assert other(f"lock('{kind}', fd, 'write')") == "EAGAIN"
        holder.do(f"lock('{kind}', fd, 'write')")
        assert other(f"lock('{kind}', fd, 'read')") == "EAGAIN"

        assert other(f"signal.setitimer(signal.ITIMER_REAL, 0.05); lock('{kind}', fd, 'write', True)") == "EINTR"
        other.send(f"lock('{kind}', fd, 'write', waits=True)")
        assert not other.has_answered(0.1) and holder("os.pread(fd, 9, 0)") == b"text"
        holder.do("os.close(fd)")
        assert other.answer() is None
        assert holder(f"{OPEN}; lock('{kind}', fd, 'read')") == "EAGAIN"
        other.do(f"lock('{kind}', fd, 'none'); os.close(fd)")
        holder.do(f"lock('{kind}', fd, 'write'); lock('{kind}', fd, 'none'); os.close(fd)")


@pytest.mark.parametrize("kind", ["posix", "ofd"])
def test_a_lock_covers_only_its_range(guest, host, kind):
    for holder, other in (guest, host), (host, guest):
        holder.do(f"{OPEN}; lock('{kind}', fd, 'write', start=10, length=5)")
        assert other(f"{OPEN}; obstacle(fd)") == (10, 5)
        assert [other(f"lock('{kind}', fd, 'write', start={start}, length=1)") for start in (9, 10, 14, 15)] == [
            None, "EAGAIN", "EAGAIN", None]
        for side in holder, other:
            side.do(f"lock('{kind}', fd, 'none')")


def test_a_posix_lock_is_the_processes_and_an_ofd_lock_the_open_files(guest, host):
    host.do(OPEN)
    guest.do(f"{OPEN}; lock('posix', fd, 'write'); second = os.open('file', os.O_RDWR); lock('posix', second, 'write')")
    assert guest("obstacle(fd)") is None and host("obstacle(fd)") == (0, 0)
    guest.do("os.close(os.open('file', os.O_RDONLY))")
    assert host("obstacle(fd)") is None

    guest.do("lock('ofd', fd, 'write'); os.close(os.dup(fd)); os.close(os.open('file', os.O_RDONLY))")
    assert guest("lock('ofd', second, 'write')") == "EAGAIN" and host("obstacle(fd)") == (0, 0)


@pytest.mark.parametrize("kind", LOCKS)
def test_locks_among_the_guests_processes_end_with_them(user, kind):
    user.write("file", "text")
    box, host = Box(user), Side(user)
    holder, waiter, killed = (guest_in(box) for _ in range(3))
    holder.do(f"{OPEN}; lock('{kind}', fd, 'write')")
    pid = killed("os.getpid()")
    for side in killed, waiter:
        side.send(f"{OPEN}; lock('{kind}', fd, 'write', waits=True)")
        assert not side.has_answered(0.1)
    holder.do(f"os.kill({pid}, signal.SIGKILL)")
    assert killed.process.wait(PATIENCE) == 128 + signal.SIGKILL
    holder.end()
    assert waiter.answer() is None and host(f"{OPEN}; lock('{kind}', fd, 'write')") == "EAGAIN"
    box.do("stop", "--time", "0")
    assert host(f"lock('{kind}', fd, 'write')") is None


def test_two_of_the_guests_processes_that_would_wait_for_each_other(user):
    user.write("file", "text")
    box = Box(user)
    first, second = guest_in(box), guest_in(box)
    for start, side in enumerate([first, second]):
        side.do(f"{OPEN}; lock('posix', fd, 'write', start={start}, length=1)")
    first.send("lock('posix', fd, 'write', True, 1, 1)")
    assert not first.has_answered(0.5)
    assert second("signal.alarm(5); lock('posix', fd, 'write', True, 0, 1)") in ("EDEADLK", "EDEADLOCK")
    second.end()
    assert first.answer() is None


def test_a_shared_mapping(guest, host):
    guest.do(f"import mmap; {OPEN}; os.ftruncate(fd, 8192); one, two = mmap.mmap(fd, 0), mmap.mmap(fd, 0)")
    assert guest("one[4094:4098] = b'over'; two[4094:4098], os.pread(fd, 4, 4094)") == (b"over", b"over")
    guest.do("one.flush()")
    assert host("read('file')[4094:4098]") == b"over"
    assert guest("os.pwrite(fd, b'call', 0); one[:4]") == b"call"
    host.do(f"{OPEN}; os.pwrite(fd, b'host', 0)")
    guest.soon("one[:4]", b"host")
    guest.do("os.close(fd); two[-4:] = b'last'")
    guest.end()
    assert host("read('file')[:4], read('file')[-4:]") == (b"host", b"last")


def test_a_program_that_the_guest_builds_runs(anyone):
    result = anyone.sh([], "cp /bin/echo tool; ./tool one; cp /usr/bin/basename tool; ./tool a/two")
    assert result.stdout == "one\ntwo\n"


@pytest.mark.slow
@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_sqlite_from_both_sides(guest, host, journal):
    host.do(f"import sqlite3; db = sqlite3.connect('app.db'); db.executescript('pragma journal_mode={journal};"
            "create table t (n integer primary key, v)'); db.close()")
    for side in guest, host:
        side.send("""
            import contextlib, sqlite3, time
            done = 0
            while done < 60:
                with contextlib.suppress(sqlite3.OperationalError), contextlib.closing(
                        sqlite3.connect("app.db", timeout=0.05, isolation_level=None)) as db:
                    db.execute("pragma synchronous=off")
                    for _ in range(min(7, 60 - done)):
                        db.execute("insert into t select count(*), randomblob(3000) from t")
                        done += 1
                time.sleep(0.002)""")
    assert (guest.answer(), host.answer()) == (None, None)
    for side in guest, host:
        assert side("""
            with contextlib.closing(sqlite3.connect("app.db")) as db:
                found = [db.execute(query).fetchone() for query in ("pragma integrity_check", "select count(*) from t")]
            found""") == [("ok",), (120,)]


def test_hard_links_are_one_file(guest, host):
    guest.do("os.mkdir('sub'); os.link('file', 'sub/link'); read('file'); write('sub/link', b'guest')")
    facts = "[(read(name), os.stat(name).st_nlink, os.stat(name).st_ino) for name in ('file', 'sub/link')]"
    assert guest(facts) == host(facts) == [(b"guest", 2, host("os.stat('file').st_ino"))] * 2
    host.do("os.link('file', 'third'); write('third', b'the host')")
    guest.soon(facts, host(facts))
    assert guest("os.unlink('file'); read('sub/link'), os.stat('sub/link').st_nlink") == (b"the host", 2)


@pytest.mark.parametrize("act", ["os.unlink('file')", "write('new', b'other'); os.rename('new', 'file')"],
                         ids=["unlinked", "renamed-over"])
def test_an_open_file_outlives_its_name(guest, host, act):
    for actor in guest, host:
        guest.do(f"write('file', b'text'); {OPEN}")
        actor.do(act)
        guest.soon("os.fstat(fd).st_nlink", 0)
        guest.do("os.pwrite(fd, b'more', 4); os.fchmod(fd, 0o600); os.ftruncate(fd, 7); os.fsync(fd)")
        assert guest("os.pread(fd, 99, 0), read(f'/proc/self/fd/{fd}'), os.fstat(fd).st_mode") == (
            b"textmor", b"textmor", 0o100600)
        rest = "{name: read(name) for name in os.listdir()}"
        guest.soon(rest, {"file": b"other"} if "rename" in act else {})
        assert host(rest) == guest(rest)


def test_a_replaced_file_is_reopened_while_the_hosts_edits_are_told(user):
    guest, host = guest_of(user), Side(user)
    guest.do(f"watch('.'); write('file', b'text'); {OPEN}")
    host.send("write('new', b'other'); os.rename('new', 'file'); len([write(str(n), b'') for n in range(2000)])")
    guest.soon("os.fstat(fd).st_nlink", 0)
    assert guest("sorted({read(f'/proc/self/fd/{fd}') for _ in range(2000)})") == [b"text"]
    assert host.answer() == 2000
    guest.soon("read('file')", b"other")


def test_a_folder_that_is_moved_or_removed_under_the_guest(guest, host):
    guest.do("os.makedirs('a/b'); os.chdir('a/b'); write('one', b'1')")
    host.do("os.rename('a', 'moved')")
    guest.soon("os.path.exists('../../moved/b/one')", True)
    guest.do("write('two', b'2')")
    assert host("sorted(os.listdir('moved/b')), os.path.exists('a')") == (["one", "two"], False)
    host.do("os.system('rm -r moved')")
    guest.soon("write('three', b'3')", "ENOENT")


def test_a_file_that_was_never_named(guest, host):
    guest.do("fd = os.open('.', os.O_TMPFILE | os.O_RDWR, 0o644); os.write(fd, b'made')")
    assert host("os.listdir()") == ["file"]
    guest.do("os.link(str(fd), 'named', src_dir_fd=os.open('/proc/self/fd', os.O_PATH))")
    assert host("read('named')") == b"made"


def test_extended_attributes(guest, host):
    guest.do("os.setxattr('file', 'user.a', bytes(range(256))); os.setxattr('.', 'user.empty', b'')")
    assert host("os.getxattr('file', 'user.a'), os.getxattr('.', 'user.empty')") == (bytes(range(256)), b"")
    host.do("os.setxattr('file', 'user.b', b'host')")
    guest.soon("sorted(os.listxattr('file')), os.getxattr('file', 'user.b')", (["user.a", "user.b"], b"host"))
    assert guest("os.setxattr('file', 'user.a', b'', os.XATTR_CREATE)") == "EEXIST"
    assert guest("os.setxattr('file', 'user.c', b'', os.XATTR_REPLACE)") == "ENODATA"
    assert guest("os.removexattr('file', 'user.a'); os.getxattr('file', 'user.a')") == "ENODATA"
    assert host("os.listxattr('file')") == ["user.b"]


def test_sockets_and_fifos_work_within_the_guest_and_lead_nowhere_else(guest, host):
    make = """
        import socket
        listener = socket.create_server("{0}.sock", family=socket.AF_UNIX)
        os.mkfifo("{0}.fifo")
        reader = os.open("{0}.fifo", os.O_RDONLY | os.O_NONBLOCK)"""
    connect = "socket.socket(socket.AF_UNIX).connect('{}.sock')"
    send = "os.write(os.open('{}.fifo', os.O_WRONLY | os.O_NONBLOCK), b'hello')"
    arrived = "len(select.select([listener, reader], [], [], 0)[0])"
    host.do(make.format("hosts"))
    guest.do(make.format("guests"))
    assert guest(connect.format("hosts")) in ("ECONNREFUSED", "ENOENT", "EACCES")
    assert guest(send.format("hosts")) in ("ENXIO", "ENOENT", "EACCES") and host(arrived) == 0
    for side, name in (guest, "guests"), (host, "hosts"):
        assert [side(connect.format(name)), side(send.format(name)), side(arrived)] == [None, 5, 2]


def test_a_socket_that_v_names_leads_to_the_host(user):
    with socket.create_server(str(path := user.workspace / "app.sock"), family=socket.AF_UNIX):
        os.chown(path, user.uid, user.uid)
        guest_of(user, "-v", f"{path}:/run/app.sock").do(
            "import socket; socket.socket(socket.AF_UNIX).connect('/run/app.sock')")


@pytest.mark.parametrize("flags", [[], BROKERED], ids=["plain", "secret"])
def test_a_large_sparse_file(user, flags):
    far = (5 << 30) + 4096
    guest, host = guest_of(user, *flags), Side(user)
    guest.do(f"fd = os.open('file', os.O_RDWR | os.O_CREAT); os.write(fd, b'x' * 8192); os.pwrite(fd, b'end', {far})")
    guest.do("checked(LIBC.fallocate(fd, 3, ctypes.c_int64(0), ctypes.c_int64(4096)))")
    host.do(OPEN)
    for side in guest, host:
        assert side(f"os.fstat(fd).st_size, os.pread(fd, 9, {far - 1}), os.pread(fd, 2, 4095)") == (
            far + 3, b"\0end", b"\0x")
        assert side("os.lseek(fd, 1 << 20, os.SEEK_DATA), os.lseek(fd, 4096, os.SEEK_HOLE)") == (far, 8192)
        assert side("os.fstat(fd).st_blocks") < 1000


def test_odd_names(guest, host):
    names = sorted([b"x" * 255, b"\xff\xfe", b"new\nline", b" ", b"-rf", b"\\", b"...", b"\x1b[2J", b"FILE", b".wh.a",
                    "é".encode(), "e\u0301".encode(), b"*?", b"a:b", b".fuse_hidden01", b"gone (deleted)"])
    listing = "[(name, read(b'{0}/' + name)) for name in sorted(os.listdir(b'{0}'))]"
    for maker, reader, folder in (guest, host, "guests"), (host, guest, "hosts"):
        maker.do(f"os.mkdir('{folder}'); [write(b'{folder}/' + name, name) for name in {names}]")
        reader.soon(listing.format(folder), list(zip(names, names)))
    assert guest("write('x' * 256, b'')") == "ENAMETOOLONG"
    assert guest("os.symlink('x' * 4095, 'link'); os.readlink('link')") == "x" * 4095


def test_the_hosts_edits_show_whatever_the_guest_has_cached(guest, host):
    look = "[(name, (s := os.stat(name))[:2], s[3:7], s.st_mtime_ns, os.path.isfile(name) and read(name))" \
           " for name in sorted(os.listdir())], os.path.exists('new')"
    for edit in ["write('file', b'same')", "write('file', b'longer text')", "os.truncate('file', 2)",
                 "was = os.stat('file').st_mtime_ns; write('file', b'zz'); os.utime('file', ns=(was, was))",
                 "os.chmod('file', 0o600)", "write('new', b'')", "os.rename('new', 'file')",
                 "os.unlink('file'); os.mkdir('file')", "os.rmdir('file')"]:
        before = guest(look)
        host.do(edit)
        assert host(look) != before
        guest.soon(look, host(look))


@pytest.mark.parametrize("edits", [
    ["rename('a/x', 'b', 2)"],
    ["rename('a/x', 'b', 2); os.rename('a/x/sub/two', 'two')"],
    ["rename('b', 'a/x', 2); os.rename('a/x/sub/two', 'two')"],
    ["rename('a/x', 'b', 2)", "os.rename('a/x/sub/two', 'two')"],
    ["os.unlink('a/x/one')", "os.write(fd, b'more')"],
], ids=["exchange", "exchange-and-rename", "reversed", "exchange-then-rename", "write-by-a-name-that-has-gone"])
def test_an_exec_sees_edits_whose_events_mislead(user, edits):
    user.host("mkdir -p a/x b/sub; touch a/x/one b/sub/two; ln a/x/one link")
    box, host = Box(user), Side(user)
    look = "stat -c '%n %i %s %h' a/x a/x/one a/x/sub/two b b/one b/sub/two link 2>/dev/null || true"
    host.do("fd = os.open('a/x/one', os.O_WRONLY)")
    for edit in edits:
        before = box.out(look)
        host.do(edit)
        assert box.out(look) == user.host(look).stdout != before


def test_an_exec_never_lags(user):
    box = Box(user)
    for number in range(20):
        user.write("deep/file", f"{number:2}")
        user.write(f"deep/{number}", "")
        assert box.out(f"cat deep/file deep/{number}; ! test -e deep/{number + 1}") == f"{number:2}"


def test_a_watcher_in_the_guest_hears_of_the_hosts_edits(guest, host):
    host.do("os.mkdir('sub')")
    guest.soon("sorted(os.listdir())", ["file", "sub"])
    guest.do("top, sub = watch('.'), watch('sub')")
    state = "sorted((name, os.stat(name).st_mtime_ns, os.stat(name).st_ctime_ns) for name in os.listdir())"
    for edit, watcher, expected in [
        ("write('new', b'')", "top", {("create", "new")}),
        ("write('file', b'other')", "top", {("modify", "file")}),
        ("os.rename('new', 'moved')", "top", {("moved_from", "new"), ("moved_to", "moved")}),
        ("os.unlink('moved')", "top", {("delete", "moved")}),
        ("os.mkdir('sub/folder')", "sub", {("create", "folder")}),
        ("os.rmdir('sub/folder')", "sub", {("delete", "folder")}),
    ]:
        guest.do("heard = set()")
        after = host(f"{edit}; {state}")
        guest.soon(f"heard.update(events({watcher})); sorted({expected} - heard)", [])
        assert host(state) == after, "telling the guest changed the host's files"


def test_a_rename_is_heard_as_one_though_the_server_reads_between_its_halves(user):
    user.host("touch $(seq 500)")
    guest, host = guest_of(user), Side(user)
    guest.do("list(map(os.stat, os.listdir())); top = watch('.')")
    for before, after in zip(["", *"abcde"], "abcdef"):
        guest.do("heard = set()")
        host.do(f"for n in range(1, 501): os.rename(f'{before}{{n}}', f'{after}{{n}}')")
        guest.soon(f"heard.update(events(top)); len({{name for _, name in heard if name.startswith('{after}')}})", 500)
        assert guest("sorted(name for kind, name in heard if kind == 'create')") == []


@pytest.mark.slow
def test_more_files_than_descriptors(user):
    mount_tmpfs(user, user.workspace, "size=200m")
    host = Side(user)
    host.do("for n in range(24000): os.makedirs(f'{n % 3000}', exist_ok=True); write(f'{n % 3000}/{n}', b'%d' % n)")
    guest = guest_of(user)
    assert guest("all(os.stat(f'{n % 3000}/{n}').st_size == len(str(n)) for n in range(24000))") is True
    assert len(os.listdir(f"/proc/{server_of(guest.process)}/fd")) < 5000
    sample = "[read(f'{n % 3000}/{n}') for n in range(0, 24000, 499)]"
    assert guest(sample) == host(sample)
    host.do("for n in range(0, 24000, 499): write(f'{n % 3000}/{n}', b'changed')")
    guest.soon(sample, host(sample))


@pytest.mark.slow
def test_the_hosts_edits_show_after_inotify_has_overflowed(user):
    queue = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    for name in "one", "two", "sub/changed", "sub/removed":
        user.write(name, "old")
    guest, host = guest_of(user), Side(user)
    look = "set(os.listdir()), {name: read('sub/' + name) for name in os.listdir('sub')}, os.path.exists('sub/made')"
    assert guest(look) == host(look)
    server = server_of(guest.process)
    os.kill(server, signal.SIGSTOP)
    try:
        wait_until(lambda: ") T " in Path(f"/proc/{server}/stat").read_text())
        host.do(f"for n in range({queue} + 9): os.utime(('one', 'two')[n % 2])")
        host.do("write('sub/changed', b'new'); os.unlink('sub/removed'); write('sub/made', b'new')")
    finally:
        os.kill(server, signal.SIGCONT)
    guest.soon(look, host(look))


def check_another_kind_of_guest(anyone, place, suffix=""):
    anyone.write("file", "text\n")
    anyone.write("config", f"key={anyone.key}\n")
    process = place(anyone).start([*BROKERED, "--workspace", f".{suffix}"], """set -e
        test "$(cat config)" = "key=$KEY"; mkdir 'a b'; echo one >'a b/made'; ln 'a b/made' link; echo two >>link
        exec 3<file; echo new >draft; mv draft file; ln -s file symbolic; truncate -s 5G sparse
        echo $(cat - 'a b/made' symbolic <&3; stat -c '%h' link; stat -c %s sparse); read go; cat later""")
    assert next_line(process.stdout) == "text one two new 2 5368709120\n", process.stderr.read()
    assert anyone.read("file") == ("text\n" if suffix else "new\n")
    assert suffix or (anyone.workspace / "link").stat().st_uid == anyone.uid
    anyone.write("later", "the host's\n")
    assert process.communicate(b"\n", timeout=PATIENCE)[0] == b"the host's\n"


@pytest.mark.parametrize("suffix", ["", ":cow"], ids=["image", "cow"])
def test_other_guests_get_the_same_files(anyone, suffix):
    check_another_kind_of_guest(anyone, Jail, suffix)


def test_a_default_acl_overrides_the_umask(user):
    user.host("mkdir team plain")
    entries = [(0x01, 7), (0x04, 7), (0x20, 5)]
    os.setxattr(user.workspace / "team", "system.posix_acl_default",
                struct.pack("<I", 2) + b"".join(struct.pack("<HHi", tag, rights, -1) for tag, rights in entries))
    user.sh([], "umask 027; touch team/file plain/file; mkdir team/folder plain/folder", status=0)
    assert user.host("stat -c %a team/* plain/*").stdout.split() == ["664", "775", "640", "750"]
