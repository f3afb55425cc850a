"""Real clients against MinIO, which verifies every signature."""

import json
import random
import shutil
import subprocess
from pathlib import Path

import botocore.exceptions
import pytest
from backends import BACKENDS
from boxes import Box
from lab import LAB, SOURCE, next_line, wait_until
from minio import ENDPOINT, SETTING_FLAGS, TARGET, minio  # noqa: F401

HERE = Path(__file__).parent
BOUND = ["--secret", f"AWS_SECRET_ACCESS_KEY@{TARGET}", *SETTING_FLAGS]
BOTO = f"""import boto3, botocore.config, os, requests, sys, time
def client(**config):
    return boto3.client("s3", endpoint_url="{ENDPOINT}", config=botocore.config.Config(**config))
"""


@pytest.fixture
def server(minio):  # noqa: F811
    return minio


def curl(path, secret="AWS_SECRET_ACCESS_KEY", options=""):
    return (f"curl -sS --aws-sigv4 aws:amz:us-east-1:s3 -u \"$AWS_ACCESS_KEY_ID:${secret}\" {options} "
            '${AWS_SESSION_TOKEN:+-H "x-amz-security-token: $AWS_SESSION_TOKEN"} '
            f"-H 'x-amz-content-sha256: UNSIGNED-PAYLOAD' {ENDPOINT}/{path}")


@pytest.fixture
def stored(server):
    """The path of an object that holds "hello"."""
    bucket = server.bucket()
    server.client().put_object(Bucket=bucket, Key="k", Body=b"hello")
    return f"{bucket}/k"


@pytest.mark.slow
@pytest.mark.sanitized
def test_boto3_with_a_session_token(user, server):
    env, bucket = server.session(), server.bucket()
    user.write("aws.py", BOTO + f"""
s3, where = client(signature_version="s3v4"), dict(Bucket="{bucket}", Key="a b+c=d:é")
s3.put_object(**where, Body=b"0123456789" * 300000, ChecksumAlgorithm="CRC32")
print(s3.get_object(**where, Range="bytes=20003-20005")["Body"].read())
url, brief = [s3.generate_presigned_url("get_object", where, seconds) for seconds in (86400, 1)]
print(len(requests.get(url).content), requests.put(s3.generate_presigned_url("put_object", where), b"new").status_code)
time.sleep(1.1)
print("expired" in requests.get(brief).text, url, os.environ["AWS_SECRET_ACCESS_KEY"], os.environ["AWS_SESSION_TOKEN"])
""")
    result = user.sh([*BOUND, "--audit", "../audit.jsonl"], "python3 aws.py", env=env, status=0)
    *printed, url, secret, token = result.stdout.split()
    assert printed == ["b'345'", "3000000", "200", "True"] and "unswapped" not in result.stderr
    assert {tuple(line["secrets"]) for line in user.audit("../audit.jsonl") if line["event"] == "request"} == {
        ("AWS_SECRET_ACCESS_KEY",)}
    # What the guest had is worth nothing outside.
    assert "<Error>" in user.execute(["curl", "-sS", url]).stdout
    with pytest.raises(botocore.exceptions.ClientError):
        server.client(aws_access_key_id=env["AWS_ACCESS_KEY_ID"], aws_secret_access_key=secret,
                      aws_session_token=token).list_buckets()


@pytest.mark.slow
@pytest.mark.parametrize("program", ["/usr/bin/aws", f"{LAB}/programs/bin/aws"], ids=["old", "new"])
def test_the_cli_copies_a_large_object_both_ways(user, server, program):
    user.write("large", random.randbytes(9 << 20))
    aws, bucket = f"{program} --endpoint-url {ENDPOINT} s3", server.bucket()
    # The new one's scripts name the folder that it was installed in.
    shared = [f"--volume={path}:{path}:ro" for path in (LAB / "programs", "/var/cache/hushbox-tests/programs")]
    result = user.sh([*BOUND, *shared], f"""
        {aws} cp --quiet large s3://{bucket}/large && {aws} cp --quiet s3://{bucket}/large - | cmp - large && echo same
        AWS_ACCESS_KEY_ID=AKIASOMEONEELSESKEY0 AWS_SECRET_ACCESS_KEY=theirs {aws} ls 2>&1""", env=server.env)
    assert result.stdout.startswith("same\n") and "hushbox: it is not signed with a key" in result.stdout, result


@pytest.mark.slow
def test_the_javascript_sdk(user, server):
    for name in ("@aws", "@aws-crypto", "@aws-sdk", "@smithy", "tslib"):
        if (SOURCE / "node_modules" / name).exists():
            shutil.copytree(SOURCE / "node_modules" / name, user.workspace / "node_modules" / name,
                            ignore=shutil.ignore_patterns("dist-types", "dist-es"))
    subprocess.run(["chmod", "-R", "a+rX", user.workspace / "node_modules"], check=True)
    user.write("sdk.js", (HERE / "sdk.js").read_text())
    result = user.sh(BOUND, f"node sdk.js {server.bucket()}", env=server.session())
    assert result.stdout == "234 100010\n", result.stderr


