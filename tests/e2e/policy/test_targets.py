"""Where a secret goes: in which headers, to which names, and with which methods."""

import gzip
import os
import zlib

import pytest
from boxes import Box
from lab import API, BEARER, BROKERED, OWN_NAME
from wire import OK, Sandbox, chunk, lines, request

STATUS = f"curl -s -o /dev/null -w '%{{http_code}} ' {BEARER}"


def test_only_headers_that_carry_credentials_get_the_value(user, world):
    carriers = ["x-api-key", "private-token", "cookie", "apikey", "x-vault-token", "ocp-apim-subscription-key"]
    others = ["x-amz-meta-author", "x-amz-meta-token", "idempotency-key", "x-monkey", "x-keywords", "x-author"]
    headers = " ".join(f'-H "{name}: $KEY"' for name in carriers + others)
    user.sh(BROKERED, f"curl -sS {headers} {API}/", status=0)
    assert [name for name, value in world.seen("http")[0]["headers"].items() if value == user.key] == carriers
    fetch = f'curl -sS -H "X-Author: $KEY" {API}/named'
    assert "--secret-in KEY=header:x-author" in user.sh(BROKERED, fetch).stderr
    user.sh([*BROKERED, "--secret-in", "KEY=header:x-author"], fetch)
    assert world.urls(user.key) == ["/", "/named"]


@pytest.mark.parametrize("flags, statuses, with_key", [
    ([*BROKERED, "--allow", "GET api.example.test"], "200 200 403", ["/a", "/b"]),
    ([*BROKERED, "--allow", "*.example.test/a"], "200 403 403", ["/a"]),
    ([*BROKERED, "--allow", "GET api.example.test,public"], "200 200 200", ["/a", "/b"]),
    ([*BROKERED, "--allow", "GET public"], "200 200 200", ["/a", "/b", "/c"]),
    ([*BROKERED, "--allow", "GET other.example.test,api.example.test"], "200 200 200", ["/a", "/b", "/c"]),
    (["--secret", "KEY@DELETE api.example.test", "--allow", "GET api.example.test"], "200 200 200", ["/c"]),
    (["--secret", "KEY@api.example.test/c", "--allow", "GET api.example.test/a"], "200 403 200", ["/c"]),
])
def test_a_target_keeps_to_its_hosts_rules(user, world, flags, statuses, with_key):
    result = user.sh(flags, f"{STATUS} {API}/a; {STATUS} {API}/b; {STATUS} -X DELETE {API}/c")
    assert (result.stdout.strip(), world.urls(user.key)) == (statuses, with_key)
    assert result.stderr.count("keeps to what is allowed there") == ("/c" not in with_key)


def test_an_update_narrows_a_target_and_says_so(user, world):
    box = Box(user, *BROKERED)
    assert box.out(f"{STATUS} -X DELETE {API}/before") == "200 "
    assert "keeps to what is allowed" in box.do("update", "--allow", "GET api.example.test").stderr
    assert box.out(f"{STATUS} -X DELETE {API}/after") == "403 "


def test_no_wildcard_at_or_above_a_public_suffix_gets_a_secret(user):
    for name in "co.uk", "GitHub.io.", "herokuapp.com", "s3.amazonaws.com", "amazonaws.com", "xn--55qx5d.cn", "x.ck":
        for command in ["policy", "show"], ["run", "--dry-run"], ["create", "box"]:
            assert "anyone can have a site" in user.hushbox(*command, "--secret", f"KEY@*.{name}", status=125).stderr
    user.hushbox("policy", "show", "--secret", "KEY@*.acme.github.io,*.acme.co.uk,acme.github.io", "--allow",
                 "*.github.io", status=0)
    Box(user).do("update", "--secret", "KEY@*.github.io", status=125)


@pytest.mark.parametrize("body", ["-d a=1 -d _method=DELETE", "-F _method=DELETE", "--json '{\"_method\": \"DELETE\"}'",
                                  "-H Content-Type: -d %5Fmethod=DELETE"])
@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_a_method_in_a_body_passes_no_deny_rule(user, world, body, version):
    script = f"{STATUS} {version} {body} {API}/a; {STATUS} {version} {body.replace('method', 'methods')} {API}/b"
    assert user.sh(["--allow", "api.example.test", "--deny", "DELETE api.example.test"], script).stdout == "403 200 "
    assert [seen["url"] for seen in world.seen("http") if "DELETE" in seen["body"]] == ["/b"]
    assert user.sh(["--allow", "api.example.test"], script).stdout == "200 200 "


