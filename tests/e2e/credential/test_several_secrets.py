"""With two secrets on one host, git, npm and pip get the one that is meant, or none."""

import re
import shlex
from urllib.parse import quote

import pytest
from lab import OWN, OWN_NAME
from websites import git_backend, make_repository, serve_site

A, B = "ghp_" + "5d" * 18, "made/up+second=0123456789"
ENV = {"A": A, "B": B}
NAMED = 'sed "s/$A/A/; s/$B/B/"'


def bound(a="", b=""):
    return ["--secret", f"A@{OWN_NAME}{a}", "--secret", f"B@{OWN_NAME}{b}"]


def follow(errors):
    """The flag that a message advises."""
    return shlex.split(re.search(r"add (--secret '.*?')", errors)[1].replace("NAME@", "KEY@"))


@pytest.mark.parametrize("paths, token, chosen", [
    ([], B, "B"), ([], f'"{B}"', "B"), ([], "${SOURCE}", "B"), (["/b/*", ""], B, "B"),
    (["/a/*", "/b/*"], "other", "B"), (["", "/b/*"], "other", "B"), (["", "/c/*"], "other", "A"),
    (["/a/*", "/b/@acme*"], "other", "B"), (["/a/*", "/c/*"], "other", None), ([], "other", "neither"),
])
def test_npm_chooses_by_value_and_then_by_path(user, paths, token, chosen):
    user.write("../.npmrc", f"//{OWN_NAME}/b/:_authToken={token}\n")
    result = user.sh([*bound(*paths), "--secret-from", "B=env:SOURCE"],
                     f'{NAMED} "${{NPM_CONFIG_GLOBALCONFIG:-/dev/null}}"', env={"A": A, "SOURCE": B})
    assert re.findall("/b/:_authToken=(.*)", result.stdout) == [chosen] * (chosen in ENV)
    assert ("_authToken=${NAME}" in result.stderr) == (chosen == "neither")


def test_pip_has_each_indexs_own_password(user):
    user.write("../.pip/pip.conf", f"""[global]\nindex-url = https://me:{quote(B, safe="")}@{OWN_NAME}/b
extra-index-url = https://me:{A}@{OWN_NAME}/a https://me:other@{OWN_NAME}/c\n""")
    result = user.sh(bound(), f'{NAMED} "$PIP_CONFIG_FILE"', env=ENV)
    assert re.findall(r"https://(\S*)", result.stdout) == [f"me:B@{OWN_NAME}/b", f"me:A@{OWN_NAME}/a", f"{OWN_NAME}/c"]


@pytest.mark.parametrize("paths, remote, stored, chosen", [
    (["", "/acme/*"], "", "", "B"), (["/acme/app.git/*", "/acme/*"], "", "", "A"), (["", "/rival/*"], "", "", "A"),
    ([], f"me:{quote(B, safe='')}@", "", "B"), (["", "/acme/*"], f"{A}@", "", "A"),
    (["/rival/*", ""], f"{A}@", "", "B"),
    ([], "", quote(B, safe=""), "B"), (["", "/acme/*"], "", A, "B"), ([], "me:other@", "other", None),
])
def test_git_chooses_by_value_and_then_by_path(user, paths, remote, stored, chosen):
    user.host(f"git init -q; git remote add origin https://{remote}{OWN_NAME}/acme/app.git")
    user.write("../.git-credentials", f"https://me:{stored}@{OWN_NAME}\n")
    result = user.sh(bound(*paths), f"echo url={OWN}/acme/app.git | git credential fill | {NAMED}", env=ENV)
    assert re.findall("password=(.*)", result.stdout) == [chosen] * bool(chosen)
    assert ("git gets none of A, B" in result.stderr) == (not chosen)


@pytest.mark.parametrize("flags", [
    ["--secret", f"A@{OWN_NAME}", "--secret", f"KEY@{OWN_NAME}"],
    ["--secret", f"KEY@{OWN_NAME}/acme/app.git"],
    ["--secret", f"KEY@{OWN_NAME}/acme/app"],
    ["--secret", f"KEY@{OWN_NAME}/acme/app.git", "--allow", OWN_NAME],
], ids=["several", "exact", "no-suffix", "allowed"])
def test_the_advice_for_git_works(user, world, flags):
    make_repository(user, "acme/app.git")
    serve_site(world, git_backend(user), user.key)
    script = f"git ls-remote {OWN}/acme/app.git"
    errors = user.sh(flags, script, env=ENV, status=128).stderr
    assert "refs/heads/main" in user.sh([*flags, *follow(errors)], script, env=ENV, status=0).stdout
