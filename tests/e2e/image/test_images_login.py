"""Logins: with Debian's docker-registry, and with one that tries to lead them astray."""

import base64
import json
import subprocess
import tempfile
import time
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from images import BUSYBOX, HELLO
from lab import LAB, OWN_ADDRESS, OWN_NAME
from registries import (AUTH, BASIC, PASSWORD, USER, Registry, log_in, write_credential_helper, write_docker_config)

HOST = f"{OWN_NAME}:5000"
IMAGE = f"{HOST}/team/app:1"
ANSWER = json.dumps({"Username": USER, "Secret": PASSWORD})


def run(script, **options):
    return subprocess.run(["sh", "-ec", script], check=True, stdout=subprocess.PIPE, **options).stdout


@pytest.fixture(scope="module")
def shelf():
    """A folder with an image that umoci made, and the files of both kinds of login."""
    with tempfile.TemporaryDirectory(dir=LAB) as name:
        (Path(name) / "busybox.tar").write_bytes(BUSYBOX)
        run("""umoci init --layout oci; umoci new --image oci:1; umoci raw add-layer --image oci:1 busybox.tar
               echo hello >hello; umoci insert --image oci:1 hello /hello
               umoci config --image oci:1 --config.cmd /bin/cat --config.cmd /hello
               openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=tokens -keyout tokens.key -out tokens.pem 2>&1
               htpasswd -Bic htpasswd builder 2>&1""", cwd=name, input=PASSWORD.encode())
        yield Path(name)


def start_registry(world, shelf, port, **settings):
    tls = {"certificate": str(LAB / "server.pem"), "key": str(LAB / "server.key")}
    (shelf / "config.yml").write_text(json.dumps({
        "version": "0.1", "storage": {"filesystem": {"rootdirectory": str(shelf / "blobs")}},
        "http": {"addr": f"{OWN_ADDRESS}:{port}", "tls": tls}, **settings}))
    world.spawn(["docker-registry", "serve", shelf / "config.yml"], port, stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL)


@pytest.fixture
def serve(world, shelf):
    """Starts docker-registry with that image in it, and these settings."""
    if not (shelf / "blobs").exists():
        start_registry(world, shelf, 5001)
        run(f"""skopeo copy -q oci:oci:1 docker://{OWN_NAME}:5001/team/app:1
                skopeo copy -q --format v2s2 oci:oci:1 docker://{OWN_NAME}:5001/team/app:docker""", cwd=shelf)
    return lambda **settings: start_registry(world, shelf, 5000, **settings)


def test_a_basic_login(any_store, serve, shelf):
    serve(auth={"htpasswd": {"realm": "lab", "path": str(shelf / "htpasswd")}})
    any_store.assert_refused(any_store.pull(IMAGE, status=None), f"run 'docker login {HOST}'")
    write_docker_config(any_store.caller, {"auths": {HOST: {"username": USER, "password": "wrong"}}})
    any_store.assert_refused(any_store.pull(IMAGE, status=None), "the login is refused")
    log_in(any_store.caller, f"https://{HOST}/v2/")
    any_store.assert_refused(any_store.pull(f"{HOST}/team/app:2", status=None), "manifest unknown")
    any_store.pull(IMAGE)
    assert [any_store.run(image) for image in (IMAGE, f"{HOST}/team/app:docker")] == ["hello\n"] * 2


def make_token(shelf, scope):
    def encode(data):
        return base64.urlsafe_b64encode(data if isinstance(data, bytes) else json.dumps(data).encode()).rstrip(b"=")

    kind, name, action = scope.split(":")
    certificate = "".join((shelf / "tokens.pem").read_text().splitlines()[1:-1])
    claims = {"iss": "lab", "aud": "shelf", "sub": USER, "exp": int(time.time()) + 600,
              "access": [{"type": kind, "name": name, "actions": [action]}]}
    signed = encode({"typ": "JWT", "alg": "RS256", "x5c": [certificate]}) + b"." + encode(claims)
    return (signed + b"." + encode(run("openssl dgst -sha256 -sign tokens.key", cwd=shelf, input=signed))).decode()