@pytest.mark.sanitized
def test_signed_chunks_and_their_trailer(user, server):
    bucket = server.bucket()
    user.write("put.py", (HERE / "chunked_put.py").read_text())
    script = f"for way in plain trailer forged; do python3 put.py /{bucket}/$WHERE$way $way; done"
    outside = user.host(script, env=server.env | {"WHERE": "direct-"}).stdout.splitlines()
    inside = user.sh(BOUND, script, env=server.env).stdout.splitlines()
    assert [line[:3] for line in outside[:3]] == [line[:3] for line in inside[:3]] == ["200", "200", "403"]
    assert "hushbox: a chunk" in inside[2]
    names = [item["Key"] for item in server.client().list_objects_v2(Bucket=bucket)["Contents"]]
    assert names == ["direct-plain", "direct-trailer", "plain", "trailer"]
    assert server.client().get_object(Bucket=bucket, Key="trailer")["Body"].read() == random.Random(1).randbytes(300000)


@pytest.mark.slow
def test_minios_own_client_with_and_without_signed_chunks(user, server):
    program = LAB / "programs/bin/mc"
    if not program.exists():
        pytest.skip("needs tests/lab/programs")
    bucket, data = server.bucket(), random.randbytes(300000)
    user.write("data", data)
    user.write("relay.py", (HERE / "tls_relay.py").read_text())
    result = user.sh([*BOUND, f"--volume={program}:/opt/mc:ro"], f"""set -e
        key=$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY:$AWS_SESSION_TOKEN
        export MC_HOST_tls=https://$key@{TARGET} MC_HOST_plain=http://$key@{TARGET} MC_CONFIG_DIR=/tmp/mc
        /opt/mc -q cp data tls/{bucket}/whole >&2
        python3 relay.py /opt/mc -q cp data plain/{bucket}/chunks
        python3 relay.py /opt/mc -q cp --checksum CRC32C data plain/{bucket}/trailer
        /opt/mc cat tls/{bucket}/chunks | cmp - data""", env=server.session(), status=0)
    assert result.stdout.split() == ["STREAMING-AWS4-HMAC-SHA256-PAYLOAD", "STREAMING-UNSIGNED-PAYLOAD-TRAILER"]
    for name in ("whole", "chunks", "trailer"):
        assert server.client().get_object(Bucket=bucket, Key=name)["Body"].read() == data


@pytest.mark.slow
def test_a_post_form_is_refused_with_the_cure(user, server):
    user.write("aws.py", BOTO + f"""
for version in "s3v4", "s3":
    form = client(signature_version=version).generate_presigned_post("{server.bucket()}", "k")
    print(requests.post(form["url"], form["fields"], files=dict(file=b"x")).text)
""")
    for flags in ([], ["--on-foreign", "pass"]):
        assert user.sh([*BOUND, *flags], "python3 aws.py", env=server.env).stdout.count("use a presigned PUT") == 2


@pytest.mark.parametrize("flags, secret", [
    (["--secret", f"S3_SECRET@{TARGET}", "--secret", f"KEY@{TARGET}", "-e", "AWS_ACCESS_KEY_ID", *BOUND[2:],
      "--secret", f"AWS_SESSION_TOKEN@{TARGET}"], "S3_SECRET"),
    ([*BOUND, "--secret", f"AWS_ACCESS_KEY_ID@{TARGET}", "--secret", f"AWS_SESSION_TOKEN@{TARGET}"],
     "AWS_SECRET_ACCESS_KEY"),
    ([*BOUND, "-e", "AWS_ACCESS_KEY_ID"], "AWS_SECRET_ACCESS_KEY"),
], ids=["any-name", "three-secrets", "id-passed"])
def test_ways_to_name_a_key(user, server, stored, flags, secret):
    env = server.session()
    env[secret] = env.pop("AWS_SECRET_ACCESS_KEY")
    result = user.sh(flags, f"{curl(stored, secret)}; env", env=env)
    assert result.stdout.startswith("hello"), result
    assert env[secret] not in result.stdout and env["AWS_SESSION_TOKEN"] not in result.stdout


@pytest.mark.slow
def test_a_presigned_url_with_three_secrets(user, server, stored):
    user.write("aws.py", BOTO + f"""
where = dict(Bucket="{stored.split("/")[0]}", Key="k")
print(requests.get(client(signature_version="s3v4").generate_presigned_url("get_object", where)).content)""")
    flags = [*BOUND, "--secret", f"AWS_ACCESS_KEY_ID@{TARGET}", "--secret", f"AWS_SESSION_TOKEN@{TARGET}"]
    result = user.sh(flags, "python3 aws.py", env=server.session())
    assert (result.stdout, result.stderr) == ("b'hello'\n", "")


