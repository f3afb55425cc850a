"""What exactly a server gets, judged by signers that are not ours, and what the guest can learn from its reply."""

import base64
import datetime
import gzip
import hashlib
import json
import re
import secrets
import struct
import time
import zlib
from urllib.parse import parse_qsl, quote, urlsplit

import botocore.auth
import botocore.awsrequest
import botocore.credentials
import botocore.parsers
import pytest
from awscrt import auth, http
from lab import OWN, OWN_NAME
from wire import CHUNKED, OK, Peer, Sandbox, chunk, lines

ID, SECRET = "AKIAMADEUPFORTHETEST", "m/" + secrets.token_urlsafe(30)[:38]
TOKEN = "IQoJ+/" + base64.b64encode(secrets.token_bytes(200)).decode()
REAL = (ID, SECRET, TOKEN)
EXPORT = json.dumps({"Version": 1, "AccessKeyId": ID, "SecretAccessKey": SECRET, "SessionToken": TOKEN})
STRANGER = ("AKIASOMEONEELSESKEY0", "someone-elses-secret-key", None)


def sign(key, method="GET", target="/b/k", fields=(), body=b"", service="s3", expires=None, date=None, payload=None,
         algorithm=auth.AwsSigningAlgorithm.V4, **options):
    """The target and the fields, as AWS's own C library signs them."""
    payload = payload or ("UNSIGNED-PAYLOAD" if expires and service == "s3" else hashlib.sha256(body).hexdigest())
    declares = (service == "s3" or "STREAMING" in payload) and not expires
    places = auth.AwsSignatureType
    config = auth.AwsSigningConfig(
        algorithm, places.HTTP_REQUEST_QUERY_PARAMS if expires else places.HTTP_REQUEST_HEADERS,
        auth.AwsCredentialsProvider.new_static(*key), "eu-west-2", service, date, use_double_uri_encode=service != "s3",
        should_normalize_uri_path=service != "s3", signed_body_value=payload, expiration_in_seconds=expires,
        signed_body_header_type=auth.AwsSignedBodyHeaderType(int(declares)), **options)
    request = http.HttpRequest(method, target, http.HttpHeaders([("host", OWN_NAME), *fields]))
    signed = auth.aws_sign_request(request, config).result()
    return signed.path, [(name.lower(), value) for name, value in signed.headers]


def signature_of(target, fields):
    return re.search(r"Signature=(\w+)", dict(fields).get("authorization", target))[1]


def now():
    return datetime.datetime.now(datetime.timezone.utc)


def raw(method, target, fields, body=b""):
    length = [f"content-length: {len(body)}"] * bool(body)
    return lines(f"{method} {target} HTTP/1.1", *map(": ".join, fields), *length) + body


class Guest(Sandbox):
    def __init__(self, user, world, *flags, target=OWN_NAME, value=EXPORT, env=None):
        super().__init__(user, world, ["--secret", f"KEY@{target}", *flags], env={"KEY": value} | (env or {}))
        self.key = (ID, self.placeholder, "hushbox-stands-for-the-token")

    def send(self, target, fields, method="GET", body=b""):
        """The client, the server, and the request that came."""
        client, server = self.https()
        client.send(raw(method, target, fields, body))
        return client, server, server.message()

    def refusal(self, target, fields, method="GET", body=b""):
        client, server = self.https()
        client.send(raw(method, target, fields, body))
        answer = client.message()
        assert answer.line.split()[1] == "403" and not server.rest(), answer
        return answer


@pytest.fixture
def guest(user, world):
    return Guest(user, world)


def random_request(chance):
    def text(signs):
        return "".join(chance.choices("abAB01" + signs, k=chance.randrange(1, 7)))

    def encoded():
        return quote(text("-._~ +:=&/%*é"), safe="")

    path = "".join("/" + chance.choice([encoded(), encoded(), "", ".", ".."]) for _ in range(chance.randrange(5)))
    query = "&".join(chance.choice(["a", "a-b", "A", encoded()]) + chance.choice(["", "=", "=" + encoded()])
                     for _ in range(chance.randrange(5)))
    fields = [(chance.choice(["x-amz-meta-a", "x-amz-meta-a-b", "content-type", "zeta"]), text('   ,;"').strip() or "x")
              for _ in range(chance.randrange(5))]
    method = chance.choice(["GET", "PUT", "POST"])
    return dict(method=method, target=path + "/" + encoded() + "x" + "?" * bool(query) + query, fields=fields,
                body=chance.randbytes(chance.randrange(1, 3000)) * (method != "GET"), date=now(),
                service=chance.choice(["s3", "sts", "bedrock"]), expires=chance.choice([None, None, 600]),
                omit_session_token=chance.random() < 0.1)


