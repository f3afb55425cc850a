"""--git-push and the rewriting of SSH remotes, with real git at both ends."""

import socket

import pytest
from backends import BACKENDS
from boxes import Box
from git_server import GitServer
from lab import OWN, OWN_ADDRESS, OWN_BROKERED, OWN_NAME, next_line, wait_until

AGENT = ["--git-push", "agent/*"]
URL = f"{OWN}/acme/app.git"
RULE = "hushbox: --git-push allows only 'agent/*'"
WORK = "git commit -q --allow-empty -m work"
FIRST = {"refs/heads/main": "first"}


def serve(user, world, token=None, **options):
    server = GitServer(world, user, token, **options)
    server.create("acme/app")
    user.host(f"git clone -q ~/hub/acme/app.git .; git remote set-url origin {URL}")
    return server


@pytest.fixture
def hub(user, world):
    return serve(user, world, user.key)


def statuses(*commands):
    """A script that prints ok or no for each."""
    return "".join(f"if {command} >&2; then echo ok; else echo no; fi\n" for command in commands)


@pytest.mark.sanitized
def test_git_prints_the_rule_and_the_audit_has_each_ref(user, hub):
    result = user.sh([*OWN_BROKERED, *AGENT, "--audit", "../audit.jsonl"], f"{WORK}; git tag v1\n" + statuses(
        "git push origin HEAD:agent/fix/one", "git push origin main", "git push origin v1",
        "git push origin :agent/fix/one", "git push --atomic origin HEAD:agent/two main"))
    assert result.stdout.split() == ["ok", "no", "no", "no", "no"], result.stderr
    assert hub.refs("acme/app") == FIRST | {"refs/heads/agent/fix/one": "work"}
    for line in (f"main -> main ({RULE}; to allow this, add --git-push main)",
                 f"v1 -> v1 ({RULE}; to allow this, add --git-push refs/tags/v1)",
                 "to allow this deletion, add --git-push :agent/fix/one)",
                 "HEAD -> agent/two (hushbox: not pushed, since --git-push refuses another ref of this push)"):
        assert line in result.stderr
    pushes = [line for line in user.audit("../audit.jsonl") if line["event"] == "push"]
    assert sorted((line["decision"], line["ref"].removeprefix("refs/")) for line in pushes) == [
        ("allow", "heads/agent/fix/one"), ("deny", "heads/agent/fix/one"), ("deny", "heads/agent/two"),
        ("deny", "heads/main"), ("deny", "heads/main"), ("deny", "tags/v1")]
    assert (pushes[0]["host"], pushes[0]["path"], pushes[0]["old"], pushes[0]["new"] + "\n") == (
        OWN_NAME, "/acme/app.git/git-receive-pack", "0" * 40, user.host("git rev-parse HEAD").stdout)


@pytest.mark.slow
def test_tags_deletions_and_other_refs_need_their_own_patterns(user, hub):
    result = user.sh([*OWN_BROKERED, "--git-push", "*", "--git-push", "refs/tags/v*, :old/*"], f"{WORK}\n" + statuses(
        "git push origin HEAD:old/a HEAD:kept HEAD:refs/heads/änderung HEAD:refs/tags/v1 main",
        "git push origin +HEAD~:main", "git push origin :old/a", "git push origin :kept", "git push origin :v1",
        "git push origin HEAD:refs/tags/w", "git push origin HEAD:refs/for/main", "git push origin HEAD:refs/notes/a"))
    assert result.stdout.split() == ["ok"] * 3 + ["no"] * 5, result.stderr
    assert hub.refs("acme/app") == FIRST | dict.fromkeys(
        ["refs/heads/kept", "refs/heads/änderung", "refs/tags/v1"], "work")


@pytest.mark.slow
@pytest.mark.sanitized
def test_a_large_pack_is_refused_in_words_and_then_streams(user, hub):
    user.host("head -c 24000000 /dev/urandom >big; git -c core.compression=0 add big; git commit -qm work")
    push = "git -c core.compression=0 push origin"
    result = user.sh([*OWN_BROKERED, *AGENT], statuses(f"{push} main", f"{push} HEAD:agent/big"))
    assert result.stdout.split() == ["no", "ok"] and f"main -> main ({RULE}" in result.stderr, result.stderr
    assert hub.refs("acme/app") == FIRST | {"refs/heads/agent/big": "work"}