@pytest.mark.slow
def test_version_2_in_a_header_and_in_a_url(user, server):
    user.write("aws.py", BOTO + f"""
s3, where = client(signature_version="s3"), dict(Bucket="{server.bucket()}", Key="a b")
s3.put_object(**where, Body=b"hello", Metadata=dict(a="b"))
url = s3.generate_presigned_url("get_object", where | dict(ResponseContentType="a/b c"), 86400)
print("AWSAccessKeyId" in url, requests.get(url).text)""")
    assert user.sh(BOUND, "python3 aws.py", env=server.env).stdout == "True hello\n"


def test_two_keys_for_one_host(user, server, stored):
    second = {name.replace("AWS_", "R2_"): value for name, value in server.session().items()}
    script = f"""{curl(stored)}; AWS_ACCESS_KEY_ID=$R2_ACCESS_KEY_ID AWS_SESSION_TOKEN=$R2_SESSION_TOKEN
                 {curl(stored, "R2_SECRET_ACCESS_KEY")}"""
    flags = [*BOUND, "--secret", f"R2_SECRET_ACCESS_KEY@{TARGET}", "--audit", "../audit.jsonl"]
    assert user.sh(flags, script, env=server.env | second).stdout == "hellohello"
    assert [line["secrets"] for line in user.audit("../audit.jsonl") if line["event"] == "request"] == [
        ["AWS_SECRET_ACCESS_KEY"], ["R2_SECRET_ACCESS_KEY"]]


def export(user, env):
    names = {"AccessKeyId": "AWS_ACCESS_KEY_ID", "SecretAccessKey": "AWS_SECRET_ACCESS_KEY",
             "SessionToken": "AWS_SESSION_TOKEN"}
    user.write("../new.json", json.dumps({key: env.get(name) for key, name in names.items()}, indent=2)).rename(
        user.home / "key.json")


@pytest.mark.slow
def test_a_refresh_brings_a_whole_new_key(user, server, stored):
    export(user, server.session() | {"AWS_SESSION_TOKEN": "a-token-that-has-expired"})
    flags = [*BOUND, "--secret-from", f"AWS_SECRET_ACCESS_KEY=cmd:cat {user.home}/key.json",
             "--secret-refresh", "AWS_SECRET_ACCESS_KEY=1s"]
    process = user.start(flags, f"while read line; do {curl(stored)} | tail -n1; echo; done")

    def is_served():
        process.stdin.write(b"\n")
        return next_line(process.stdout) == "hello\n"

    assert not is_served()
    export(user, server.session())
    wait_until(is_served)


@pytest.mark.slow
def test_rotation_restart_and_revocation_on_an_open_connection(user, server, stored):
    export(user, server.session())
    box = Box(user, *BOUND, "--secret-from", f"AWS_SECRET_ACCESS_KEY=file:{user.home}/key.json", "--allow", TARGET)
    user.write("aws.py", BOTO + f"""s3 = client(retries=dict(max_attempts=0))
for _ in sys.stdin:
    try:
        print(s3.get_object(Bucket="{stored.split("/")[0]}", Key="k")["Body"].read().decode(), flush=True)
    except Exception:
        print("refused", flush=True)
""")
    process = box.spawn("python3 aws.py")

    def ask():
        process.stdin.write(b"\n")
        return next_line(process.stdout).strip()

    assert ask() == "hello"
    for key in (server.session(), server.env, server.session()):
        export(user, key)
        box.do("update", *BOUND[:2])
        assert ask() == "hello"
        assert box.out("echo $AWS_ACCESS_KEY_ID") == key["AWS_ACCESS_KEY_ID"] + "\n"
    export(user, server.env | {"AWS_SECRET_ACCESS_KEY": "no-longer-the-right-one"})
    box.do("update", *BOUND[:2])
    assert ask() == "refused"
    export(user, server.session())
    box.do("update", *BOUND[:2])
    assert ask() == "hello"
    box.do("update", "--revoke", "AWS_SECRET_ACCESS_KEY")
    assert ask() == "refused"
    box.do("update", *BOUND[:2], env=server.env)
    box.restart(env=server.session())
    assert box.out(curl(stored)) == "hello"


@pytest.mark.parametrize("backend", [pytest.param(name, marks=[pytest.mark.slow] * (name != "jail"))
                                     for name in BACKENDS])
def test_on_each_backend_and_nowhere_in_the_guest(user, server, stored, backend):
    place, env = BACKENDS[backend](user), server.session()
    user.write("../keys.env", "".join(f"{name}={value}\n" for name, value in env.items()))
    process = place.start([*BOUND, "--env-file", "../keys.env"], f"""{curl(stored)}; echo; read line
        cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; grep -rs '' /run/hushbox/secrets /tmp""")
    assert next_line(process.stdout) == "hello\n"
    values = env["AWS_SECRET_ACCESS_KEY"], env["AWS_SESSION_TOKEN"]
    assert [{*map(str, place.leaks(value))} for value in values] == [{f"{user.home}/keys.env"}] * 2
    seen = process.communicate(b"\n")[0].decode(errors="replace")
    assert env["AWS_ACCESS_KEY_ID"] in seen and not [value for value in values if value in seen]