def test_a_token_login(store, world, serve, shelf):
    service, is_public = Registry(world, 443), False

    def issue(request):
        asked = {name: values[0] for name, values in parse_qs(request.body or urlsplit(request.path).query).items()}
        assert asked["service"] == "shelf"
        if asked.get("grant_type") == "refresh_token" and asked["refresh_token"] == PASSWORD:
            return 200, {}, {"access_token": make_token(shelf, asked["scope"])}
        if is_public or request.headers["Authorization"] == BASIC:
            return 200, {}, {"token": make_token(shelf, asked["scope"])}
        return 401, {}, b""

    service.intercept = issue
    serve(auth={"token": {"realm": f"{service.url}/token", "service": "shelf", "issuer": "lab",
                          "rootcertbundle": str(shelf / "tokens.pem")}})
    store.assert_refused(store.pull(IMAGE, status=None), "needs a login")
    write_credential_helper(store.caller, "cloud", f"echo '{json.dumps({'Username': '<token>', 'Secret': PASSWORD})}'")
    for config in ({"auths": {HOST: {"auth": AUTH}}}, {"auths": {HOST: {"identitytoken": PASSWORD}}},
                   {"credsStore": "cloud"}):
        service.requests.clear()
        write_docker_config(store.caller, config)
        store.pull(IMAGE)
        assert len(service.requests) == 1
    token = make_token(shelf, "repository:team/app:pull")
    write_docker_config(store.caller, {"auths": {HOST: {"registrytoken": token}}})
    store.pull(IMAGE)
    is_public = True
    write_docker_config(store.caller, {})
    store.pull(IMAGE)


def demand_login(registry, then=lambda request: None):
    registry.intercept = lambda request: then(request) if request.headers["Authorization"] == BASIC else (
        401, {"WWW-Authenticate": 'Basic realm="lab"'}, b"")
    return registry


def test_credential_helpers_run_on_the_host(any_store, world):
    registry, caller = demand_login(Registry(world).publish(HELLO)), any_store.caller
    write_credential_helper(caller, "own", f"""echo "$* $(cat) $PROFILE $(id -u)" >~/asked; echo '{ANSWER}'""")
    write_credential_helper(caller, "general", "echo credentials not found in native keychain; exit 1")
    write_docker_config(caller, {"credsStore": "general", "credHelpers": {registry.host: "own"}}, "project/docker")
    write_docker_config(caller, {"credsStore": "general", "credHelpers": {"other.example.test": "own"}})
    result = any_store.pull(registry.image, status=None)
    any_store.assert_refused(result, "needs a login")
    assert "going on" not in result.stderr
    any_store.pull(registry.image, env={"DOCKER_CONFIG": "docker", "PROFILE": "work"})
    assert (caller.home / "asked").read_text() == f"get {registry.host} work {caller.uid}\n"


def test_a_credential_helper_is_not_taken_from_where_a_guest_writes(store, world):
    registry, caller = demand_login(Registry(world).publish(HELLO)), store.caller
    caller.write("bin/docker-credential-own", f"#!/bin/sh\n: >~/ran; echo '{ANSWER}'\n", 0o755)
    write_docker_config(caller, {"credsStore": "own"})
    caller.env["PATH"] = f"{caller.workspace}/bin:/usr/bin:/bin"
    result = caller.hushbox("run", "--image", registry.image, "--workspace", ".", "true", status=125)
    assert "outside the workspace" in result.stderr and not (caller.home / "ran").exists()
    caller.hushbox("run", "--image", registry.image, "--no-workspace", "true")
    assert (caller.home / "ran").exists()


