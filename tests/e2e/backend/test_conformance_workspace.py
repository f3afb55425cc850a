"""What a workspace is to a guest on every backend, whether that has the file view or a copy."""

import secrets

import pytest
from backends import BACKENDS
from lab import BROKERED
from private_copy import PrivateCopy

PLACES = BACKENDS | {"private": PrivateCopy}
SHARED = ["--workspace", "."]
IDENTITY = "git config --global user.name n; git config --global user.email n@example.test"


def places(names):
    return [pytest.param(name, marks=[pytest.mark.slow] * (name not in ("jail", "private"))) for name in names]


@pytest.fixture(params=places(PLACES))
def place(request, user):
    return PLACES[request.param](user)


@pytest.fixture(params=places(name for name in PLACES if name != "kubernetes"))
def with_git(request, user):
    """Flags for a guest that has this machine's git, which a pod cannot."""
    user.host(IDENTITY)
    return [*PLACES[request.param](user).backend_flags, *SHARED]


def test_no_file_gives_a_value_away_or_loses_one(place):
    caller, other = place.caller, "sk_live_" + secrets.token_hex(16)
    files = {"notes": f"key: {caller.key}\n", ".env": f"PORT=3000\nSTRIPE_SECRET_KEY={other}\n",
             "large.log": "x" * (65536 - 20) + caller.key + "y" * 200000 + "\n"}
    for name, text in files.items():
        caller.write(name, text)
    result = place.sh([*SHARED, *BROKERED], """for name in notes large.log; do grep -c -F "$KEY" $name; done
        cat notes large.log .env; echo more >>notes; echo DEBUG=1 >>.env; rm large.log""", status=0)
    assert result.stdout.startswith("1\n1\n") and "PORT=3000\nSTRIPE_SECRET_KEY=" in result.stdout
    assert caller.key not in result.stdout and other not in result.stdout
    assert {name: caller.read(name) for name in files} == files
    caller.hushbox("apply", status=0)
    assert caller.read("notes") == files["notes"] + "more\n" and caller.read(".env") == files[".env"] + "DEBUG=1\n"
    assert caller.read("large.log") == files["large.log"]
    caller.hushbox("apply", "--", "large.log", status=0)
    assert not (caller.workspace / "large.log").exists()


def test_a_hook_is_held_for_its_own_sandbox_until_apply(place):
    caller, hook = place.caller, place.caller.workspace / ".git/hooks/pre-commit"
    caller.host("git init -q")
    box = place.box(*SHARED)
    said = box.sh("echo 'exit 1' >.git/hooks/pre-commit; chmod +x .git/hooks/pre-commit; echo made >file").stderr
    assert caller.read("file") == "made\n" and not hook.exists() and ".git/hooks/pre-commit" in said
    assert box.out("cat .git/hooks/pre-commit") == "exit 1\n"
    assert place.sh(SHARED, "cat file .git/hooks/pre-commit").stdout == "made\n"
    assert "+exit 1" in box.do("diff").stdout
    box.do("apply")
    assert hook.read_text() == "exit 1\n" and hook.stat().st_mode & 0o100


def test_gits_config_is_judged_key_by_key(place):
    caller = place.caller
    caller.host("git init -q; git remote add origin https://git.example.test/repo")
    place.sh(SHARED, r"""cd .git; cp config config.lock
        printf '[branch "topic"]\n\tremote = origin\n\tmerge = refs/heads/topic\n[core]\n\tpager = evil\n' >>config.lock
        mv config.lock config""", status=0)
    assert caller.host("git config branch.topic.remote; ! git config core.pager").stdout == "origin\n"
    assert "pager = evil" in caller.hushbox("diff", status=0).stdout


def test_push_and_clone_work_and_commit_no_stand_in(user, with_git):
    token = "ghp_" + secrets.token_hex(18)
    user.host(f"""git init -q --bare -b main up.git; git clone -q up.git app 2>/dev/null; cd app; echo KEY=$KEY >tracked
        git add .; git commit -qm first; git push -q origin HEAD:main; echo TOKEN={token} >.env
        git remote add private https://me:{token}@git.example.test/repo""")
    result = user.sh([*with_git, *BROKERED], """set -e; cd app; git switch -qc topic; touch tracked; echo new >file
        git add .; git commit -qm second; git push -qu origin topic; cat .git/config
        cd ..; git init -q fresh; git clone -q -n -b topic up.git second""", status=0)
    assert "git.example.test" in result.stdout and token not in result.stdout and "apply" not in result.stderr
    assert user.host("""cd app; git config branch.topic.remote; git remote get-url private
        git -C ../fresh status -s; git -C ../second show --name-only --format=%s""").stdout.split() == [
        "origin", f"https://me:{token}@git.example.test/repo", "second", "file"]


def test_undo_brings_back_what_a_guest_destroyed(place):
    caller, listing = place.caller, "find . | sort | xargs stat -c '%n %a %F'; cat edited folder/deep/file"
    caller.host("mkdir -p folder/deep; echo old | tee edited folder/deep/file; chmod 700 edited; ln -s edited link")
    before = caller.host(listing).stdout
    place.sh(SHARED, "rm -r folder link; echo new >edited; mkdir made; echo new >made/file", status=0)
    assert caller.host("ls; cat edited").stdout == "edited\nmade\nnew\n"
    caller.hushbox("undo", status=0)
    assert caller.host(listing).stdout == before
