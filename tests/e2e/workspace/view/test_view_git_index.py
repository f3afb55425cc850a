"""Git trusts the paths in its index, so the host gets no index with one that leaves the work tree."""

import pytest
from boxes import Box

# Prints the index with another path of the same length in the place of "AAAA/hooks/made".
FORGE = """
import hashlib, sys
body = open('.git/index', 'rb').read()[:-20].replace(b'AAAA/hooks/made', sys.argv[1].encode())
sys.stdout.buffer.write(body + hashlib.sha1(body).digest())
"""
HOOK, OUTSIDE, PLAIN = ".git/hooks/made", "../outside-made", "BBBB/hooks/made"
WAYS = {
    "rename": "mv new .git/index",
    "write": "cat new >.git/index",
    "create": "rm .git/index; cp new .git/index",
    "link": "rm .git/index; ln new .git/index",
    "other-name": "ln .git/index other; cat new >other; mv other .git/index",
    "still-open": "cp .git/index next; exec 3<>next; mv next .git/index; cat new >&3",
}


@pytest.fixture
def staged(user):
    user.write("forge.py", FORGE)
    user.write("AAAA/hooks/made", "text\n")
    user.host("git init -q; git add AAAA")
    return user


def checks_out(user, path):
    user.host("git checkout-index -a -f")
    return (user.workspace / path).exists()


@pytest.mark.parametrize("way", WAYS)
def test_an_index_reaches_the_host_only_if_it_is_harmless(staged, way):
    for path in HOOK, PLAIN:
        result = staged.hushbox("run", "--", "sh", "-ec", f"python3 forge.py {path} >new; {WAYS[way]}", status=0)
        assert path == HOOK or "the guest" not in result.stderr
        if path == HOOK:
            assert "could write outside" in staged.hushbox("apply", status=0).stderr
            staged.hushbox("discard", status=0)
        assert checks_out(staged, path) == (path == PLAIN)
        staged.host("git add AAAA; rm -f new")


@pytest.mark.parametrize("path", [OUTSIDE, PLAIN])
def test_apply_and_cp_judge_an_index_too(staged, path):
    box = Box(staged, "--workspace", ".:cow")
    box.out(f"python3 forge.py {path} >new; mv new .git/index")
    staged.hushbox("cp", f"{box.name}:{staged.workspace}", "../copied", status=0)
    assert (staged.workspace / "../copied/.git/index").exists() == (path == PLAIN)
    staged.hushbox("apply", box.name, status=0)
    assert checks_out(staged, path) == (path == PLAIN)


def test_a_folder_with_such_an_index_does_not_become_a_repository(staged):
    for name, path in ("bad", HOOK), ("good", PLAIN):
        staged.hushbox("run", "--", "sh", "-ec", f"mkdir -p {name}/objects {name}/refs; "
                       f"python3 forge.py {path} >{name}/index; cp .git/HEAD {name}", status=0)
        assert (staged.workspace / name / "HEAD").exists() == (path == PLAIN)


def test_every_form_of_index_that_git_writes_comes_through(user):
    result = user.hushbox("run", "--", "sh", "-ec", """
        for format in sha1 sha256; do
            git init -q --object-format=$format $format; cd $format; mkdir d; touch a .gitx d/b d/c d/..e f
            for version in 2 4; do
                git add a .gitx d; git add -N f
                git -c index.threads=3 update-index --index-version $version --force-write-index
                git update-index --split-index; echo $version >a; git add a; git update-index --no-split-index
            done
            cd ..; cp -r $format $format-copy
        done""", status=0)
    assert result.stderr == ""
    user.host("for r in sha*; do test $(git -C $r ls-files | wc -l) = 6 || exit 1; done")


def test_a_control_file_is_named_though_marked_as_only_intended(user):
    user.write("fill.py", """
import hashlib, sys
body = open('.git/index', 'rb').read()[:-20].replace(hashlib.sha1(b'blob 0\\0').digest(), bytes.fromhex(sys.argv[1]))
open('.git/index', 'wb').write(body + hashlib.sha1(body).digest())
""")
    user.write(".vscode/tasks.json", "mine\n")
    user.host("git init -q")
    assert user.hushbox("run", "--", "git", "add", "-N", ".vscode", status=0).stderr == ""
    result = user.hushbox("run", "--", "sh", "-c", "python3 fill.py $(echo theirs | git hash-object -w --stdin)")
    assert "committed or staged .vscode/tasks.json" in result.stderr


# Writes an index, and its object, that is sound under both hashes, and has "../outside" only under the one named.
TWO_FACED = r"""
import os, struct, sys, zlib
index, objects, harmful = sys.argv[1:]
head = b"DIRC" + struct.pack(">II", 2, 1) + bytes(24) + struct.pack(">I", 0o100644) + bytes(12) + b"h" * 20
if harmful == "sha1":
    name = b"h" * 20
    body = head + b"\0\x0a../outside" + b"\0\x0aabcdefABCD" + bytes(4) + b"ABCD\0\0\0\4" + bytes(24)
else:
    name = b"h" * 20 + b"\0\x0aharmless.."
    body = head + name[20:] + b"\0\x0a../outside" + bytes(4) + b"ABCD\0\0\0\4" + bytes(24)
open(index, "wb").write(body)
os.makedirs(f"{objects}/{name.hex()[:2]}", exist_ok=True)
open(f"{objects}/{name.hex()[:2]}/{name.hex()[2:]}", "wb").write(zlib.compress(b"blob 4\0text"))
"""
SHA256 = "git init -q --object-format=sha256 new; "
LINKED = "(cd new; git -c user.name=a -c user.email=a@b commit -q --allow-empty -m a; git worktree add -q ../tree); "
TO_SHA1, TO_SHA256 = (f"python3 two.py new/.git/index new/.git/objects {name}; " for name in ("sha1", "sha256"))
RECORD = "new/.git/worktrees/tree"
SWITCHES = {
    "no-config": "git init -q new; rm new/.git/config; " + TO_SHA1,
    "no-version": SHA256 + "git config -f new/.git/config --unset core.repositoryformatversion; " + TO_SHA1,
    "config-removed": SHA256 + TO_SHA1 + "rm new/.git/config",
    "to-sha1": SHA256 + TO_SHA1 + "git config -f new/.git/config extensions.objectformat sha1",
    "to-sha256": SHA256 + "mv new/.git/config kept; " + TO_SHA256 + "cp kept new/.git/config",
    "linked": SHA256 + LINKED + f"python3 two.py {RECORD}/index new/.git/objects sha1; rm new/.git/index; "
                                "git config -f new/.git/config extensions.objectformat sha1",
    "linked-late": SHA256 + LINKED + f"rm {RECORD}/commondir; python3 two.py {RECORD}/index new/.git/objects sha256; "
                                     f"echo ../.. >{RECORD}/commondir",
}


@pytest.mark.parametrize("switch", SWITCHES)
@pytest.mark.parametrize("mode", ["rw", "cow", "direct"])
def test_an_index_is_not_given_another_hash_under_which_it_is_harmful(user, mode, switch):
    user.write("two.py", TWO_FACED)
    box = Box(user, "--workspace", f".:{mode}")
    box.out(f"set -e; {SWITCHES[switch]}")
    if mode != "direct":
        box.do("apply", status=None)
    user.host(f"git -C {'tree' if 'linked' in switch else 'new'} checkout-index -a -f", status=None)
    assert (user.workspace / "outside").exists() == (mode == "direct")