def test_a_login_that_cannot_be_had_is_explained_without_showing_it(store, world):
    registry = demand_login(Registry(world).publish(HELLO))
    write_credential_helper(store.caller, "fails", f"echo '{ANSWER}'; echo '{ANSWER}' >&2; exit 3")
    write_credential_helper(store.caller, "babbles", f"echo '{PASSWORD}'")
    write_credential_helper(store.caller, "floods", "exec yes")
    for config, words in [({"credsStore": "fails"}, "failed with status 3"), ({"credsStore": "babbles"}, "in JSON"),
                          ({"credsStore": "floods"}, "too large"), ({"credsStore": "absent"}, "not on PATH"),
                          ({"auths": {registry.host: {"auth": PASSWORD}}}, "base64"), (PASSWORD, "not valid JSON")]:
        write_docker_config(store.caller, config)
        result = store.pull(registry.image, status=125)
        assert words in result.stderr and PASSWORD not in result.stderr


def test_an_echo_of_the_login_is_not_shown(store, world):
    registry = Registry(world)
    log_in(store.caller, registry.host)
    for text, is_shown in (PASSWORD, False), (AUTH, False), ("other words", True):
        demand_login(registry, lambda request: (403, {}, {"errors": [{"message": f"not for {text}"}]}))
        assert (text in store.pull(registry.image, status=125).stderr) == is_shown


def test_a_redirect_drops_the_login_across_origins(store, world):
    registry, cdn = Registry(world, 443).publish(HELLO), Registry(world, 8443).publish(HELLO)
    log_in(store.caller, registry.host)
    demand_login(registry, lambda request: (302, {"Location": ("/moved" if request.path.startswith("/v2") else cdn.url)
                                                  + request.path}, b""))
    cdn.intercept = lambda request: (401, {"WWW-Authenticate": f'Bearer realm="{cdn.url}/token"'}, b"")
    store.assert_refused(store.pull(registry.image, status=None), f"{cdn.host} answers 401")
    assert len(cdn.requests) == 1
    cdn.intercept = lambda request: None
    store.pull(registry.image)
    assert registry.authorizations() == {BASIC} and cdn.authorizations() == set()


@pytest.mark.parametrize("login", [{"auth": AUTH}, {"identitytoken": "made-up"}], ids=["basic", "identity"])
def test_a_login_reaches_only_the_token_service_and_only_over_tls(store, world, login):
    registry, service, other = Registry(world), Registry(world, 443), Registry(world, 8443)
    write_docker_config(store.caller, {"auths": {registry.host: login}})
    realm = "http://api.example.test/token"
    registry.intercept = lambda request: (401, {"WWW-Authenticate": f'Bearer realm="{realm}"'}, b"")
    store.assert_refused(store.pull(registry.image, status=None), "plain HTTP")
    assert world.seen("connect", "http") == []

    realm = service.url
    service.intercept = lambda request: (307, {"Location": other.url}, b"")
    other.intercept = lambda request: (200, {}, {"token": "a\r\nInjected: yes"})
    store.assert_refused(store.pull(registry.image, status=None), "malformed")
    assert [bool(server.authorizations() or server.requests[0].body) for server in (service, other)] == [True, False]


def test_a_token_service_may_lack_oauth(store, world):
    registry = Registry(world).publish(HELLO)

    def answer_only_get(request):
        if request.path.startswith("/token"):
            return (404, {}, b"") if request.body else (200, {}, {"token": "public"})
        if request.headers["Authorization"] != "Bearer public":
            return 401, {"WWW-Authenticate": f'Bearer realm="{registry.url}/token"'}, b""

    registry.intercept = answer_only_get
    write_docker_config(store.caller, {"auths": {registry.host: {"identitytoken": "made-up"}}})
    store.pull(registry.image)
    assert ["made-up" in f"{request.path}{request.headers}{request.body}" for request in registry.requests[1:3]] == [
        True, False]


def test_a_token_that_expires_is_renewed(store, world):
    registry, issued = Registry(world).publish(HELLO), []

    def accept_each_token_once(request):
        if request.path.startswith("/token"):
            issued.append(f"token{len(registry.requests)}")
            return 200, {}, {"token": issued[-1]}
        if not issued or request.headers["Authorization"] != f"Bearer {issued.pop()}":
            return 401, {"WWW-Authenticate": f'Basic realm="a, b", Bearer realm="{registry.url}/token"'}, b""

    registry.intercept = accept_each_token_once
    store.pull(registry.image)
    assert len(registry.authorizations()) == 3
