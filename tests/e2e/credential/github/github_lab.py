"""A GitHub for the lab: git's own backend with LFS, a few routes of REST, and GraphQL on the published schema."""

import base64
import contextlib
import json
import subprocess
import threading
from pathlib import Path

from git_server import GitServer

TOKEN = "ghp_" + "R3al" * 9
JSON = {"Content-Type": "application/json; charset=utf-8"}
NUMBERED = "/repositories/41"
MINTED = "AB7M1NTEDBYG1THUB4PR1VATE"
RUN = {"id": 9, "name": "CI", "display_title": "Nightly", "status": "completed", "workflow_id": 1}
# By the path below the repository's.
REPLIES = {
    "/readme": {"name": "README", "content": base64.b64encode(b"Read me first").decode(),
                "download_url": f"https://raw.githubusercontent.com/acme/app/main/README?token={MINTED}"},
    "/pulls": [{"number": 2, "head": {"repo": {"temp_clone_token": MINTED}}}],
    "/actions/runs": {"total_count": 1, "workflow_runs": [RUN]},
    "/actions/workflows": {"total_count": 1, "workflows": [{"id": 1, "name": "CI", "state": "active"}]},
    "/issues/1": {"node_id": "I_app", "title": "It breaks"},
    "/releases": {"id": 5, "tag_name": "v2", "html_url": "https://github.com/acme/app/releases/v2"},
}


@contextlib.contextmanager
def running_schema():
    """Yields a function from a request's body to its reply and the mutations that it ran."""
    lock = threading.Lock()
    with subprocess.Popen(["node", Path(__file__).with_name("github_schema.js")], text=True, stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE) as process:
        def execute(body):
            with lock:
                print(json.dumps(json.loads(body)), file=process.stdin, flush=True)
                return json.loads(process.stdout.readline())

        yield execute


class GitHub(GitServer):
    """The token reaches every repository, and those of the owner "open" can be read without it.

    `seen` has the method, the host and path, and the token of each request. `mutations` has each one's name and input.
    `bodies` has those of the requests to the API.
    """

    def __init__(self, world, owner, execute):
        super().__init__(world, owner)
        self.execute, self.token, self.seen, self.mutations, self.objects = execute, TOKEN, [], [], {}
        self.bodies = []

    def answer(self, request):
        self.seen.append((request.command, request.headers["Host"] + request.path, request.token))
        if request.headers["Host"] in ("raw.githubusercontent.com", "codeload.github.com"):
            query = request.path.partition("?")[2]
            may_read = query == f"token={MINTED}" if query else request.token == self.token
            request.reply(*(200, b"Private bytes") if may_read else (404, b"Not Found"))
        elif request.token != self.token and (request.token or "/open/" not in request.path):
            request.body()
            request.reply(401, b'{"message": "Bad credentials"}', JSON | {"WWW-Authenticate": 'Basic realm="GitHub"'})
        elif request.headers["Host"] == "api.github.com":
            self.answer_api(request)
        elif "/info/lfs/" in request.path:
            self.answer_lfs(request)
        else:
            super().answer(request)

    def answer_api(self, request):
        body, (path, _, query) = request.body(), request.path.partition("?")
        rest, headers = path.removeprefix("/repos/acme/app").removeprefix(NUMBERED), JSON | {"X-OAuth-Scopes": "repo"}
        self.bodies.append(body)
        if path == "/graphql":
            result = self.execute(body)
            self.mutations += result["mutations"]
            reply = result["reply"]
        elif "diff" in request.headers.get("Accept", ""):
            return request.reply(200, b"diff --git a/README b/README\n")
        elif rest == "/tarball":
            link = f"https://codeload.github.com/acme/app/tar.gz/main?token={MINTED}"
            return request.reply(302, b"", {"Location": link})
        elif rest == "/labels":
            reply = [{"name": query or "first"}]
            if "page=2" not in query:
                headers["Link"] = f'<https://api.github.com{NUMBERED}{rest}?page=2>; rel="next"'
        else:
            reply = REPLIES.get(rest, {"echo": request.token})
        request.reply(200, json.dumps(reply).encode(), headers)

    def answer_lfs(self, request):
        """It has every object already, so a push ends with the batch."""
        body, (base, _, rest) = request.body(), request.path.partition("/info/lfs/")
        if rest == "objects/batch":
            batch = json.loads(body)
            for item in batch["objects"] if batch["operation"] == "download" else []:
                item["actions"] = {"download": {"href": f"https://github.com{base}/info/lfs/{item['oid']}"}}
            return request.reply(200, json.dumps(batch).encode(), {"Content-Type": "application/vnd.git-lfs+json"})
        request.reply(200, self.objects.get(rest, b"{}"), JSON)

    def had_token(self):
        """The requests that came with the real token."""
        return [f"{method} {url}" for method, url, token in self.seen if token == self.token]
