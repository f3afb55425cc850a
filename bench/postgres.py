"""pgbench's read-only queries through the gateway, against the same through PgBouncer with no sandbox."""

import re
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from typing import Iterator

from bench.common import (IN_WORLD, KEY, LAB, SERVER_ADDRESS, SERVER_NAME, TESTER, Figure, medians, output, running,
                          sandboxed, wait_for)

ROUNDS = 5
SECONDS = 3
CLIENTS = 8
AS_TESTER = ["setpriv", "--reuid", str(TESTER), "--regid", str(TESTER), "--clear-groups"]


def program(name: str) -> str:
    return str(max(Path("/usr/lib/postgresql").iterdir(), key=lambda path: int(path.name)) / "bin" / name)


def pgbench(host: str, port: int, mode: str, *arguments: str) -> list[str]:
    return ["sh", "-c", 'PGPASSWORD=$KEY exec "$@"', "sh", program("pgbench"), *arguments,
            f"host={host} port={port} user=app dbname=postgres sslmode={mode}"]


def rate(command: list[str]) -> float:
    return float(re.findall(r"tps = ([\d.]+)", output(command))[0])


def wait_until_ready(host: str, port: int) -> None:
    wait_for(lambda: subprocess.call([program("pg_isready"), "-qh", host, "-p", str(port)]) == 0, "Postgres")


def compare(folder: Path, name: str, has_tls: bool) -> Figure:
    """With TLS, the server is in the world and both hops are encrypted. Without, it is on loopback."""
    host, address, mode = (SERVER_NAME, SERVER_ADDRESS, "require") if has_tls else ("127.0.0.1", "127.0.0.1", "disable")
    (folder / "pgbouncer.ini").write_text(
        f"[databases]\npostgres = host={address}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nunix_socket_dir =\n"
        f"auth_type = scram-sha-256\nauth_file = {folder}/users\nserver_tls_sslmode = {mode}\n"
        f"client_tls_sslmode = {mode}\nclient_tls_cert_file = {LAB}/server.pem\n"
        f"client_tls_key_file = {LAB}/server.key\n")
    server = [*(IN_WORLD if has_tls else []), *AS_TESTER, program("postgres"), "-D", f"{folder}/data", "-F", "-k", "",
              "-h", address, f"--ssl={has_tls}", "--log_min_messages=panic"]
    queries = ["-nS", "-c", str(CLIENTS), "-T", str(SECONDS)]
    with running(server):
        wait_until_ready(address, 5432)
        output(["sh", "-c", '"$@" 2>&1', "sh", *pgbench(host, 5432, mode, "-iq")])
        with running(["pgbouncer", "-q", f"{folder}/pgbouncer.ini"], TESTER):
            wait_until_ready("127.0.0.1", 6432)
            flags = ["--secret", f"KEY@{host if has_tls else 'host'}:5432"]
            rates = medians(ROUNDS, {
                "PgBouncer": partial(rate, pgbench("127.0.0.1", 6432, mode, *queries)),
                "hushbox": partial(rate, sandboxed(flags, *pgbench(host, 5432, mode, *queries))),
            })
    return Figure(name, rates["hushbox"], "/s", "PgBouncer", rates["PgBouncer"], at_least=0.9)


def measure() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory(dir=LAB) as name:
        folder = Path(name)
        shutil.chown(folder, TESTER)
        (folder / "users").write_text(f'"app" "{KEY}"\n')
        output(["sh", "-ec", f"""cd {folder}; umask 077; echo $KEY >password
                {program("initdb")} -N -D data -U app --pwfile password -A scram-sha-256
                echo 'host all all all scram-sha-256' >>data/pg_hba.conf
                cat {LAB}/server.pem >data/server.crt; cat {LAB}/server.key >data/server.key"""])
        yield compare(folder, "pgbench -S, in TLS", True)
        yield compare(folder, "pgbench -S, on the host without TLS", False)
