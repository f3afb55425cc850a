"""What a reply mints becomes a placeholder, byte by byte: the test is both the client and the server."""

import gzip
import json
import re
import resource
import secrets

import pytest
from lab import OWN_BROKERED, OWN_NAME
from wire import CHUNKED, Sandbox, chunk, in_background, lines, request

JSON, FORM = "application/json", "application/x-www-form-urlencoded"


def fresh():
    return "tok-" + secrets.token_hex(20)


class Talk:
    """One connection, in either version of HTTP."""

    def __init__(self, sandbox, version=1):
        self.version, self.key = version, {"authorization": f"Bearer {sandbox.placeholder}"}
        self.client, self.server = sandbox.https() if version == 1 else sandbox.http2()

    def ask(self, line, fields=None, body=b""):
        """Returns what the server gets. Without `fields`, the request has the secret."""
        fields = (self.key if fields is None else fields) | ({"content-length": str(len(body))} if body else {})
        if self.version == 1:
            self.client.send(request(line, *map(": ".join, fields.items())) + body)
            return self.server.message()
        self.stream = self.client.request(line, fields.items(), end=not body)
        if body:
            self.client.send(self.stream, body, end=True)
        return self.server.message(self.stream)

    def answer(self, body=b"", fields=None, status=200):
        """Returns what the client gets."""
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        fields = {"content-type": JSON, "content-length": str(len(body))} | (fields or {})
        if self.version == 1:
            head = lines(f"HTTP/1.1 {status} X", *map(": ".join, fields.items()))
            sending = in_background(self.server.send, head + body)
            message = self.client.message()
            sending.exception()
            return message._replace(line=message.line.split()[1])
        self.server.respond(self.stream, fields.items(), body, str(status))
        return self.client.message(self.stream)

    def mint(self, **members):
        self.ask("POST /oauth/token")
        return self.answer(members)

    def arrives_as(self, token):
        seen = self.ask("GET /me", {"authorization": f"Bearer {token}"})
        self.answer()
        return seen.fields.get("authorization", "").removeprefix("Bearer ")


@pytest.fixture
def sandbox(user, world):
    return Sandbox(user, world, [*OWN_BROKERED, "--audit", "audit.jsonl"])


@pytest.mark.sanitized
@pytest.mark.parametrize("version", [1, 2])
def test_tokens_are_swapped_back_refreshed_scrubbed_and_audited(user, sandbox, version):
    talk, access, refresh, renewed = Talk(sandbox, version), fresh(), fresh() + "+/=", fresh()
    talk.ask("POST /v1/exchange")
    got = json.loads(talk.answer(dict(access_token=access, refresh_token=refresh, expires_in=60)).body)
    assert got["expires_in"] == 60 and "hushbox" in got["access_token"] and "hushbox" in got["refresh_token"]
    assert talk.arrives_as(got["access_token"]) == access

    form = f"grant_type=refresh_token&refresh_token={got['refresh_token']}".encode()
    seen = talk.ask("POST /v1/exchange", {"content-type": FORM}, form)
    assert seen.body.decode() == f"grant_type=refresh_token&refresh_token={refresh[:-3]}%2B%2F%3D"
    reply = talk.answer(f"access_token={renewed}".encode(), {"content-type": "text/plain", "x-copy": renewed})
    assert reply.body.decode() == "access_token=" + reply.fields["x-copy"] and renewed not in str(reply)
    assert talk.arrives_as(reply.fields["x-copy"]) == renewed

    # Only a token request has its body swapped, and only a credential header.
    chat = json.dumps({"grant_type": "refresh_token", "refresh_token": got["refresh_token"]}).encode()
    seen = talk.ask("POST /v1/chat", {"content-type": JSON, "x-note": got["access_token"]}, chat)
    assert (seen.body, seen.fields["x-note"]) == (chat, got["access_token"])
    assert json.loads(talk.answer([access, refresh]).body) == [got["access_token"], got["refresh_token"]]
    sandbox.finish()
    assert [(line["path"], line.get("secrets", [])) for line in user.audit() if line["event"] == "request"] == [
        ("/v1/exchange", ["KEY"]), ("/me", ["KEY"]), ("/v1/exchange", ["KEY"]), ("/me", ["KEY"]), ("/v1/chat", [])]


