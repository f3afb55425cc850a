"""`hushbox serve`: its start, its routes and its limits."""

import http.client
import json
import os
import re
import socket
import ssl
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from lab import API, BEARER, BROKERED, HUSHBOX, LAB, PATIENCE, SOURCE, next_line, wait_until
from scan import host_leaks, proc_files
from services import DOCUMENT, Server

BOX = "/v1/sandboxes/box"


@pytest.mark.parametrize("flags, tokens, words", [
    (["--listen", "127.0.0.1:0"], None, "--tokens"),
    ([], "a=made-up-token", "--listen"),
    (["--listen", "127.0.0.1:99999"], "a=made-up-token", "--listen"),
    (["--listen", "0.0.0.0:0"], "a=made-up-token", "--behind-tls-proxy"),
    (["--listen", "[::]:0"], "a=made-up-token", "--tls-cert"),
    (["--listen", "[::1]:0"], "# nobody\n", "no tenant"),
    (["--listen", "[::1]:0"], "a=\n", "entry 1"),
    (["--listen", "[::1]:0"], "made-up-token\n", "line 1"),
    (["--listen", "[::1]:0"], "a=made-up-token\nb=made-up-token\n", "entry 2"),
    (["--listen", "[::1]:0"], "a.b=made-up-token\n", "tenant's name"),
    (["--listen", "[::1]:0", "--tls-cert", LAB / "server.pem", "--tls-key", LAB / "ca.key"], "a=made-up-token",
     "belong"),
])
def test_it_refuses_to_start_unsafely(user, flags, tokens, words):
    given = ["--tokens", user.write("tokens", tokens)] if tokens else []
    stderr = user.hushbox("serve", *flags, *given, status=125).stderr
    assert words in stderr and "made-up" not in stderr


def test_it_says_what_is_uncapped(root):
    assert re.findall(r"(\w+) is uncapped", Server(root).said) == ["memory", "time"]
    assert "uncapped" not in Server(root, "--memory", "1g", "--ttl", "1h").said


@pytest.mark.parametrize("flags", [["--tls-cert", LAB / "server.pem", "--tls-key", LAB / "server.key"],
                                   ["--behind-tls-proxy"]])
def test_off_loopback_it_serves_with_tls_or_behind_a_proxy(user, flags):
    tokens = user.write("tokens", "\ufeff# the team\r\nexport a = 'made-up-token-0123456789' \r\n".encode("utf-16-le"))
    process = user.spawn([HUSHBOX, "serve", "--listen", "0.0.0.0:8443", "--tokens", tokens, *flags])
    wait_until(lambda: "listening" in next_line(process.stderr))
    client = http.client.HTTPConnection("localhost", 8443) if len(flags) == 1 else http.client.HTTPSConnection(
        "localhost", 8443, context=ssl.create_default_context())
    client.request("GET", "/v1/sandboxes", headers={"Authorization": "Bearer made-up-token-0123456789"})
    assert client.getresponse().read() == b'{"sandboxes":[]}'


def test_the_document_has_every_route_and_each_needs_a_token(user):
    server = Server(user)
    routes = re.findall(r'\{ "([A-Z]+)", +"(/[^"]*)"', (SOURCE / "src/serve/routes.c").read_text())
    described = {(method.upper(), path.replace("{name}", "*")): operation
                 for path, item in DOCUMENT["paths"].items() for method, operation in item.items()}
    assert set(routes) == set(described) and server.ask("GET", "/openapi.json", tenant=None) == DOCUMENT
    token = server.tokens["alice"]
    for (method, path), operation in described.items():
        for wrong in (None, token[:-1], token + "0", "x" * 300):
            server.ask(method, path.replace("*", "box"), tenant=wrong, status=200 if "security" in operation else 401)
    assert server.ask("PATCH", BOX, status=405)["code"] == "wrong_method"
    assert server.ask("GET", "/v2", status=404)["code"] == "not_found"
    assert b'hushbox_http_requests_total{code="401"} 72\n' in server.ask("GET", "/metrics", tenant=None)


