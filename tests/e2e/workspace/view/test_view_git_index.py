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
