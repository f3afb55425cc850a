"""Whatever a server says, a value reaches the guest only as its placeholder."""

import base64
import gzip
import html
import json
from urllib.parse import quote, quote_plus, unquote, unquote_plus

import pytest
from wire import CHUNKED, KIB, Sandbox, chunk, frame, open_websocket, read_frames, request

versions = pytest.mark.parametrize("version", [1, 2], ids=["http1", "http2"])
values = pytest.mark.parametrize("value", ["sk-0f3a9c71d2b84e65a0c9b7d1e3f5a246", "hunter22pass",
                                           'p@ss w/"0rd"+&=\\?>~é'], ids=["ordinary", "short", "odd"])
TEXT = ("content-type", "text/plain")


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
    "html": (lambda text: "".join(f"&#{ord(letter)};" for letter in text), html.unescape),
    "hex": (lambda text: text.encode().hex().upper(), lambda text: bytes.fromhex(text).decode()),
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


@pytest.mark.parametrize("sized", [False, True])
@pytest.mark.parametrize("pasted", ["{}", "Bearer {}", "{} "])
def test_in_pieces_lines_and_utf16(user, world, pasted, sized):
    key = "0f3a9c71d2b84e65a0c9b7d1e3f5a246c81e07b9"
    sandbox = Sandbox(user, world, env={"KEY": pasted.format(key)})
    for write, read in [
        (lambda text: f"<{text[:-3]}...> <...{text[20:]}>".encode(), bytes.decode),
        (lambda text: f"<{text[:9]}\r\n{text[9:]}>".encode(), lambda body: body.decode().replace("\r\n", "")),
        (lambda text: base64.encodebytes(f"{text:>70}".encode()), lambda body: base64.decodebytes(body).decode()),
        (lambda text: f"<{text}>".encode("utf-16"), lambda body: body.decode("utf-16")),
    ]:
        assert key[8:16] in read(write(key))
        got = read(sandbox.fetch(1, [write(key)], [TEXT], sized=sized).body)
        assert sandbox.placeholder[:30] in got and not any(key[at:at + 6] in got for at in range(len(key) - 5))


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
@values
def test_a_download_keeps_its_length(user, world, version, value):
    sandbox = Sandbox(user, world, env={"KEY": value})
    data = b"\0\1" + value.encode() + b"\2\3"
    got = sandbox.fetch(version, [data], [("content-type", "application/octet-stream")], sized=True)
    assert got.fields["content-length"] == str(len(data))
    assert got.body == b"\0\1" + sandbox.placeholder.encode()[:len(data) - 4] + b"\2\3"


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
        assert len(client.chunk()) == len(guess + b"\n")
    assert passed == [b"echo: "] * 3


def test_a_cut_does_not_release_part_of_a_value(user, sandbox):
    client, server = sandbox.https()
    client.send(request())
    server.head()
    server.send(CHUNKED + chunk(b"echo: " + user.key[:-1].encode()))
    server.close()
    assert client.message()[2:] == (b"echo: ", {}, False)
