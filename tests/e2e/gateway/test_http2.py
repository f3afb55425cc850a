"""HTTP/2 through the gateway: each of the guest's streams has one to the server."""

import hpack
import pytest
from h2.errors import ErrorCodes
from h2.settings import SettingCodes
from lab import OWN_BROKERED, OWN_NAME
from wire import KIB, MIB, Peer, Peer2, Sandbox, in_background


@pytest.fixture
def sandbox(user, world):
    return Sandbox(user, world, [*OWN_BROKERED, "--allow", OWN_NAME])


def is_served(client, server):
    stream = client.request()
    server.respond(server.accept(), body=b"ok")
    return client.message(stream).body == b"ok"


def test_many_streams_are_swapped_and_answered_in_any_order(user, sandbox):
    client, server = sandbox.http2()
    streams = [client.request(f"GET /{number}", [("authorization", sandbox.placeholder)]) for number in range(100)]
    for event in reversed([server.wait("RequestReceived") for _ in streams]):
        assert dict(event.headers)["authorization"] == user.key
        server.respond(event.stream_id, body=dict(event.headers)[":path"].encode())
    assert [client.message(stream).body for stream in streams] == [b"/%d" % number for number in range(100)]


def test_a_secret_stays_out_of_the_compression_table(sandbox):
    client, server = sandbox.http2()
    client.request(fields=[("x-token", sandbox.placeholder), ("x-plain", "value"),
                           hpack.NeverIndexedHeaderTuple("x-private", "the client's own")])
    indexable = {field[0]: field.indexable for field in server.wait("RequestReceived").headers}
    assert (indexable["x-token"], indexable["x-plain"], indexable["x-private"]) == (False, True, False)


@pytest.mark.parametrize("count", [1, 24])
@pytest.mark.parametrize("is_upload", [False, True])
def test_stalled_streams_hold_up_only_themselves(sandbox, is_upload, count):
    client, server = sandbox.http2()
    sender, reader = (client, server) if is_upload else (server, client)
    streams = [client.request("POST /", end=not is_upload) for _ in range(count + 1)]
    assert [server.accept() for _ in streams] == streams
    for stream in [] if is_upload else streams:
        server.respond(stream)
    live = streams.pop()
    reader.stalled = set(streams)
    sent = [sender.fill(stream) for stream in streams]
    assert max(sent) < 4 * MIB
    sending = in_background(sender.send, live, bytes(4 * MIB), True)
    assert reader.message(live).body == bytes(4 * MIB)
    sending.result()
    sender.do("end_stream", streams[0])
    reader.do("increment_flow_control_window", 4 * MIB, streams[0])
    assert reader.message(streams[0]).body == bytes(sent[0])
    assert sandbox.stayed_small()


def test_a_download_that_is_read_gets_a_wide_window(sandbox):
    client, server = sandbox.http2()
    stream = client.request()
    server.respond(server.accept())
    assert server.h2.local_flow_control_window(stream) == 256 * KIB
    client.do("increment_flow_control_window", MIB, stream)
    server.send(stream, bytes(256 * KIB))
    while server.h2.local_flow_control_window(stream) < MIB:
        server.receive()


def test_both_directions_stream_and_end_with_trailers(sandbox):
    client, server = sandbox.http2()
    grpc = [("content-type", "application/grpc")]
    stream = client.request("POST /chat", [*grpc, ("te", "trailers")], end=False)
    server.respond(server.accept(), grpc)
    for message in (b"\0\0\0\0\3one", b"\0\0\0\0\3two"):
        for sender, reader in [(client, server), (server, client)]:
            sender.send(stream, message)
            assert reader.wait("DataReceived").data == message
    for sender, reader, trailer in [(client, server, ("x-sum", "1")), (server, client, ("grpc-status", "0"))]:
        sender.do("send_headers", stream, [trailer], end_stream=True)
        assert reader.message(stream)[3:] == (dict([trailer]), True)


