"""Rules for methods and paths, the places where a secret is swapped, and what a stray placeholder causes."""

import json
from urllib.parse import parse_qs, unquote

import pytest
from lab import API, BEARER, BROKERED, OWN_BROKERED, OWN_NAME
from wire import MIB, Peer, Sandbox, chunk, frame, in_background, lines, open_websocket, read_frames, request

versions = pytest.mark.parametrize("version", ["--http1.1", "--http2"])
ODD = 'p@ss w/"0rd"+&=\\?#%41'
RULE = "GET,POST api.example.test/repos/*"


def ask(user, flags, version, requests, base=API):
    """Sends each "METHOD PATH [CURL-OPTION...]" from one sandbox. Returns each one's status and text, and stderr."""
    script = ""
    for method, path, *options in (line.split(" ", 2) for line in requests):
        script += (f"curl -sS {version} {BEARER} -X {method} --request-target '{path}' {' '.join(options)} "
                   f"-w '%{{http_code}}\\n' {base}/ | tr '\\n' ' '; echo; ")
    result = user.sh(flags, script)
    return [(int(line.split()[-1]), line) for line in result.stdout.splitlines()], result.stderr


@versions
@pytest.mark.parametrize("flags, base", [
    (["--allow", RULE], API), (["--allow", RULE], "http://api.example.test"), (["--secret", f"KEY@{RULE}"], API),
], ids=["allow", "plain", "secret"])
def test_a_rule_allows_only_its_methods_and_paths(user, world, version, flags, base):
    allowed = {"GET /repos/a?q=/../b": "/repos/a?q=/../b", "POST /repos/@scope%2fname": "/repos/@scope%2Fname",
               "GET /x/../repos/./%61": "/repos/a"}
    refused = ["DELETE /repos/a", "get /repos/a", "GET /admin", "GET /repos", "GET /Repos/a", "GET //repos/a",
               "GET /repos/../admin", "GET /repos/%2e%2E/admin", "GET /repos/..%2fadmin", "GET /repos/..;/admin",
               "GET /repos/%252e%252e/admin", "GET /repos/..\\admin", "GET /repos%2fa", "GET /admin?/repos/a"]
    answers, said = ask(user, flags, version, [*allowed, *refused], base)
    assert [status for status, _ in answers] == [200] * len(allowed) + [403] * len(refused)
    assert all(f"'{RULE}'" in text for _, text in answers[len(allowed):]) and f"'{RULE}'" in said
    assert world.urls() == list(allowed.values())


@versions
def test_a_deny_rule_covers_every_reading_of_its_path(user, world, version):
    rule = "DELETE api.example.test/admin/*"
    refused = ["/admin/a", "/admin", "/ADMIN/a", "//admin/a", "/x/../admin/a", "/%61dmin/a", "/admin%2fa", "/admin;x/a",
               "/x/..%2fadmin/a"]
    answers, _ = ask(user, ["--allow", "api.example.test", "--deny", rule], version,
                     ["GET /admin/a", "DELETE /other", *(f"DELETE {path}" for path in refused)])
    assert all(status == 403 and f"--deny '{rule}'" in text for status, text in answers[2:])
    assert len(answers) == 2 + len(refused) and world.urls() == ["/admin/a", "/other"]


@versions
def test_a_secret_goes_only_in_the_requests_of_its_rule(user, world, version):
    ask(user, ["--secret", f"KEY@{RULE}", "--allow", "api.example.test"], version,
        ["GET /repos/a", "PUT /repos/b", "GET /repos/../c"])
    assert len(world.urls()) == 3 and world.urls(user.key) == ["/repos/a"]


@versions
@pytest.mark.parametrize("flags, status", [
    (["--allow", RULE], 403),
    (["--allow", "api.example.test", "--deny", "DELETE api.example.test"], 403),
    (["--allow", "api.example.test", "--secret", f"KEY@{RULE}"], 403),
    (BROKERED, 200),
], ids=["allow", "deny", "secret", "unscoped"])
def test_overrides_are_refused_where_rules_apply(user, world, version, flags, status):
    overrides = [*(f"POST /repos/a -H '{name}: DELETE'" for name in
                   ["X-HTTP-Method-Override", "x_http_method_override", "X-HTTP-Method", "X-Method-Override",
                    "X-Original-URL", "X-Rewrite-URL"]),
                 "POST /repos/a?_method=DELETE", "POST /repos/a?a=1&%5Fmethod=DELETE"]
    answers, _ = ask(user, flags, version, ["POST /repos/a?payment_method=_method", *overrides])
    assert [status for status, _ in answers] == [200] + [status] * len(overrides)


