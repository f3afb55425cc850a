"""A :cow workspace is overlayfs over the view, and overlayfs does not expect what is under it to change."""

import pytest
from boxes import Box
from lab import BROKERED


def test_a_path_stays_usable_whatever_the_host_does_to_it(user):
    for name in "saved", "removed", "edited", "folder/deep/file":
        user.write(name, "old\n")
    box = Box(user, "--workspace", ".:cow")
    assert box.out("sleep 0.1; ls -R >/dev/null; cat saved removed folder/deep/file; echo mine >>edited") == "old\n" * 3

    user.host("echo newer >draft; mv draft saved; rm -r removed edited folder")
    assert box.out("cat saved edited; cat removed folder/deep/file 2>&1 | grep -c 'No such file'; ls") == (
        "newer\nold\nmine\n2\nedited\nsaved\n")

    user.host("mkdir -p folder/deep; echo again >folder/deep/file")
    assert box.out("cat folder/deep/file; echo made >>removed; echo more >>saved; cat removed saved") == (
        "again\nmade\nnewer\nmore\n")


@pytest.mark.parametrize("deed", ["rm -r notes", "sleep 0.1; ls notes; rm notes/*", "for f in notes/*; do : >$f; done"])
def test_diff_prints_no_value_from_a_file_that_the_guest_never_read(user, deed):
    user.write("notes/keyed", f"the key is {user.key}\n")
    user.write("notes/plain", "an ordinary line\n")
    user.hushbox("run", *BROKERED, "--workspace", ".:cow", "--", "sh", "-c", deed, status=0)
    patch = user.hushbox("diff", status=0).stdout
    assert "-an ordinary line" in patch and "notes/keyed" in patch and user.key not in patch

    user.hushbox("apply", status=0)
    assert user.key in user.read("notes/keyed")
