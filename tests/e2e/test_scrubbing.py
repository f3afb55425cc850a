"""Whatever a server says, a value reaches the guest only as its placeholder."""

import base64
import gzip
import json
import zlib
from urllib.parse import quote, quote_plus, unquote, unquote_plus

import brotli
import pytest
import zstandard
from lab import OWN_BROKERED, OWN_NAME
from wire import CHUNKED, KIB, Sandbox, chunk, frame, lines, open_websocket, read_frames, request

versions = pytest.mark.parametrize("version", [1, 2], ids=["http1", "http2"])
values = pytest.mark.parametrize("value", ["sk-0f3a9c71d2b84e65a0c9b7d1e3f5a246", "hunter22pass",
                                           'p@ss w/"0rd"+&=\\?>~é'], ids=["ordinary", "short", "odd"])
TEXT = ("content-type", "text/plain")

ENCODERS = {
    "gzip": gzip.compress,
    "deflate": zlib.compress,
    "Deflate": lambda data: zlib.compress(data)[2:-4],
    "x-gzip": lambda data: gzip.compress(data[:20]) + gzip.compress(data[20:]),
    "br": brotli.compress,
    "zstd": zstandard.compress,
}


def in_base64(before, encode=base64.b64encode, decode=base64.b64decode):
    return (lambda text: encode((before + text + "!").encode()).decode(),
            lambda text: decode(text).decode()[len(before):-1])


# How to write a text, and how to read it again.
FORMS = {
    **{f"base64+{offset}": in_base64("u:"[:offset]) for offset in range(3)},
    "base64url": in_base64("", base64.urlsafe_b64encode, base64.urlsafe_b64decode),
    "percent": (lambda text: quote(text, safe=""), unquote),
    "percent-all": (lambda text: "".join(f"%{byte:02x}" for byte in text.encode()), unquote),
    "percent-twice": (lambda text: quote(quote(text, safe="")), lambda text: unquote(unquote(text))),
    "form": (quote_plus, unquote_plus),
    "json": (lambda text: json.dumps(text).replace("/", "\\/"), json.loads),
    "json-all": (lambda text: '"' + "".join(f"\\u{ord(letter):04x}" for letter in text) + '"', json.loads),
    "json-twice": (lambda text: json.dumps(json.dumps(text)), lambda text: json.loads(json.loads(text))),
}


def bytewise(data):
    return [data[at:at + 1] for at in range(len(data))]


def envelope(message, flags=0):
    return bytes([flags]) + len(message).to_bytes(4) + message


@pytest.fixture
def sandbox(user, world):
    return Sandbox(user, world)


@versions
@values
@pytest.mark.parametrize("sized", [False, True])
def test_in_headers_bodies_and_trailers(user, world, version, value, sized):
    sandbox = Sandbox(user, world, env={"KEY": value})
    got = sandbox.fetch(version, [f"<{value}{value}> {value}".encode()], [TEXT, ("x-echo", f"a {value} b")],
                        [("x-late", value)] * (not sized), sized)
    assert got.body.decode() == "<{0}{0}> {0}".format(sandbox.placeholder) and got.is_whole
    assert got.fields["x-echo"] == f"a {sandbox.placeholder} b"
    assert got.trailers == ({} if sized else {"x-late": sandbox.placeholder})


def test_in_reasons_names_and_interim_responses(user, sandbox):
    client, server = sandbox.https()
    client.send(request())
    server.head()
    said = "HTTP/1.1 103 {0}\r\nLink: {0}\r\n\r\nHTTP/1.1 401 Bad key {0}\r\n{0}: 1\r\nContent-Length: 0\r\n\r\n"
    server.send(said.format(user.key).encode())
    server.close()
    assert client.rest().decode() == said.format(sandbox.placeholder)


