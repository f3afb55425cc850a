"""A file that the guest keeps open, or knows by another name, is guarded like any other."""

import os
import stat

import pytest
from lab import BROKERED
from sides import Side, guest_of

OTHER = "sk_live_0123456789abcdefMADEUP"
LINK_NAMELESS = "os.link(f'/proc/self/fd/{{fd}}', {!r}, src_dir_fd=fd, follow_symlinks=True)"


def unseen_writer(caller, name):
    """A write to a dirty mapping moves no time and raises no event, like one in the same moment as the guest's."""
    host = Side(caller)
    host.do(f"import mmap; mapping = mmap.mmap(os.open({name!r}, os.O_RDWR), 0); mapping[0] = mapping[0]")
    return host


@pytest.mark.parametrize("change", [
    "os.pwrite(fd, b'!', 100)", "os.pwrite(fd, b'!' * 91, 10)", "os.pwrite(fd, b'!' * 99, 142)",
    "os.ftruncate(fd, 142)", "checked(LIBC.fallocate(fd, 3, ctypes.c_int64(0), ctypes.c_int64(101)))",
], ids=["byte", "start", "end", "truncate", "punch"])
def test_a_value_that_came_unseen_cannot_be_spoiled(user, change):
    user.write("file", "." * 4000)
    host, guest = unseen_writer(user, "file"), guest_of(user, *BROKERED)
    guest.do("fd = os.open('file', os.O_RDWR); os.pwrite(fd, b'mine', 0)")
    host.do("mapping[100:143] = os.environb[b'KEY']")
    guest.do(change)
    seen = guest("read('file')")
    assert guest("os.environb[b'KEY']")[8:-1] in seen and user.key[8:-1].encode() not in seen
    guest.end()
    assert user.key in user.read("file") and user.read("file").startswith("mine")


@pytest.mark.parametrize("growth", ["os.ftruncate(fd, 5 << 20)", "os.pwrite(fd, b'#', 5 << 20)",
                                    "os.pwrite(fd, b'#' * (5 << 20), 4000)"], ids=["truncate", "hole", "append"])
def test_growing_a_credential_file_does_not_make_the_hosts_bytes_the_guests(user, growth):
    user.write(".env", "\n" * 4000)
    host, guest = unseen_writer(user, ".env"), guest_of(user)
    guest.do("fd = os.open('.env', os.O_RDWR); os.pwrite(fd, b'PORT=1', 0)")
    line = f"STRIPE_SECRET_KEY={OTHER}".encode()
    host.do(f"mapping[100:{100 + len(line)}] = {line}")
    guest.do(growth)
    seen = guest("read('.env')[:4000]")
    assert seen.startswith(b"PORT=1\n") and OTHER.encode() not in seen
    guest.end()
    assert OTHER in user.read(".env")


def test_a_large_credential_file_of_the_guests_own_reaches_the_host(user):
    guest = guest_of(user)
    guest.do("write('.env', b'#' * (5 << 20))")
    assert guest("read('.env') == b'#' * (5 << 20)")
    assert (user.workspace / ".env").stat().st_size == 5 << 20


@pytest.mark.parametrize("remover", ["guest", "host"])
def test_a_removed_file_with_another_name_gets_no_set_id_bit(anyone, remover):
    anyone.host("mkdir unseen; echo >first; chmod 755 first; ln first unseen/second")
    guest = guest_of(anyone)
    guest.do("fd = os.open('first', os.O_RDWR); os.fchmod(fd, 0o750)")
    (guest if remover == "guest" else Side(anyone)).do("os.unlink('first')")
    guest.soon("os.path.exists('first')", False)
    guest("os.fchmod(fd, 0o6755)")
    guest.end()
    assert stat.S_IMODE(os.stat(anyone.workspace / "unseen/second").st_mode) == 0o750


def test_a_write_through_a_name_in_a_rebuilt_folder_is_undone(user):
    user.host("mkdir node_modules unseen; printf mine >unseen/work; ln unseen/work node_modules/link")
    guest = guest_of(user)
    guest.do("write('node_modules/link', b'after')")
    guest.end()
    assert user.read("unseen/work") == "after"
    result = user.hushbox("undo")
    assert user.read("unseen/work") == "mine", result


@pytest.mark.parametrize("removal", ["os.unlink('link')", "write('new', b''); os.rename('new', 'link')"],
                         ids=["unlink", "rename"])
@pytest.mark.parametrize("is_known", [False, True], ids=["unknown", "known"])
def test_a_removed_file_changes_only_under_a_name_that_undo_knows(user, removal, is_known):
    user.host("mkdir sub; printf mine >sub/work; ln sub/work link")
    guest = guest_of(user)
    guest.do(f"{is_known} and os.stat('sub/work'); fd = os.open('link', os.O_RDWR); {removal}")
    guest("os.write(fd, b'after')")
    guest.end()
    assert user.read("sub/work") == ("after" if is_known else "mine")
    result = user.hushbox("undo")
    assert user.read("sub/work") == user.read("link") == "mine", result


def test_a_nameless_file_takes_writes_after_it_is_linked_to_a_held_path(user):
    guest = guest_of(user)
    guest.do(f"fd = os.open('.', os.O_TMPFILE | os.O_WRONLY, 0o600); os.write(fd, b'one'); "
             f"{LINK_NAMELESS.format('.envrc')}; os.write(fd, b' two'); os.close(fd)")
    assert guest("read('.envrc')") == b"one two"
    guest.end()
    assert not (user.workspace / ".envrc").exists()
