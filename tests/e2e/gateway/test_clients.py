"""Real HTTP clients trust the gateway with no set-up, and their requests arrive with the real key."""

import re
from pathlib import Path

import pytest
from lab import API, BEARER, BROKERED, LAB

pytestmark = pytest.mark.once
PYTHON = """import os, sys
headers = {"Authorization": "Bearer " + os.environ["KEY"]}
for url in sys.argv[1:]:
    import %s
    print(%s, end="")
"""
SOURCES = {
    "with_urllib.py": PYTHON % ("urllib.request as u", "u.urlopen(u.Request(url, headers=headers)).read().decode()"),
    "with_requests.py": PYTHON % ("requests", "requests.get(url, headers=headers).text"),
    "with_httpx.py": PYTHON % ("httpx", "httpx.Client(http2=True).get(url, headers=headers).text"),
    "fetch.mjs": """
        for (const url of process.argv.slice(2)) {
          const response = await fetch(url, { headers: { authorization: `Bearer ${process.env.KEY}` } });
          process.stdout.write(await response.text());
        }""",
    "get.go": """package main
        import ("io"; "net/http"; "os")
        func main() {
            for _, url := range os.Args[1:] {
                request, _ := http.NewRequest("GET", url, nil)
                request.Header.Set("Authorization", "Bearer " + os.Getenv("KEY"))
                response, err := http.DefaultClient.Do(request)
                if err != nil { panic(err) }
                io.Copy(os.Stdout, response.Body)
            }
        }""",
    "Get.java": """import java.net.URI; import java.net.http.*;
        class Get {
            public static void main(String[] urls) throws Exception {
                for (String url : urls) {
                    var request = HttpRequest.newBuilder(URI.create(url))
                        .header("Authorization", "Bearer " + System.getenv("KEY")).build();
                    var response = HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofString());
                    System.out.print(response.body());
                }
            }
        }""",
}


def slow(*row):
    return pytest.param(*row, marks=pytest.mark.slow)


@pytest.mark.parametrize("command, version", [
    (f"curl -sS {BEARER}", "2.0"),
    ("python3 with_urllib.py", "1.1"),
    slow('wget -qO- --header "Authorization: Bearer $KEY"', "1.1"),
    slow("python3 with_requests.py", "1.1"),
    slow("python3 with_httpx.py", "2.0"),
    slow("node --no-warnings fetch.mjs", "1.1"),
    slow("go run get.go", "2.0"),
    slow("java Get.java", "2.0"),
])
def test_a_client_trusts_both_the_gateway_and_a_host_that_is_not_intercepted(user, world, command, version):
    for name, source in SOURCES.items():
        user.write(name, source)
    result = user.sh([*BROKERED, "--passthrough", "other.example.test"],
                     f"{command} {API}/bound https://other.example.test/unbound", status=0)
    assert (result.stdout, result.stderr) == ("ok\nok\n", "")
    bound, unbound = world.seen("http")
    assert (bound["headers"]["authorization"], bound["version"]) == (f"Bearer {user.key}", version)
    assert user.key not in unbound["headers"]["authorization"]


@pytest.mark.parametrize("command", [f"curl -sS {BEARER}", "python3 with_urllib.py"])
def test_a_client_that_loses_its_variables_still_trusts_it(anyone, world, command):
    anyone.write("with_urllib.py", SOURCES["with_urllib.py"])
    anyone.sh(BROKERED, f'env -i KEY="$KEY" {command} {API}/', status=0)
    assert world.urls(anyone.key) == ["/"]


def certificates(text):
    return set(re.findall("-----BEGIN CERTIFICATE-----[^-]+", text))


def test_the_guest_trusts_the_public_roots_and_one_ca_of_its_own(user):
    public = certificates(Path("/etc/ssl/certs/ca-certificates.crt").read_text())
    first, second = (certificates(user.sh(BROKERED, 'cat "$SSL_CERT_FILE"').stdout) for _ in range(2))
    assert first & second == public
    assert len(first - public) == len(second - public) == 1


def test_a_host_that_is_passed_through_shows_its_own_certificate(user):
    script = "for host in api other; do openssl s_client -connect $host.example.test:443 </dev/null >$host.pem; done"
    user.sh([*BROKERED, "--passthrough", "other.example.test"], script, status=0)
    real = certificates((LAB / "server.pem").read_text())
    assert certificates(user.read("other.pem")) == real
    assert certificates(user.read("api.pem")) - real


@pytest.mark.parametrize("host, check", [("api.example.test", "-verify_hostname"), ("203.0.113.20", "-verify_ip")])
def test_certificates_pass_strict_checks(user, host, check):
    flags = ["--secret", f"KEY@{host}"]
    verify = f"openssl verify -x509_strict -check_ss_sig -auth_level 2 -purpose sslserver {check} {host}"
    result = user.sh(flags, f"""openssl s_client -connect {host}:443 </dev/null >leaf.pem
                                {verify} -trusted "$NODE_EXTRA_CA_CERTS" leaf.pem""", status=0)
    assert result.stdout == "leaf.pem: OK\n"
    assert user.python(flags, f"""
        import ssl, urllib.request
        context = ssl.create_default_context()
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        print(urllib.request.urlopen("https://{host}/", context=context).status)
    """).stdout == "200\n"