@pytest.mark.sanitized
@pytest.mark.parametrize("version", [1, 2])
def test_the_signer_agrees_with_awscrt(guest, chance, version):
    client, server = guest.https() if version == 1 else guest.http2()
    for _ in range(300):
        made = random_request(chance)
        method, body = made["method"], made["body"]
        target, fields = sign(guest.key, **made)
        if version == 1:
            client.send(raw(method, target, fields, body))
            came = server.message()
            target = came.line.split()[1]
            server.send(OK)
            client.message()
        else:
            stream = client.request(f"{method} {target}", fields[1:], end=not body)
            client.send(stream, body, end=bool(body))
            came = server.message(stream)  # the gateway numbers its own streams alike
            target = came.fields[":path"]
            server.respond(stream, body=b"ok")
            client.message(stream)
        expected = sign(REAL, **made)
        assert signature_of(target, came.fields) == signature_of(*expected), made
        assert (came.body, urlsplit("//h" + target).path) == (body, made["target"].partition("?")[0])
        assert (dict(parse_qsl(target)) | came.fields).get(
            "X-Amz-Security-Token" if made["expires"] else "x-amz-security-token") == TOKEN


def test_what_the_gateway_changes_is_signed_as_it_is_sent(guest):
    """The guest has an old id and no token, as before a rotation."""
    date, asked = now(), [("accept-encoding", "gzip"), ("range", "bytes=5000-5002")]
    client, server, came = guest.send(*sign(("AKIAOLD", guest.placeholder, None), fields=asked, date=date))
    sent = [(name, came.fields[name]) for name in ("accept-encoding", "range")]
    assert sent == [("accept-encoding", "identity"), ("range", "bytes=904-9098")]
    assert came.fields["authorization"] == dict(sign(REAL, fields=sent, date=date)[1])["authorization"]
    server.send(lines("HTTP/1.1 206 X", "content-range: bytes 904-5009/5010", "content-length: 4106",
                      "x-amz-checksum-crc32: AAAAAA==") + b"." * 4096 + b"0123456789")
    got = client.message()
    assert got.body == b"012" and "x-amz-checksum-crc32" not in got.fields


def test_a_signed_field_that_stops_at_the_gateway_is_left_out(guest):
    def signed(key, **fields):
        request = botocore.awsrequest.AWSRequest("POST", f"{OWN}/", {"host": OWN_NAME, **fields}, b"body")
        signer = botocore.auth.SigV4Auth(botocore.credentials.Credentials(*key), "sts", "us-east-1")
        request.context["timestamp"] = stamp
        signer._modify_request_before_signing(request)
        text = signer.string_to_sign(request, signer.canonical_request(request))
        signer._inject_signature_to_request(request, signer.signature(text, request))
        return request.headers

    stamp = now().strftime("%Y%m%dT%H%M%SZ")
    client, server = guest.https()
    fields = signed(guest.key, **{"transfer-encoding": "chunked", "connection": "keep-alive"})
    client.send(lines("POST / HTTP/1.1", *map(": ".join, fields.items())) + chunk(b"body") + chunk(b""))
    came = server.message()
    assert (came.body, came.fields["authorization"]) == (b"body", signed(REAL)["Authorization"])


@pytest.mark.parametrize("service", ["s3", "lambda"])
def test_a_swap_in_the_body_is_signed_too(user, world, service):
    other = "made/up+" + secrets.token_hex(12)
    guest = Guest(user, world, "--secret", f"OTHER@{OWN_NAME}", "--secret-in", "OTHER=body", env={"OTHER": other})
    client, server, _ = guest.send("/", [("host", OWN_NAME)])
    server.send(lines("HTTP/1.1 204 No Content", f"x: {other}"))
    body, date = client.head()[1]["x"].encode(), now()
    came = guest.send(*sign(guest.key, "POST", body=body, service=service, date=date), "POST", body)[2]
    assert came.body == other.encode() != body
    expected = sign(REAL, "POST", body=came.body, service=service, date=date)
    assert signature_of("", came.fields) == signature_of(*expected)


