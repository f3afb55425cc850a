"""Debian's PostgreSQL: one in the world with TLS, and a copy on the host's loopback without."""

import contextlib
import secrets
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from lab import LAB, OWN_ADDRESS, OWN_NAME, TESTER, wait_until

PROGRAMS = max(Path("/usr/lib/postgresql").iterdir(), key=lambda path: int(path.name)) / "bin"
AS_TESTER = ["setpriv", "--reuid", str(TESTER), "--regid", str(TESTER), "--clear-groups"]
IN_WORLD = ["ip", "netns", "exec", "world"]
TARGET = f"{OWN_NAME}:5432"

PASSWORDS = {"app": secrets.token_hex(12), "reader": "p@ss/ü", "legacy": "old" + secrets.token_hex(8),
             "plain": secrets.token_hex(8), "changing": "first"}
SET_UP = f"""create database shop;
create role reader login password '{PASSWORDS["reader"]}';
create role plain login password '{PASSWORDS["plain"]}';
create role changing login password '{PASSWORDS["changing"]}';
create table notes as select 'it is {PASSWORDS["app"]}' as note;
set password_encryption = md5;
create role legacy login password '{PASSWORDS["legacy"]}';
"""
ACCESS = "host all legacy all md5\nhost all plain all password\nhost all all all scram-sha-256\n"


@contextlib.contextmanager
def serving(command, address, port=5432):
    with subprocess.Popen(command, cwd="/", stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            wait_until(lambda: subprocess.call([PROGRAMS / "pg_isready", "-qh", address, "-p", str(port)]) == 0)
            yield
        finally:
            server.send_signal(signal.SIGINT)


@contextlib.contextmanager
def two_servers():
    """Yields their folder, which has the lab's certificate as server.pem and server.key."""
    with tempfile.TemporaryDirectory(dir=LAB) as name:
        folder = Path(name)
        shutil.chown(folder, TESTER)
        script = f"""umask 077; cat {LAB}/server.pem >server.pem; cat {LAB}/server.key >server.key
            {PROGRAMS}/initdb -N -D far -U app -A trust -E UTF8 --no-locale
            {PROGRAMS}/postgres --single -F -D far postgres
            printf '{ACCESS}' >far/pg_hba.conf; cp -a far near"""
        subprocess.run([*AS_TESTER, "sh", "-ec", script], cwd=folder, check=True, stdout=subprocess.DEVNULL, text=True,
                       input=f"alter role app password '{PASSWORDS['app']}';\n{SET_UP}")
        postgres = [*AS_TESTER, PROGRAMS / "postgres", "-F", "-k", ""]
        tls = ["-l", f"--ssl_cert_file={folder}/server.pem", f"--ssl_key_file={folder}/server.key"]
        with serving([*IN_WORLD, *postgres, "-D", folder / "far", "-h", OWN_ADDRESS, *tls], OWN_ADDRESS), \
                serving([*postgres, "-D", folder / "near", "-h", "127.0.0.1"], "127.0.0.1"):
            yield folder
