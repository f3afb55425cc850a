"""What the tests work with: a caller of hushbox, and the world that its guests may reach. See tests/lab/enter."""

import contextlib
import ctypes
import json
import os
import secrets
import select
import socket
import ssl
import subprocess
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

LAB = Path(os.environ["LAB"])
PREFIX = LAB / "prefix"
HUSHBOX = str(PREFIX / "bin/hushbox")
SOURCE = Path(__file__).parents[3]
HAS_ROOT = os.environ["LAB_HAS_ROOT"] == "1"
IS_SANITIZED = b"__asan_init" in Path(HUSHBOX).read_bytes()
TESTER = 1500
PATIENCE = 60

API = "https://api.example.test"
BROKERED = ["--secret", "KEY@api.example.test"]
BEARER = '-H "Authorization: Bearer $KEY"'

# The host on which a test runs a server of its own.
OWN_NAME, OWN_ADDRESS = "own.example.test", "203.0.113.30"
OWN = f"https://{OWN_NAME}"
OWN_BROKERED = ["--secret", f"KEY@{OWN_NAME}"]


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE / 3
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.01)
    return result


def next_line(stream):
    assert select.select([stream], [], [], PATIENCE)[0], "no output in time"
    return stream.readline().decode()


def descendants(pid):
    """The processes below one, as a list of (pid, name)."""
    table = subprocess.run(["ps", "-eo", "pid=,ppid=,comm="], capture_output=True, text=True, check=True).stdout
    rows = [line.split(None, 2) for line in table.splitlines()]

    def below(parent):
        return [found for child, its_parent, name in rows if its_parent == parent
                for found in [(int(child), name), *below(child)]]

    return below(str(pid))


def helper_of(process, name):
    """The keeper, the gateway or the agent of a running `hushbox run`."""
    if name == "agent":
        keepers = descendants(helper_of(process, "keeper"))
        return next(pid for pid, _ in keepers if "\t1\nNSpgid" in Path(f"/proc/{pid}/status").read_text())
    return next(pid for pid, found in descendants(process.pid) if found == f"hushbox-{name}")


