"""git and package managers work against servers that need the token, with the settings that their users have."""

import hashlib
import json
import os

import pytest
from lab import OWN, OWN_BROKERED, OWN_NAME
from websites import files, git_backend, make_repository, serve_site, tarball, wheel

pytestmark = pytest.mark.once


@pytest.mark.parametrize("git, url", [
    ("git", OWN),
    ("git -c credential.helper=", f"https://someone:$KEY@{OWN_NAME}"),
    ('git -c credential.helper= -c http.extraHeader="Authorization: Bearer $KEY"', OWN),
], ids=["helper", "url", "header"])
def test_git_clones_and_pushes(user, world, git, url):
    make_repository(user, "app.git")
    serve_site(world, git_backend(user), user.key)
    # More than git's buffer holds, so that the push is chunked.
    user.write("large", os.urandom(3 << 20))
    user.sh(OWN_BROKERED, f"""set -e; {git} clone -q {url}/app.git; cd app; cp ../large .
                              git add .; git commit -qm second; {git} push -q; {git} clone -q {url}/app.git ../again""",
            status=0)
    assert user.host("git -C ~/app.git log --format=%s").stdout == "second\nfirst\n"
    user.host("cmp large again/large")
    assert user.key not in user.read("app/.git/config")
    assert user.sh(["-e", "KEY=wrong", "--allow", OWN_NAME], f"{git} ls-remote {url}/app.git").returncode == 128


@pytest.mark.parametrize("target, url, is_offered", [
    ("git.example.test", "git.example.test/a.git", True),
    ("git.example.test", "Git.Example.test/a.git", True),
    ("git.example.test", "other.example.test/a.git", False),
    ("git.example.test", "git.example.test:8443/a.git", False),
    ("git.example.test:8443", "git.example.test:8443/a.git", True),
    ("git.example.test:8000-8100", "git.example.test:8050/a.git", True),
    ("git.example.test:*", "git.example.test/a.git", True),
    ("*.example.test", "git.example.test/a.git", True),
    ("*.example.test", "git.eu.example.test/a.git", True),
    ("*.example.test", "example.test/a.git", False),
    ("203.0.113.30", "203.0.113.30/a.git", True),
    ("[2001:db8::30]:443", "[2001:db8::30]/a.git", True),
    ("host:8443", "localhost:8443/a.git", True),
    ("host:8443", "host.hushbox.internal:8443/a.git", True),
    ("git.example.test/acme/*", "git.example.test/acme/a.git", True),
    ("git.example.test/acme/a.git/*", "git.example.test/acme/a.git", True),
    ("git.example.test/acme/a*", "git.example.test/acme/a.git", True),
    ("git.example.test/acme/*", "git.example.test/rival/a.git", False),
    ("git.example.test/it's$(x)[a]/*", "git.example.test/it's$(x)[a]/a.git", True),
])
def test_git_is_offered_a_placeholder_for_its_targets(user, target, url, is_offered):
    result = user.sh(["--secret", f"KEY@{target}", "-e", f"URL={url}"], """
        echo "url=https://$URL" | git credential fill | grep -c "^password=$KEY$"
        echo "url=http://$URL" | git credential fill | grep -c "^password=$KEY$" """)
    assert result.stdout.split() == [str(int(is_offered)), "0"]


def test_git_uses_each_owners_token_on_one_host(user, world):
    make_repository(user, "two/app.git")
    serve_site(world, git_backend(user), user.key)
    result = user.sh(["--secret", f"FIRST@{OWN_NAME}/one/*", "--secret", f"KEY@{OWN_NAME}/two/*"],
                     f"git ls-remote {OWN}/two/app.git", env={"FIRST": "ghp_" + "5d" * 18}, status=0)
    assert "refs/heads/main" in result.stdout


def serve_python_index(user, world):
    name, content = wheel("greeting", "1.0", {"greeting.py": "print('hello')"})
    link = f'<!DOCTYPE html><a href="/{name}#sha256={hashlib.sha256(content).hexdigest()}">{name}</a>'
    serve_site(world, files({"/simple/greeting/": link.encode(), f"/{name}": content}), user.key)


