"""UTF-16 is read only after a byte-order mark. A file without the mark is not read, and gives the guest no value."""

import pytest

UNMARKED = pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
CAUSE = "UTF-16 without a byte-order mark"


def shown(user, options, script):
    result = user.sh(options, f"({script}) 2>&1 | tr -d '\\0'")
    return result.stdout + result.stderr


@UNMARKED
def test_an_env_file_is_refused_with_the_cause(user, encoding):
    text = f"PLAIN=seen\nKEY={user.key}\n"
    user.write("app.env", text.encode("utf-16"))
    assert "PLAIN=seen" in shown(user, ["--env-file", "app.env"], "env")
    user.write("app.env", text.encode(encoding))
    result = user.hushbox("run", "--env-file", "app.env", "--", "cat", "app.env", status=125)
    assert CAUSE in result.stderr and user.key not in result.stderr and result.stdout == ""


@UNMARKED
def test_a_config_file_is_refused_with_the_cause(user, encoding):
    user.write("hushbox.yaml", "timeout: 1m\n".encode(encoding))
    assert CAUSE in user.hushbox("run", "--config", "hushbox.yaml", "--", "true", status=125).stderr


@UNMARKED
@pytest.mark.parametrize("name, text, script", [
    ("../.npmrc", "@a:registry=https://kept.test/\n//kept.test/:_authToken={}\n", 'cat "$NPM_CONFIG_GLOBALCONFIG"'),
    ("../.gitconfig", "[user]\nname = kept.test\n[http]\nextraHeader = Authorization: Bearer {}\n", "git config -l"),
    (".npmrc", "registry=https://kept.test/\n//kept.test/:_authToken={}\n", "cat .npmrc"),
    (".git/config", "[remote \"origin\"]\nurl = https://me:{}@kept.test/a\n", "cat .git/config"),
], ids=["own-npmrc", "own-gitconfig", "workspace-npmrc", "workspace-gitconfig"])
def test_a_login_stays_outside(user, encoding, name, text, script):
    for part in ("HEAD", "objects/none", "refs/none"):
        user.write(f".git/{part}", "ref: refs/heads/main\n")
    user.write("control", user.key.encode(encoding))
    assert user.key in shown(user, [], "cat control")
    user.write(name, text.format(user.key))
    assert "kept.test" in shown(user, [], script)
    user.write(name, text.format(user.key).encode(encoding))
    assert user.key not in shown(user, [], script)


@UNMARKED
def test_an_env_file_in_the_workspace_stays_hidden(user, encoding):
    for name in "control", ".env":
        user.write(name, f"KEY={user.key}\n".encode(encoding))
    assert user.key in shown(user, [], "cat control")
    assert user.key not in shown(user, [], "cat .env")
