"""Records other than addresses, and DNS settings that change while a sandbox runs."""

import contextlib
import json
import socket
import struct
import subprocess
import threading
from pathlib import Path

import pytest
from boxes import Box
from images import rewrite
from lab import API, OWN_ADDRESS, wait_until

A, CNAME, PTR, MX, TXT, SRV, HTTPS, ANY, CAA = 1, 5, 12, 15, 16, 33, 65, 255, 257
DB = "db.example.test"
QUESTION = b"\xc0\x0c"  # a pointer to its name
# Prints, for each NAME TYPE TRANSPORT, the code, whether it is truncated, the number of other records, and the answers.
ASK = r"""
import json, socket, struct, sys
for name, kind, transport in json.loads(sys.argv[1]):
    query = struct.pack(">6H", 7, 0x100, 1, 0, 0, 0)
    query += b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
    query += struct.pack(">BHH", 0, kind, 1)
    peer = socket.socket(type=socket.SOCK_STREAM if transport == "tcp" else socket.SOCK_DGRAM)
    peer.settimeout(30)
    peer.connect(("127.0.0.1", 53))
    if transport == "tcp":
        peer.sendall(struct.pack(">H", len(query)) + query)
        stream = peer.makefile("rb")
        reply = stream.read(*struct.unpack(">H", stream.read(2)))
    else:
        peer.send(query)
        reply = peer.recv(65535)
    flags, _, count, authorities, additional = struct.unpack(">5H", reply[2:12])
    answers, rest = [], reply[len(query):]
    for _ in range(count):
        end = 12 + int.from_bytes(rest[10:12], "big")
        answers.append(rest[12:end].hex())
        rest = rest[end:]
    print(json.dumps([flags & 15, bool(flags & 0x200), authorities + additional, answers]))
"""


def wire_name(name):
    return b"".join(bytes([len(label)]) + label.encode() for label in name.split(".")) + b"\0"


def record(kind, data, owner=QUESTION):
    return owner + struct.pack(">2HIH", kind, 1, 60, len(data)) + data


class NameServer:
    """In the world, over UDP and TCP. Every answer comes with an address that nobody asked for."""

    def __init__(self, world, zone):
        self.zone, self.aliases, self.asked = zone, {}, []
        self.datagrams = world.cleanup.enter_context(world.inside(lambda: socket.socket(type=socket.SOCK_DGRAM)))
        self.datagrams.bind((OWN_ADDRESS, 53))
        thread = threading.Thread(target=self.serve_datagrams, daemon=True)
        thread.start()
        world.cleanup.callback(thread.join)
        world.cleanup.callback(self.stop)
        world.serve(self.serve_stream, port=53, tls=False)

    def stop(self):
        with contextlib.suppress(OSError):
            self.datagrams.shutdown(socket.SHUT_RDWR)

    def answer(self, query, room):
        labels, at = [], 12
        while query[at]:
            labels.append(query[at + 1:at + 1 + query[at]].decode().lower())
            at += query[at] + 1
        name, kind = ".".join(labels), int.from_bytes(query[at + 1:at + 3])
        self.asked.append((name, kind))
        target = self.aliases.get(name)
        answers = [record(CNAME, wire_name(target))] if target else []
        owner, name = (wire_name(target), target) if target else (QUESTION, name)
        answers += [record(kind, data, owner) for data in self.zone.get(name, {}).get(kind, [])]
        body = b"".join(answers) + record(A, socket.inet_aton("203.0.113.20"))
        if len(body) + at + 5 > room:
            return query[:2] + struct.pack(">5H", 0x8780, 1, 0, 0, 0) + query[12:at + 5]
        flags = 0x8580 if name in self.zone else 0x8583
        return query[:2] + struct.pack(">5H", flags, 1, len(answers), 0, 1) + query[12:at + 5] + body

    def serve_datagrams(self):
        while (received := self.datagrams.recvfrom(4096))[0]:
            self.datagrams.sendto(self.answer(received[0], 512), received[1])

    def serve_stream(self, peer):
        stream = peer.makefile("rb")
        while length := stream.read(2):
            reply = self.answer(stream.read(int.from_bytes(length)), 65535)
            peer.sendall(len(reply).to_bytes(2) + reply)


@pytest.fixture
def names(world, cleanup):
    rewrite(cleanup, "resolv.conf", f"nameserver {OWN_ADDRESS}\n")
    return NameServer(world, {})