@pytest.mark.slow
@pytest.mark.parametrize("flags, options", [
    ([], f'-i "https://__token__:$KEY@{OWN_NAME}/simple"'),
    ([], ""),
    (["-e", "PIP_INDEX_URL=https://__token__:{{KEY}}@%s/simple" % OWN_NAME], ""),
], ids=["option", "config", "variable"])
def test_pip_installs_from_a_private_index(user, world, flags, options):
    serve_python_index(user, world)
    if not flags and not options:
        user.write(user.home / ".pip/pip.conf", f"[global]\nindex-url = https://me:{user.key}@{OWN_NAME}/simple\n")
    script = f"python3 -m pip install -q --disable-pip-version-check -t . {options} greeting && python3 -m greeting"
    assert user.sh([*OWN_BROKERED, *flags], script, status=0).stdout == "hello\n"
    assert user.sh([*OWN_BROKERED, *flags], script, env={"KEY": "sk-" + "0" * 40}).returncode in (1, 2)


@pytest.mark.slow
@pytest.mark.parametrize("settings, env", [
    ({".config/pip/pip.conf": "[global]\nindex-url = {0}\nextra-index-url =\n  {0}/a\n  {0}/b\n"}, {}),
    ({".pip/pip.conf": "[global]\r\nindex-url: {0}\r\nExtra-Index-URL:\r\n  {0}/a\r\n# more\r\n\r\n  {0}/b\r\n"}, {}),
    ({".pip/pip.conf": "[global]\n  timeout = 5\n  index-url = {0}\n  extra-index-url = {0}/a\n    {0}/b\n"}, {}),
    ({"project/pip.ini": "[global]\nindex-url = {0}\nextra-index-url = {0}/a {0}/b\n"}, {"PIP_CONFIG_FILE": "pip.ini"}),
], ids=["usual", "colons", "indented", "named"])
def test_pip_has_the_callers_indexes_without_their_login(user, settings, env):
    for name, text in settings.items():
        user.write(user.home / name, text.format(f"https://me:hunter2@{OWN_NAME}"))
    script = "python3 -m pip config list | grep '^global.*index-url'"
    outside = user.host(script, env=env).stdout
    assert outside.count("hunter2") == 3
    assert user.sh([], script, env=env).stdout == outside.replace("me:hunter2@", "")


@pytest.mark.parametrize("in_file", [True, False], ids=["file", "variable"])
def test_a_login_in_an_index_url_stays_only_if_its_password_is_a_secret(user, in_file):
    urls = f"https://me:{user.key}@{OWN_NAME}/a https://hunter2:@{OWN_NAME}/b https://me:{user.key}x@{OWN_NAME}/c"
    user.write(user.home / ".pip/pip.conf", f"[global]\nextra-index-url = {urls}\n" * in_file)
    script = 'echo $KEY; tail -qn1 ${PIP_CONFIG_FILE:-/dev/null}; echo $PIP_EXTRA_INDEX_URL'
    env = {} if in_file else {"PIP_EXTRA_INDEX_URL": urls}
    placeholder, *words = user.sh(OWN_BROKERED, script, env=env).stdout.split()
    assert words[-3:] == [f"https://me:{placeholder}@{OWN_NAME}/a", f"{OWN}/b", f"{OWN}/c"] and placeholder != user.key


def serve_npm_registry(user, world):
    manifest = {"name": "@acme/greeting", "version": "1.0.0"}
    package = tarball("package", {"package.json": json.dumps(manifest), "index.js": "console.log('hello')"})
    dist = {"tarball": f"{OWN}/@acme/greeting/-/greeting-1.0.0.tgz", "shasum": hashlib.sha1(package).hexdigest()}
    listing = {**manifest, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {**manifest, "dist": dist}}}
    return serve_site(world, files({"/@acme%2fgreeting": json.dumps(listing).encode(),
                                    "/@acme/greeting/-/greeting-1.0.0.tgz": package}), user.key)


