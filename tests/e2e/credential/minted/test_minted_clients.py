"""Real clients log in with a secret, and go on with the placeholder of what that minted."""

import base64
import json
import secrets
from urllib.parse import parse_qs, urlsplit

import botocore.exceptions
import pytest
from backends import BACKENDS
from boxes import Box
from lab import BEARER, OWN, OWN_BROKERED, OWN_NAME, next_line
from minio import SETTING_FLAGS, TARGET, minio  # noqa: F401
from scan import host_leaks
from test_images_login import HOST, IMAGE, make_token, serve, shelf  # noqa: F401
from websites import serve_site

LOG_IN = f"curl -fsS -c jar -X POST {BEARER} {OWN}/oauth/token | cut -d'\"' -f4 >token"
WITH_TOKEN = f'curl -sS -H "Authorization: Bearer $(cat token)" {OWN}/me'
WITH_JAR = f"curl -sS -b jar {OWN}/me"


@pytest.fixture
def issued(user, world):
    """A site that gives a token and a session for $KEY, and says which of them a request has."""
    made = {"token": secrets.token_urlsafe(30), "session": secrets.token_urlsafe(30)}

    def answer(request):
        if request.path == "/oauth/token" and request.token == user.key:
            request.reply(200, json.dumps({"access_token": made["token"]}).encode(),
                          {"Set-Cookie": f"session={made['session']}; Path=/; HttpOnly; Secure"})
        else:
            names = [name for name, value in made.items() if value in str(request.headers)]
            request.reply(200 if names else 401, f"{' '.join(names) or 'log in'}\n".encode())

    serve_site(world, answer)
    return made


@pytest.mark.parametrize("backend", [pytest.param(name, marks=[pytest.mark.slow] * (name != "jail"))
                                     for name in BACKENDS])
def test_curl_keeps_a_token_and_a_cookie_that_work_only_inside(user, issued, backend):
    place = BACKENDS[backend](user)
    result = place.sh(OWN_BROKERED, f"cd /tmp; {LOG_IN}; {WITH_TOKEN}; {WITH_JAR}; cat token jar", status=0)
    first, second, token, *jar = result.stdout.splitlines()
    assert (first, second) == ("token", "session") and jar[-1].startswith("#HttpOnly_")
    assert not any(value in result.stdout or place.leaks(value) for value in issued.values())
    user.write("token", token)
    user.write("jar", jar[-1])
    assert user.host(f"{WITH_TOKEN}; {WITH_JAR}").stdout == "log in\n" * 2


@pytest.mark.slow
def test_a_rotation_keeps_what_was_minted_and_a_revocation_or_a_restart_ends_it(user, issued):
    box = Box(user, *OWN_BROKERED, "--allow", OWN_NAME)
    both = f"{WITH_TOKEN}; {WITH_JAR}"
    box.sh(LOG_IN)
    box.do("update", *OWN_BROKERED, env={"KEY": "sk-" + secrets.token_hex(20)})
    assert box.out(both) == "token\nsession\n"

    client = box.spawn(f"""python3 -uc '
import http.client, sys
connection = http.client.HTTPSConnection("{OWN_NAME}")
for _ in sys.stdin:
    connection.request("GET", "/me", headers={{"Authorization": "Bearer " + open("token").read().strip()}})
    print(connection.getresponse().read().decode(), end="")'""")
    client.stdin.write(b"\n")
    assert next_line(client.stdout) == "token\n"
    box.do("update", "--revoke", "KEY")
    client.stdin.write(b"\n")
    assert next_line(client.stdout) == "log in\n"
    box.do("update", *OWN_BROKERED)
    assert box.out(both) == "log in\n" * 2

    assert box.out(f"{LOG_IN}; {both}") == "token\nsession\n"
    box.do("update", "--revoke", "KEY", "--secret", f"KEY@{OWN_NAME}/*e*")
    assert box.out(f"{both}; {LOG_IN}; {both}") == "log in\nlog in\ntoken\nsession\n"
    box.restart()
    assert box.out(f"{both}; {LOG_IN}; {both}") == "log in\nlog in\ntoken\nsession\n"