def test_an_interim_response_passes(sandbox):
    client, server = sandbox.http2()
    stream = client.request("PUT /", [("expect", "100-continue")], end=False)
    server.respond(server.accept(), status="100")
    assert dict(client.wait("InformationalResponseReceived").headers) == {":status": "100"}
    client.send(stream, b"abc", end=True)
    assert server.message(stream).body == b"abc"
    server.respond(stream, body=b"ok")
    assert client.message(stream).body == b"ok"


@pytest.mark.parametrize("has_begun", [False, True])
@pytest.mark.parametrize("by_client, code, seen", [
    (True, ErrorCodes.CANCEL, ErrorCodes.CANCEL),
    (False, ErrorCodes.REFUSED_STREAM, ErrorCodes.REFUSED_STREAM),
    (False, ErrorCodes.NO_ERROR, ErrorCodes.INTERNAL_ERROR),
])
def test_a_reset_ends_one_stream(sandbox, has_begun, by_client, code, seen):
    client, server = sandbox.http2()
    stream = client.request("POST /", end=False)
    server.accept()
    if has_begun:
        server.respond(stream)
        server.send(stream, b"part\n")
        assert client.wait("DataReceived").data == b"part\n"
    resetter, other = (client, server) if by_client else (server, client)
    resetter.do("reset_stream", stream, code)
    assert other.wait("StreamReset StreamEnded").error_code == seen
    assert is_served(client, server)


def test_requests_that_are_reset_at_once_leave_nothing_behind(sandbox):
    client, server = sandbox.http2()
    for stream in range(1, 1000, 2):
        client.h2.send_headers(stream, [(":method", "POST"), (":scheme", "https"), (":authority", OWN_NAME),
                                        (":path", "/")])
        client.h2.send_data(stream, b"abc")
        client.h2.reset_stream(stream)
    client.sync()
    stream = client.request("GET /last")
    while dict((event := server.wait("RequestReceived")).headers)[":path"] != "/last":
        pass
    server.respond(event.stream_id, body=b"ok")
    assert client.message(stream).body == b"ok"


def test_a_whole_early_answer_stops_the_upload_without_an_error(sandbox):
    client, server = sandbox.http2()
    stream = client.request("PUT /", end=False)
    server.respond(server.accept(), body=b"no", status="413")
    server.do("reset_stream", stream)
    assert client.message(stream)[2:] == (b"no", {}, True)
    assert client.wait("StreamReset").error_code == ErrorCodes.NO_ERROR


def goaway(last_stream):
    """As bytes, since h2 would refuse to send anything after its own."""
    return bytes.fromhex("000008 07 00 00000000") + last_stream.to_bytes(4) + bytes(4)


def test_a_servers_goaway_lets_its_streams_finish_and_refuses_the_rest(sandbox):
    client, server = sandbox.http2()
    taken, left = client.request(), client.request()
    assert [server.accept(), server.accept()] == [taken, left]
    server.peer.send(goaway(taken))
    server.respond(taken, body=b"ok")
    sent = client.peer.rest()
    refusal = bytes.fromhex("000004 03 00") + left.to_bytes(4) + ErrorCodes.REFUSED_STREAM.to_bytes(4)
    assert goaway(left) in sent and refusal in sent and taken.to_bytes(4) + b"ok" in sent
    assert client.peer.end == "closed"


@pytest.mark.parametrize("says_goodbye", [True, False])
def test_goaway_does_not_overtake_a_servers_last_response(sandbox, says_goodbye):
    client, server = sandbox.http2()
    stream = client.request()
    server.accept()
    with sandbox.paused():
        server.respond(stream, body=b"ok")
        server.peer.send(goaway(stream) * says_goodbye)
        server.peer.close()
    assert client.message(stream)[2:] == (b"ok", {}, True)
    client.wait("ConnectionTerminated")


def test_a_clients_goaway_lets_its_streams_finish(sandbox):
    client, server = sandbox.http2()
    stream = client.request()
    client.peer.send(goaway(0))
    server.respond(server.accept(), body=b"ok")
    assert client.message(stream).body == b"ok"
    server.peer.rest()
    assert server.peer.end == "closed"


