"""Under a plain --allow, clients trust the sandbox's CA with no flag, whatever settings of their own they have."""

import base64
import functools
import re
import shutil
import sqlite3
from pathlib import Path

import pytest
from backends import output, tools_layer
from images import entry, oci_archive, tar
from lab import API, BROKERED, LAB, OWN, OWN_ADDRESS, OWN_NAME
from test_clients import SOURCES, certificates
from test_clients_packages import serve_npm_registry, serve_python_index
from test_clients_streams import spawn_python
from websites import git_backend, make_repository, serve_site

pytestmark = pytest.mark.once
slow = pytest.mark.slow
ALLOWED, OWN_ALLOWED = ["--allow", "api.example.test"], ["--allow", OWN_NAME]
CHROMIUM = ("chromium --headless --no-sandbox --disable-gpu --disable-background-networking --disable-component-update "
            "--no-first-run --host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE *.example.test' "
            f"--dump-dom {API}/ 2>&1 | grep -o -e '>ok$' -e 'ERR_CERT[A-Z_]*' | sort -u")
OLD, NEW = ".pki/nssdb", ".local/share/pki/nssdb"


def handshake(folder=OLD):
    """NSS's own client. It finds its roots as Chromium does, but does not make a database that is missing."""
    return f"test -e ~/{folder}/cert9.db || certutil -d sql:$HOME/{folder} -N --empty-password; " \
           f"vfyserv -d sql:$HOME/{folder} api.example.test 2>&1 | grep -q CORRECTLY && echo trusted"


def make_database(folder):
    return (f"mkdir -p ~/{folder}; certutil -d sql:$HOME/{folder} -N --empty-password; "
            f"certutil -d sql:$HOME/{folder} -A -t C,, -n own -i own.pem")


@pytest.fixture
def own_ca(user):
    return user.write("own.pem", (LAB / "company-ca.pem").read_text())


def test_the_host_is_read_so_these_tests_can_fail(user):
    assert user.sh(ALLOWED, f"curl -s --cacert /dev/stdin --capath /none {API}",
                   input=(LAB / "ca.pem").read_text()).returncode in (60, 77)


def test_git(user, world):
    make_repository(user, "app.git")
    serve_site(world, git_backend(user))
    assert user.sh(OWN_ALLOWED, f"git clone -q {OWN}/app.git && cat app/README").stdout == "hello\n"


@slow
def test_npm(user, world):
    serve_npm_registry(user, world)
    user.write("package.json", "{}")
    assert user.sh(OWN_ALLOWED, f"""npm install --no-audit --no-update-notifier --registry {OWN} @acme/greeting \\
        --//{OWN_NAME}/:_authToken=$(cat) >&2 && node -e 'require("@acme/greeting")'""",
                   input=user.key).stdout == "hello\n"


@slow
@pytest.mark.parametrize("install", ["python3 -m pip install --disable-pip-version-check", "uv pip install"],
                         ids=["pip", "uv"])
def test_python_installers(user, world, install):
    if install.startswith("uv") and not (LAB / "programs/bin/uv").exists():
        pytest.skip("tests/lab/programs has not installed uv")
    serve_python_index(user, world)
    script = f'{install} -q --target . -i "https://me:$(cat)@{OWN_NAME}/simple" greeting && python3 -m greeting'
    result = user.sh(OWN_ALLOWED, script, input=user.key, env={"PATH": f"/usr/bin:/bin:{LAB}/programs/bin"})
    assert result.stdout == "hello\n", result.stderr


@slow
@pytest.mark.parametrize("command", ["go run get.go", "java Get.java", "wget -qO-", "node --no-warnings fetch.mjs"])
def test_a_runtime(user, command):
    for name, source in SOURCES.items():
        user.write(name, source)
    result = user.sh([*ALLOWED, "-e", "KEY=none"], f"{command} {API}/")
    assert (result.stdout, result.stderr) == ("ok\n", "")


