"""Where an AWS key's three parts come from, and what the guest has of them."""

import json
import secrets

import pytest
from services import Server

ID, SECRET, TOKEN = "AKIAMADEUPFORTHETEST", secrets.token_urlsafe(30), "IQoJ" + secrets.token_urlsafe(90)
ENV = {"AWS_ACCESS_KEY_ID": ID, "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_SESSION_TOKEN": TOKEN}
OTHER = {"AWS_ACCESS_KEY_ID": "AKIAOFANOTHERACCOUNT", "AWS_SECRET_ACCESS_KEY": secrets.token_urlsafe(30),
         "AWS_SESSION_TOKEN": secrets.token_urlsafe(90)}
EXPORT = json.dumps({"Version": 1, "AccessKeyId": ID, "SecretAccessKey": SECRET, "SessionToken": TOKEN}, indent=4)
BOUND = ["--secret", "AWS_SECRET_ACCESS_KEY@api.example.test"]
SHOW = 'echo "$AWS_ACCESS_KEY_ID ${#AWS_SECRET_ACCESS_KEY} ${AWS_SESSION_TOKEN:+token}"'


def entries(env):
    return "".join(f"{name}={value}\n" for name, value in env.items())


def test_an_env_file_shows_the_id_and_two_placeholders(user):
    user.write(".env", entries(ENV) + "COPY=${AWS_SESSION_TOKEN}\n")
    result = user.sh([*BOUND, "--env-file", ".env"], "cat .env; echo $COPY; env | grep ^AWS_[AS] | sort", env=OTHER)
    shown = result.stdout.splitlines()
    assert shown[:3] == shown[5:] and shown[0] == f"AWS_ACCESS_KEY_ID={ID}" and shown[2].endswith("=" + shown[4])
    assert SECRET not in result.stdout and TOKEN not in result.stdout and "bound to nothing" not in result.stderr


def test_a_token_of_another_key_is_left_alone(user):
    user.write(".env", entries({"AWS_ACCESS_KEY_ID": ID, "AWS_SECRET_ACCESS_KEY": SECRET}))
    assert user.sh([*BOUND, "--env-file", ".env"], SHOW, env=OTHER).stdout == f"{ID} 40 \n"
    user.write("../secret", SECRET + "\n")
    flags = [*BOUND, "--secret-from", "AWS_SECRET_ACCESS_KEY=file:../secret"]
    assert user.sh([*flags, "-e", f"AWS_ACCESS_KEY_ID={ID}"], SHOW, env=OTHER).stdout == f"{ID} 40 \n"
    assert user.sh(flags, SHOW, env={"AWS_ACCESS_KEY_ID": ID, "AWS_SESSION_TOKEN": TOKEN}).stdout == f"{ID} 40 token\n"


def test_a_source_variable_brings_its_own_companions(user):
    env = OTHER | {name.replace("AWS", "PROD"): value for name, value in ENV.items()}
    flags = [*BOUND, "--secret-from", "AWS_SECRET_ACCESS_KEY=env:PROD_SECRET_ACCESS_KEY"]
    assert user.sh(flags, SHOW, env=env).stdout == f"{ID} 40 token\n"


@pytest.mark.parametrize("content", [EXPORT.encode(), EXPORT.replace("\n", "\r\n").encode("utf-8-sig") + b"\r\n\r\n",
                                     EXPORT.encode("utf-16"), f'{{"Credentials": {EXPORT}}}'.encode()],
                         ids=["clean", "windows", "utf-16", "sts"])
def test_exported_json_from_a_config_file(user, content):
    path = user.write("../key.json", content)
    user.write("../config.yaml", f"secrets: {{AWS: {{for: [api.example.test], from: 'file:{path}'}}}}")
    assert user.sh(["--config", "../config.yaml"], SHOW, env=OTHER).stdout == f"{ID} 40 token\n"