def ask(caller, flags, *questions):
    asked = json.dumps([(*question, "udp")[:3] for question in questions])
    result = caller.hushbox("run", *flags, "--", "python3", "-c", ASK, asked, status=0)
    return [(code, is_cut, others, list(map(bytes.fromhex, answers)))
            for code, is_cut, others, answers in map(json.loads, result.stdout.splitlines())], result.stderr


def test_the_records_of_an_allowed_name_are_resolved(user, names):
    service, port = f"_mongodb._tcp.{DB}", struct.pack(">3H", 0, 0, 27017)
    # Its names point into the question, as a real server's do.
    names.zone |= {service: {SRV: [port + b"\5shard\xc0\x1a"]},
                   DB: {TXT: [b"\x0creplicaSet=a"], MX: [b"\0\5\4mail\xc0\x0c"], CAA: [b"\0\5issueca.test"]}}
    replies, stderr = ask(user, ["--allow", f"{DB}:27017"], (service, SRV), (DB, TXT), (DB, MX, "tcp"), (DB, CAA),
                          (DB, CNAME), (f"_dmarc.{DB}", TXT))
    assert replies == [(0, False, 0, [port + wire_name(f"shard.{DB}")]), (0, False, 0, [b"\x0creplicaSet=a"]),
                       (0, False, 0, [b"\0\5" + wire_name(f"mail.{DB}")]), (0, False, 0, [b"\0\5issueca.test"]),
                       (0, False, 0, []), (3, False, 0, [])]
    assert stderr == ""


def test_a_denied_name_sends_no_query_of_any_type(user, names):
    denied = [("other.example.test", TXT), ("_a._tcp.other.example.test", SRV), (f"_ldap._tcp.{DB}", SRV),
              (f"data.{DB}", TXT), (f"_{'x' * 16}._tcp.{DB}", SRV), (f"_a._data.{DB}", SRV), (f"_a._tcp.{DB}", A)]
    replies, stderr = ask(user, ["--allow", DB, "--deny", f"_ldap._tcp.{DB}"], *denied, (f"_a._tcp.{DB}", SRV))
    assert {code for code, *_ in replies} == {3} and names.asked == [(f"_a._tcp.{DB}", SRV)]
    assert "add --allow other.example.test\n" in stderr


def test_public_gives_no_records_of_an_intranet(user, names, cleanup):
    rewrite(cleanup, "resolv.conf", f"nameserver {OWN_ADDRESS}\nsearch corp.test\n")
    private, public, text = {A: [socket.inet_aton("10.77.0.5")]}, {A: [socket.inet_aton(OWN_ADDRESS)]}, {TXT: [b"\1x"]}
    inner = ["corp.test", "_ldap._tcp.corp.test", "_ldap._tcp.dc._msdcs.corp.test", "notes.corp.test", "in.shop.test"]
    opened = ["shop.test", "_mongodb._tcp.a.b.shop.test", "www.corp.test", "no.address.test", "to-public.shop.test"]
    closed = [*inner, "notes", "_ldap._tcp", "to-notes.shop.test"]
    names.zone |= {name: text for name in inner + opened}
    names.zone |= {"corp.test": text | private, "in.shop.test": text | private, "shop.test": text | public,
                   "www.corp.test": text | public, "a.b.shop.test.corp.test": private}
    names.aliases |= {"to-notes.shop.test": "notes.corp.test", "to-public.shop.test": "www.corp.test"}

    def given(flags):
        replies, stderr = ask(user, ["--allow", "public", *flags], *((name, TXT) for name in closed + opened))
        assert {code for code, *_ in replies} == {0}
        return [name for name, reply in zip(closed + opened, replies) if reply[3] == text[TXT]], stderr

    below = ask(user, ["--allow", "public", "--deny", "corp.test"], ("notes.corp.test", TXT), ("no.corp.test", TXT))
    assert below[0] == [(0, False, 0, [])] * 2 and "corp.test" not in dict(names.asked)
    found, stderr = given([])
    assert found == opened and "add --allow-private corp.test\n" in stderr
    assert given(["--allow-private", "corp.test"])[0] == [*inner[:2], "_ldap._tcp", *opened]
    assert given(["--allow", "10.77.0.0/16"])[0] == closed + opened


def test_service_labels_carry_little_out(user, names):
    questions = [(f"_s{number}._tcp.{DB}", SRV) for number in range(40)]
    stderr = ask(user, ["--allow", DB, "--allow", questions[-1][0]], *questions)[1]
    assert names.asked == questions[:32] + questions[-1:] and "its full name" in stderr


