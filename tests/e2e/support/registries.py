"""A registry that a test can make misbehave, and Docker's config.json."""

import base64
import json
import socket
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

from images import Blobs
from lab import OWN_NAME

USER, PASSWORD = "builder", "r3gistry-Passw0rd:made/up"
AUTH = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
BASIC = f"Basic {AUTH}"


def write_docker_config(caller, config, folder=".docker"):
    return caller.write(caller.home / folder / "config.json", json.dumps(config), 0o600)


def log_in(caller, host):
    return write_docker_config(caller, {"auths": {host: {"auth": AUTH}}})


def write_credential_helper(caller, name, script):
    caller.env["PATH"] = f"{caller.home}/bin:/usr/bin:/bin"
    caller.write(caller.home / f"bin/docker-credential-{name}", f"#!/bin/sh\n{script}\n", 0o755)


class Registry:
    """
    Serves its blobs, and `top` under any tag: in the world over TLS, or without a port on loopback in plain HTTP.
    `intercept(request)` sees each request first, and may return (status, headers, body), or True if it has answered.
    """

    def __init__(self, world, port=None, **tls):
        self.blobs, self.top, self.requests = Blobs(), None, []
        self.intercept = lambda request: None
        if port:
            self.host = OWN_NAME if port == 443 else f"{OWN_NAME}:{port}"
            world.serve(self.handle, port, **tls)
        else:
            listener = world.cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
            self.host = f"127.0.0.1:{listener.getsockname()[1]}"
            world.serve(self.handle, listener=listener, tls=False)
        self.url = f"{'https' if port else 'http'}://{self.host}"
        self.image = f"{self.host}/team/app:1"

    def publish(self, *layers, **options):
        self.top = self.blobs.image(*layers, **options)
        return self

    def find(self, request):
        name = request.path.rpartition("/")[2]
        return self.blobs.get(self.top["digest"] if "/manifests/" in request.path and ":" not in name else name)

    def authorizations(self):
        return {request.headers["Authorization"] for request in self.requests} - {None}

    def answer(self, request):
        self.requests.append(request)
        if answer := self.intercept(request):
            return answer
        if (data := self.find(request)) is None:
            return 404, {}, b""
        if start := int(request.headers.get("Range", "0").strip("bytes=-")):
            return 206, {"Content-Range": f"bytes {start}-{len(data) - 1}/{len(data)}"}, data[start:]
        return 200, {}, data

    def handle(self, peer):
        registry = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
                request = SimpleNamespace(path=self.path, headers=self.headers, body=body, peer=peer)
                if (answer := registry.answer(request)) is not True:
                    status, headers, content = answer
                    data = content if isinstance(content, bytes) else json.dumps(content).encode()
                    self.send_response_only(status)
                    for name, value in ({"Content-Length": len(data)} | headers).items():
                        self.send_header(name, value)
                    self.end_headers()
                    self.wfile.write(data)

            do_POST = do_GET

            def log_message(self, *arguments):
                pass

        Handler(peer, ("", 0), None)
