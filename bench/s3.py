"""One large upload to MinIO by boto3, which the gateway verifies and signs anew."""

import re
import shutil
import subprocess
from functools import partial
from pathlib import Path
from typing import Iterator

from bench.common import (ENVIRONMENT, IN_WORLD, LAB, SERVER_ADDRESS, SERVER_NAME, WORKSPACE, Figure, medians, output,
                          sandboxed, serving, spawn)
from bench.requests import GIB

ROUNDS = 5
SIZE = GIB
PORT = 9000
ENDPOINT = f"https://{SERVER_NAME}:{PORT}"
ID, SECRET = "AKIAMADEUPFORTHEBENCH", "made/up+for0the1benchmark2q7Zx4Vn9KpL2Rw"
# As `aws s3 cp` does it: parts of 8 MiB, ten at a time. It waits at the end, so that the gateway can be looked at.
UPLOAD = f"""import boto3, sys, time
s3 = boto3.client("s3", "us-east-1", endpoint_url="{ENDPOINT}")
s3.list_buckets()["Buckets"] or s3.create_bucket(Bucket="bench")
start = time.monotonic()
s3.upload_file("large", "bench", "large")
print(time.monotonic() - start, s3.head_object(Bucket="bench", Key="large")["ContentLength"], flush=True)
s3.delete_object(Bucket="bench", Key="large")
sys.stdin.read()"""


def gigabits(prefix: list[str], peaks_kib: list[int]) -> float:
    with spawn([*prefix, "python3", "-c", UPLOAD], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        printed = process.stdout.readline().split() if process.stdout else []
        if printed[1:] != [str(SIZE)]:
            raise RuntimeError("the upload failed")
        if prefix:
            gateway = output(["pgrep", "-n", "hushbox-gateway"], 0).strip()
            peaks_kib.append(int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{gateway}/status").read_text())[0]))
        process.communicate()
    return SIZE * 8 / float(printed[0]) / 1e9


def measure() -> Iterator[Figure]:
    folder = LAB / "minio"
    folder.mkdir()
    shutil.copy(LAB / "server.pem", folder / "public.crt")
    shutil.copy(LAB / "server.key", folder / "private.key")
    output(["sh", "-c", f"head -c {SIZE} /dev/urandom >large"])
    minio = ["env", f"HOME={folder}", "MINIO_UPDATE=off", "MINIO_BROWSER=off", f"MINIO_ROOT_USER={ID}",
             f"MINIO_ROOT_PASSWORD={SECRET}", f"{LAB}/programs/bin/minio", "server", "--quiet", "--address", f":{PORT}",
             "--certs-dir", str(folder), str(folder / "data")]
    settings = {"AWS_ACCESS_KEY_ID": ID, "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_CA_BUNDLE": f"{LAB}/ca.pem",
                "AWS_EC2_METADATA_DISABLED": "true"}
    # The file is read from the bare folder, so that the figure is the gateway's and not the file view's.
    flags = ["--secret", f"AWS_SECRET_ACCESS_KEY@{SERVER_NAME}:{PORT}", "-e", "AWS_EC2_METADATA_DISABLED",
             "--workspace", ".:direct"]
    peaks_kib: list[int] = []
    ENVIRONMENT.update(settings)
    with serving([*IN_WORLD, *minio], SERVER_ADDRESS, PORT):
        output(["curl", "-fs", "--retry", "20", "--retry-all-errors", f"{ENDPOINT}/minio/health/cluster"])
        rate = medians(ROUNDS, {"direct": partial(gigabits, [], peaks_kib),
                                "hushbox": partial(gigabits, sandboxed(flags), peaks_kib)})
    for name in settings:
        del ENVIRONMENT[name]
    (WORKSPACE / "large").unlink()
    shutil.rmtree(folder)
    yield Figure("1 GiB S3 upload, signed anew", rate["hushbox"], "Gbit/s", "direct", rate["direct"], at_least=0.7)
    yield Figure("gateway's peak memory in that upload", max(peaks_kib) / 1024, "MiB", at_most=32)
