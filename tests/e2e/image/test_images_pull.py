"""Pulling from a registry that misbehaves as the test wishes."""

import os
import socket
import subprocess
import threading

import pytest
from images import ARCHITECTURE, BUSYBOX, HELLO, MANIFEST, digest, entry, rewrite, squeeze, tar
from lab import LAB, OWN_ADDRESS
from registries import AUTH, BASIC, Registry, write_docker_config

NOISE = tar(entry("noise", os.urandom(300000)))


def is_layer(request, layer):
    return request.path.endswith(digest(squeeze(layer)))


def test_the_right_platform_is_found_in_a_nested_index(store, world):
    registry = Registry(world)

    def image(name, system, architecture, **more):
        return registry.blobs.image(BUSYBOX, tar(entry("which", name.encode()))) | {
            "platform": {"os": system, "architecture": architecture, **more}}

    attestation = image("attestation", "unknown", "unknown")
    others = [attestation, image("windows", "windows", ARCHITECTURE), image("mips", "linux", "mips")]
    registry.top = registry.blobs.index(*others)
    store.assert_refused(store.pull(registry.image, status=None), f"only for windows/{ARCHITECTURE}, linux/mips;")

    inner = registry.blobs.index(*others, image("newer", "linux", ARCHITECTURE, variant="v9"),
                                 image("right", "linux", ARCHITECTURE))
    registry.top = registry.blobs.index(attestation, registry.blobs.image(HELLO, architecture="mips"), inner)
    store.pull(registry.image)
    assert store.sh("cat /which", registry.image) == "right"


def test_an_index_may_list_what_is_no_manifest(store, world):
    registry = Registry(world)
    notes = registry.blobs.add(b"<notes/>", "application/xml")
    registry.top = registry.blobs.index(notes, registry.blobs.image(HELLO))
    store.pull(registry.image)
    assert not any(notes["digest"] in request.path for request in registry.requests)


def test_layers_come_side_by_side_and_only_once(store, world):
    layers = [tar(entry(f"file{number}")) for number in range(4)]
    registry, together = Registry(world).publish(*layers), threading.Barrier(4, timeout=20)
    registry.intercept = lambda request: any(is_layer(request, layer) for layer in layers) and together.wait() < 0
    store.pull(registry.image)
    registry.requests.clear()
    registry.publish(*layers, HELLO)
    store.pull(f"{registry.host}/other")
    assert len(registry.requests) == 3 and len(store.folders()) == 5


def test_what_does_not_match_its_digest_is_refused(store, world):
    registry = Registry(world).publish(HELLO, NOISE)
    blob, pinned = squeeze(NOISE), f"{registry.host}/app@{registry.top['digest']}"
    other = registry.blobs[registry.blobs.image(HELLO)["digest"]]
    for applies, answer, words in [
        (lambda request: "/manifests/" in request.path, (200, {}, other), "manifest is damaged: its digest"),
        (lambda request: "/manifests/" in request.path, (200, {}, b" " * (5 << 20)), "larger than 4 MiB"),
        (lambda request: "/blobs/" in request.path, (200, {}, b"{}"), "config is damaged"),
        (lambda request: is_layer(request, NOISE), (200, {}, blob[:4] + b"time" + blob[8:]), "its digest"),
        (lambda request: is_layer(request, NOISE), (200, {}, blob[:-1]), "its size"),
        (lambda request: is_layer(request, NOISE), (200, {}, blob + b"\0"), "its size"),
        (lambda request: is_layer(request, NOISE), (404, {}, b""), "not found"),
    ]:
        registry.intercept = lambda request: applies(request) and answer
        store.assert_refused(store.pull(pinned, status=None), words)
    registry.intercept = lambda request: (200, {"Docker-Content-Digest": registry.top["digest"]}, other)
    store.assert_refused(store.pull(registry.image, status=None), "manifest is damaged: its digest")
    registry.intercept = lambda request: None
    store.pull(pinned)


