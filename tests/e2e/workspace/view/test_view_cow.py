"""A :cow workspace is overlayfs over the view, and overlayfs does not expect what is under it to change."""

from boxes import Box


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