@pytest.mark.parametrize("types, body", [
    (["text/plain", "application/x-www-form-urlencoded"], b"_method=DELETE"),
    (["multipart/form-data,urlencoded; boundary=b"], b'--b\r\nContent-Disposition: form-data; name="_method"\r\n'),
    (["application/x-www-form-urlencoded; a=/json"], b'{"_method": "DELETE"}'),
])
def test_a_body_is_read_as_each_type_that_a_server_could_take_it_for(user, world, types, body):
    sandbox = Sandbox(user, world, ["--allow", f"POST {OWN_NAME}"])
    client, server = sandbox.https()
    head = request("POST /", f"Content-Length: {len(body)}", *(f"Content-Type: {each}" for each in types))
    client.send(head + body.replace(b"_method", b"_manner"))
    assert server.message().is_whole
    server.send(OK)
    client.message()
    client.send(head + body)
    assert server.rest() == b"" and client.message().line.split()[1] == "403"


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_a_compressed_body_hides_no_method_and_is_otherwise_sent(user, world, version):
    json, form = "application/json", "application/x-www-form-urlencoded"
    multipart = "multipart/form-data; boundary=b"
    part = b'--b\r\nContent-Disposition: form-data; name="_method"\r\n'
    long = b'{"a": "' + os.urandom(150000).hex().encode() + b'", "_method": "DELETE"}'
    hiding = [(json, "gzip", gzip.compress, long), (json, "identity, Deflate", zlib.compress, long),
              (json, "gzip", lambda body: gzip.compress(body[:-18]) + gzip.compress(body[-18:]), long),
              (json, "utf-8", bytes, long), (multipart, "utf-8", bytes, part),
              (form, "gzip", gzip.compress, b"a=1&_method=DELETE"),
              (multipart, "gzip", gzip.compress, part), (f"{json}; charset=UTF-8", "", bytes, long)]
    unsearched = [(json, "gzip, gzip", gzip.compress(gzip.compress(b"{}"))), (json, "gzip", b"{ not gzip }"),
                  (form, "lz4", b"a=1"), (json, "gzip", gzip.compress(b" " * (4 << 20)))]
    unsearched += [(f"{json}; Charset={name}", "", "{}".encode("utf-16le")) for name in ("utf-16le", '"UTF-_32"')]
    refused = [(kind, encoding, pack(body)) for kind, encoding, pack, body in hiding] + unsearched
    sent = [(kind, encoding, pack(body.replace(b"_method", b"_manner"))) for kind, encoding, pack, body in hiding]
    script = ""
    for number, (kind, encoding, body) in enumerate(refused + sent):
        user.write(f"{number}.bin", body)
        script += (f"{STATUS} {version} -H 'Content-Type: {kind}' -H 'Content-Encoding: {encoding}' "
                   f"--data-binary @{number}.bin {API}/{number};")
    result = user.sh(["--allow", "api.example.test", "--deny", "DELETE api.example.test"], script)
    assert result.stdout == "403 " * len(refused) + "200 " * len(sent) and "send it uncompressed" in result.stderr
    assert user.sh(["--allow", "api.example.test"], script).stdout == "200 " * len(refused + sent)


def test_compressed_bodies_share_one_limit_while_they_are_sent(user, world):
    """A member decodes to 1 MiB, within the ratio. The last body passes, as those before it have ended."""
    member = gzip.compress(os.urandom(8192).hex().encode().ljust(1 << 20))
    head = request("POST /", "Transfer-Encoding: chunked", "Content-Type: application/json", "Content-Encoding: gzip")
    sandbox = Sandbox(user, world, ["--allow", f"POST {OWN_NAME}"])

    def send(ending):
        client, server = sandbox.https()
        client.send(head + chunk(member * 70) + ending)
        return client, server

    first, its_server = send(b"")
    its_server.head()
    received = b""
    while len(received) < len(member) * 70:
        received += its_server.chunk()
    second, server = send(lines("0"))
    assert not server.message().is_whole and " 403 " in second.message().line
    first.send(lines("0"))
    assert its_server.chunk() == b""
    assert send(lines("0"))[1].message().is_whole


def test_a_method_late_in_a_stream_never_arrives(user, world):
    client, server = Sandbox(user, world, ["--allow", f"POST {OWN_NAME}"]).https()
    client.send(request("POST /", "Transfer-Encoding: chunked") + chunk(b"a=1&_met"))
    server.head()
    assert server.chunk() == b"a=1&_met"
    client.send(chunk(b"hod=DELETE") + lines("0"))
    assert " 403 " in client.message().line and server.rest() == b""


@pytest.mark.parametrize("address, status", [("::ffff:0:10.1.2.3", 1), ("2001::1", 1), ("::ffff:0:203.0.113.7", 0)])
def test_an_address_has_the_class_of_the_one_that_it_leads_to(user, address, status):
    user.hushbox("policy", "check", "--allow", "public", f"[{address}]:443", status=status)