def test_a_sandboxs_whole_life(user):
    server, data = Server(user), os.urandom(5 << 20)
    created = server.create(env={"MODE": "ci"}, labels={"team": "web"})
    assert (created["state"], created["labels"]) == ("running", {"team": "web"})
    assert server.create(status=409)["code"] == "exists"
    assert server.sh("cat; echo $MODE $ONCE $PWD; echo err >&2; exit 4", stdin="in\n", env={"ONCE": "1"},
                     workdir="/tmp") == {
        "exit_code": 4, "reason": "exited", "stdout": "in\nci 1 /tmp\n", "stderr": "err\n", "truncated": False,
        "notices": []}
    assert server.sh("sleep 9", timeout=0.1)["reason"] == "timeout"
    assert server.ask("POST", f"{BOX}/exec", {"argv": ["no-such-program"]})["exit_code"] == 127
    assert server.sh("head -c 9m /dev/zero | tr '\\0' x")["truncated"]
    server.sh("echo logged", detach=True)
    wait_until(lambda: server.ask("GET", f"{BOX}/logs") == b"logged\n")

    server.ask("PUT", f"{BOX}/files?path=new/a%20b", data, 204)
    assert [entry["name"] for entry in server.ask("GET", f"{BOX}/folders?path=new")["entries"]] == ["a b"]
    for path, status, code in [("nothing", 404, "not_found"), ("new", 400, "invalid"), ("/dev/zero", 413, "too_large")]:
        assert server.ask("GET", f"{BOX}/files?path={path}", status=status)["code"] == code
    server.ask("POST", f"{BOX}/snapshots", {"name": "saved"}, 201)
    server.ask("POST", f"{BOX}/fork", {"name": "twin"}, 201)
    assert server.create("third", **{"from": "saved"})["from"] == "saved"
    assert [snapshot["name"] for snapshot in server.ask("GET", "/v1/snapshots")["snapshots"]] == ["saved"]
    server.ask("DELETE", "/v1/snapshots/saved", status=204)

    assert server.ask("POST", f"{BOX}/stop")["state"] == "stopped"
    assert server.sh("true", status=409)["code"] == "not_running"
    assert server.ask("POST", f"{BOX}/start")["state"] == server.ask("GET", BOX)["state"] == "running"
    assert all(server.ask("GET", f"/v1/sandboxes/{name}/files?path=new/a+b") == data
               for name in ("box", "twin", "third"))
    server.ask("DELETE", BOX, status=204)
    assert [item["name"] for item in server.ask("GET", "/v1/sandboxes")["sandboxes"]] == ["third", "twin"]
    assert server.ask("POST", "/v1/run", {"argv": ["pwd"]})["stdout"] == f"{user.home}\n"


def test_output_and_events_stream_as_they_come(user):
    server = Server(user)
    server.create()
    events = server.send("GET", f"{BOX}/events?follow=true").getresponse()
    assert json.loads(events.readline())["event"] == "start"
    script = r"printf 'a\303'; until [ -e go ]; do sleep 0.05; done; printf '\251'; curl -s other.example.test"
    output = server.send("POST", f"{BOX}/exec", {"argv": ["sh", "-c", script], "stream": True}).getresponse()
    assert json.loads(output.readline()) == {"event": "stdout", "data": "a"}
    assert json.loads(events.readline())["event"] == "exec"
    server.ask("PUT", f"{BOX}/files?path=go", b"", 204)
    lines = [json.loads(line) for line in output]
    assert {line["event"]: line.get("data") for line in lines} == {"stdout": "\u00e9", "notice": None, "ended": None}
    assert server.sh("echo text", stream=True)[-1] == {"event": "ended", "exit_code": 0, "reason": "exited"}
    server.ask("POST", f"{BOX}/stop")
    assert [json.loads(line) for line in events][-1] == server.ask("GET", f"{BOX}/events")[-1]


