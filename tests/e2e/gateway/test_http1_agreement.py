"""Our HTTP/1.1 request parser against Node's llhttp: the two never see different requests in the same bytes.

Each case goes to one Node server twice, directly and from a guest. The server answers with the request as it read it.
"""

import json
import random
import sys

import pytest
from lab import OWN_ADDRESS, OWN_NAME

SERVER = """
const server = require('http').createServer({ requireHostHeader: false }, (request, response) => {
  const pieces = [];
  request.on('error', () => {}).on('data', (piece) => pieces.push(piece)).on('end', () => {
    const { method, url, trailers } = request;
    const text = `\\nREAD ${JSON.stringify([method, url, Buffer.concat(pieces).toString('latin1'), trailers])}\\n`;
    response.setHeader('content-length', Buffer.byteLength(text)).end(text);
  });
});
server.httpAllowHalfOpen = true;
// After the answers to the requests before it.
server.on('clientError', (error, socket) => setImmediate(() => socket.end(`\\nERROR ${error.code}\\n`)));
server.listen(80, process.argv[1]);
"""

CLIENT = """
import contextlib, json, socket, sys

def send(case):
    answer = b""
    with socket.create_connection((sys.argv[1], 80), timeout=30) as peer, contextlib.suppress(ConnectionError):
        peer.sendall(case.encode("latin1"))
        with contextlib.suppress(OSError):
            peer.shutdown(socket.SHUT_WR)
        while piece := peer.recv(65536):
            answer += piece
    return answer.decode()

json.dump([send(case) for case in json.load(sys.stdin)], sys.stdout)
"""

HOST = f"Host: {OWN_NAME}\r\n"
LAST = f"GET /last HTTP/1.1\r\n{HOST}\r\n"
CHUNKED = "Transfer-Encoding: chunked\r\n"
HELLO = "5\r\nhello\r\n0\r\n\r\n"


def post(fields, body, version="1.1"):
    return f"POST /first HTTP/{version}\r\n{HOST}{fields}\r\n{body}{LAST}"


CLEAR = [
    post("", ""),
    post("Content-Length: 5\r\n", "hello"),
    post("content-LENGTH:\t5 \r\n", "hello"),
    post(f"Content-Length: {len(LAST)}\r\n", LAST),
    post("Content-Length: 5\r\nConnection: keep-alive\r\n", "hello", version="1.0"),
    post("Content-Length: 5\r\nConnection: Content-Length\r\n", "hello"),
    post("Content-Length: 5\r\n", "hello\r\n"),
    post(CHUNKED, HELLO),
    post("transfer-encoding:CHUNKED\r\n", "02;a=b\r\nhe\r\nA;c=\"d\"\r\n0\r\n\r\nllo\r\n\r\n000\r\n\r\n"),
    post(CHUNKED, "5\r\nhello\r\n0\r\nChecksum: 1\r\n\r\n"),
    post(CHUNKED, f"{len(LAST):x}\r\n{LAST}\r\n0\r\n\r\n"),
    f"GET /first HTTP/1.1\r\n{HOST}Content-Length: {len(LAST)}\r\n\r\n{LAST}{LAST}",
]

AMBIGUOUS = [
    *(post(fields, HELLO) for fields in [
        f"Content-Length: 3\r\n{CHUNKED}",
        f"{CHUNKED}Content-Length: 3\r\n",
        "Content-Length: 3\r\nContent-Length: 15\r\n",
        "Content-Length: 15\r\nContent-Length: 15\r\n",
        *(f"Content-Length: {length}\r\n" for length in ["15, 15", "+15", "-1", "0xf", "1 5", "", 2**64 + 15]),
        *(f"Transfer-Encoding: {coding}\r\n" for coding in ["chunked, gzip", "xchunked", "\vchunked", "\r\n chunked"]),
        f"{CHUNKED}Transfer-Encoding: identity\r\n",
        "Transfer-Encoding : chunked\r\n",
        *(f"X: y{end}{CHUNKED}" for end in ["\n", "\r", "\r\n ", "\0\r\n"]),
    ]),
    *(post(CHUNKED, body) for body in [
        *(f"{size}\r\nhello\r\n0\r\n\r\n" for size in ["0x5", "+5", " 5", "5_0", "4", "5;a\nb", f"{2**64 + 5:x}"]),
        "5\nhello\r\n0\r\n\r\n",
        "5\r\nhello\n0\r\n\r\n",
        "5\r\nhello0\r\n\r\n",
        "5\r\nhello\r\n0\r\n",
    ]),
]

