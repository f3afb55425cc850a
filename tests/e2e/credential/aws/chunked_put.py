"""Uploads in signed chunks, as the Java SDK does over TLS if asked to: chunked_put.py PATH plain|trailer|forged"""

import base64
import hashlib
import hmac
import http.client
import os
import random
import sys
import time
import zlib

path, way = sys.argv[1:]
host = os.environ["AWS_ENDPOINT_URL"].removeprefix("https://")
stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
scope = f"{stamp[:8]}/us-east-1/s3/aws4_request"
key = b"AWS4" + os.environ["AWS_SECRET_ACCESS_KEY"].encode()
for part in scope.split("/"):
    key = hmac.digest(key, part.encode(), "sha256")


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def sign(kind, *rest):
    return hmac.new(key, "\n".join(["AWS4-HMAC-SHA256" + kind, stamp, scope, *rest]).encode(), "sha256").hexdigest()


def encode(signature):
    body = b""
    for start in [*range(0, len(data), 65536), len(data)]:
        piece = data[start:start + 65536]
        signature = sign("-PAYLOAD", signature, sha256(b""), sha256(piece + b"!" * (way == "forged" and start > 0)))
        body += b"%x;chunk-signature=%s\r\n%s" % (len(piece), signature.encode(), piece + b"\r\n" * bool(piece))
    if way == "trailer":
        field = b"x-amz-checksum-crc32:" + base64.b64encode(zlib.crc32(data).to_bytes(4, "big"))
        signature = sign("-TRAILER", signature, sha256(field + b"\n"))
        body += field + b"\r\nx-amz-trailer-signature:" + signature.encode() + b"\r\n"
    return body + b"\r\n"


data = random.Random(1).randbytes(300000)
payload = "STREAMING-AWS4-HMAC-SHA256-PAYLOAD" + "-TRAILER" * (way == "trailer")
fields = {"content-encoding": "aws-chunked", "content-length": str(len(encode("0" * 64))), "host": host,
          "x-amz-content-sha256": payload, "x-amz-date": stamp, "x-amz-decoded-content-length": str(len(data))}
if way == "trailer":
    fields["x-amz-trailer"] = "x-amz-checksum-crc32"
canonical = ["PUT", path, "", *map(":".join, fields.items()), "", ";".join(fields), payload]
seed = sign("", sha256("\n".join(canonical).encode()))
fields["authorization"] = (f"AWS4-HMAC-SHA256 Credential={os.environ['AWS_ACCESS_KEY_ID']}/{scope},"
                           f"SignedHeaders={';'.join(fields)},Signature={seed}")
connection = http.client.HTTPSConnection(host)
connection.request("PUT", path, encode(seed), fields)
response = connection.getresponse()
print(response.status, response.read().decode())