def is_running(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


class Caller:
    """Someone who runs hushbox, with a home, a project folder in it, and a made-up secret in $KEY."""

    def __init__(self, uid, home, cleanup):
        self.uid, self.home, self.cleanup = uid, home, cleanup
        self.key = "sk-" + secrets.token_hex(20)
        self.workspace = home / "project"
        self.env = {"PATH": "/usr/bin:/bin", "HOME": str(home), "LANG": "C.UTF-8"}
        os.chown(home, uid, uid)
        self.host("mkdir project", cwd=home)

    def popen_options(self, env=None, **overrides):
        variables = {"KEY": self.key} | self.env | (env or {})
        return dict(user=self.uid, group=self.uid, extra_groups=[], cwd=self.workspace, env=variables) | overrides

    def execute(self, command, status=None, input="", **options):
        text = dict(text=True, errors="replace") if isinstance(input, str) else {}
        result = subprocess.run(command, input=input, capture_output=True, timeout=PATIENCE * 2, **text,
                                **self.popen_options(**options))
        assert "Sanitizer" not in str(result.stderr) and "runtime error:" not in str(result.stderr), result.stderr
        assert status is None or result.returncode == status, (result.returncode, result.stdout[-2000:], result.stderr)
        return result

    def host(self, script, status=0, **options):
        """Runs a script as the caller, in no sandbox."""
        return self.execute(["sh", "-ec", script], status=status, **options)

    def hushbox(self, *arguments, **options):
        return self.execute([HUSHBOX, *map(str, arguments)], **options)

    def sh(self, flags, script, **options):
        """Runs a script in a fresh sandbox, and fails unless it really started."""
        result = self.hushbox("run", *flags, "--", "sh", "-c", f"echo started; {script}", **options)
        assert result.stdout.startswith("started\n"), result.stderr
        result.stdout = result.stdout.removeprefix("started\n")
        return result

    def python(self, flags, source, status=0, **options):
        return self.hushbox("run", *flags, "--", "python3", "-c", textwrap.dedent(source), status=status, **options)

    def spawn(self, command, **options):
        pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        process = subprocess.Popen(command, bufsize=0, **pipes | self.popen_options(**options))
        self.cleanup.enter_context(process)
        self.cleanup.callback(process.kill)
        return process

    def start(self, flags, script, **options):
        """Starts a script in a fresh sandbox, with stdin open, and returns once it runs."""
        process = self.spawn([HUSHBOX, "run", *flags, "--", "sh", "-c", f"echo started; {script}"], **options)
        assert next_line(process.stdout) == "started\n", process.stderr.read()
        return process

    def write(self, name, content, mode=0o644):
        """Writes a file of the caller's; a relative name is in the workspace."""
        path = self.workspace / name
        for folder in reversed([folder for folder in path.parents if not folder.exists()]):
            folder.mkdir()
            os.chown(folder, self.uid, self.uid)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        os.chown(path, self.uid, self.uid)
        path.chmod(mode)
        return path

    def read(self, name):
        return (self.workspace / name).read_text()

    def audit(self, name="audit.jsonl"):
        return [json.loads(line) for line in self.read(name).splitlines()]


def server_context(certificate="server", protocols=()):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(LAB / f"{certificate}.pem", LAB / f"{certificate}.key")
    if protocols:
        context.set_alpn_protocols(protocols)
    return context


class World:
    """What reached world.js since the test began, and servers of the test's own beside it."""

    def __init__(self, cleanup):
        self.cleanup = cleanup
        self.log_start = (LAB / "world.jsonl").stat().st_size

    def seen(self, *kinds):
        """Entries of these kinds: http, connect, udp or dns."""
        with open(LAB / "world.jsonl", "rb") as log:
            log.seek(self.log_start)
            return [entry for entry in map(json.loads, log) if entry["kind"] in kinds]

    def urls(self, holding=""):
        return [request["url"] for request in self.seen("http") if holding in json.dumps(request)]

    @staticmethod
    def inside(function):
        """Calls a function in the world's network namespace, where the sockets that it makes then stay."""
        def enter_and_call():
            with open("/run/netns/world") as namespace:
                assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
            return function()

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(enter_and_call).result()

    def listen(self, port, address=OWN_ADDRESS):
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        listener = self.inside(lambda: socket.create_server((address, port), family=family, backlog=4096))
        return self.cleanup.enter_context(listener)

    def serve(self, handler, port=443, address=OWN_ADDRESS, tls=True, listener=None, **context_options):
        """Calls handler(socket) in a thread for each connection. Unless it is an OSError, its failure is the test's."""
        listener = listener or self.listen(port, address)
        context = server_context(**context_options) if tls else None
        failures = []

        def handle(connection):
            try:
                connection.settimeout(PATIENCE)
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                with context.wrap_socket(connection, server_side=True) if context else connection as peer:
                    handler(peer)
            except OSError:
                pass
            except Exception as failure:
                failures.append(failure)

        def accept():
            with contextlib.suppress(OSError):
                while True:
                    threading.Thread(target=handle, args=[listener.accept()[0]], daemon=True).start()

        def stop():
            listener.shutdown(socket.SHUT_RDWR)
            acceptor.join()
            if failures:
                raise failures[0]

        acceptor = threading.Thread(target=accept, daemon=True)
        acceptor.start()
        self.cleanup.callback(stop)

    def spawn(self, command, port, address=OWN_ADDRESS, **options):
        """Starts a server program in the world, and returns once it listens."""
        process = self.cleanup.enter_context(subprocess.Popen(["ip", "netns", "exec", "world", *command], **options))
        self.cleanup.callback(process.kill)

        def listens():
            assert process.poll() is None, f"{command[0]} ended"
            with socket.socket() as probe:
                return probe.connect_ex((address, port)) == 0

        wait_until(listens)
        return process