@pytest.mark.parametrize("flags, value, why", [
    (["-e", "AWS_SESSION_TOKEN"], SECRET, "drop the -e"),
    (["-e", "AWS_SESSION_TOKEN"], EXPORT, "drop the -e"),
    (["-e", f"COPY={TOKEN}"], SECRET, "would hand it to the guest"),
    (["--mount-secret", "AWS_SESSION_TOKEN"], SECRET, "would hand the guest"),
    ([], EXPORT[:-1], "not one AWS key"),
    ([], entries(ENV), "not one AWS key"),
    ([], EXPORT.replace(ID, "AKIA\\r\\nx: y"), "a request cannot carry"),
    (["--secret", "AWS_SECRET_ACCESS_KEY@*.amazonaws.com"], SECRET, "sts.REGION.amazonaws.com"),
    (["--secret", "AWS@api.example.test", "--secret-from", "AWS=cmd:echo '{\"SecretAccessKey\": \"a\",}'"], SECRET,
     "not one AWS key"),
], ids=range(9))
def test_refusals_at_the_start(user, flags, value, why):
    env = ENV | {"AWS_SECRET_ACCESS_KEY": value}
    said = user.hushbox("run", *BOUND, *flags, "--", "true", env=env, status=125).stderr
    assert why in said and SECRET not in said and TOKEN not in said


@pytest.mark.parametrize("source", ["env:AWS_SECRET_ACCESS_KEY", "cmd:false"])
def test_a_dry_run_takes_awss_own_hosts(user, source):
    hosts = ",".join(f"{service}.us-east-1.amazonaws.com" for service in ("b.s3", "s3", "sts", "bedrock-runtime"))
    flags = ["--secret", f"AWS_SECRET_ACCESS_KEY@{hosts}", "--secret-from", f"AWS_SECRET_ACCESS_KEY={source}"]
    said = user.hushbox("run", "--dry-run", *flags, "--", "true", env=ENV, status=0).stdout
    assert "an AWS key that signs for" in said and SECRET not in said and TOKEN not in said


@pytest.mark.slow
def test_a_tenant_borrows_the_whole_key_and_adds_none_of_it_to_its_own(user):
    user.write("../keys.env", entries(ENV))
    server = Server(user, *BOUND, "--env-file", "../keys.env", "--allow", "other.example.test", env=OTHER)
    server.create("lent", secrets=["AWS_SECRET_ACCESS_KEY"])
    server.create("none")
    assert server.sh(SHOW, "lent")["stdout"] == f"{ID} 40 token\n"
    assert not [name for name in ("lent", "none") if TOKEN in server.sh("env", name)["stdout"]]

    server = Server(user, "--allow", "other.example.test", env={"AWS_ACCESS_KEY_ID": ID, "AWS_SESSION_TOKEN": TOKEN})
    server.create("own", secrets={"AWS_SECRET_ACCESS_KEY": {"for": "other.example.test", "value": SECRET}})
    assert server.sh(SHOW, "own")["stdout"] == " 40 \n"


def test_the_key_is_sent_as_text_only_where_the_user_says(user, world):
    script = 'curl -sS -o /dev/null -H "X-Api-Key: $AWS_SECRET_ACCESS_KEY" https://api.example.test/'
    assert "an AWS key only signs" in user.sh(BOUND, script + "first", env=ENV).stderr
    user.sh([*BOUND, "--secret-in", "AWS_SECRET_ACCESS_KEY=header:x-api-key"], script + "second", env=ENV)
    assert (world.urls(), world.urls(SECRET)) == (["/first", "/second"], ["/second"])


def test_what_is_missing_of_a_key_is_named_with_its_cure(user):
    said = user.hushbox("run", *BOUND, "--", "true", status=125).stderr
    assert "--secret-from 'AWS_SECRET_ACCESS_KEY=cmd:aws configure export-credentials'" in said
    alone = {"AWS_SECRET_ACCESS_KEY": SECRET}
    assert "set AWS_ACCESS_KEY_ID beside it" in user.sh(BOUND, "true", env=alone).stderr
    for flags, env in (([], ENV), (["-e", f"AWS_ACCESS_KEY_ID={ID}"], alone),
                       (["--secret", "AWS_ACCESS_KEY_ID@api.example.test"], ENV)):
        assert "has no id" not in user.sh([*BOUND, *flags], "true", env=env).stderr