@pytest.mark.slow
def test_shallow_signed_and_sha256_pushes_and_those_with_options(user, hub):
    user.host("""cd ~/hub/acme; git init -q --bare --object-format=sha256 long.git; cd app.git
                 git config receive.advertisePushOptions true; git config receive.certNonceSeed seed""")
    signed = "git -c gpg.format=ssh -c user.signingKey=/tmp/key push --signed -o ci.skip origin"
    result = user.sh([*OWN_BROKERED, *AGENT], f"""ssh-keygen -qN '' -t ed25519 -f /tmp/key
        {WORK}; git push -q origin HEAD:agent/base
        git init -q --object-format=sha256 /tmp/long; cd /tmp/long; {WORK}
        git clone -q --depth 1 -b agent/base {URL} /tmp/shallow; cd /tmp/shallow; {WORK}\n""" + statuses(
        "git push origin HEAD:agent/shallow", "git push origin HEAD:other",
        f"{signed} HEAD:agent/signed", f"{signed} HEAD:other",
        f"git -C /tmp/long push {OWN}/acme/long HEAD:refs/heads/agent/long",
        f"git -C /tmp/long push {OWN}/acme/long HEAD:refs/heads/other",
        "git push -o merge_request.create origin HEAD:agent/asks",
        "git push -o merge_request.auto_merge origin HEAD:agent/merges"))
    assert result.stdout.split() == ["ok", "no"] * 4, result.stderr
    assert result.stderr.count(f"-> other ({RULE}") == 3 and "asks the server to merge" in result.stderr
    assert hub.refs("acme/app") == FIRST | {f"refs/heads/agent/{name}": "work"
                                            for name in ("base", "shallow", "signed", "asks")}
    assert hub.refs("acme/long") == {"refs/heads/agent/long": "work"}


@pytest.mark.slow
@pytest.mark.parametrize("rule, site, options", [
    (OWN_ADDRESS, OWN, {}),
    ("public", f"http://{OWN_ADDRESS}", dict(port=80, tls=False)),
    (f"{OWN_NAME}:9418", f"http://{OWN_NAME}:9418", dict(port=9418, tls=False)),
    ("host:PORT", "http://localhost:PORT", dict(tls=False)),
], ids=["address", "public", "other-port", "host"])
def test_it_holds_with_no_secret_under_any_rule(user, world, cleanup, rule, site, options):
    if rule == "host:PORT":
        listener = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
        rule, site = (text.replace("PORT", str(listener.getsockname()[1])) for text in (rule, site))
        options = options | dict(listener=listener)
    server = serve(user, world, **options)
    push = f"git -c http.curloptResolve={OWN_NAME}:443:{OWN_ADDRESS} push {site}/acme/app"
    result = user.sh(["--allow", rule, *AGENT], f"{WORK}\n" + statuses(f"{push} HEAD:agent/a", f"{push} main"))
    assert result.stdout.split() == ["ok", "no"] and RULE in result.stderr, result.stderr
    assert server.refs("acme/app") == FIRST | {"refs/heads/agent/a": "work"}


@pytest.mark.slow
def test_gits_own_protocol_fetches_but_cannot_push(user, world):
    server = serve(user, world)
    world.spawn(["git", "daemon", "--export-all", "--enable=receive-pack", f"--base-path={user.home}/hub",
                 "--reuseaddr", f"--listen={OWN_ADDRESS}", "--user=tester"], 9418)
    url, allowed = f"git://{OWN_NAME}/acme/app.git", ["--allow", f"{OWN_NAME}:9418"]
    script = f"{WORK}\n" + statuses(f"git ls-remote {url}", f"git push {url} main")
    result = user.sh([*allowed, *AGENT], script)
    assert result.stdout.split() == ["ok", "no"] and "it is a push by git://" in result.stderr, result.stderr
    assert server.refs("acme/app") == FIRST
    assert user.sh(allowed, script).stdout.split() == ["ok", "ok"]


@pytest.mark.slow
def test_an_update_adds_the_limit_and_can_only_narrow_it(user, hub):
    box = Box(user, *OWN_BROKERED, "--workspace", ".")
    assert box.out(f"{WORK}\n" + statuses("git push origin HEAD:before")) == "ok\n"
    idle = box.spawn(f"""python3 -uc "import socket, ssl
peer = ssl.create_default_context().wrap_socket(socket.create_connection(('{OWN_NAME}', 443)), \
server_hostname='{OWN_NAME}')
peer.send(b'POST /acme/app/git-receive-pack HTTP/1.1\\r\\nHost: {OWN_NAME}\\r\\nContent-Length: 99\\r\\n\\r\\n')
print('open')
try: peer.recv(1)
finally: print('cut')" """)
    assert next_line(idle.stdout) == "open\n"
    box.do("update", *AGENT)
    assert next_line(idle.stdout) == "cut\n"
    assert box.out(statuses("git push origin HEAD:agent/a", "git push origin main")) == "ok\nno\n"
    assert "can only narrow --git-push" in box.do("update", "--git-push", "main", status=125).stderr
    assert "would get round it" in box.do("update", "--passthrough", "other.example.test", status=125).stderr
    box.do("update", "--git-push", "agent/b*")
    box.restart()
    assert box.out(statuses("git push origin HEAD:agent/b", "git push origin HEAD:agent/c")) == "ok\nno\n"
    assert hub.refs("acme/app") == FIRST | {f"refs/heads/{name}": "work" for name in ("before", "agent/a", "agent/b")}