@pytest.mark.parametrize("how", ["close", "reset"])
def test_a_servers_death_cuts_its_streams(sandbox, how):
    client, server = sandbox.http2()
    streams = [client.request(), client.request()]
    server.respond(server.accept())
    server.send(streams[0], b"part\n")
    assert client.wait("DataReceived").data == b"part\n"
    server.sync()
    getattr(server.peer, how)()
    sent = client.peer.rest()
    for stream in streams:
        assert bytes.fromhex("000004 03 00") + stream.to_bytes(4) + ErrorCodes.INTERNAL_ERROR.to_bytes(4) in sent
    assert sandbox.serves()


def test_a_finished_request_is_delivered_after_its_client_has_left(sandbox):
    client, server = sandbox.http2()
    stream = client.request("POST /", end=False)
    client.send(stream, bytes(200 * KIB), end=True)
    client.sync()
    client.peer.stop_sending()
    assert server.message(stream)[2:] == (bytes(200 * KIB), {}, True)


def test_the_servers_limit_on_streams_is_passed_on(sandbox):
    client, server = sandbox.http2()
    server.do("update_settings", {SettingCodes.MAX_CONCURRENT_STREAMS: 7})
    server.sync()
    client.sync()
    assert client.h2.remote_settings.max_concurrent_streams == 7


def test_without_tls_nothing_is_swapped_but_the_value_is_scrubbed(user, sandbox):
    sandbox.listener(80)
    client = Peer2(Peer(sandbox.dial(80)), True)
    stream = client.request(fields=[("authorization", sandbox.placeholder)])
    server = Peer2(Peer(sandbox.accept(80)), False)
    fields = server.message(stream).fields
    assert (fields["authorization"], fields[":scheme"]) == (sandbox.placeholder, "http")
    server.respond(stream, body=user.key.encode())
    assert client.message(stream).body == sandbox.placeholder.encode()
    assert client.message(client.request(authority="other.example.test")).line == "403"


@pytest.mark.parametrize("authority, fields, status", [
    ("other.example.test", [], "421"),
    (f"{OWN_NAME}:8443", [], "421"),
    ("203.0.113.30", [], "421"),
    (f"user@{OWN_NAME}", [], "400"),
    (OWN_NAME, [("host", "other.example.test")], "400"),
])
def test_a_request_for_another_host_is_refused_alone(sandbox, authority, fields, status):
    client, server = sandbox.http2()
    refused = client.request("GET /refused", [*fields, ("authorization", sandbox.placeholder)], authority=authority)
    assert client.message(refused).line == status
    client.request("GET /control")
    assert dict(server.wait("RequestReceived").headers)[":path"] == "/control"


@pytest.mark.parametrize("field", [("content-length", "1"), ("transfer-encoding", "chunked"),
                                   ("x-split", "a\r\nhost: other.example.test")])
def test_a_request_that_http1_would_frame_otherwise_never_arrives_whole(sandbox, field):
    client, server = sandbox.http2()
    client.h2.send_headers(1, [(":method", "POST"), (":scheme", "https"), (":authority", OWN_NAME), (":path", "/"),
                               field])
    client.do("send_data", 1, b"abc", end_stream=True)
    assert client.wait("StreamReset").error_code == ErrorCodes.PROTOCOL_ERROR
    client.send(client.request("POST /", end=False), b"control", end=True)
    server.wait("StreamEnded")
    assert b"".join(getattr(event, "data", b"") for event in server.events) == b"control"


def test_a_client_may_reset_many_streams_that_it_has_finished_with(sandbox):
    client, server = sandbox.http2()
    for _ in range(2):
        stream = client.request()
        server.respond(server.accept(), body=b"ok")
        assert client.message(stream).body == b"ok"
        client.peer.send((bytes.fromhex("0000040300") + stream.to_bytes(4) + (5).to_bytes(4)) * 2000)
        client.sync()
