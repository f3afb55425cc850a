"""`hushbox serve` and `hushbox mcp`, and clients for them."""

import http.client
import json
import re
import secrets

import jsonschema
from boxes import folders, names
from lab import HUSHBOX, PATIENCE, SOURCE, is_running, next_line, wait_until

DOCUMENT = json.loads((SOURCE / "src/serve/openapi.json").read_text())


def validate(value, schema):
    jsonschema.Draft202012Validator({"components": DOCUMENT["components"], **schema}).validate(value)


def hold_to_document(method, path, response, data):
    """Returns the body, parsed as the document says that it is."""
    operation = next((item.get(method.lower()) for template, item in DOCUMENT["paths"].items()
                      if re.fullmatch(template.replace("{name}", "[^/]+"), path.partition("?")[0])), None)
    if response.status >= 400:
        described = DOCUMENT["components"]["responses"]["Error"]
    else:
        described = operation["responses"][str(response.status)]
    if "content" not in described:
        assert data == b""
        return None
    kind = response.getheader("Content-Type").partition(";")[0]
    content = described["content"][kind]
    if "schema" not in content:
        return data
    values = [json.loads(line) for line in (data.splitlines() if "ndjson" in kind else [data])]
    for value in values:
        validate(value, content["schema"])
    return values if "ndjson" in kind else values[0]


class Server:
    """Has the tenants alice and bob. Every reply is held to the OpenAPI document, and kept."""

    def __init__(self, caller, *flags, **options):
        self.caller, self.replies = caller, b""
        self.tokens = {tenant: secrets.token_hex(16) for tenant in ("alice", "bob")}
        self.token_file = caller.write("tokens", "".join(f"{name}={token}\n" for name, token in self.tokens.items()))
        caller.cleanup.callback(lambda: caller.hushbox("rm", "-f", "none", *names(caller, "ls")))
        self.start(*flags, **options)

    def start(self, *flags, **options):
        command = [HUSHBOX, "serve", "--listen", "127.0.0.1:0", "--tokens", self.token_file, *flags]
        self.process, self.said = self.caller.spawn(command, **options), ""
        while "listening on" not in self.said:
            self.said += next_line(self.process.stderr) or self.fail()
        self.port = int(self.said.rpartition(":")[2])

    def fail(self):
        raise AssertionError(self.said)

    def restart(self, *flags, **options):
        self.process.kill()
        self.process.wait()
        self.start(*flags, **options)

    def send(self, method, path, body=None, tenant="alice", headers=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        self.caller.cleanup.callback(connection.close)
        login = {"Authorization": f"Bearer {self.tokens.get(tenant, tenant)}"} if tenant else {}
        connection.request(method, path, body if body is None or isinstance(body, bytes) else json.dumps(body),
                           login | (headers or {}))
        return connection

    def ask(self, method, path, body=None, status=200, **options):
        connection = self.send(method, path, body, **options)
        response = connection.getresponse()
        data = response.read()
        connection.close()
        self.replies += data
        assert status in (None, response.status), (response.status, data[:2000])
        return hold_to_document(method, path, response, data)

    def create(self, name="box", status=201, tenant="alice", **keys):
        return self.ask("POST", "/v1/sandboxes", {"name": name, **keys}, status, tenant=tenant)

    def sh(self, script, name="box", status=200, tenant="alice", **keys):
        return self.ask("POST", f"/v1/sandboxes/{name}/exec", {"argv": ["sh", "-c", script], **keys}, status,
                        tenant=tenant)


class Model:
    """The official MCP client. It runs as the lab's root, who can read the source tree."""

    def __init__(self, caller, *flags, server=None, tenant="alice"):
        become = ["setpriv", f"--reuid={caller.uid}", f"--regid={caller.uid}", "--clear-groups"]
        stdio = ["stdio", *become, HUSHBOX, "mcp", *flags]
        transport = ["http", f"http://127.0.0.1:{server.port}/mcp"] if server else stdio
        self.process = caller.spawn(["node", SOURCE / "tests/e2e/programs/mcp_client.mjs", *transport], user=0, group=0,
                                    env={"TOKEN": server.tokens[tenant]} if server else {})
        self.replies = ""
        self.pid = self.hear().get("pid")
        if not server:
            caller.cleanup.callback(self.close, caller, set(folders(caller)))

    def close(self, caller, others):
        self.process.stdin.close()
        wait_until(lambda: not is_running(self.pid) and set(folders(caller)) <= others)

    def tell(self, *words):
        self.process.stdin.write(json.dumps(words).encode() + b"\n")

    def hear(self):
        line = next_line(self.process.stdout)
        assert line, self.process.stderr.read()
        self.replies += line
        return json.loads(line)

    def ask(self, *words):
        self.tell(*words)
        return self.hear()

    def call(self, tool, fails=False, **arguments):
        """The tool's text."""
        result = self.ask("callTool", {"name": f"sandbox_{tool}", "arguments": arguments})
        assert result["isError"] == fails, result
        self.result = result.get("structuredContent")
        return result["content"][0]["text"]