@pytest.mark.slow
def test_what_would_widen_it_or_get_round_it_is_refused_at_the_start(user):
    def dry_run(*flags, status=125):
        return user.hushbox("run", "--dry-run", *flags, status=status)

    assert "--passthrough 'a.test' would get round it" in dry_run(*AGENT, "--passthrough", "a.test").stderr
    assert "--ssh-agent 'git@a.test' would get round it" in dry_run(*AGENT, "--ssh-agent", "git@a.test").stderr
    assert "'+main' is no pattern" in dry_run("--git-push", "+main").stderr
    user.write("push.yaml", "git-push: [main]\n")
    assert "allows only 'main'\n" in dry_run("--config", "push.yaml", status=0).stdout
    assert "git-push, to more than you allow" in dry_run("--config", "push.yaml", *AGENT).stderr
    assert "only 'main', 'agent/*'\n" in dry_run("--config", "push.yaml", "--trust-config", *AGENT, status=0).stdout


def test_ssh_remotes_go_by_https_where_a_token_is_bound(user, hub):
    user.host(f"""git remote set-url origin git@{OWN_NAME}:acme/app.git
                  git remote add odd ssh://forge@{OWN_NAME}:7999/acme/app; git remote add far git@far.test:acme/app""")
    before = user.read(".git/config")
    result = user.sh(OWN_BROKERED, f"{WORK}\n" + statuses(
        "git push origin HEAD:a", "git push odd HEAD:b", f"git push ssh://git@{OWN_NAME}/acme/app HEAD:c") +
        "git remote get-url far")
    assert result.stdout.split() == ["ok", "ok", "ok", "git@far.test:acme/app"], result.stderr
    assert len(hub.refs("acme/app")) == 4 and user.read(".git/config") == before
    for flags, url in ((["--secret", "KEY@*.example.test"], URL),
                       ([*OWN_BROKERED, "--allow", f"{OWN_NAME}:22"], f"git@{OWN_NAME}:acme/app.git")):
        assert user.sh(flags, "git remote get-url origin").stdout == f"{url}\n"


@pytest.mark.slow
def test_a_host_that_the_ssh_agent_is_for_keeps_its_ssh_remotes(user, hub):
    remote, agent = f"git@{OWN_NAME}:acme/app.git", user.home / "agent"
    user.host(f"""git remote set-url origin {remote}; ssh-keygen -qN '' -t ed25519 -f ~/key; mkdir -p ~/.ssh
                  echo {OWN_NAME},other.example.test $(cat ~/key.pub) >~/.ssh/known_hosts""")
    user.spawn(["ssh-agent", "-Da", agent])
    wait_until(agent.exists)
    env = {"SSH_AUTH_SOCK": str(agent)}
    user.host("ssh-add -q ~/key", env=env)
    for host, url in (OWN_NAME, remote), ("other.example.test", URL):
        result = user.sh([*OWN_BROKERED, "--ssh-agent", f"git@{host}"], "git remote get-url origin", env=env)
        assert result.stdout == f"{url}\n", result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in BACKENDS if name != "jail"])
def test_it_holds_on_each_backend(user, hub, name):
    """A pod has no git, so curl sends deletions, which need no pack."""
    first = user.host("git -C ~/hub/acme/app.git branch a; git -C ~/hub/acme/app.git branch b; git rev-parse HEAD")
    script = "".join(f"""printf '0072{first.stdout.strip()} {"0" * 40} refs/heads/{branch}\\000 report-status\\n0000' |
        curl -sS -u "x:$KEY" -H 'Content-Type: application/x-git-receive-pack-request' --data-binary @- \
        {URL}/git-receive-pack\n""" for branch in "ab")
    result = BACKENDS[name](user).sh([*OWN_BROKERED, "--git-push", ":a"], script)
    assert "ok refs/heads/a" in result.stdout and "ng refs/heads/b hushbox: " in result.stdout, result
    assert list(hub.refs("acme/app")) == ["refs/heads/b", "refs/heads/main"]