@pytest.mark.parametrize("stream", [False, True])
def test_a_command_ends_when_its_client_goes(user, stream):
    server = Server(user)
    server.create()
    connection = server.send("POST", f"{BOX}/exec", {"argv": ["sleep", "605"], "stream": stream})
    wait_until(lambda: proc_files("cmdline", "sleep\x00605"))
    connection.close()
    wait_until(lambda: not proc_files("cmdline", "sleep\x00605"))


def test_an_idempotency_key_runs_a_request_once(user):
    server, key = Server(user), {"headers": {"Idempotency-Key": "one"}}
    first = server.ask("POST", "/v1/sandboxes", {}, 201, **key)
    assert server.ask("POST", "/v1/sandboxes", {}, 201, **key) == first
    assert server.ask("POST", "/v1/sandboxes", {"name": "other"}, 422, **key)["code"] == "key_reused"
    assert server.ask("POST", "/v1/sandboxes", {}, 201, tenant="bob", **key)["name"] != first["name"]
    assert len(server.ask("GET", "/v1/sandboxes")["sandboxes"]) == 1

    path, key = f"/v1/sandboxes/{first['name']}/exec", {"headers": {"Idempotency-Key": "two"}}
    body = {"argv": ["sh", "-c", "echo once >>runs; until [ -e go ]; do sleep 0.05; done; cat runs"]}
    lost = server.send("POST", path, body, **key)
    wait_until(lambda: server.sh("cat runs", first["name"])["stdout"])
    lost.close()
    assert server.ask("POST", path, body, 409, **key)["code"] == "in_progress"
    server.sh("touch go", first["name"])
    assert wait_until(lambda: server.ask("POST", path, body, None, **key).get("stdout")) == "once\n"


@pytest.mark.parametrize("path, body, words", [
    ("/v1/sandboxes", b'{"secrets": made-up}', "not valid JSON"),
    ("/v1/sandboxes", b'[]', "object"),
    ("/v1/sandboxes", b'{"name": "a", "name": "b"}', "each key once"),
    (f"{BOX}/stop", {"a": [{}] * 20000}, "20000 values"),
    ("/v1/sandboxes", {"alow": []}, "did you mean allow"),
    ("/v1/sandboxes", {"name": "x" * 41}, "up to 40"),
    ("/v1/sandboxes", {"secrets": {"A": "made-up"}}, "needs its hosts"),
    ("/v1/sandboxes", {"secrets": {"A": {"value": "made-up"}}}, "needs its hosts"),
    (f"{BOX}/exec", {"argv": "true"}, "list of words"),
    (f"{BOX}/exec", {"argv": ["true"], "env": {"A": 1}}, "text"),
    (f"{BOX}/exec", {"argv": ["true"], "memory": "1g"}, "does not apply"),
    (f"{BOX}/start", {"secrets": {"A": "made-up"}}, "takes only values"),
])
def test_a_bad_request_is_told_why(user, path, body, words):
    server = Server(user)
    server.create()
    error = server.ask("POST", path, body, 400)
    assert error["code"] == "invalid" and words in error["message"] and "made-up" not in error["message"]


def test_an_oversized_request_is_refused_before_its_body(user):
    server = Server(user)
    error = server.ask("POST", "/v1/sandboxes", status=413, headers={"Content-Length": str(5 << 20)})
    assert error["code"] == "too_large"
    assert server.send("GET", "/healthz", headers={"Padding": "x" * 40000}).getresponse().status == 431
    with socket.create_connection(("127.0.0.1", server.port)) as peer, pytest.raises(ConnectionError):
        peer.sendall(f"POST /v1/run HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {server.tokens['bob']}\r\n"
                     "Transfer-Encoding: chunked\r\n\r\n".encode())
        for _ in range(1000):
            peer.sendall(b"10000\r\n" + bytes(0x10000) + b"\r\n")
    server.ask("POST", "/v1/sandboxes", b"{}" + b" " * (3 << 20), 201)