@pytest.mark.slow
@pytest.mark.sanitized
def test_no_way_of_asking_gets_the_real_token(sandbox):
    def oauth(token, **more):
        return json.dumps({**more, "access_token": token, "token_type": "Bearer"}).encode()

    packed = {"content-encoding": "gzip"}
    for line, make, fields, status, is_captured in [
        ("POST //a/..;/%74oken/", oauth, {"content-type": "image/png"}, 200, True),
        ("POST /token", oauth, {}, 400, True),
        ("POST /token", lambda token: gzip.compress(oauth(token)), packed, 200, True),
        ("POST /token", lambda token: oauth(token, state="x " * 100000), {}, 200, True),
        ("PUT /unheard-of", lambda token: oauth(token, state="x " * 100000), {}, 200, True),
        ("GET /unheard-of", lambda token: oauth(token).replace(b"_tok", b"\\u005ftok").replace(b"k-", b"k\\u002d"), {},
         200, True),
        ("POST /unheard-of", lambda token: oauth(token)[:-1] + b', "a": "%s"}' % (b"x" * (1 << 21)), {}, 200, False),
        ("POST /unheard-of", lambda token: gzip.compress(oauth(token)), packed, 200, False),
        ("POST /unheard-of", lambda token: oauth(token)[:50], {"content-range": "bytes 0-49/99"}, 206, False),
        ("GET /token", lambda token: oauth(token)[9:], {"content-range": "bytes 9-87/88"}, 206, False),
        ("POST /token", oauth, {"content-encoding": "compress"}, 200, False),
        ("POST /token", lambda token: oauth(token).decode().encode("utf-16"), {}, 200, False),
        ("POST /token", lambda token: f"access_token: {token}".encode(), {}, 200, False),
    ]:
        talk, token = Talk(sandbox), fresh()
        talk.ask(line)
        try:
            reply = talk.answer(make(token), fields, status)
        except EOFError:
            assert not is_captured and token[:20].encode() not in talk.client.pending, line
            continue
        assert token[4:20] not in str(reply), line
        if is_captured:
            assert talk.arrives_as(json.loads(reply.body)["access_token"]) == token, line
        else:
            assert reply.line == "502" or not reply.is_whole, line

    talk, token = Talk(sandbox), fresh()
    talk.ask("GET /x")
    cookie = f"Set-Cookie: a={token}; HttpOnly"
    talk.server.send(lines("HTTP/1.1 103 Early", cookie, "X-Hint: 1") + CHUNKED + lines("0", cookie, "X-Sum: 2"))
    assert talk.client.head()[1] == {"x-hint": "1"} and talk.client.message().trailers == {"x-sum": "2"}


@pytest.mark.slow
def test_other_replies_keep_their_bytes_length_and_pace(sandbox):
    talk, token = Talk(sandbox), fresh()
    talk.mint(access_token="17|" + fresh() + "+/=")
    for line, asked, fields, members in [
        ("POST /v1/messages", None, {}, {"token": token, "content": [{"access_token": token}]}),
        ("GET /@acme/auth-token", None, {}, {"name": "auth-token", "token": token, "readme": "x " * 50000}),
        ("GET /files/token.json", None, {}, {"token": token}),
        ("GET /bucket/token", None, {"last-modified": "then"}, {"access_token": token, "token_type": "Bearer"}),
        ("POST /token", {}, {"set-cookie": f"a={token}; HttpOnly"}, {"access_token": token}),
    ]:
        body = json.dumps(members).encode()
        fields |= {"content-type": JSON, "content-length": str(len(body))}
        talk.ask(line, asked)
        talk.server.send(lines("HTTP/1.1 200 OK", *map(": ".join, fields.items())) + body[:-1])
        assert talk.client.head()[1] == fields and talk.client.take(len(body) - 1) == body[:-1], line
        talk.server.send(b"}")
        assert talk.client.take(1) == b"}"

    packed = gzip.compress(json.dumps({"token": token, "text": "x " * 99999}).encode())
    talk.ask("POST /v1/messages")
    assert talk.answer(packed, {"content-encoding": "gzip"}).body == packed

    talk.ask("POST /v1/generate")
    talk.server.send(lines("HTTP/1.1 200 OK", "Content-Type: application/x-ndjson", "Transfer-Encoding: chunked"))
    talk.client.head()
    for piece in [b'{"token":"a"}\n', b'{"token":"b"}']:
        talk.server.send(chunk(piece))
        assert talk.client.chunk() == piece