@versions
@values
@pytest.mark.parametrize("split", [lambda data: [data], bytewise], ids=["whole", "bytewise"])
def test_in_each_written_form(user, world, version, value, split):
    sandbox = Sandbox(user, world, env={"KEY": value})
    body = "\n".join(write(value) for write, _ in FORMS.values())
    got = sandbox.fetch(version, split(body.encode()), [TEXT]).body.decode().split("\n")
    assert {name: read(line) for (name, (_, read)), line in zip(FORMS.items(), got)} == dict.fromkeys(
        FORMS, sandbox.placeholder)


@versions
@pytest.mark.parametrize("encoding", ENCODERS)
def test_inside_each_encoding(user, sandbox, version, encoding):
    text = "{0} " + "filler " * 20000 + "{0}"
    data = ENCODERS[encoding](text.format(user.key).encode())
    for pieces, sized in [([data], True), (bytewise(data), False)]:
        got = sandbox.fetch(version, pieces, [("content-encoding", encoding)], sized=sized)
        assert got.body.decode() == text.format(sandbox.placeholder) and got.is_whole
        assert "content-encoding" not in got.fields


@versions
@values
def test_a_download_keeps_its_length(user, world, version, value):
    sandbox = Sandbox(user, world, env={"KEY": value})
    data = b"\0\1" + value.encode() + b"\2\3"
    got = sandbox.fetch(version, [data], [("content-type", "application/octet-stream")], sized=True)
    assert got.fields["content-length"] == str(len(data))
    assert got.body == b"\0\1" + sandbox.placeholder.encode()[:len(data) - 4] + b"\2\3"


@versions
@pytest.mark.parametrize("value", ["12345", "length"])
def test_a_value_that_occurs_in_the_framing_does_not_break_it(user, world, version, value):
    got = Sandbox(user, world, env={"KEY": value}).fetch(version, [bytes(12345)], [("content-type", "image/png")],
                                                         sized=True)
    assert (got.body, got.is_whole) == (bytes(12345), True) and value not in str(got.fields)


@versions
@pytest.mark.parametrize("fields, status", [
    ([("content-encoding", "compress")], "200"),
    ([("content-encoding", "gzip, gzip")], "200"),
    ([("content-encoding", "gzip")], "206"),
    ([("content-type", "application/grpc"), ("grpc-encoding", "snappy")], "200"),
    ([("content-type", "application/grpc"), ("grpc-encoding", "gzip"), ("content-encoding", "gzip")], "200"),
])
def test_an_encoding_that_cannot_be_read_is_not_passed_on(sandbox, version, fields, status):
    assert sandbox.fetch(version, [b"the body"], status=status).body == b"the body"
    got = sandbox.fetch(version, [b"the body"], fields, status=status)
    assert got.line == "502" and got.body.startswith(b"hushbox: the response was not passed on")


@versions
@pytest.mark.parametrize("encoding", ["gzip", "br", "zstd"])
@pytest.mark.parametrize("damage", [lambda data: data[:-3], lambda data: data + b"trailing"], ids=["short", "long"])
def test_a_damaged_encoding_looks_cut(user, sandbox, version, encoding, damage):
    got = sandbox.fetch(version, [damage(ENCODERS[encoding](user.key.encode()))], [("content-encoding", encoding)])
    assert not got.is_whole and user.key[:12].encode() not in got.body


@pytest.mark.parametrize("asked, sent", [("gzip, br", "gzip, br"), ("dcb, zstd;q=1, *", "zstd;q=1"),
                                         ("compress", "identity")])
def test_only_readable_encodings_are_asked_for(sandbox, asked, sent):
    client, server = sandbox.https()
    client.send(request("GET /", f"Accept-Encoding: {asked}"))
    assert server.head()[1]["accept-encoding"] == sent


def test_a_compressed_stream_stays_live(user, sandbox):
    client, server = sandbox.http2()
    stream, compressor = client.request(), zlib.compressobj()
    server.respond(server.accept(), [("content-encoding", "deflate")])
    for event in ("data: one\n\n", "data: {}\n\n"):
        server.send(stream, compressor.compress(event.format(user.key).encode()) + compressor.flush(zlib.Z_SYNC_FLUSH))
        assert client.wait("DataReceived").data.decode() == event.format(sandbox.placeholder)


