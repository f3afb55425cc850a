"""Web servers for real clients to talk to: files behind a token, and git's own HTTP backend."""

import base64
import io
import os
import subprocess
import tarfile
import zipfile
from http.server import BaseHTTPRequestHandler


class Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def do_GET(self):
        self.server(self)

    do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

    @property
    def token(self):
        """What it authenticates with: a bare or a bearer token, or Basic's password."""
        scheme, _, value = self.headers.get("Authorization", "").rpartition(" ")
        return base64.b64decode(value).decode().partition(":")[2] if scheme.lower() == "basic" else value

    def body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while (line := self.rfile.readline()) and (size := int(line, 16)):
            chunks.append(self.rfile.read(size + 2)[:-2])
        if not line:
            raise ConnectionResetError("the body was cut")
        self.rfile.readline()
        return b"".join(chunks)

    def begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def reply(self, status, body=b"", headers=None):
        self.begin(status, {"Content-Length": len(body), **(headers or {})})
        if self.command != "HEAD":
            self.wfile.write(body)


def serve_site(world, answer, token=None, **options):
    """Calls answer(request) for each request that has the token, if there is one. Returns the list of their paths."""
    paths = []

    def guard(request):
        if token in (None, request.token):
            paths.append(request.path)
            answer(request)
        else:
            request.body()
            request.reply(401, headers={"WWW-Authenticate": 'Basic realm="lab"'})

    world.serve(lambda peer: Request(peer, ("", 0), guard), **options)
    return paths


def files(contents):
    def answer(request):
        kind = "text/html" if request.path.endswith("/") else "application/octet-stream"
        content = contents.get(request.path.replace("%2F", "%2f"))
        request.reply(404 if content is None else 200, content or b"", {"Content-Type": kind})

    return answer


def make_repository(user, path):
    user.write(user.home / ".gitconfig", "[user]\nname = Tester\nemail = tester@example.test\n")
    user.host(f"""git init -q --bare -b main ~/{path}; git init -q -b main ~/seed; cd ~/seed
                  echo hello >README; git add .; git commit -qm first; git push -q ~/{path} main; rm -rf ~/seed""")


def git_backend(owner):
    """Serves the repositories in a caller's home folder."""
    def answer(request):
        path, _, query = request.path.partition("?")
        variables = {f"HTTP_{name.upper().replace('-', '_')}": value for name, value in request.headers.items()}
        variables |= dict(GIT_PROJECT_ROOT=str(owner.home), GIT_HTTP_EXPORT_ALL="1", REMOTE_USER="tester",
                          REQUEST_METHOD=request.command, PATH_INFO=path, QUERY_STRING=query,
                          CONTENT_TYPE=request.headers.get("Content-Type", ""))
        output = subprocess.run(["git", "http-backend"], input=request.body(), stdout=subprocess.PIPE,
                                **owner.popen_options(env=variables)).stdout
        head, _, body = output.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        request.reply(int(headers.pop("Status", "200")[:3]), body, headers)

    return answer


def tarball(folder, contents):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in contents.items():
            entry = tarfile.TarInfo(os.path.join(folder, name))
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


def wheel(name, version, contents):
    """Returns its file name and its bytes."""
    about = f"{name}-{version}.dist-info"
    contents = contents | {f"{about}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
                           f"{about}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n", f"{about}/RECORD": ""}
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for path, text in contents.items():
            archive.writestr(path, text)
    return f"{name}-{version}-py3-none-any.whl", packed.getvalue()
