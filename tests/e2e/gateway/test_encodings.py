"""A body with a Content-Encoding keeps its own bytes, once a decoded copy has been searched."""

import gzip
import zlib

import brotli
import pytest
import zstandard
from wire import CHUNKED, Sandbox, chunk, lines, request

versions = pytest.mark.parametrize("version", [1, 2], ids=["http1", "http2"])

ENCODERS = {
    "gzip": gzip.compress,
    "deflate": zlib.compress,
    "Deflate": lambda data: zlib.compress(data)[2:-4],
    "x-gzip": lambda data: gzip.compress(data[:20]) + gzip.compress(data[20:]),
    "br": brotli.compress,
    "zstd": zstandard.compress,
}


@pytest.fixture
def sandbox(user, world):
    return Sandbox(user, world)


@versions
def test_it_keeps_its_bytes_unless_it_has_a_value(user, sandbox, version):
    for encoding, encode in ENCODERS.items():
        fields, clean = [("content-encoding", encoding)], encode(b"filler " * 20000)
        got = sandbox.fetch(version, [clean], fields, sized=True)
        assert (got.body, got.is_whole) == (clean, True)
        assert (got.fields["content-encoding"], got.fields["content-length"]) == (encoding, str(len(clean)))
        got = sandbox.fetch(version, [encode(f"{user.key} ".encode() * 50)], fields, sized=True)
        assert (got.body, got.is_whole) == (b"", False)
    assert "a secret is in its compressed body" in sandbox.finish()


@versions
@pytest.mark.parametrize("encoding", ["bzip2", "gzip, gzip", "gzip"])
def test_what_cannot_be_decoded_passes_as_an_archive(user, sandbox, version, encoding):
    got = sandbox.fetch(version, [f"BZh {user.key} end".encode()], [("content-encoding", encoding)], sized=True)
    assert (got.body.decode(), got.is_whole) == (f"BZh {sandbox.placeholder} end", True)
    assert got.fields["content-encoding"] == encoding


def test_a_range_of_an_encoded_body_passes(sandbox):
    body = gzip.compress(bytes(range(256)) * 100, compresslevel=0)
    client, server = sandbox.https()
    client.send(request("GET /", "Range: bytes=20000-"))
    first = int(server.head()[1]["range"].removeprefix("bytes=").rstrip("-"))
    server.send(lines("HTTP/1.1 206 OK", "Content-Encoding: gzip", f"Content-Length: {len(body) - first}",
                      f"Content-Range: bytes {first}-{len(body) - 1}/{len(body)}") + body[first:])
    assert client.message().body == body[20000:]


def test_a_client_that_asked_for_gzip_gets_an_echo_scrubbed(user, sandbox):
    client, server = sandbox.https()
    for text in "nothing secret", f"bad key {user.key}":
        client.send(request("GET /", "Accept-Encoding: gzip, br"))
        assert server.head()[1]["accept-encoding"] == "identity"
        body = gzip.compress(text.encode())
        server.send(lines("HTTP/1.1 200 OK", "Content-Encoding: gzip", f"Content-Length: {len(body)}") + body)
        got = client.message().body
        assert gzip.decompress(got).decode() == text.replace(user.key, sandbox.placeholder)
        assert (got == body) == (user.key not in text)


def test_without_a_secret_the_client_chooses_the_encoding(user, world):
    client, server = Sandbox(user, world, ["--allow", "own.example.test"]).https()
    client.send(request("GET /", "Accept-Encoding: br, dcz"))
    assert server.head()[1]["accept-encoding"] == "br, dcz"


@pytest.mark.parametrize("encoding", ["deflate", "br", "zstd"])
def test_a_compressed_stream_stays_live(user, sandbox, encoding):
    zlibs, brotlis, zstds = zlib.compressobj(), brotli.Compressor(), zstandard.ZstdCompressor().compressobj()
    encode = {"deflate": lambda data: zlibs.compress(data) + zlibs.flush(zlib.Z_SYNC_FLUSH),
              "br": lambda data: brotlis.process(data) + brotlis.flush(),
              "zstd": lambda data: zstds.compress(data) + zstds.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)}[encoding]
    client, server = sandbox.https()
    client.send(request())
    server.head()
    server.send(CHUNKED.replace(b"\r\n", f"\r\nContent-Encoding: {encoding}\r\n".encode(), 1))
    client.head()
    for event in (b"data: one\n\n", b"data: two\n\n"):
        server.send(chunk(sent := encode(event)))
        got = b""
        while got != sent:
            got += client.chunk()
    server.send(chunk(encode(f"data: {user.key}\n\n".encode())))
    assert client.rest() == b""


@versions
def test_grpc_messages_in_an_unknown_encoding_are_not_passed_on(sandbox, version):
    got = sandbox.fetch(version, [b"the body"], [("content-type", "application/grpc"), ("grpc-encoding", "snappy")])
    assert got.line == "502" and got.body.startswith(b"hushbox: the response was not passed on")
