"""`hushbox serve` inside the cluster, from the manifests and the image recipe in packaging/kubernetes."""

import http.client
import json
import os
import secrets
import socket
import ssl
import subprocess

import pytest
import yaml
from cluster import TOOLS, Pod
from lab import API, BEARER, IS_SANITIZED, LAB, PATIENCE, PREFIX, SOURCE, World, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.skipif(IS_SANITIZED, reason="the image has no place for a sanitizer")]
SHIPPED = SOURCE / "packaging/kubernetes"
AS_SERVER = "--as=system:serviceaccount:hushbox:hushbox"


def deploy(place, token):
    archive = place.caller.home / "image.tar"
    subprocess.run([SHIPPED / "make-image", PREFIX, archive], env={"PATH": f"{TOOLS}:{os.environ['PATH']}"}, check=True)
    place.cluster.load_archive("localhost/server", archive)
    documents = list(yaml.safe_load_all((SHIPPED / "server.yaml").read_text()))
    [pod] = [document["spec"]["template"]["spec"] for document in documents if document["kind"] == "Deployment"]
    pod |= {"dnsPolicy": "None", "dnsConfig": {"nameservers": ["203.0.113.53"]}}
    server = pod["containers"][0]
    server["image"] = "localhost/server:hushbox"
    server["args"] = [word.replace("debian:12", place.image) for word in server["args"]] + [
        "--secret=KEY@api.example.test", "--secret-from=KEY=file:/config/key"]
    place.kubectl("config", "set-context", "--current", "--namespace=hushbox")
    place.kubectl("create", "-f-", input=yaml.safe_dump_all(documents[:2]))
    place.kubectl("create", "secret", "generic", "hushbox", f"--from-literal=tokens.env=web={token}",
                  f"--from-literal=key={place.caller.key}")
    place.kubectl("create", "secret", "tls", "hushbox-tls", "--cert", LAB / "server.pem", "--key", LAB / "server.key")
    place.kubectl("create", "-f-", input=yaml.safe_dump_all(documents[2:]))


def await_server(place):
    place.kubectl("rollout", "status", "deployment/hushbox", f"--timeout={PATIENCE * 3 // 2}s")
    [pod] = place.cluster.ask("GET", "/api/v1/namespaces/hushbox/pods")["items"]
    return pod["status"]["podIP"]


def test_a_team_is_served_from_inside_the_cluster(user, world):
    place, token = Pod(user), secrets.token_hex(16)
    deploy(place, token)
    address = await_server(place)

    def ask(method, path, body=None, status=200):
        connection = http.client.HTTPSConnection("hushbox.example.test")
        connection.sock = ssl.create_default_context().wrap_socket(
            World.inside(lambda: socket.create_connection((address, 8443), PATIENCE)), server_hostname=connection.host)
        connection.request(method, f"/v1/sandboxes{path}", body and json.dumps(body),
                           {"Authorization": f"Bearer {token}"})
        response = connection.getresponse()
        data = response.read()
        connection.close()
        assert response.status == status, data
        return data and json.loads(data)

    def sh(script, name="box"):
        return ask("POST", f"/{name}/exec", {"argv": ["sh", "-c", script]})["stdout"]

    ask("POST", "", {"name": "box", "secrets": ["KEY"]}, 201)
    assert sh(f"echo kept >/root/file; curl -sS {BEARER} {API}/served") == "ok\n"
    assert world.urls(user.key) == ["/served"] and user.key not in sh("env")
    for key in ("kube-namespace", "kube-context", "runtime-class", "backend", "home"):
        assert key in ask("POST", "", {"name": "other", key: "jail"}, 403)["message"]

    place.kubectl("rollout", "restart", "deployment/hushbox")
    address = await_server(place)
    ask("POST", "/box/start", {})
    ask("POST", "/box/fork", {"name": "fork"}, 201)
    assert sh("cat /root/file") == sh("cat /root/file", "fork") == "kept\n"

    place.namespace = "hushbox-guests"
    guest = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"},
             "spec": place.objects("pods")[-1]["spec"]}

    def try_to_create(namespace, status, **changes):
        return place.kubectl("create", AS_SERVER, "-n", namespace, "--dry-run=server", "-f-", status=status,
                             input=json.dumps(guest | {"spec": guest["spec"] | changes})).stderr

    try_to_create("hushbox-guests", 0)
    assert "forbidden" in try_to_create("hushbox", 1)
    assert "shares no namespace" in try_to_create("hushbox-guests", 1, hostPID=True)
    assert "no volume" in try_to_create("hushbox-guests", 1, volumes=[
        *guest["spec"]["volumes"], {"name": "node", "hostPath": {"path": "/"}}])
    assert "forbidden" in place.kubectl("get", AS_SERVER, "secrets", status=1).stderr

    for name in ("box", "fork"):
        ask("DELETE", f"/{name}", status=204)
    wait_until(lambda: place.left_in_cluster() == [])
    place.kubectl("delete", "deployment/hushbox", "secret/hushbox")
