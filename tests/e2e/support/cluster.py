"""A real cluster for --backend kubernetes (tests/lab/cluster), in which each test has a namespace."""

import base64
import functools
import http.client
import json
import os
import secrets
import ssl
import subprocess
from pathlib import Path

import pytest
from backends import Jail, tools_layer
from boxes import folders
from lab import HAS_ROOT, LAB, PATIENCE, SOURCE, wait_until
from scan import proc_files

SCRIPT = SOURCE / "tests/lab/cluster"
STATE = LAB / "cluster"
TOOLS = LAB / "kubernetes/bin"
API_ADDRESS, NODE_ADDRESS = "192.0.2.2", "10.244.0.1"
GROUPS = {"jobs": "/apis/batch/v1", "networkpolicies": "/apis/networking.k8s.io/v1"}


class Cluster:
    def __init__(self):
        subprocess.run([SCRIPT, "up"], check=True)
        self.context = ssl.create_default_context(cafile=STATE / "ca.crt")
        self.context.load_cert_chain(STATE / "admin.crt", STATE / "admin.key")
        self.pid = int((STATE / "pid").read_text())
        self.load("localhost/tools:1", tools_layer())

    def load(self, name, layer, **config):
        path = STATE / "layer.tar"
        path.write_bytes(layer)
        subprocess.run([SCRIPT, "load", name, path, *([json.dumps(config)] if config else [])], check=True)
        path.unlink()

    def load_archive(self, repository, path):
        with open(path, "rb") as archive:
            subprocess.run(["nsenter", "-t", str(self.pid), "-n", "-m", "ctr", "-n", "k8s.io", "images", "import",
                            "--base-name", repository, "-"], stdin=archive, stdout=subprocess.DEVNULL, check=True)

    def ask(self, method, path, body=None, may_fail=False):
        connection = http.client.HTTPSConnection(API_ADDRESS, 6443, context=self.context, timeout=PATIENCE)
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        connection.request(method, path, body and json.dumps(body), {"Content-Type": kind})
        response = connection.getresponse()
        data = response.read()
        connection.close()
        assert may_fail or response.status < 300, data
        return json.loads(data) if response.status < 300 else None

    def collections(self):
        groups = ["/api/v1", *(f"/apis/{group['preferredVersion']['groupVersion']}"
                               for group in self.ask("GET", "/apis")["groups"])]
        return [f"{group}/{kind['name']}" for group in groups for kind in self.ask("GET", group)["resources"]
                if "list" in kind["verbs"] and kind["name"] != "componentstatuses"]

    def leaks(self, value):
        """In any object, in what the node stores and logs, and in the variables of its own processes."""
        forms = [value, base64.b64encode(value.encode()).decode().rstrip("=")]
        texts = {path: json.dumps(self.ask("GET", path)) for path in self.collections()}
        root = Path(f"/proc/{self.pid}/root")
        files = subprocess.run(["grep", "-rlsF", "-D", "skip", "--exclude-dir=rootfs", "--exclude-dir=snapshots",
                                "--exclude-dir=shm", "-f", "-", root / "var/lib/etcd", root / "var/lib/containerd",
                                root / "var/log", root / "run/containerd", STATE], input="\n".join(forms), text=True,
                               stdout=subprocess.PIPE).stdout.split()
        node = os.readlink(f"/proc/{self.pid}/ns/pid")
        return ([path for path, text in texts.items() if any(form in text for form in forms)] + files +
                [path for path in proc_files("environ", value) if os.readlink(Path(path).parent / "ns/pid") == node])

    def on_node(self, *command, input=None):
        return subprocess.run(["nsenter", "-t", str(self.pid), "-n", *command], input=input, capture_output=True,
                              text=True, check=True).stdout


@functools.cache
def cluster():
    if not (HAS_ROOT and (TOOLS / "kubelet").exists()):
        pytest.skip("the cluster needs root, and what tests/lab/kubernetes installs")
    return Cluster()


def stop_cluster():
    cluster.cache_clear()
    if STATE.exists():
        subprocess.run([SCRIPT, "down"], check=True)


class Pod(Jail):
    backend_flags = ["--backend", "kubernetes"]
    image = "localhost/tools:1"
    refuses = {"--pids", "udp:", "-u"}

    def prepare(self):
        self.cluster = cluster()
        self.namespace = f"test-{secrets.token_hex(4)}"
        self.cluster.ask("POST", "/api/v1/namespaces", {"metadata": {"name": self.namespace}})
        self.add_volume()
        self.grant(self.caller)
        wait_until(lambda: self.objects("serviceaccounts"))

    def grant(self, caller):
        config = (STATE / "admin.conf").read_text().replace("admin}", f"admin, namespace: {self.namespace}}}")
        caller.write(caller.home / ".kube/config", config, 0o600)
        caller.host("mkdir ~/bin")
        (caller.home / "bin/kubectl").symlink_to(TOOLS / "kubectl")
        caller.env["PATH"] = f"{caller.home}/bin:{caller.env['PATH']}"

    def add_volume(self):
        """In place of a provisioner."""
        name = secrets.token_hex(6)
        Path(f"/proc/{self.cluster.pid}/root/var/lib/{name}").mkdir()
        Path(f"/proc/{self.cluster.pid}/root/var/lib/{name}").chmod(0o777)
        self.cluster.ask("POST", "/api/v1/persistentvolumes", {"metadata": {"name": name}, "spec": {
            "capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteOnce"],
            "hostPath": {"path": f"/var/lib/{name}"}}})

    def path(self, kind):
        return f"{GROUPS.get(kind, '/api/v1')}/namespaces/{self.namespace}/{kind}"

    def objects(self, kind):
        return self.cluster.ask("GET", self.path(kind))["items"]

    def pod(self):
        """The one pod that is not on its way out."""
        [pod] = [pod for pod in self.objects("pods") if "deletionTimestamp" not in pod["metadata"] and
                 pod["metadata"].get("labels", {}).get("hushbox/role") == "guest"]
        return pod

    def plain_pod(self, name, script="sleep 600"):
        """Starts one with Kubernetes' defaults, and returns its address."""
        self.cluster.ask("POST", self.path("pods"), {"metadata": {"name": name}, "spec": {
            "terminationGracePeriodSeconds": 0,
            "containers": [{"name": "main", "image": self.image, "command": ["sh", "-c", script]}]}})
        self.caller.cleanup.callback(self.cluster.ask, "DELETE", f"{self.path('pods')}/{name}")
        self.kubectl("wait", "--for=condition=Ready", f"--timeout={PATIENCE}s", f"pod/{name}")
        return self.cluster.ask("GET", f"{self.path('pods')}/{name}")["status"]["podIP"]

    def in_plain_pod(self, name, script):
        return self.kubectl("exec", name, "--", "sh", "-c", script, status=None).stdout

    def hold_to(self, standard):
        """One of Pod Security's."""
        self.cluster.ask("PATCH", f"/api/v1/namespaces/{self.namespace}",
                         {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": standard}}})

    def kubectl(self, *arguments, status=0, **options):
        return self.caller.execute([TOOLS / "kubectl", *arguments], status=status, **options)

    def leaks(self, value):
        return super().leaks(value) + self.cluster.leaks(value)

    def left_in_cluster(self):
        return [f"{kind}/{item['metadata']['name']}"
                for kind in ("jobs", "pods", "configmaps", "networkpolicies", "persistentvolumeclaims")
                for item in self.objects(kind) if item["metadata"]["name"].startswith("hushbox-")]

    def remains(self):
        return folders(self.caller) + self.left_in_cluster()
