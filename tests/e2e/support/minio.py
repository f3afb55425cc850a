"""MinIO in the lab's world: an S3 and an STS that verify every signature, those of chunks and trailers too."""

import contextlib
import http.client
import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from lab import LAB, OWN_ADDRESS, OWN_NAME, World, wait_until

PROGRAM = LAB / "programs/bin/minio"
PORT = 9000
TARGET = f"{OWN_NAME}:{PORT}"
ENDPOINT = f"https://{TARGET}"
REGION = "us-east-1"
# No secrets, so they go to guests as they are. Without the last, a client that lacks a key asks a metadata address.
SETTINGS = {"AWS_ENDPOINT_URL": ENDPOINT, "AWS_REGION": REGION, "AWS_DEFAULT_REGION": REGION,
            "AWS_EC2_METADATA_DISABLED": "true"}
SETTING_FLAGS = [word for name, value in SETTINGS.items() for word in ("-e", f"{name}={value}")]


class Minio:
    """`env` is the environment of a caller who has the root key, which may call AssumeRole."""

    def __init__(self, cleanup):
        if not PROGRAM.exists():
            pytest.skip("needs tests/lab/programs")
        self.id, self.secret = "AKIA" + secrets.token_hex(8).upper(), secrets.token_urlsafe(30).replace("-", "/")
        self.env = SETTINGS | {"AWS_ACCESS_KEY_ID": self.id, "AWS_SECRET_ACCESS_KEY": self.secret,
                               "AWS_CA_BUNDLE": str(LAB / "ca.pem")}
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir=LAB)))
        shutil.copy(LAB / "server.pem", folder / "public.crt")
        shutil.copy(LAB / "server.key", folder / "private.key")
        settings = {"PATH": "/usr/bin:/usr/sbin:/bin:/sbin", "HOME": str(folder), "MINIO_UPDATE": "off",
                    "MINIO_BROWSER": "off", "MINIO_ROOT_USER": self.id, "MINIO_ROOT_PASSWORD": self.secret}
        command = [PROGRAM, "server", "--address", f":{PORT}", "--certs-dir", folder, folder / "data"]
        World(cleanup).spawn(command, PORT, OWN_ADDRESS, env=settings, stdout=subprocess.DEVNULL,
                             stderr=subprocess.DEVNULL)
        wait_until(self.is_ready)

    @staticmethod
    def is_ready():
        with contextlib.suppress(OSError), contextlib.closing(http.client.HTTPSConnection(TARGET)) as connection:
            connection.request("GET", "/minio/health/cluster")
            return connection.getresponse().status == 200
        return False

    def client(self, service="s3", **keys):
        """A boto3 client in the test's own process, with the root key unless `keys` has another."""
        import boto3
        import botocore.config
        config = botocore.config.Config(signature_version="s3v4" if service == "s3" else "v4",
                                        retries={"max_attempts": 0})
        keys = {"aws_access_key_id": self.id, "aws_secret_access_key": self.secret} | keys
        return boto3.client(service, REGION, endpoint_url=ENDPOINT, verify=str(LAB / "ca.pem"), config=config, **keys)

    def bucket(self):
        """Makes an empty one, and returns its name."""
        name = "b" + secrets.token_hex(6)
        self.client().create_bucket(Bucket=name)
        return name

    def session(self):
        """The variables of a new temporary key."""
        made = self.client("sts").assume_role(RoleArn="arn:aws:iam::123456789012:role/test",
                                              RoleSessionName="test")["Credentials"]
        return {"AWS_ACCESS_KEY_ID": made["AccessKeyId"], "AWS_SECRET_ACCESS_KEY": made["SecretAccessKey"],
                "AWS_SESSION_TOKEN": made["SessionToken"]}


@pytest.fixture(scope="module")
def minio():
    """One server for all the tests of a module, which imports this fixture."""
    with contextlib.ExitStack() as cleanup:
        yield Minio(cleanup)