@pytest.mark.slow
def test_skopeo_pulls_from_a_registry_with_tokens(user, world, serve, shelf):  # noqa: F811
    tokens = []

    def issue(request):
        tokens.append(make_token(shelf, parse_qs(urlsplit(request.path).query)["scope"][0]))
        request.reply(200, json.dumps({"token": tokens[-1], "access_token": tokens[-1]}).encode())

    serve_site(world, issue, user.key)
    serve(auth={"token": {"realm": f"{OWN}/token", "service": "shelf", "issuer": "lab",
                          "rootcertbundle": str(shelf / "tokens.pem")}})
    result = user.sh(["--secret", f"KEY@{OWN_NAME},{HOST}", "--audit", "audit.jsonl"], f"""set -e
        skopeo copy -q --src-creds "me:$KEY" docker://{IMAGE} oci:pulled:1
        curl -fsS -u "me:$KEY" '{OWN}/token?service=shelf&scope=repository:team/app:pull'""", status=0)
    placeholder = json.loads(result.stdout)["token"]
    assert json.loads(base64.urlsafe_b64decode(placeholder.split(".")[1] + "=="))["iss"] == "lab"
    assert [line["secrets"] for line in user.audit() if "/manifests/" in line.get("path", "")] == [["KEY"]]
    assert not any(token[-40:] in result.stdout or host_leaks(user, token[-40:]) for token in tokens)
    ask = f'curl -so /dev/null -w %{{http_code}} -H "Authorization: Bearer $T" https://{HOST}/v2/team/app/tags/list'
    assert [user.host(ask, env={"T": token}).stdout for token in (tokens[-1], placeholder)] == ["200", "401"]


@pytest.mark.slow
def test_boto3_assumes_a_role_and_cannot_make_a_lasting_key(user, minio):  # noqa: F811
    bucket, stored = minio.bucket(), json.dumps({"access_token": secrets.token_hex(20), "token_type": "Bearer"})
    result = user.python(["--secret", f"AWS_SECRET_ACCESS_KEY@{TARGET}", *SETTING_FLAGS], f"""
        import boto3, botocore.exceptions, json
        made = boto3.client("sts", endpoint_url="https://{TARGET}").assume_role(
            RoleArn="arn:aws:iam::123456789012:role/test", RoleSessionName="test")["Credentials"]
        keys = dict(aws_access_key_id=made["AccessKeyId"], aws_secret_access_key=made["SecretAccessKey"],
                    aws_session_token=made["SessionToken"])
        s3 = boto3.client("s3", endpoint_url="https://{TARGET}", **keys)
        s3.put_object(Bucket="{bucket}", Key="auth/token", Body={stored!r}, ContentType="application/json")
        print(json.dumps(keys))
        print(s3.get_object(Bucket="{bucket}", Key="auth/token")["Body"].read().decode())
        try:
            boto3.client("iam", endpoint_url="https://{TARGET}").create_access_key()
        except Exception as refusal:
            print(refusal)""", env=minio.env)
    keys, got, *_ = result.stdout.splitlines()
    assert got == stored and "IAM shows a new key only once" in result.stderr
    assert minio.client().get_object(Bucket=bucket, Key="auth/token")["Body"].read().decode() == stored
    assert all("hushbox" in json.loads(keys)[name] for name in ("aws_secret_access_key", "aws_session_token"))
    with pytest.raises(botocore.exceptions.ClientError):
        minio.client(**json.loads(keys)).list_buckets()


@pytest.mark.slow
def test_what_a_login_files_token_mints_is_captured(user, issued):
    login = user.write("../.tool/login.json", json.dumps({"access_token": user.key}), 0o600)
    result = user.sh(["--login", f"{login}@{OWN_NAME}"],
                     f"KEY=$(cut -d'\"' -f4 {login}); {LOG_IN}; {WITH_TOKEN}; cat token jar", status=0)
    assert result.stdout.startswith("token\n") and not any(value in result.stdout for value in issued.values())


@pytest.mark.slow
def test_a_second_secret_in_the_request_lends_a_token_neither_its_targets_nor_its_life(user, world):
    real, env = secrets.token_urlsafe(30), {"DECOY": "sk-" + secrets.token_hex(20)}
    serve_site(world, lambda request: request.reply(200, json.dumps(
        {"access_token": real} if request.path == "/oauth/token" else real in str(request.headers)).encode()))
    box = Box(user, "--secret", f"DECOY@{OWN_NAME}", "--secret", f"KEY@{OWN_NAME}/oauth/*", env=env)
    within = WITH_TOKEN.replace("/me", "/oauth/me")
    box.sh(LOG_IN.replace("-X POST", '-X POST -H "X-Api-Key: $DECOY"'))
    assert box.out(f"{within}; {WITH_TOKEN}") == "truefalse"
    box.do("update", "--revoke", "KEY")
    assert box.out(within) == "false"