@pytest.mark.slow
@pytest.mark.parametrize("folder, token, target", [
    ("project", "${KEY}", OWN_NAME),
    ("project", "${KEY}", f"GET {OWN_NAME}/@acme*"),
    (".", "${KEY}", OWN_NAME),
    (".", "npm_fromLogin", OWN_NAME),
])
def test_npm_installs_a_scoped_package_from_a_private_registry(user, world, folder, token, target):
    paths = serve_npm_registry(user, world)
    user.write("package.json", "{}")
    user.write(user.home / folder / ".npmrc", f"@acme:registry={OWN}/\n//{OWN_NAME}/:_authToken={token}\n")
    result = user.sh(["--secret", f"KEY@{target}"], """npm install --no-audit --no-update-notifier @acme/greeting >&2 &&
                                                       node -e 'require("@acme/greeting")'""", status=0)
    assert result.stdout == "hello\n"
    assert paths[0].lower() == "/@acme%2fgreeting"


def test_npm_has_the_callers_registries_and_none_of_their_tokens(user):
    user.write(user.home / ".npmrc", f"""\ufeffregistry=https://me:hunter2@{OWN_NAME}/\r
        //{OWN_NAME}/:_authToken=hunter2
        //other.example.test/:_authToken=hunter2
        //plain.example.test/:_authToken=${{PLAIN}}
        //unset.example.test/:_authToken=${{UNSET}}
        otp=hunter2
        ignore-scripts=true
        @acme:registry = https://other.example.test/""")
    result = user.sh([*OWN_BROKERED, "-e", "PLAIN=1"], 'sed "s/$KEY/PLACEHOLDER/" "$NPM_CONFIG_GLOBALCONFIG"')
    machines_own = user.sh([], 'cat "$NPM_CONFIG_GLOBALCONFIG"', env={"HOME": str(user.workspace)}).stdout
    assert set(result.stdout.splitlines()) - set(machines_own.splitlines()) == {
        f"registry={OWN}/", "ignore-scripts=true", "@acme:registry = https://other.example.test/",
        f"//{OWN_NAME}/:_authToken=PLACEHOLDER", "//plain.example.test/:_authToken=${PLAIN}"}


@pytest.mark.slow
def test_cargo_fetches_from_a_sparse_registry(user, world):
    package = '[package]\nname = "%s"\nversion = "1.0.0"\n'
    crate = tarball("greeting-1.0.0", {"Cargo.toml": package % "greeting", "src/lib.rs": ""})
    entry = dict(name="greeting", vers="1.0.0", deps=[], features={}, cksum=hashlib.sha256(crate).hexdigest())
    contents = files({"/config.json": json.dumps({"dl": f"{OWN}/crates", "api": OWN}).encode(),
                      "/gr/ee/greeting": json.dumps(entry).encode(), "/crates/greeting/1.0.0/download": crate})
    yanks = []

    def answer(request):
        if request.command != "DELETE":
            return contents(request)
        yanks.append(request.token)
        request.reply(200, b'{"ok": true}')

    paths = serve_site(world, answer)
    user.write("Cargo.toml", package % "app" + '[dependencies]\ngreeting = { version = "1", registry = "own" }\n')
    user.write("src/lib.rs", "")
    user.write(".cargo/config.toml", f'[registries.own]\nindex = "sparse+{OWN}/"\n')
    # Before 1.68, sparse registries are unstable; before 1.74, only the API gets the token.
    unstable = ["-e", "RUSTC_BOOTSTRAP=1", "-e", "CARGO_UNSTABLE_SPARSE_REGISTRY=true"]
    user.sh([*OWN_BROKERED, *unstable, "-e", "CARGO_REGISTRIES_OWN_TOKEN={{KEY}}"],
            "cargo fetch && cargo yank --registry own --vers 1.0.0 greeting", status=0)
    assert "/crates/greeting/1.0.0/download" in paths
    assert yanks == [user.key]