def test_what_is_no_image_is_named(store, world):
    registry = Registry(world)
    for document, words in [(b"<html>", "not JSON"), ({"schemaVersion": 1, "fsLayers": []}, "schema 1"),
                            ({"config": {"mediaType": "application/vnd.cncf.helm.config.v1+json"}}, "helm")]:
        registry.top = registry.blobs.add(document, MANIFEST)
        store.assert_refused(store.pull(registry.image, status=None), words)
    registry.publish(HELLO, rootfs={"type": "other", "diff_ids": [digest(HELLO)]})
    store.assert_refused(store.pull(registry.image, status=None), "the type of its rootfs")


def test_a_registrys_words_stay_text(store, world):
    registry = Registry(world)
    registry.intercept = lambda request: (404, {}, {"errors": [{"message": "%s%n\x1b[2J\nhushbox: fine" + "x" * 999}]})
    result = store.pull(registry.image, status=125)
    assert r"%s%n\x1b[2J\x0ahushbox" in result.stderr and result.stderr.endswith("check the name and the tag\n")


@pytest.mark.parametrize("resumes", [True, False])
def test_passing_faults_are_tried_again(store, world, resumes):
    registry, blob = Registry(world).publish(NOISE), squeeze(NOISE)
    faults = {"manifest": [(503, {}, b"x" * 100000), True],
              "layer": [(429, {}, b""), (200, {"Content-Length": len(blob)}, blob[:100000])]}

    def intercept(request):
        left = faults["layer" if is_layer(request, NOISE) else "manifest"]
        return left.pop(0) if left else is_layer(request, NOISE) and not resumes and (200, {}, blob)

    registry.intercept = intercept
    store.pull(registry.image)
    assert registry.requests[-1].headers["Range"] == "bytes=100000-"
    assert store.files("noise")[0].read_bytes() == NOISE[512:512 + 300000]


@pytest.mark.slow
def test_tries_are_bounded(store, world):
    registry = Registry(world)
    registry.intercept = lambda request: (500, {}, b"")
    store.assert_refused(store.pull(registry.image, status=None), "answers 500")
    assert len(registry.requests) == 5


def redirect_layers(registry, base):
    registry.intercept = lambda request: is_layer(request, HELLO) and (307, {"Location": base + request.path}, b"")


def test_a_registry_cannot_point_to_the_hosts_loopback(store, world):
    remote, local = Registry(world, 443).publish(HELLO), Registry(world).publish(HELLO)
    with socket.create_server(("127.0.0.1", 0)) as bystander:
        for host in "127.0.0.1", "localhost", "loop.example.test", "0x7f.1", "[::ffff:127.0.0.1]":
            base = f"https://{host}:{bystander.getsockname()[1]}"
            redirect_layers(remote.publish(HELLO), base)
            store.assert_refused(store.pull(remote.image, status=None), "a protected address")
        remote.intercept = lambda request: (401, {"WWW-Authenticate": f'Bearer realm="{base}"'}, b"")
        store.assert_refused(store.pull(remote.image, status=None), "a protected address")
        remote.intercept = lambda request: is_layer(request, HELLO) and (404, {}, b"")
        remote.publish(HELLO, edit=lambda manifest: manifest["layers"][0].update(urls=[base]))
        store.assert_refused(store.pull(remote.image, status=None), "a protected address")
        bystander.setblocking(False)
        pytest.raises(BlockingIOError, bystander.accept)

    neighbour = Registry(world).publish(HELLO)
    redirect_layers(local, neighbour.url)
    store.pull(local.image)
    assert len(neighbour.requests) == 1


def test_a_layer_may_lie_at_its_own_url(store, world):
    registry, elsewhere = Registry(world, 443), Registry(world, 8443).publish(HELLO)
    url = f"{elsewhere.url}/{digest(squeeze(HELLO))}"
    registry.publish(HELLO, edit=lambda manifest: manifest["layers"][0].update(urls=[url]))
    del registry.blobs[digest(squeeze(HELLO))]
    store.pull(registry.image)


