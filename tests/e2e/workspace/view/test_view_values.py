"""No way of reading a file gives the guest a brokered value."""

import pytest
from boxes import Box
from lab import BROKERED
from sides import Side, guest_in, guest_of

# Where the kernel splits reads: at a page, at its read-ahead, and at the largest request.
BOUNDARIES = [4096, 128 << 10, 1 << 20]
READERS = {
    "read": "found = read('file')",
    "backwards": "found = b''.join(reversed([os.pread(fd, 4096, at) for at in reversed(range(0, size, 4096))]))",
    "uncached": """
        import mmap
        direct, page, found = os.open('file', os.O_RDONLY | os.O_DIRECT), mmap.mmap(-1, 4096), b''
        while count := os.readv(direct, [page]):
            found += page[:count]""",
    "mmap": "import mmap; found = mmap.mmap(fd, 0, prot=mmap.PROT_READ)[:]",
    "private-mmap": "import mmap; found = mmap.mmap(fd, 0, mmap.MAP_PRIVATE)[:]",
    "sendfile": """
        out = os.open('/tmp/copy', os.O_WRONLY | os.O_CREAT)
        while os.sendfile(out, fd, None, 4096): pass
        found = read('/tmp/copy')""",
    "copy_file_range": """
        out = os.open('copy', os.O_WRONLY | os.O_CREAT)
        while os.copy_file_range(fd, out, 4096): pass
        found = read('copy')""",
    "cp": "os.system('cp --reflink=auto file copy'); found = read('copy')",
}


def placeholder_of(guest):
    return guest("os.environb[b'KEY']")


@pytest.mark.parametrize("reader", READERS)
def test_a_value_across_the_boundaries_of_reads(user, reader):
    content, key = bytearray(b"." * ((1 << 20) + 8192)), user.key.encode()
    for start in [0, *(boundary - 20 for boundary in BOUNDARIES), 8191, 16385 - len(key), len(content) - len(key)]:
        content[start:start + len(key)] = key
    user.write("file", bytes(content))
    guest = guest_of(user, *BROKERED)
    guest.do("fd = os.open('file', os.O_RDONLY); size = os.fstat(fd).st_size")
    guest.do(READERS[reader])
    is_masked = guest("found") == content.replace(key, placeholder_of(guest))
    assert is_masked and key != placeholder_of(guest)
    assert not (user.workspace / "copy").exists() or user.key not in user.read("copy")


def test_a_value_in_an_attribute_or_a_link(anyone):
    anyone.write("file", "")
    Side(anyone).do("key = os.environb[b'KEY']; os.setxattr('file', 'user.origin', b'?key=' + key); "
                    "os.symlink(b'to/' + key, 'link')")
    guest = guest_of(anyone, *BROKERED)
    assert guest("os.getxattr('file', 'user.origin')") == b"?key=" + placeholder_of(guest)
    assert guest("os.readlink(b'link')") == b"to/" + placeholder_of(guest)


def test_a_value_in_a_name(user):
    """As wget names a download after its URL."""
    user.write(f"old?key={user.key}", "")
    user.write("plain", "")
    guest, host = guest_of(user, *BROKERED), Side(user)
    assert guest("os.listdir()") == ["plain"]
    guest.do("watcher, heard = watch('.'), []; [os.path.exists(str(n)) for n in range(200)]")
    host.do("name = b'new?key=' + os.environb[b'KEY']; write(name, b'x'); os.rename(name, 'moved'); "
            "os.rename('plain', name); write('last', b'')")
    guest.soon("heard.extend(name for _, name in events(watcher)); {'moved', 'last'} <= set(heard)", True)
    assert user.key not in str(guest("heard"))
    guest.soon("sorted(os.listdir()), os.path.exists('plain')", (["last", "moved"], False))


