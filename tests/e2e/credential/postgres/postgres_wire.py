"""Enough of Postgres's protocol for what Debian's clients cannot send. Guests run it too."""

import base64
import hashlib
import hmac
import struct

TLS_REQUEST, GSS_REQUEST = (struct.pack("!II", 8, code) for code in (80877103, 80877104))


def packet(body):
    return struct.pack("!I", len(body) + 4) + body


def startup(*parameters, minor=0):
    return packet(struct.pack("!HH", 3, minor) + "".join(f"{each}\0" for each in parameters).encode() + b"\0")


def cancel(key):
    return packet(struct.pack("!I", 80877102) + key)


class Wire:
    def __init__(self, reader, write):
        self.reader, self.write = reader, write

    @classmethod
    def of(cls, peer):
        return cls(peer.makefile("rb", buffering=0), peer.sendall)

    def read(self, count):
        data = b""
        while len(data) < count:
            if not (more := self.reader.read(count - len(data))):
                raise ConnectionError("closed")
            data += more
        return data

    def read_packet(self):
        return self.read(int.from_bytes(self.read(4), "big") - 4)

    def send(self, kind, body):
        self.write(kind + packet(body))

    def receive(self):
        kind, body = self.read(1), self.read_packet()
        if kind == b"E":
            raise PermissionError(body.decode())
        return kind, body

    def until_ready(self):
        """The last message of each kind."""
        messages = {}
        while b"Z" not in messages:
            messages.update([self.receive()])
        return messages

    def log_in(self, password, *parameters, minor=0):
        self.write(startup(*parameters, minor=minor))
        assert b"SCRAM-SHA-256\0" in self.receive()[1]
        self.send(b"p", b"SCRAM-SHA-256\0" + struct.pack("!I", 13) + b"n,,n=,r=nonce")
        challenge = self.receive()[1][4:]
        nonce, salt, count = (field[2:] for field in challenge.split(b","))
        salted = hashlib.pbkdf2_hmac("sha256", password.encode(), base64.b64decode(salt), int(count))
        key, final = hmac.digest(salted, b"Client Key", "sha256"), b"c=biws,r=" + nonce
        mask = hmac.digest(hashlib.sha256(key).digest(), b",".join([b"n=,r=nonce", challenge, final]), "sha256")
        self.send(b"p", final + b",p=" + base64.b64encode(bytes(a ^ b for a, b in zip(key, mask))))
        return self.until_ready()

    def ask(self, query):
        self.send(b"Q", query.encode() + b"\0")
        return self.until_ready()[b"D"][6:].decode()