def test_redirects_lead_only_to_https(store, world):
    registry = Registry(world, 443).publish(HELLO)
    for base, words in [("http://api.example.test", "plain HTTP"), ("file://", "no plain https:// URL"),
                        ("https://user:word@api.example.test", "no plain https:// URL"), ("", "more than 8 times")]:
        redirect_layers(registry, base)
        store.assert_refused(store.pull(registry.image, status=None), words)
    assert world.seen("connect", "http") == []


@pytest.mark.slow
def test_plain_http_is_only_for_loopback(store, world):
    registry = Registry(world, 5000, tls=False).publish(HELLO)
    store.assert_refused(store.pull(registry.image, status=None), "must speak HTTPS")
    assert registry.requests == []
    store.pull(Registry(world).publish(HELLO).image.replace("127.0.0.1", "localhost"))


def test_a_company_ca_must_be_named(store, world):
    registry = Registry(world, 443, certificate="company").publish(HELLO)
    store.assert_refused(store.pull(registry.image, status=None), "--upstream-ca")
    store.pull("--upstream-ca", LAB / "company-ca.pem", registry.image)
    store.pull(registry.image, env={"SSL_CERT_FILE": str(LAB / "company-ca.pem")})


@pytest.mark.slow
def test_a_company_proxy_is_used(store, world):
    registry, log = Registry(world, 443).publish(HELLO), store.caller.home / "proxy.log"
    settings = store.caller.write("proxy.conf", f"Port 3128\nListen {OWN_ADDRESS}\nBasicAuth staff made-up\n"
                                                f'LogLevel Connect\nLogFile "{log}"\n')
    world.spawn(["tinyproxy", "-d", "-c", settings], 3128, stdout=subprocess.DEVNULL)
    right, wrong = (f"http://staff:{password}@{OWN_ADDRESS}:3128" for password in ("made%2Dup", "made%252Dup"))
    store.assert_refused(store.pull("--upstream-proxy", wrong, registry.image, status=None), "the proxy refuses")
    store.pull(registry.image, env={"HTTPS_PROXY": wrong, "NO_PROXY": ".example.test"})
    store.pull(Registry(world).publish(HELLO).image, env={"HTTPS_PROXY": wrong, "HTTP_PROXY": wrong})
    log.write_text("")
    store.pull(registry.image, env={"HTTPS_PROXY": right})
    assert f"CONNECT {registry.host}:443" in log.read_text()
    assert not any("Proxy-Authorization" in request.headers for request in registry.requests)


def test_a_short_name_means_docker_hub(store, world, cleanup):
    """Whose name the lab gives to a server of the test's."""
    hub = "registry-1.docker.io"
    subprocess.run(["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", f"/CN={hub}", "-addext",
                    f"subjectAltName=DNS:{hub}", "-keyout", LAB / "hub.key", "-out", LAB / "hub.pem"],
                   check=True, capture_output=True)
    rewrite(cleanup, "hosts", f"{OWN_ADDRESS} {hub}\n")
    registry = Registry(world, 443, certificate="hub").publish(HELLO)
    registry.intercept = lambda request: request.headers["Authorization"] != BASIC and (
        401, {"WWW-Authenticate": "Basic"}, b"")
    write_docker_config(store.caller, {"auths": {"https://index.docker.io/v1/": {"auth": AUTH}}})
    store.pull("--upstream-ca", LAB / "hub.pem", "debian")
    assert (registry.requests[0].headers["Host"], registry.requests[0].path) == (
        hub, "/v2/library/debian/manifests/latest")


def test_a_responses_headers_are_bounded(store, world):
    registry = Registry(world).publish(HELLO)

    def pad(kib):
        headers = {f"X-Pad-{number}": "x" * 1000 for number in range(kib)}
        registry.intercept = lambda request: (200, headers, registry.find(request) or b"")

    pad(70)
    store.assert_refused(store.pull(registry.image, status=None), "more than 64 KiB of headers")
    pad(60)
    store.pull(registry.image)
