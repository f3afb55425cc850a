"""An OAuth server whose refresh tokens work once, the API behind it, and a login file for it."""

import base64
import gzip
import json
import secrets
import threading
import time
from urllib.parse import parse_qsl, urlsplit

from lab import OWN, OWN_NAME
from websites import serve_site

# Every real credential has this in it.
MARK = "GENUINE"

REFRESH = f"""jq '{{grant_type: "refresh_token", refresh_token}}' ~/.tool/login.json |
              curl -sS --json @- {OWN}/oauth/token"""
WHO = f"""curl -sS -H "Authorization: Bearer $(jq -r .access_token ~/.tool/login.json)" {OWN}/me"""


def refresh_often(count):
    return REFRESH + f" {OWN}/oauth/token" * (count - 1)


def opaque(prefix=""):
    return prefix + MARK + secrets.token_hex(24)


def jwt(**claims):
    parts = [json.dumps(part).encode() for part in ({"alg": "RS256"}, claims | {"jti": secrets.token_hex(8)})]
    return ".".join([*(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts), opaque() + "A"])


def claims_of(token):
    return json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))


class Issuer:
    """Only the latest tokens are valid. `api(request, body)` answers what has the access token."""

    def __init__(self, world, make=lambda kind: opaque(), api=None):
        self.make, self.api = make, api or (lambda request, body: request.reply(200, b"you\n"))
        self.requests, self.refreshes, self.rejected = [], [], []
        self.before_refresh = self.after_refresh = lambda: None
        self.lock, self.extras = threading.Lock(), {"expires_in": 3600}
        self.rotates, self.compresses = True, False
        self.rotate()
        serve_site(world, self.answer)

    def rotate(self):
        self.access, self.id = self.make("access"), self.make("id")
        self.refresh = self.make("refresh") if self.rotates else self.refresh

    def tokens(self):
        return {"access_token": self.access, "refresh_token": self.refresh, "id_token": self.id}

    def expire(self):
        self.access = self.make("access")

    def hold(self):
        """Makes each refresh wait after its token is spent. Returns the events `has_spent` and `may_answer`."""
        has_spent, may_answer = threading.Event(), threading.Event()
        self.after_refresh = lambda: (has_spent.set(), may_answer.wait(30))
        return has_spent, may_answer

    def answer(self, request):
        body = request.body()
        url = urlsplit(request.path)
        self.requests.append((request.command, request.path, dict(request.headers), body))
        if url.path.endswith("/token") and request.command == "POST":
            self.grant(request, json.loads(body) if body.startswith(b"{") else dict(parse_qsl(body.decode())))
        elif self.access in (request.token, dict(parse_qsl(url.query)).get("access_token")):
            self.api(request, body)
        else:
            send_json(request, {"type": "error", "error": {"type": "authentication_error", "message": "no"}}, 401)

    def grant(self, request, fields):
        self.before_refresh()
        with self.lock:
            is_valid = fields.get("refresh_token") == self.refresh
            (self.refreshes if is_valid else self.rejected).append(fields)
            if is_valid:
                self.rotate()
            granted = self.tokens() | {"token_type": "Bearer"} | self.extras
        if not is_valid:
            return send_json(request, {"error": "invalid_grant", "error_description": str(fields)}, 400)
        if not self.rotates:
            del granted["refresh_token"]
        self.after_refresh()
        if not self.compresses:
            return send_json(request, granted)
        packed = gzip.compress(json.dumps(granted).encode())
        request.begin(200, {"Content-Encoding": "gzip", "Transfer-Encoding": "chunked"})
        for piece in (packed[:9], packed[9:], b""):
            request.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))

    def saw(self, text):
        return text in str(self.requests)


def send_json(request, value, status=200):
    request.reply(status, json.dumps(value).encode(), {"Content-Type": "application/json"})


class Login:
    """A caller's ~/.tool/login.json, or another path, for an issuer at the test's own host."""

    def __init__(self, caller, issuer, path=None, **fields):
        self.caller, self.issuer = caller, issuer
        self.path = path or caller.home / ".tool/login.json"
        self.flags = ["--login", f"{self.path}@{OWN_NAME}"]
        self.save(**fields)

    def save(self, **fields):
        """Writes the issuer's present tokens, as the host's tool would."""
        content = {"account": "dev", **self.issuer.tokens(), "expires_at": int(time.time()) + 600} | fields
        self.caller.write(self.path, json.dumps(content, indent=2) + "\n", 0o600)

    def is_current(self):
        return self.issuer.tokens().items() <= json.loads(self.path.read_text()).items()
