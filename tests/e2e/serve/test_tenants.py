"""What a tenant of `hushbox serve` can have: nothing of another's or the host's, and no more than the grant."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from images import BUSYBOX, oci_archive
from lab import API, BEARER, BROKERED, next_line, wait_until
from services import DOCUMENT, Server

BOX = "/v1/sandboxes/box"
GRANT = ["--secret", "KEY@GET,POST api.example.test/v1/*", "--allow", "*.cdn.example.test,203.0.113.0/25:443,host:7001",
         "--allow", "GET other.example.test/open/*", "--deny", "bad.cdn.example.test", "--ttl", "1h", "--timeout", "5m",
         "--on-misuse", "block", "--allow-image", "app:*"]

WITHIN = [
    {"allow": ["eu.cdn.example.test", "*.eu.cdn.example.test", "*.cdn.example.test:443", "203.0.113.20:443"]},
    {"allow": "GET other.example.test/open/a*b"},
    {"secrets": ["KEY"], "ttl": "1m", "pids": 10, "on-misuse": "stop"},
    {"secrets": {"KEY": {"for": "GET api.example.test/v1/models"}}},
    {"secrets": {"OWN": {"for": "eu.cdn.example.test", "in": "body", "value": "made-up-value"}}},
    {"secrets": {"OWN": {"mount": True, "value": "made-up-value"}}},
]
BEYOND = [
    {"allow": "cdn.example.test"}, {"allow": "*.example.test"}, {"allow": "public"},
    {"allow": "eu.cdn.example.test:22"},
    {"allow": "udp:eu.cdn.example.test"}, {"allow": "203.0.113.0/24:443"}, {"allow": "203.0.113.20"},
    {"allow": "other.example.test"}, {"allow": "POST other.example.test/open/a"}, {"allow": "GET other.example.test/*"},
    {"allow": "GET other.example.test/open/../closed"}, {"allow-private": "eu.cdn.example.test"},
    {"passthrough": "eu.cdn.example.test"},
    {"allow": "host:7001"}, {"allow": "eu.cdn.example.test,host:7001"},
    {"secrets": {"KEY": {"for": "eu.cdn.example.test"}}}, {"secrets": {"KEY": {"for": "api.example.test"}}},
    {"secrets": {"KEY": {"for": "GET api.example.test/v1/a", "in": "body"}}},
    {"secrets": {"KEY": {"for": "GET api.example.test/v1/a", "in": "header:User-Agent"}}},
    {"secrets": {"KEY": {"for": "GET api.example.test/v1/a", "value": "made-up-value"}}},
    {"mount-secret": "KEY"}, {"secrets": ["HOME"]},
    {"secrets": {"OWN": {"for": "six.example.test", "value": "made-up"}}},
    {"secrets": {"OWN": {"for": "eu.cdn.example.test", "from": "cmd:touch ran"}}},
    {"secrets": {"OWN": {"for": "eu.cdn.example.test", "from": "file:/etc/passwd"}}},
    {"env": {"HOME": None}}, {"env": ["KEY"]}, {"env-file": "/etc/environment"}, {"env_file": "/etc/environment"},
    {"workspace": "/"}, {"volumes": ["/:/host"]}, {"volume": "shared:/data"}, {"home": "shared"}, {"show": "/etc"},
    {"hide": "/etc/passwd"}, {"ports": ["8080:80"]}, {"audit": "ran"}, {"learn": "ran"}, {"status-file": "ran"},
    {"upstream-proxy": "http://203.0.113.30"}, {"upstream-ca": "/etc/passwd"}, {"protect-replace": True},
    {"ttl": "2h"}, {"timeout": "6m"}, {"pids": 5000}, {"on-misuse": "pass"}, {"image": "other:1"}, {"allow-image": "*"},
    {"dry-run": True}, {"backend": "jail"}, {"on-foreign": "pass"}, {"github": "acme/app"}, {"sign-commits": True},
    {"ssh-agent": "eu.cdn.example.test:443"}, {"login": "/etc/passwd@eu.cdn.example.test"},
]


@pytest.mark.slow
def test_each_kind_of_the_operators_is_lent_and_not_widened(user, world):
    def log_in(token):
        return user.write(".tool/auth.json", json.dumps({"access_token": token}))

    login, token = log_in("made-up-first-token-0123456789"), "ghp_made0up0token0123456789"
    agent = user.spawn(["ssh-agent", "-Da", user.home / "agent"])
    user.env |= {"GH_TOKEN": token, "SSH_AUTH_SOCK": str(user.home / "agent")}
    next_line(agent.stdout)
    user.host("ssh-keygen -qN '' -t ed25519 -f ../key; ssh-add -q ../key")
    user.write("../.ssh/known_hosts", "other.example.test " + user.read("../key.pub"))
    server = Server(user, "--workspace", ".", "--github", "acme/app", "--github", "acme/docs", "--sign-commits",
                    "--ssh-agent", "git@other.example.test", "--login", f"{login}@api.example.test")
    for keys in ({"github": "acme/other"}, {"ssh-agent": "other.example.test"}, {"login": f"{login}@github.com"},
                 {"secrets": {"GITHUB_TOKEN": {"for": "GET api.github.com"}}},
                 {"secrets": {"LOGIN_TOOL_AUTH": {"mount": True}}}):
        assert server.create("beyond", None, **keys).get("code") == "forbidden", keys

    held = "echo $GH_TOKEN; cat .tool/auth.json; ssh-add -L"
    assert server.create("none")["github"] == [] and server.sh(held, "none")["stdout"] == "\n"
    assert server.create("one", github="acme/docs")["github"] == ["acme/docs"]
    log_in("made-up-second-token-0123456789")
    server.create(secrets=["GITHUB_TOKEN", "LOGIN_TOOL_AUTH", "SSH_AGENT", "SIGN_COMMITS"])
    server.ask("POST", f"{BOX}/stop")
    shown = server.ask("POST", f"{BOX}/start", {})
    assert (shown["github"], shown["ssh-agent"], shown["sign-commits"], shown["login"]) == \
        (["acme/app", "acme/docs"], ["git@other.example.test"], "true", [f"{login}@api.example.test"])
    used = server.sh(f'{held}; curl -sS -H "Authorization: Bearer $(jq -r .access_token .tool/auth.json)" {API}/used')
    assert used["stdout"].startswith("ghp_hushbox") and "ssh-ed25519" in used["stdout"]
    assert world.urls("made-up-second") == ["/used"] and b"made-up" not in server.replies


def test_a_request_stays_within_the_grant(user):
    server = Server(user, *GRANT)
    for number, keys in enumerate(WITHIN):
        assert server.create(f"box{number}", **keys)["deny"] == ["bad.cdn.example.test"]
    for keys in BEYOND:
        assert server.create("beyond", None, **keys).get("code") == "forbidden", keys
        assert server.ask("POST", "/v1/run", {"argv": ["true"], **keys}, None).get("code") == "forbidden", keys
    assert server.sh("true", "box0", 403, timeout="6m")["code"] == "forbidden"
    for keys in ({"env-file": "/etc/environment"}, {"status-file": "ran"}):
        server.sh("true", "box0", 403, **keys)
    assert not (user.workspace / "ran").exists() and server.ask("GET", "/v1/sandboxes/box0")["ttl"] == "1h"


def test_only_the_operator_exempts_a_host_from_being_read(user):
    server = Server(user, "--allow", "*.example.test", "--passthrough", "other.example.test")
    assert server.create(passthrough="other.example.test")["passthrough"] == ["other.example.test"]
    server.create("beyond", 403, passthrough="api.example.test")


def test_a_tenant_cannot_widen_a_narrowed_target(user, world):
    server = Server(user, *BROKERED, "--allow", "GET api.example.test/open/*,api.example.test:443")
    server.create(secrets=["KEY"], allow="api.example.test:443")
    server.sh(f"curl -s {BEARER} {API}/open/a {API}/shut; curl -s {BEARER} -X DELETE {API}/open/b")
    assert (world.urls(), world.urls(user.key)) == (["/open/a", "/shut", "/open/b"], ["/open/a"])
    for keys in ({"secrets": ["KEY"], "allow": "DELETE api.example.test:443"},
                 {"secrets": {"KEY": {"for": "DELETE api.example.test"}}},
                 {"secrets": {"KEY": {"for": "api.example.test/shut"}}}):
        server.create("beyond", 403, **keys)


def test_a_tenants_own_secret_keeps_to_a_narrowed_target(user):
    server = Server(user, *BROKERED, "--allow", "GET api.example.test")
    secrets = {"OWN": {"for": "api.example.test", "value": "made-up-value"}}
    server.create("beyond", 403, secrets=secrets)
    server.create(secrets=secrets, allow="GET api.example.test")


def test_an_intranet_name_is_not_within_public_behind_a_proxy(user):
    server = Server(user, "--allow", "public,wiki.corp", "--upstream-proxy", "http://203.0.113.30:3128")
    server.create(allow=["example.com", "*.example.com", "*.co.uk", "wiki.corp"])
    for rule in "payroll.corp", "*.office.corp", "payroll", "*.home.arpa":
        server.create("beyond", 403, allow=rule)


def test_an_address_is_not_within_public(user):
    server = Server(user, "--allow", "public")
    server.create(allow=["api.example.test", "*.example.test", "public"])
    server.create("own", 403, allow=["198.51.100.2:443"])


def test_a_tenant_gets_only_what_it_asks_for(user, world):
    server = Server(user, *BROKERED, "--allow", "other.example.test", "-e", "NAMED", env={"NAMED": "operators"})
    server.create()
    server.create("asked", secrets=["KEY"])
    script = f"echo $NAMED ${{#KEY}}; ls {user.workspace}; curl -s {BEARER} {API}/$0 other.example.test/other"
    assert server.sh(script)["stdout"] == "operators 0\n" and world.urls() == []
    assert server.sh(script, "asked")["stdout"] == f"operators {len(user.key)}\nok\n"
    assert world.urls() == world.urls(user.key) == ["/sh"]


def test_no_value_comes_from_the_servers_environment_or_files(user, world):
    user.write("app.env", f"SOURCE={user.key}\nMODE=ci\n")
    user.write("key", "made-up-from-a-file")
    user.write("seen", "control")
    server = Server(user, *BROKERED, "--secret-from", "KEY=env:SOURCE", "--env-file", "app.env", "--secret",
                    "FILE@api.example.test", "--secret-from", "FILE=file:key", "--allow", "other.example.test",
                    "--workspace", ".", env={"AMBIENT": "made-up-ambient"})
    for name in ("SOURCE", "AMBIENT", "MODE"):
        assert "has no value" in server.create("box", 400, secrets={name: {"for": "other.example.test"}})["message"]
    server.create()
    for _ in range(2):
        seen = server.sh("env; cat app.env key tokens seen")["stdout"]
        assert "MODE=ci" in seen and "control" in seen
        assert not any(value in seen for value in (user.key, "made-up", server.tokens["bob"]))
        server.ask("POST", f"{BOX}/stop")
        server.ask("POST", f"{BOX}/start")
    assert str(user.home) not in json.dumps(server.ask("GET", BOX))


def test_another_tenants_things_are_not_there(user):
    user.hushbox("create", "box", status=0)
    server = Server(user)
    server.create()
    server.ask("POST", f"{BOX}/snapshots", {"name": "box"}, 201)
    asked = 0
    for template, item in DOCUMENT["paths"].items():
        for method in item if "{name}" in template else []:
            body = {"exec": {"argv": ["true"]}, "snapshots": {"name": "copy"}}.get(template.rpartition("/")[2])
            for name in ("box", "serve.alice.box"):
                server.ask(method.upper(), template.format(name=name) + "?path=file", body, 404, tenant="bob")
                asked += 1
    for key in ("from", " from", "from "):
        for name in ("box", "serve.alice.box"):
            server.create("copy", 404, "bob", **{key: name})
    assert asked == 26 and server.ask("GET", "/v1/sandboxes", tenant="bob") == {"sandboxes": []}
    assert server.ask("GET", "/v1/snapshots", tenant="bob") == {"snapshots": []}
    server.create(tenant="bob")
    server.sh("touch mine", tenant="bob")
    assert server.sh("ls")["stdout"] == "" and server.create("copy", **{"from": "box"})


def test_the_count_holds_under_a_rush(user):
    server = Server(user, "--max-sandboxes", "3")
    with ThreadPoolExecutor(10) as threads:
        codes = list(threads.map(lambda number: server.create(f"box{number}", None).get("code"), range(10)))
    assert 0 < codes.count(None) <= 3 and set(codes) == {None, "quota"}
    while "code" not in server.ask("POST", "/v1/sandboxes", {}, None):
        codes.append(None)
    assert codes.count(None) == 3 and server.ask("POST", "/v1/run", {"argv": ["true"]}, 403)["code"] == "quota"
    server.create(tenant="bob")


def test_images_are_the_operators_choice(store):
    for name in ("base", "app:1", "private"):
        store.load(oci_archive(BUSYBOX, config={"Env": [f"WHICH={name}"]}), name)
    server = Server(store.caller, "--image", "base", "--allow-image", "app:*")
    for keys, which in (({}, "base"), ({"image": "docker.io/library/app:1"}, "app:1")):
        assert server.ask("POST", "/v1/run", {"argv": ["sh", "-c", "echo $WHICH"], **keys})["stdout"] == f"{which}\n"
    server.create("box", 403, image="private")


@pytest.mark.parametrize("flags, words", [
    ([], "rule"),
    (["--secret", "KEY@other.example.test", "--allow", "api.example.test"], "operator's targets"),
    ([*BROKERED, "--ttl", "1m"], "ttl"),
])
def test_a_start_follows_the_grant_as_it_is_then(user, flags, words):
    server = Server(user, *BROKERED)
    server.create(secrets=["KEY"], ttl="1h")
    server.ask("POST", f"{BOX}/stop")
    server.restart(*flags)
    assert words in server.ask("POST", f"{BOX}/start", status=403)["message"]
    server.restart(*BROKERED, "--deny", "api.example.test")
    server.ask("POST", f"{BOX}/start")
    assert "deny" in server.sh(f"curl -s {API}")["notices"][0]


def test_mcp_is_not_served_to_web_pages(user):
    server, ping = Server(user), {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    assert server.ask("POST", "/mcp", ping)["result"] == {}
    server.ask("POST", "/mcp", {"jsonrpc": "2.0", "method": "notifications/initialized"}, 202)
    server.ask("POST", "/mcp", ping, 403, headers={"Origin": "https://other.example.test"})
    server.ask("GET", "/mcp", None, 403, tenant=None, headers={"Origin": "https://other.example.test"})
    server.ask("GET", "/mcp", None, 405)
    server.ask("POST", "/mcp", {"jsonrpc": "2.0"}, 400)
    server.ask("POST", "/mcp", ping, 400, headers={"MCP-Protocol-Version": "1999-01-01"})


def test_a_secrets_target_is_not_reached_unread(user):
    server = Server(user, *BROKERED)
    server.create("unread", 403, allow="api.example.test:443")
    assert ":443" in server.create("bare", 403, allow="api.example.test", secrets=["KEY"])["message"]
    server.create("read", allow="api.example.test:443", secrets=["KEY"])
    server.create("scoped", allow="GET api.example.test:443")


@pytest.mark.parametrize("pattern, within, beyond", [
    ("app:*", "app:1", "app:5000/other"),
    ("*", "acme/app", "localhost:1/app"),
    ("*/app:*", "acme/app", "other.example.test/app"),
    ("*.cdn.example.test/*", "eu.cdn.example.test/app", "other.example.test/eu.cdn.example.test/app"),
    ("*.cdn.example.test/*", "eu.cdn.example.test/a/b", "acme/eu.cdn.example.test/app"),
])
def test_an_images_pattern_admits_no_registry_that_it_does_not_name(store, pattern, within, beyond):
    for name in (within, beyond):
        store.load(oci_archive(BUSYBOX), name)
    server = Server(store.caller, "--allow-image", pattern)
    for image, status in ((within, 200), (beyond, 403)):
        server.ask("POST", "/v1/run", {"argv": ["sh", "-c", ":"], "image": image}, status)


def test_a_stopped_sandboxs_files_follow_the_grant_as_it_is_then(user):
    path = f"{BOX}/files?path={user.write('shared', 'control')}"
    server = Server(user, "--workspace", ".")
    server.create()
    server.ask("POST", f"{BOX}/stop")
    assert server.ask("GET", path) == b"control"
    server.restart()
    server.ask("GET", path, status=404)
    server.ask("PUT", path, b"changed", None)
    assert user.read("shared") == "control"


def test_what_was_made_without_an_image_does_not_get_around_one(store):
    store.load(oci_archive(BUSYBOX), "base")
    server = Server(store.caller)
    server.create()
    server.ask("POST", f"{BOX}/snapshots", {"name": "home"}, 201)
    server.create("control", **{"from": "home"})
    server.ask("POST", f"{BOX}/stop")
    server.restart("--image", "base")
    server.create("copy", 403, **{"from": "home"})
    server.ask("POST", f"{BOX}/start", status=403)


def test_a_request_has_no_say_in_how_the_operators_command_runs(user):
    server = Server(user, "--mount-secret", "KEY", "--secret-from", 'KEY=cmd:echo "$(pwd) $LOGIN"', "--secret-refresh",
                    "KEY=1h", "--allow", "other.example.test", "--workspace", ".", env={"LOGIN": "made-up-login"})
    for name, value in (("GUESS", "made-up-logi"), ("LOGIN", "another-login")):
        server.create(name, secrets={"KEY": None, name: {"for": "other.example.test", "value": value}})
        assert server.sh("cat $KEY_FILE", name)["stdout"] == "/ made-up-login"


def test_a_secret_that_is_not_lent_is_not_in_the_env_files_comments(user):
    user.write("app.env", "# control\n# it is plain-old-words\nKEY=plain-old-words\n")
    server = Server(user, *BROKERED, "--env-file", "app.env", "--workspace", ".")
    assert server.ask("POST", "/v1/run", {"argv": ["cat", "app.env"]})["stdout"].split() == ["#", "control", "KEY="]


def test_a_value_that_a_start_is_given_replaces_the_old_one(user):
    server = Server(user)
    server.create(secrets={"OWN": {"mount": True, "value": "first"}})
    for body in ({"secrets": {"OWN": {"value": "second"}}}, {}):
        server.ask("POST", f"{BOX}/stop")
        server.ask("POST", f"{BOX}/start", body)
        assert server.sh("cat $OWN_FILE")["stdout"] == "second"


@pytest.mark.parametrize("method, path, body", [
    ("GET", f"{BOX}/files?path=large", None),
    ("POST", f"{BOX}/exec", {"argv": ["sh", "-c", "head -c 4m large; head -c 4m large >&2"]}),
], ids=["file", "output"])
@pytest.mark.slow
@pytest.mark.sanitized
def test_unread_replies_hold_only_so_much_memory(user, method, path, body):
    server = Server(user)
    for tenant in ("alice", "bob"):
        server.create(tenant=tenant)
        server.sh("truncate -s 48m large", tenant=tenant)
    replies = [server.send(method, path, body).getresponse() for _ in range(6)]
    assert [reply.status for reply in replies] == [200] * 5 + [429]
    assert server.sh("echo small")["stdout"] == "small\n"
    server.ask(method, path, body, tenant="bob")
    replies[0].read()
    wait_until(lambda: server.send(method, path, body).getresponse().status == 200)


def test_a_mounted_secret_tests_no_guess_at_the_operators(user):
    server = Server(user, *BROKERED)
    for name, value in (("right", user.key), ("wrong", user.key[::-1])):
        server.create(name, secrets={"KEY": None, "GUESS": {"mount": True, "value": value}})