@pytest.mark.parametrize("was_read", [False, True], ids=["unread", "read"])
@pytest.mark.parametrize("change", [
    "os.pwrite(fd, b'!', 8192)", "os.pwrite(fd, b'!', 8192 + 42)", "os.ftruncate(fd, 8192 + 42)",
    "os.truncate('file', 8192 + 42)", "checked(LIBC.fallocate(fd, 3, ctypes.c_int64(8192), ctypes.c_int64(1)))",
    "import mmap; mapping = mmap.mmap(fd, 0); mapping[8192] = 33; mapping.flush()",
    "write('other', b'!'); os.copy_file_range(os.open('other', os.O_RDONLY), fd, 1, 0, 8192)",
], ids=["first", "last", "ftruncate", "truncate", "punch", "mmap", "copy"])
def test_spoiling_one_byte_does_not_show_the_rest(user, change, was_read):
    content = "." * 8192 + user.key + "\n"
    user.write("file", content)
    guest = guest_of(user, *BROKERED)
    guest.do(f"{was_read} and read('file'); fd = os.open('file', os.O_RDWR); {change}; os.close(fd)")
    seen = guest("read('file')")
    assert placeholder_of(guest)[8:-1] in seen and user.key[8:-1].encode() not in seen
    guest.end()
    assert user.read("file") == content


def test_a_value_that_arrives_in_a_file_that_the_guest_has_open(user):
    user.write("file", "." * 100)
    guest, host = guest_of(user, *BROKERED), Side(user)
    guest.do("fd = os.open('file', os.O_RDWR); os.pwrite(fd, b'mine', 0)")
    host.do("os.pwrite(os.open('file', os.O_WRONLY), os.environb[b'KEY'], 10)")
    guest.soon("os.pread(fd, 43, 10)", placeholder_of(guest))
    guest("os.pwrite(fd, b'!', 10)")
    guest.do("os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)")
    assert user.key[8:].encode() not in guest("os.pread(fd, 100, 0) + read('file')")
    assert user.key in user.read("file")


def test_a_guess_at_a_part_is_not_confirmed(user):
    guest = guest_of(user, *BROKERED)
    guess = user.key[:-1].encode() + b"!"
    guest.do(f"write('guess', {guess})")
    guest.end()
    assert guest_of(user, *BROKERED)("read('guess')") == guess


@pytest.mark.parametrize("actor", ["guest", "host"])
@pytest.mark.parametrize("move", ["os.rename('sub/{0}', 'new/{0}.txt')", "os.link('sub/{0}', 'new/{0}.txt')",
                                  "os.symlink('../sub/{0}', 'new/{0}.txt')"], ids=["rename", "link", "symlink"])
def test_what_a_file_is_follows_it(user, actor, move):
    other = "sk_live_0123456789abcdefMADEUP"
    user.write("sub/notes", f"key {user.key}\n")
    user.write("sub/.env", f"PORT=3000\nSTRIPE_SECRET_KEY={other}\n")
    user.host("mkdir new")
    guest, host = guest_of(user, *BROKERED), Side(user)
    for name in "notes", ".env":
        before = guest(f"os.listdir('new'); read('sub/{name}')")
        assert before.startswith((b"key ", b"PORT=3000\n")) and user.key not in str(before) and other not in str(before)
        result = (guest if actor == "guest" else host)(move.format(name))
        if result is None:
            guest.soon(f"os.path.exists('new/{name}.txt')", True)
            after = guest(f"read('new/{name}.txt')")
            assert after[:10] == before[:10] and user.key not in str(after) and other not in str(after)
        else:
            assert actor == "guest" and "link(" in move and result in ("EXDEV", "EPERM")
    guest.end()
    later = user.sh(BROKERED, "cat sub/* sub/.env new/* new/.env.txt").stdout
    assert "PORT=3000" in later and user.key not in later and other not in later


def test_a_value_is_masked_from_the_update_that_brings_it(user):
    second = "sk-" + user.key[:2:-1]
    user.write("file", f"{user.key} {second}")
    box = Box(user, *BROKERED)
    guest = guest_in(box)
    guest.do("import mmap; fd = os.open('file', os.O_RDONLY); mapping = mmap.mmap(fd, 0, prot=mmap.PROT_READ)")
    assert guest("mapping[:]") == placeholder_of(guest) + b" " + second.encode()
    box.do("update", *BROKERED, env={"KEY": second})
    for reading in "mapping[:]", "os.pread(fd, 99, 0)", "read('file')":
        former, current = guest(reading).split()
        assert current == placeholder_of(guest) and len(former) == len(user.key) and former != user.key.encode()