@versions
def test_in_grpc_messages(user, sandbox, version):
    value, placeholder = user.key.encode(), sandbox.placeholder.encode()
    got = sandbox.fetch(version, bytewise(envelope(value) + envelope(gzip.compress(value), 1)),
                        [("content-type", "application/grpc"), ("grpc-encoding", "gzip")], [("grpc-message", user.key)])
    assert (got.body, got.trailers) == (envelope(placeholder) * 2, {"grpc-message": sandbox.placeholder})


@versions
def test_in_a_file_that_only_claims_to_be_grpc(user, sandbox, version):
    start = envelope(bytes(len(user.key) - 1))[:5]
    got = sandbox.fetch(version, [start + user.key.encode()], [("content-type", "application/grpc")], sized=True)
    assert got.body == start + sandbox.placeholder.encode()


@values
def test_in_websocket_messages(user, world, value):
    sandbox = Sandbox(user, world, env={"KEY": value})
    client, server = open_websocket(sandbox)
    value, placeholder, filler = value.encode(), sandbox.placeholder.encode(), b"\n" * (256 * KIB - 5)
    for frames, message in [
        (frame(1, value), (1, placeholder)),
        (frame(2, value[:3], False) + frame(0, value[3:5], False) + frame(0, value[5:]), (2, placeholder)),
        (frame(2, filler + value + filler), (2, filler + placeholder + filler)),
        (frame(9, value), (9, placeholder[:len(value)])),
        (frame(8, b"\3\xe8" + value), (8, b"\3\xe8" + placeholder[:len(value)])),
    ]:
        server.send(frames)
        assert read_frames(client) == message


def test_a_compressed_websocket_frame_is_not_passed_on(sandbox):
    client, server = open_websocket(sandbox)
    server.send(frame(1, b"plain"))
    assert read_frames(client) == (1, b"plain")
    server.send(frame(0x41, b"compressed"))
    assert client.rest() == b"" and client.end != "closed"


@pytest.mark.parametrize("length", [1, 10, 42])
def test_what_is_held_back_does_not_depend_on_how_much_matched(user, sandbox, length):
    passed = []
    for matched in (0, length // 2, length):
        client, server = sandbox.https()
        client.send(request())
        server.head()
        guess = (user.key[:matched] + "z" * (length - matched)).encode()
        server.send(CHUNKED + chunk(b"echo: " + guess))
        client.head()
        passed.append(client.chunk())
        server.send(chunk(b"\n"))
        assert passed[-1] + client.chunk() == b"echo: " + guess + b"\n"
    assert passed == [b"echo: "] * 3


def test_a_cut_does_not_release_part_of_a_value(user, sandbox):
    client, server = sandbox.https()
    client.send(request())
    server.head()
    server.send(CHUNKED + chunk(b"echo: " + user.key[:-1].encode()))
    server.close()
    assert client.message()[2:] == (b"echo: ", {}, False)


@pytest.mark.parametrize("is_bound", [True, False])
def test_plain_http_is_scrubbed_where_a_secret_is_bound(user, world, is_bound):
    sandbox = Sandbox(user, world, [*(OWN_BROKERED if is_bound else ["--secret", "KEY@api.example.test"]),
                                    "--allow", OWN_NAME])
    client, server = sandbox.plain(request())
    server.send(lines("HTTP/1.1 200 OK", f"Content-Length: {len(user.key)}") + user.key.encode())
    assert client.message().body.decode() == (sandbox.placeholder if is_bound else user.key)


def test_a_hello_that_cannot_be_read_is_no_way_around_it(user, world):
    hello = b"\x16\3\1\0\4\2\0\0\0"
    sandbox = Sandbox(user, world, [*OWN_BROKERED, "--allow", "public:*"])
    assert sandbox.plain(hello, 8443)[1].take(len(hello)) == hello
    sandbox.listener(443)
    with pytest.raises(ConnectionResetError), sandbox.dial(443) as client:
        client.sendall(hello)
        client.recv(1)
    assert "a secret is bound there" in sandbox.finish()