@pytest.mark.parametrize("kind", [HTTPS, ANY, PTR])
def test_types_that_lead_elsewhere_come_back_empty(user, names, kind):
    names.zone[DB] = {kind: [b"\0\1\0\0\1\0\3\2h3"]}
    assert ask(user, ["--allow", DB], (DB, kind))[0] == [(0, False, 0, [])] and names.asked == []


def test_a_record_opens_no_address(user, world, names):
    names.zone[DB] = {MX: [b"\0\5" + wire_name("other.example.test")]}
    script = f"""python3 -c "$0" '[["{DB}", {MX}, "udp"]]'; curl -s --resolve {DB}:80:203.0.113.20 http://{DB}/"""
    result = user.hushbox("run", "--allow", DB, "--", "sh", "-c", script, ASK)
    assert wire_name("other.example.test").hex() in result.stdout and world.seen("connect") == []


def test_a_large_answer_takes_tcp(user, names):
    texts = [bytes([200]) + bytes([65 + number]) * 200 for number in range(40)]
    names.zone |= {DB: {TXT: texts}, f"_huge.{DB}": {TXT: texts * 5}}
    replies, stderr = ask(user, ["--allow", DB], (DB, TXT), (DB, TXT, "tcp"), (f"_huge.{DB}", TXT, "tcp"))
    assert replies == [(0, True, 0, []), (0, False, 0, texts), (2, False, 0, [])] and "too large" in stderr


def test_a_record_is_scrubbed(user, names):
    names.zone[DB] = {TXT: [bytes([len(user.key)]) + user.key.encode()]}
    assert user.key.encode() in ask(user, ["--allow", DB], (DB, TXT))[0][0][3][0]
    assert b"sk-hushbox" in ask(user, ["--secret", f"KEY@{DB}"], (DB, TXT))[0][0][3][0]


@pytest.fixture
def etc(cleanup, tmp_path):
    """A copy of the lab's /etc in its place, whose files can be renamed."""
    subprocess.run(["cp", "-a", "/etc", tmp_path], stderr=subprocess.DEVNULL)
    subprocess.run(["mount", "--bind", tmp_path / "etc", "/etc"], check=True)
    cleanup.callback(subprocess.run, ["umount", "-l", "/etc"], check=True)
    return Path("/etc")


def in_place(path, text):
    path.write_text(text)


def by_rename(path, text):
    path.with_suffix(".new").write_text(text)
    path.with_suffix(".new").replace(path)


def by_link_into_run(path, text):
    target = Path("/run/made-up-resolver") / path.name
    target.parent.mkdir(exist_ok=True)
    by_rename(target, text)
    if not path.is_symlink():
        path.unlink()
        path.symlink_to(target)


@pytest.mark.parametrize("change", [in_place, by_rename, by_link_into_run])
def test_the_hosts_settings_are_followed(anyone, world, etc, change):
    names = NameServer(world, {"intranet.corp.test": {A: [socket.inet_aton("203.0.113.20")]}})
    change(etc / "resolv.conf", "nameserver 203.0.113.10\n")
    box = Box(anyone, "--allow", "api.example.test,intranet,printer.test")

    def address(name):
        return box.out(f"getent ahostsv4 {name} | head -1 | cut -d' ' -f1").strip()

    assert address("api.example.test") == address("printer.test") == ""
    change(etc / "resolv.conf", "nameserver 203.0.113.53\n")
    assert box.out(f"curl -s {API}/") == "ok\n"
    change(etc / "resolv.conf", f"\ufeff# a VPN\r\nnameserver {OWN_ADDRESS}\r\n\r\nsearch none.test corp.test\r\n")
    assert address("intranet") == "203.0.113.20" and ("intranet.none.test", A) in names.asked
    for last in "10", "20":
        change(etc / "hosts", f"127.0.0.1 localhost\n203.0.113.{last}\tscanner.test Printer.test # ours\n")
        assert address("printer.test") == f"203.0.113.{last}"


def test_a_look_up_that_waits_for_a_lost_server_goes_to_the_new_one(user, world, cleanup):
    silent = cleanup.enter_context(world.inside(lambda: socket.socket(type=socket.SOCK_DGRAM)))
    silent.bind((OWN_ADDRESS, 53))
    rewrite(cleanup, "resolv.conf", f"nameserver {OWN_ADDRESS}\n")
    box = Box(user, "--allow", "api.example.test,other.example.test")
    waiting = box.spawn(f"curl -s {API}/")
    wait_until(lambda: silent.recv(512))
    rewrite(cleanup, "resolv.conf", "nameserver 203.0.113.53\n")
    assert box.out("curl -s https://other.example.test/") == "ok\n" and waiting.communicate()[0] == b"ok\n"