@slow
@pytest.mark.parametrize("folder", ["../sdk", "sdk"], ids=["on-path", "in-workspace"])
def test_a_java_with_a_store_of_its_own(user, folder):
    """Debian's, but with an empty file for its link to the system's store."""
    runtime = Path(shutil.which("java", path="/usr/bin")).resolve().parents[1]
    user.host(f"""cp -rs {runtime} {folder}; cd {folder}
        for file in bin/java lib/libjli.so lib/server/libjvm.so; do cp --remove-destination {runtime}/$file $file; done
        rm lib/security/cacerts; touch lib/security/cacerts""")
    user.write("Get.java", SOURCES["Get.java"])
    env = {"PATH": f"{(user.workspace / folder).resolve()}/bin:/usr/bin:/bin"}
    assert "NoSuchAlgorithmException" in user.host(f"java Get.java {API}/", env=env, status=1).stderr
    result = user.sh(ALLOWED, f"java Get.java {API}/", env=env)
    assert (result.stdout, "Picked up" in result.stderr) == ("ok\n", folder == "sdk"), result.stderr


@slow
def test_grpc(user, world):
    spawn_python(user, world, f"""
        import concurrent.futures, grpc
        server = grpc.server(concurrent.futures.ThreadPoolExecutor(2))
        echo = grpc.stream_stream_rpc_method_handler(lambda requests, context: requests)
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Lab", dict(Echo=echo))])
        pair = open("server.key", "rb").read(), open("server.pem", "rb").read()
        server.add_secure_port("{OWN_ADDRESS}:443", grpc.ssl_server_credentials([pair]))
        server.start()
        server.wait_for_termination()
    """)
    assert user.python(OWN_ALLOWED, f"""
        import grpc
        sent = [b"x", b"y" * 3000000]
        channel = grpc.secure_channel("{OWN_NAME}", grpc.ssl_channel_credentials())
        print(list(channel.stream_stream("/Lab/Echo")(iter(sent), 30)) == sent)
    """).stdout == "True\n"


def test_websockets(user, world):
    spawn_python(user, world, f"""
        import asyncio, ssl, websockets

        async def echo(socket):
            await socket.send(await socket.recv())

        async def main():
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain("server.pem", "server.key")
            await (await websockets.serve(echo, "{OWN_ADDRESS}", 443, ssl=context)).serve_forever()

        asyncio.run(main())
    """)
    assert user.python(OWN_ALLOWED, f"""
        import asyncio, websockets

        async def main():
            async with websockets.connect("wss://{OWN_NAME}/") as socket:
                await socket.send("hello")
                print(await socket.recv())

        asyncio.run(main())
    """).stdout == "hello\n"


@slow
def test_chromium(user):
    result = user.sh(ALLOWED, f"{CHROMIUM}; rm ~/{OLD}/pkcs11.txt; {CHROMIUM}")
    assert result.stdout.startswith(">ok\nERR_CERT_AUTHORITY_INVALID"), result.stderr


@pytest.mark.parametrize("folder", [OLD, NEW])
def test_a_database_that_lasts_keeps_its_entries_and_meets_each_new_ca(user, own_ca, folder):
    user.sh(["--home", "kept"], make_database(folder), status=0)
    script = f"{handshake(OLD)}; {handshake(NEW)}; certutil -d sql:$HOME/{OLD} -L -n own -a; cat ~/{folder}/pkcs11.txt"
    for _ in range(2):
        result = user.sh(["--home", "kept", *ALLOWED], script, status=0)
        assert result.stdout.startswith("trusted\n" * 2) and result.stdout.count("name=hushbox") == 1
        assert certificates(result.stdout) == certificates(own_ca.read_text())


@pytest.mark.parametrize("folder", [OLD, NEW, None])
def test_the_callers_home_folder_is_not_written(user, own_ca, folder):
    listing = "find ~ -path '*pki/*' -print -type f -exec md5sum {} ';' | sort"
    if folder:
        user.host(make_database(folder))
    before = user.host(listing).stdout
    result = user.sh(["--workspace", user.home, *ALLOWED], handshake(folder or OLD))
    assert result.stdout == "trusted\n", result.stderr
    assert user.host(listing).stdout == before