@pytest.mark.slow
def test_a_clone_token_is_emptied(sandbox):
    talk, members = Talk(sandbox), {"id": 1, "temp_clone_token": fresh(), "forks": 2}
    talk.ask("GET /repos/acme/app")
    reply = talk.answer(members, {"last-modified": "then", "x-github-request-id": "1"})
    assert json.loads(reply.body) == members | {"temp_clone_token": ""}


@pytest.mark.slow
def test_a_secret_in_the_body_of_a_token_request_is_still_swapped(user, world):
    sandbox = Sandbox(user, world, [*OWN_BROKERED, "--secret-in", "KEY=body"])
    talk, token = Talk(sandbox), fresh()
    seen = talk.ask("POST /token", {"content-type": FORM}, f"grant_type=x&client_secret={sandbox.placeholder}".encode())
    assert seen.body.decode() == f"grant_type=x&client_secret={user.key}"
    assert talk.arrives_as(json.loads(talk.answer({"access_token": token}).body)["access_token"]) == token


@pytest.mark.slow
@pytest.mark.parametrize("locked_kib", [8192, 64])
def test_fresh_cookies_never_fill_the_table_and_valid_tokens_do(user, world, locked_kib):
    limits = [locked_kib << 10] * 2
    sandbox = Sandbox(user, world, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_MEMLOCK, limits))
    talk = Talk(sandbox)

    def set_cookie():
        talk.ask("GET /")
        reply = talk.answer(fields={"set-cookie": f"__cf_bm={secrets.token_urlsafe(150)}; HttpOnly"})
        assert re.fullmatch(r"__cf_bm=hushbox\w+; HttpOnly", reply.fields["set-cookie"])

    for _ in range(300):
        set_cookie()
        assert talk.mint(token=secrets.token_urlsafe(1500), expires_at="2020-01-01T00:00:00Z").line == "200"
    kept = {}
    while (reply := talk.mint(access_token=(token := secrets.token_urlsafe(1500)))).line == "200":
        kept[json.loads(reply.body)["access_token"]] = token
    assert reply.line == "502" and token.encode() not in reply.body and re.search(b"is full|ulimit -l", reply.body)
    talk = Talk(sandbox)
    assert kept and all(talk.arrives_as(placeholder) == token for placeholder, token in kept.items())
    if locked_kib == 8192:
        set_cookie()


@pytest.mark.slow
def test_a_placeholder_is_misused_beyond_its_owners_targets(user, world):
    flags = ["--secret", f"KEY@{OWN_NAME}/oauth/*", "--allow", OWN_NAME, "--on-misuse", "block"]
    talk = Talk(Sandbox(user, world, flags))
    talk.ask("POST /oauth/token")
    reply = talk.answer({"access_token": fresh()}, {"set-cookie": f"a={fresh()}; HttpOnly"})
    placeholder, cookie = json.loads(reply.body)["access_token"], reply.fields["set-cookie"].split(";")[0]
    # A client sends its cookies unasked.
    assert "hushbox" in cookie and talk.ask("GET /me", {"cookie": cookie}).fields["cookie"] == cookie
    talk.answer()
    talk.client.send(request("GET /me", f"Authorization: Bearer {placeholder}"))
    assert b"the placeholder of KEY, whose targets do not cover" in talk.client.message().body