@pytest.mark.sanitized
@pytest.mark.parametrize("expires", [None, 604800])
def test_no_reply_tells_the_real_signature_or_the_token(guest, expires):
    sent = sign(guest.key, expires=expires)
    for status, extra, encode in (("403", [], bytes), ("200", [], base64.b64encode),
                                  ("200", ["content-encoding: gzip"], gzip.compress)):
        client, server, came = guest.send(sent[0], [*sent[1], ("accept-encoding", "gzip")])
        target = came.line.split()[1]
        real = signature_of(target, came.fields)
        assert real != signature_of(*sent)
        body = encode(f"<Error><SignatureProvided>{real}</SignatureProvided><CanonicalRequest>{target}\n{TOKEN}"
                      f"</CanonicalRequest><CanonicalRequestBytes>{TOKEN.encode().hex(' ')}</CanonicalRequestBytes>"
                      "</Error>".encode() if status == "403" else f"<SignatureProvided>{real}<".encode())
        server.send(lines(f"HTTP/1.1 {status} X", "content-type: application/xml", f"location: {target}", *extra,
                          f"content-length: {len(body)}") + body)
        got = client.message()
        text = {bytes: bytes, base64.b64encode: base64.b64decode, gzip.compress: gzip.decompress}[encode](got.body)
        text = text.decode() + got.fields["location"]
        assert f"<SignatureProvided>{signature_of(*sent)}<" in text
        for value in (real, TOKEN[10:40], quote(TOKEN, safe=""), TOKEN.encode().hex(" ")[:30]):
            assert value not in text
    if expires:
        assert 890 < int(dict(parse_qsl(target))["X-Amz-Expires"]) < 960


def test_an_object_keeps_its_length(guest):
    client, server, _ = guest.send(*sign(guest.key))
    server.send(lines("HTTP/1.1 200 OK", "content-type: text/plain", "content-length: 40") + SECRET.encode())
    got = client.message()
    assert (got.fields["content-length"], got.body.decode()) == ("40", guest.placeholder)


def event(payload):
    prelude = struct.pack(">II", len(payload) + 16, 0)
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + payload
    return message + struct.pack(">I", zlib.crc32(message))


def test_each_event_of_a_stream_comes_at_once(guest):
    body = b"x" * (2 << 20)
    made = dict(method="POST", target="/model/a.b-v1%3A0/invoke-with-response-stream", body=body,
                service="bedrock", date=now())
    client, server, came = guest.send(*sign(guest.key, **made), "POST", body)
    assert signature_of("", came.fields) == signature_of(*sign(REAL, **made))
    server.send(CHUNKED[:-2] + lines("content-type: application/vnd.amazon.eventstream"))
    client.head()
    assert any(event(b"%d" % i)[-1:].isalnum() for i in range(40))
    for sent, expected in [(b"%d" % i,) * 2 for i in range(40)] + [(SECRET.encode(), guest.placeholder.encode())]:
        server.send(chunk(event(sent)))
        assert client.chunk() == event(expected)


def test_an_objects_key_keeps_its_dots_and_stays_within_the_rules(user, world):
    guest = Guest(user, world, "--deny", f"{OWN_NAME}/b/private/*", target=f"{OWN_NAME}/b/*")
    for path in ("/b/a//c", "/b/a/../c", "/b//a/./x/../c"):
        date = now()
        came = guest.send(*sign(guest.key, target=path, date=date))[2]
        assert came.line.split()[1] == path
        assert signature_of("", came.fields) == signature_of(*sign(REAL, target=path, date=date))
    for path in ("/other/../b/c", "/other/%2E%2E/b/c", "/b/../other/c", "/b//../other", "/b/private/../c"):
        guest.refusal(*sign(guest.key, target=path))


def test_a_show_of_presigning_keeps_no_dots_for_a_token(user, world):
    """Guards such as --github judge the resolved path alone."""
    guest = Guest(user, world, target=f"{OWN_NAME}/b/*", value="sk-" + secrets.token_hex(16))
    target, fields = sign(guest.key, target="/b/theirs/../ours", expires=60)
    assert guest.send(target, fields)[2].line.startswith("GET /b/theirs/../ours?")
    assert guest.send(target, [*fields, ("authorization", guest.placeholder)])[2].line.startswith("GET /b/ours?")


@pytest.mark.parametrize("protocol, service, fields", [
    ("rest-xml", "s3", []),
    ("query", "sts", [("content-type", "application/x-www-form-urlencoded")]),
    ("ec2", "ec2", [("content-type", "application/x-www-form-urlencoded")]),
    ("json", "dynamodb", [("content-type", "application/x-amz-json-1.0")]),
    ("rest-json", "bedrock", []),
])
def test_a_strangers_key_is_refused_in_the_services_own_form(guest, protocol, service, fields):
    answer = guest.refusal(*sign(STRANGER, "POST", fields=fields, body=b"loot", service=service), "POST", b"loot")
    parsed = botocore.parsers.create_parser(protocol).parse(
        {"status_code": 403, "headers": answer.fields, "body": answer.body}, None)["Error"]
    assert parsed["Code"].startswith("AccessDenied") and "--on-foreign pass" in parsed["Message"]