@functools.cache
def nss_layer():
    folder = next(Path("/usr/lib").glob("*/libsoftokn3.so")).parent
    programs = ["/usr/bin/vfyserv", "/usr/bin/certutil", "/usr/bin/wget", f"{folder}/libsoftokn3.so",
                f"{folder}/libfreeblpriv3.so"]
    files = {*programs, *re.findall(r"(/\S+) \(0x", output("ldd", *programs))}
    # As Debian's link from /lib would have it.
    files |= {path.removeprefix("/usr") for path in programs if path.endswith(".so")}
    return tar(*(entry(path[1:], Path(path).read_bytes()) for path in sorted(files)))


@slow
def test_apt(user):
    if not (LAB / "debian.tar").exists():
        pytest.skip("tests/lab/debian-root has not made a Debian root")
    user.hushbox("image", "import", LAB / "debian.tar", "debian", status=0)
    script = f"/usr/lib/apt/apt-helper download-file {API}/ /tmp/got >&2; cat /tmp/got"
    assert user.sh(["--image", "debian", *ALLOWED], script).stdout == "ok\n"


def test_many_roots_make_a_sound_database(user, chance):
    """The lab's own bundle may have been cut short."""
    roots = sorted(certificates("".join(map(Path.read_text, Path("/usr/share/ca-certificates").glob("*/*.crt")))))
    assert len(roots) > 100
    for count in 1, chance.randrange(5, 20), len(roots):
        chosen = chance.sample(roots, count)
        # With some that are cut short, which are left out.
        broken = [text[:chance.randrange(40, 120)] + "\n" for text in chance.sample(roots, 3)]
        user.write("../roots.pem", "".join(f"{text}-----END CERTIFICATE-----\n" for text in broken + chosen))
        result = user.sh([*ALLOWED, "--upstream-ca", "../roots.pem"],
                         f"cat /run/hushbox/cert9.db >copy.db; {handshake()}")
        assert result.stdout == "trusted\n", result.stderr
        database = sqlite3.connect(user.workspace / "copy.db")
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        stored = [der for der, in database.execute("SELECT a11 FROM nssPublic WHERE a11 NOT NULL")]
        assert stored[:-1] == [base64.b64decode(text.partition("\n")[2]) for text in chosen]


@pytest.mark.parametrize("variable, command", [
    ("CURL_CA_BUNDLE", "curl -sS --capath /none"),
    ("SSL_CERT_FILE", "python3 with_urllib.py"),
    pytest.param("NODE_EXTRA_CA_CERTS", "node --no-warnings fetch.mjs", marks=slow),
])
def test_a_ca_file_of_the_guests_own_is_added_to(user, own_ca, variable, command):
    for name, source in SOURCES.items():
        user.write(name, source)
    result = user.sh([*ALLOWED, "-e", "KEY=none", "-e", f"{variable}=own.pem"], f"{command} {API}/; cat ${variable}")
    assert result.stdout.startswith("ok\n") and certificates(result.stdout) > certificates(own_ca.read_text())


@pytest.mark.parametrize("rule", [ALLOWED, ["--allow", "GET api.example.test"], BROKERED,
                                  ["--passthrough", "api.example.test"]],
                         ids=["plain", "http", "secret", "passthrough"])
def test_an_image_has_one_trust_store_for_every_rule(user, rule):
    """The image has its own CA, in its bundle and by a variable, and not the host's."""
    own = (LAB / "company-ca.pem").read_bytes()
    layer = tar(entry("etc/ssl/certs/ca-certificates.crt", own, mode=0o644), entry("own.pem", own, mode=0o644))
    config = {"Env": ["PATH=/usr/bin:/bin", "CURL_CA_BUNDLE=/own.pem"]}
    user.hushbox("image", "import", "-", "own", status=0,
                 input=oci_archive(tools_layer(), nss_layer(), layer, compress=lambda layer: layer, config=config))
    result = user.sh(["--image", "own", *rule], f"""curl -sS {API}/; env -i curl -sS {API}/; /usr/bin/wget -qO- {API}/
        {handshake()}; cat $CURL_CA_BUNDLE""")
    assert result.stdout.startswith("ok\nok\nok\ntrusted\n"), result.stderr
    assert certificates(result.stdout) > certificates(own.decode())