def test_a_body_that_a_server_may_ignore_is_its_connections_last(user, world):
    client, server = Sandbox(user, world, ["--allow", f"GET,POST {OWN_NAME}/a"]).https()
    for method, options in [("POST", "TE"), ("GET", "close")]:
        client.send(request(f"{method} /a", "TE: trailers", "Content-Length: 3") + b"abc")
        assert server.message().fields["connection"] == options
        server.send(lines("HTTP/1.1 204 No Content"))
        client.head()


def test_trailers_are_no_way_around_a_rule(user, world):
    client, server = Sandbox(user, world, ["--allow", f"POST {OWN_NAME}/a"]).https()
    for trailer, passed in [("Sum: 1", {"sum": "1"}), ("X-HTTP-Method-Override: DELETE", {}),
                            ("X_Original_URL: /b", {}), ("Connection: keep-alive", {})]:
        client.send(request("POST /a", "Transfer-Encoding: chunked") + lines("0", trailer))
        assert server.message().trailers == passed
        server.send(lines("HTTP/1.1 204 No Content"))
        client.head()


def test_a_secret_is_not_recorded_for_a_field_that_is_dropped(user, world):
    sandbox = Sandbox(user, world, [*OWN_BROKERED, "--audit", "audit.jsonl"])
    client, server = sandbox.https()
    for option, passed in [("x-other", user.key), ("x-key", None)]:
        client.send(request("GET /", f"Connection: {option}", f"X-Key: {sandbox.placeholder}"))
        assert server.head()[1].get("x-key") == passed
        server.send(lines("HTTP/1.1 204 No Content"))
        client.head()
    assert [line.get("secrets") for line in user.audit() if line["event"] == "request"] == [["KEY"], None]


def test_no_other_protocol_can_be_switched_to(user, world):
    client, server = Sandbox(user, world).https()
    client.send(request("GET /", "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AA"))
    assert server.head()[1] == {"host": OWN_NAME}
    server.send(lines("HTTP/1.1 204 No Content"))
    client.head()
    client.send(request("CONNECT other.example.test:443"))
    assert (client.message().line, server.rest()) == ("HTTP/1.1 403 Forbidden", b"")


@pytest.mark.parametrize("rules, first, port, passes", [
    ([OWN_NAME], b"SSH-2.0-x\r\n", 443, True),
    ([OWN_NAME], b"SSH-2.0-x\r\n", 80, False),
    ([OWN_NAME, "203.0.113.30"], b"GET /b\r\n", 80, True),
    ([OWN_NAME, "GET 203.0.113.30/a"], b"GET /b\r\n", 80, False),
    ([f"GET {OWN_NAME}:7000/a"], b"GET /b\r\n", 7000, False),
], ids=["ssh", "ssh-on-80", "address", "scoped-address", "scoped-name"])
def test_what_is_not_http_is_no_way_around_a_rule(user, world, rules, first, port, passes):
    world.serve(lambda peer: peer.sendall(peer.recv(1000)), port, tls=False)
    client = Peer(Sandbox(user, world, [f"--allow={rule}" for rule in rules]).dial(port))
    client.send(first)
    assert (client.rest(), client.end) == ((first, "closed") if passes else (b"", "reset"))


@versions
@pytest.mark.parametrize("is_asked_for", [True, False])
@pytest.mark.parametrize("place, options, read", [
    ("query", f'"{API}/?key=$KEY&b=1"', lambda seen: parse_qs(seen["url"][2:])["key"][0]),
    ("path", f'"{API}/bot$KEY/send"', lambda seen: unquote(seen["url"].split("/")[1][3:])),
    ("header:x-login", f'-H "x-login: $KEY" {API}/', lambda seen: seen["headers"]["x-login"]),
    ("body", f'-d "key=$KEY&b=1" {API}/', lambda seen: parse_qs(seen["body"])["key"][0]),
    ("body", f'--json "[\\"$KEY\\"]" {API}/', lambda seen: json.loads(seen["body"])[0]),
    ("body", f'-H "Content-Type: text/plain" -d "$KEY" {API}/', lambda seen: seen["body"]),
], ids=["query", "path", "header", "form", "json", "text"])
def test_a_further_place_is_swapped_only_when_asked_for(user, world, version, is_asked_for, place, options, read):
    flags = [*BROKERED, "--audit", "audit.jsonl", *["--secret-in", f"KEY={place}"] * is_asked_for]
    result = user.sh(flags, f'echo "$KEY"; curl -sS {version} {options}', env={"KEY": ODD}, status=0)
    assert read(world.seen("http")[0]) == (ODD if is_asked_for else result.stdout.split()[0])
    assert (f"--secret-in KEY={place}" in result.stderr) == (not is_asked_for and place != "body")
    record = next(line for line in user.audit() if line["event"] == "request")
    assert record.get("secrets") == (["KEY"] if is_asked_for else None)
    assert "0rd" in json.dumps(world.seen("http")) or not is_asked_for
    assert "0rd" not in (result.stderr + user.read("audit.jsonl")).replace(result.stdout.split()[0], "")