def test_what_is_not_foreign_goes_on_as_it_is(user, world):
    def passes(guest, target, fields, method="GET"):
        came = guest.send(target, fields, method)[2]
        return (came.line.split()[1], came.fields) == (target, dict(fields))

    guest = Guest(user, world)
    assert passes(guest, *sign(REAL, "PUT", expires=3600), "PUT")
    assert passes(guest, *sign(STRANGER, expires=3600))
    guest.finish()
    guest.listeners.pop(443).close()
    for flags in (["--on-foreign", "pass"], ["-e", f"OWN_ID={STRANGER[0]}"]):
        guest = Guest(user, world, *flags)
        assert passes(guest, *sign(STRANGER, "PUT"), "PUT")
        guest.listeners.pop(443).close()


def test_a_strangers_url_is_refused_beside_the_target_too(user, world):
    guest = Guest(user, world, "--allow", OWN_NAME, target=f"{OWN_NAME}/mine/*")
    theirs = sign(STRANGER, "PUT", expires=60)
    assert b"another account" in guest.refusal(*theirs, "PUT", b"loot").body
    assert b"one of two" in guest.refusal(theirs[0], sign(guest.key, "PUT")[1], "PUT", b"loot").body
    assert guest.send(*sign(REAL, "PUT", expires=60), "PUT", b"data")[2].body == b"data"
    guest.listener(80)
    client = Peer(guest.dial(80))
    client.send(raw("PUT", *theirs, b"loot"))
    assert b"another account" in client.message().body


def test_a_form_is_refused_however_its_fields_are_spelled(user, world):
    body = b"--a\r\nContent-Disposition: form-data; name=x-amz-credential\r\n\r\n%s/\r\n--a--" % STRANGER[0].encode()
    form = "/b", [("host", OWN_NAME), ("content-type", "multipart/form-data; boundary=a")], "POST", body
    guest = Guest(user, world)
    assert b"POST form" in guest.refusal(*form).body
    guest.listeners.pop(443).close()
    assert Guest(user, world, "--on-foreign", "pass").send(*form)[2].body == body


@pytest.mark.parametrize("flags", [[], ["--secret-in", "KEY=query"]], ids=["headers-only", "allowed"])
def test_presigning_puts_no_other_secret_into_a_url(user, world, flags):
    value = "sk-" + secrets.token_hex(16)
    guest = Guest(user, world, *flags, value=value)
    line = guest.send(*sign((guest.placeholder,) * 3, expires=60))[2].line
    assert line.count(value) == 2 * bool(flags)
    assert ("--secret-in KEY=query" in guest.finish()) == (not flags)


def test_refusals_say_why(guest):
    target, fields = sign(guest.key)
    for why, request in [
        ("another account", (*sign(STRANGER, "PUT", expires=60), "PUT")),
        ("another account", sign((ID, "not-the-placeholder", None))),
        ("another account", (target + "x", fields)),
        ("one of two", (sign(STRANGER, expires=60)[0], fields)),
        ("one of two", (target, [*fields, ("authorization", "Bearer " + guest.placeholder)])),
        ("host unsigned", sign(guest.key, should_sign_header=lambda name, **_: name != "host")),
        ("1,024", sign(guest.key, target="/?" + "a&" * 1024 + "a")),
        ("15 minutes", sign(guest.key, date=now() + datetime.timedelta(days=1))),
        ("15 minutes", sign(guest.key, date=now() + datetime.timedelta(days=1), expires=60)),
        ("SigV4A", sign(guest.key, algorithm=auth.AwsSigningAlgorithm.V4_ASYMMETRIC)),
        ("SigV4A", sign(guest.key, algorithm=auth.AwsSigningAlgorithm.V4_ASYMMETRIC, expires=60)),
        ("event stream", sign(guest.key, service="transcribe", payload="STREAMING-AWS4-HMAC-SHA256-EVENTS")),
    ]:
        assert why in guest.refusal(*request).body.decode(), request


def test_version_2_with_the_bucket_in_the_host(guest):
    def presign(key, expires):
        request = botocore.awsrequest.AWSRequest("GET", f"{OWN}/a%20b?versionId=1", auth_path="/own/a%20b")
        signer = botocore.auth.HmacV1QueryAuth(botocore.credentials.Credentials(*key))
        signer._get_date = lambda: expires
        signer.add_auth(request)
        return request.url.removeprefix(OWN)

    came = guest.send(presign(guest.key, str(int(time.time()) + 86400)), [("host", OWN_NAME)])[2]
    query = dict(parse_qsl(urlsplit(came.line.split()[1]).query))
    assert int(query["Expires"]) <= time.time() + 900
    assert query == dict(parse_qsl(urlsplit(presign(REAL, query["Expires"])).query))


def test_a_request_for_a_host_that_is_no_target_is_reported(user, world):
    guest = Guest(user, world, "--allow", OWN_NAME, target="api.example.test")
    target, fields = sign(guest.key)
    assert guest.send(target, fields)[2].fields == dict(fields)
    assert "the placeholder of KEY, whose targets do not cover" in guest.finish()