def test_one_tenants_flood_is_refused_and_the_other_is_served(user):
    server = Server(user, "--rate", "2")
    codes = [server.ask("GET", "/v1/sandboxes", status=None).get("code") for _ in range(40)]
    assert codes[:4] == [None] * 4 and "too_frequent" in codes
    server.ask("GET", "/v1/sandboxes", tenant="bob")
    wait_until(lambda: "sandboxes" in server.ask("GET", "/v1/sandboxes", status=None))


@pytest.mark.slow
def test_a_slow_request_is_cut_and_a_long_command_is_not(user):
    server = Server(user)
    server.create()
    head = f"POST /v1/run HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {server.tokens['bob']}\r\n"

    def drip(start):
        with socket.create_connection(("127.0.0.1", server.port)) as peer, pytest.raises(ConnectionError):
            peer.sendall(start.encode())
            for _ in range(PATIENCE * 4):
                time.sleep(0.25)
                peer.sendall(b"x")

    with ThreadPoolExecutor() as threads:
        long = threads.submit(server.sh, "sleep 11; echo done")
        list(threads.map(drip, [head, head + "Content-Length: 9999\r\n\r\n"]))
        assert long.result()["stdout"] == "done\n"


def test_many_clients_at_once_get_their_own_answers(user):
    server = Server(user, "--rate", "1000")
    server.create()
    with ThreadPoolExecutor(50) as threads:
        answers = threads.map(lambda number: server.sh(f"echo {number}")["stdout"], range(200))
        assert list(answers) == [f"{number}\n" for number in range(200)]


def test_sandboxes_outlive_the_server_and_values_do_not(user, world):
    flags, own = [*BROKERED, "--allow", "other.example.test"], "made-up-" + os.urandom(12).hex()
    server = Server(user, *flags)
    server.create(secrets={"KEY": None, "OWN": {"for": "other.example.test", "value": own}})

    def use(path):
        server.sh(f'curl -s {BEARER} {API}{path}; curl -s -H "X-Key: $OWN" https://other.example.test{path}')

    server.ask("POST", f"{BOX}/stop")
    server.ask("POST", f"{BOX}/start")
    server.restart(*flags, env={"OWN": "the-servers-own-variable"})
    use("/running")
    server.ask("POST", f"{BOX}/stop")
    assert "OWN has no value" in server.ask("POST", f"{BOX}/start", status=400)["message"]
    server.ask("POST", f"{BOX}/start", {"secrets": {"OWN": {"value": own}}})
    use("/started")
    assert world.urls(user.key) == world.urls(own) == ["/running", "/started"]


def test_no_value_is_shown_or_stored(user, world):
    own, once, planted = (os.urandom(12).hex() for _ in range(3))
    server = Server(user, *BROKERED, "--allow", "other.example.test", "--audit", "audit.jsonl")
    server.create(secrets={"KEY": {}, "OWN": {"for": ["other.example.test"], "value": own}})
    server.sh(f'curl -s {BEARER} {API}/echo; curl -su "a:$OWN" https://other.example.test/echo; echo {planted} >file')
    server.sh("sleep 600", env={"ONCE": once}, detach=True)
    server.sh("true", env={"COPY": own}, status=400)
    server.create("bad", 400, secrets={"OWN": {"for": ["other.example.test"], "value": f"{own}\n{once}"}})
    for path in (BOX, f"{BOX}/events", f"{BOX}/logs", "/v1/sandboxes", "/metrics"):
        server.ask("GET", path)
    assert len(world.urls()) == 2 and world.urls(user.key) and proc_files("environ", once) and host_leaks(user, planted)
    assert [host_leaks(user, value) for value in (user.key, own, once)] == [[], [], []]
    assert host_leaks(user, server.tokens["alice"]) == [str(server.token_file)]
    server.process.terminate()
    said = server.said.encode() + server.process.stderr.read() + server.replies
    assert not any(value.encode() in said for value in (user.key, own, once)) and server.process.wait() == 0