@pytest.mark.parametrize("padding, is_chunked", [(0, False), (0, True), (2 * MIB, False)])
def test_a_body_is_framed_anew_when_the_swap_changes_its_length(user, world, padding, is_chunked):
    sandbox = Sandbox(user, world, [*OWN_BROKERED, "--secret-in", "KEY=body"], env={"KEY": "hunter22pass"})
    client, server = sandbox.https()
    body = b" " * padding + sandbox.placeholder.encode()
    sent = chunk(body[:5]) + chunk(body[5:]) + lines("0") if is_chunked else body
    framing = "Transfer-Encoding: chunked" if is_chunked else f"Content-Length: {len(body)}"
    sending = in_background(client.send, request("POST /", framing) + sent)
    got = server.message()
    assert (got.body, got.is_whole) == (b" " * padding + b"hunter22pass", True)
    assert ("content-length" in got.fields) == (not padding and not is_chunked)
    sending.result()


@pytest.mark.parametrize("is_asked_for", [True, False])
def test_a_websocket_message_is_swapped_only_when_asked_for(user, world, is_asked_for):
    sandbox = Sandbox(user, world, [*OWN_BROKERED, *["--secret-in", "KEY=websocket"] * is_asked_for], env={"KEY": ODD})
    client, server = open_websocket(sandbox)
    expected, message = ODD if is_asked_for else sandbox.placeholder, json.dumps([sandbox.placeholder]).encode()
    client.send(frame(1, message[:9], False, b"abcd") + frame(0, message[9:], True, b"efgh"))
    assert json.loads(read_frames(server)[1]) == [expected]
    client.send(frame(1, f"PASS {sandbox.placeholder}".encode(), True, b"ijkl"))
    assert read_frames(server)[1].decode() == f"PASS {expected}"


@versions
@pytest.mark.parametrize("action", ["pass", "block", "stop"])
def test_a_placeholder_in_a_chat_passes_unchanged(user, world, version, action):
    script = f'echo "$KEY"; curl -fsS {version} {BEARER} --json "[\\"my key is $KEY\\"]" {API}/'
    result = user.sh([*BROKERED, "--on-misuse", action], script, status=0)
    seen = world.seen("http")[0]
    assert json.loads(seen["body"]) == [f"my key is {result.stdout.split()[0]}"] and result.stderr == ""
    assert seen["headers"]["authorization"] == f"Bearer {user.key}"


@pytest.mark.parametrize("target", ["https://other.example.test/stray", "http://api.example.test/stray"])
@pytest.mark.parametrize("action, status, urls, decision", [
    ("pass", 0, ["/control", "/stray"], "allow"), ("block", 22, ["/control"], "deny"),
    ("stop", 125, ["/control"], "deny"),
])
def test_a_stray_placeholder_is_audited_and_dealt_with(user, world, target, action, status, urls, decision):
    flags = [*BROKERED, "--allow", "api.example.test", "--allow", "GET other.example.test", "--on-misuse", action,
             "--audit", "audit.jsonl"]
    wait = "; sleep 30" * (action == "stop")
    result = user.sh(flags, f"curl -s {BEARER} {API}/control; curl -fs {BEARER} {target}{wait}", status=status)
    assert (world.urls(), world.urls(user.key)) == (urls, ["/control"]) and "placeholder of KEY" in result.stderr
    misuses = [line for line in user.audit() if line["event"] == "misuse"]
    assert [(line["decision"], line["secrets"], line["path"]) for line in misuses] == [(decision, ["KEY"], "/stray")]


@pytest.mark.parametrize("prefix, rest, keeps_length", [
    ("xoxb-", "1234567890-abcdefghijklmnopqrstuvwx", True), ("sk-ant-api03-", "Ab1_" * 20, True),
    ("ghp_", "7c" * 18, True), ("AKIA", "MADEUP0123456789", True), ("", "0f3a9c71" * 4, True),
    ("sk-", "brief-one", False), ("", "hunter22pass", False),
])
def test_a_placeholder_keeps_a_keys_shape_and_nothing_else(user, prefix, rest, keeps_length):
    first, second = (user.sh(BROKERED, 'printf %s "$KEY"', env={"KEY": prefix + rest}).stdout for _ in range(2))
    assert first.startswith(prefix) and rest[:5] not in first and first != second
    assert len(first) == len(prefix + rest) if keeps_length else len(first) >= len(prefix) + 16