# llhttp's words for a request whose length is in doubt. Its other errors include mere strictness, as about methods.
DOUBTS = {"HPE_INVALID_CONTENT_LENGTH", "HPE_UNEXPECTED_CONTENT_LENGTH", "HPE_INVALID_TRANSFER_ENCODING"}

INSERTS = [*"\r\n\t\0\v\x7f\xa0 ,;:\"0159af+-_", "\r\n", "\r\n\r\n", "\r\n ", "0\r\n\r\n", "chunked", CHUNKED,
           "Content-Length: 5\r\n", "Content-Length: 0\r\n"]


def mutate(case, chance):
    for _ in range(chance.randint(1, 2)):
        end = len(case) - len(LAST)
        borders = [at for at in range(end) if case[at] in "\r\n:;" or case[at - 1] in "\n: "]
        at = chance.choice(borders) if chance.random() < 0.7 else chance.randrange(end)
        case = case[:at] + chance.choice([*INSERTS, "", "", ""]) + case[at + chance.choice([0, 0, 1, 2]):]
    return case


class Reading:
    """The requests that the server read on one connection, and why it stopped, if it did."""

    def __init__(self, answer):
        lines = answer.split("\n")
        self.requests = [json.loads(line.removeprefix("READ ")) for line in lines if line.startswith("READ ")]
        self.error = next((line.removeprefix("ERROR ") for line in lines if line.startswith("ERROR ")), None)
        self.is_refused = "\r\n\r\nhushbox: " in answer


@pytest.fixture
def read_both_ways(user, world):
    world.spawn(["node", "-e", SERVER, OWN_ADDRESS], 80)

    def read(cases):
        options = dict(input=json.dumps(cases), status=0)
        direct = user.execute([sys.executable, "-c", CLIENT, OWN_NAME], **options)
        passed_on = user.hushbox("run", "--allow", OWN_NAME, "--", "python3", "-c", CLIENT, OWN_NAME, **options)
        return zip(cases, *(map(Reading, json.loads(result.stdout)) for result in (direct, passed_on)), strict=True)

    return read


def test_clear_requests_arrive_as_node_itself_reads_them(read_both_ways):
    for case, direct, passed_on in read_both_ways(CLEAR):
        assert len(direct.requests) == 2 and passed_on.requests == direct.requests, case


def test_what_node_finds_ambiguous_is_refused(read_both_ways):
    for case, direct, passed_on in read_both_ways(AMBIGUOUS):
        assert direct.error, case
        assert passed_on.is_refused and not passed_on.requests, case


def test_no_mutation_makes_the_two_disagree(read_both_ways):
    chance = random.Random(1)
    agreed = refused = 0
    for case, direct, passed_on in read_both_ways([mutate(chance.choice(CLEAR), chance) for _ in range(1500)]):
        # Either may stop sooner than the other, but up to there they have read the same.
        both = min(len(direct.requests), len(passed_on.requests))
        assert passed_on.requests[:both] == direct.requests[:both], case
        assert passed_on.error not in DOUBTS | {"HPE_INVALID_CHUNK_SIZE"}, case
        if direct.error in DOUBTS:
            assert len(passed_on.requests) <= len(direct.requests), case
        agreed += both == 2
        refused += passed_on.is_refused
    assert agreed > 100 and refused > 100
