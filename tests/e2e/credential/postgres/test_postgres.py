"""Real clients log in to a real server with a placeholder."""

import shutil
import subprocess
from pathlib import Path
from urllib.parse import quote

import pytest
from backends import BACKENDS
from boxes import Box
from lab import API, LAB, OWN, OWN_ADDRESS, OWN_NAME, SOURCE, next_line, wait_until
from postgres_lab import AS_TESTER, IN_WORLD, PASSWORDS, PROGRAMS, TARGET, serving, two_servers
from postgres_wire import Wire
from scan import host_leaks

PSQL = f"{PROGRAMS}/psql -XwAt"
WHO = "-c 'select current_user'"
BY_URL = ["--secret", f"DATABASE_URL@{TARGET}"]
slow = pytest.mark.slow


def url(user="app", server=TARGET, database="postgres", query=""):
    return f"postgresql://{user}:{quote(PASSWORDS[user], safe='')}@{server}/{database}{query}"


URL = {"DATABASE_URL": url()}


@pytest.fixture(scope="module", autouse=True)
def servers():
    with two_servers() as folder:
        yield folder


def logins(user):
    return [(line["decision"], line.get("secrets")) for line in user.audit() if line["event"] == "login"]


@pytest.mark.sanitized
def test_psql_logs_in_with_a_url_and_the_password_stays_outside(user):
    user.write(".env", f"DATABASE_URL={url(query='?sslmode=verify-full&channel_binding=require')}\n")
    user.write("notes.txt", PASSWORDS["app"])
    script = f"""{PSQL} "$DATABASE_URL" {WHO} -c 'select ssl from pg_stat_ssl where pid = pg_backend_pid()'
                 echo "$DATABASE_URL"; env; cat .env notes.txt /proc/*/environ"""
    result = user.sh(["--env-file", ".env", "--secret", f"DATABASE_URL@{OWN_NAME}", "--audit", "audit.jsonl"], script)
    who, has_tls, shown = result.stdout.splitlines()[:3]
    assert (who, has_tls) == ("app", "t"), result.stderr
    assert PASSWORDS["app"] not in result.stdout + result.stderr and f"DATABASE_URL={shown}\n" in result.stdout
    assert logins(user) == [("allow", ["DATABASE_URL"])]
    assert sorted(Path(path).name for path in host_leaks(user, PASSWORDS["app"]) if str(user.home) in path) == \
        [".env", "notes.txt"]
    assert "password authentication failed" in user.host(f"{PSQL} '{shown.split('?')[0]}'", status=2).stderr


def test_a_short_password_for_the_hosts_server(user):
    script = f"{PSQL} -h localhost -U reader postgres {WHO}; PGSSLMODE=require {PSQL} -h localhost -U reader; env"
    result = user.sh(["--secret", "PGPASSWORD@host:5432"], script, env={"PGPASSWORD": PASSWORDS["reader"]})
    assert result.stdout.startswith("reader\n") and PASSWORDS["reader"] not in result.stdout, result.stderr
    assert "server does not support SSL" in result.stderr


@pytest.mark.parametrize("login, is_stock", [("postgres:postgres", True), ("app:shop", True), ("webapp:Jx9", False)])
def test_a_projects_files_keep_a_stock_login(user, login, is_stock):
    text = f"url: postgres://{login}@db/shop\n"
    user.write("compose.yaml", text)
    result = user.sh(["--secret", "DATABASE_URL@host:5432"], "cat compose.yaml; echo '# more' >>compose.yaml; env >&2",
                     env={"DATABASE_URL": f"postgres://{login}@localhost/shop"})
    assert (result.stdout == text, user.host("cat compose.yaml").stdout != text) == (is_stock, is_stock)
    assert "DATABASE_URL=postgres://" in result.stderr and login not in result.stderr


@slow
@pytest.mark.sanitized
def test_a_copy_of_a_string_is_masked_however_short_or_escaped_its_password(user):
    """The other user's name looks random, and is public all the same."""
    login = url("reader").split("//")[1].removesuffix(f"{TARGET}/postgres")
    name, odd = "Zq7xK2vB9wJ4mX8cR5tQ", "%40^{%2d"
    env = {"SHORT": url("reader"), "TINY": f"postgres://a:Qz@{TARGET}/a", "NAMED": f"postgres://{name}:Jx9@{TARGET}",
           "WORDS": f"host={OWN_NAME} password=Wv5", "ODD": f"postgres://b:made{odd}up-0123@{TARGET}", **URL}
    copies = [*env.values(), f"other://{login}elsewhere"]
    public = f"{name} connect(password=Wv5)"
    user.write("notes.txt", "\n".join([*copies, public, ""]))
    user.host("git init -q .; git add notes.txt; git -c user.name=a -c user.email=a@a.test commit -qm notes")
    user.host(f"{PSQL} {url()} -c 'create table copies(a text); grant select on copies to reader' "
              "-c '\\copy copies from notes.txt'")
    result = user.sh([f"--secret={each}@{TARGET}" for each in env],
                     f"""cat notes.txt; {PSQL} "$SHORT" -c 'table copies'; git status --short""", env=env)
    lines = result.stdout.splitlines()
    for seen in lines[:len(copies) + 1], lines[len(copies) + 1:]:
        assert [len(line) for line in seen[:-1]] == [len(copy) for copy in copies] and seen[-1] == public, result
        for password in login.partition(":")[2], ":Qz@", ":Jx9@", "=Wv5", odd, PASSWORDS["app"]:
            assert password in "".join(copies) and password not in "".join(seen[:-1])


@slow
def test_a_password_by_itself_opens_only_its_own_role_and_each_try_is_audited(user):
    """The other roles have the server ask for SCRAM, MD5 and cleartext. The caller's defaults pin nothing."""
    roles = ["reader", "legacy", "plain", "nobody", "app"]
    result = user.sh(["--secret", f"PGPASSWORD@{TARGET}", "--audit", "audit.jsonl"],
                     "".join(f"{PSQL} -h {OWN_NAME} -U {role} shop {WHO}\n" for role in roles),
                     env={"PGPASSWORD": PASSWORDS["app"], "PGUSER": "reader", "PGDATABASE": "postgres"})
    assert result.stdout == "app\n" and PASSWORDS["app"] not in result.stderr
    assert all(f'password authentication failed for user "{role}"' in result.stderr for role in roles[:-1])
    assert {(line["user"], line["database"], *line["secrets"]) for line in user.audit() if line["event"] == "login"} \
        == {(role, "shop", "PGPASSWORD") for role in roles}


@slow
def test_each_secret_at_a_server_logs_in_as_its_own_user(user):
    """With SCRAM, MD5 and cleartext. KEY is also for HTTPS, so it is a plain secret. The vendor shares the address."""
    env = URL | {"SHOP": url("reader", database="shop"), "DB_PASSWORD": PASSWORDS["legacy"], "KEY": PASSWORDS["plain"]}
    flags = [f"--secret={name}@{TARGET}" for name in env] + ["--secret=KEY@api.example.test", "--audit=audit.jsonl"]
    result = user.sh([*flags, "--allow", "github.com:5432"], f"""
        {PSQL} "$DATABASE_URL" {WHO}; {PSQL} "$SHOP?sslmode=disable" {WHO}; getent hosts github.com >/dev/null
        export PGHOST={OWN_NAME} PGDATABASE=postgres PGSSLMODE=verify-full PGSSLROOTCERT=$SSL_CERT_FILE
        PGPASSWORD=$DB_PASSWORD PGSSLSNI=0 {PSQL} -U legacy {WHO}; PGPASSWORD=$KEY {PSQL} -U plain {WHO}""", env=env)
    assert result.stdout == "app\nreader\nlegacy\nplain\n", result.stderr
    assert logins(user) == [("allow", [name]) for name in env]


@slow
def test_a_url_is_held_to_its_user_and_database(user):
    result = user.sh([*BY_URL, "--audit", "audit.jsonl"], f"""export PGSSLMODE=require
        for more in options=-csearch_path%3Da user=reader dbname=shop options=-crole%3Dreader replication=true; do
            {PSQL} "$DATABASE_URL?$more" {WHO} 2>&1
        done""", env=URL)
    lines = [line.partition("the secret DATABASE_URL ")[2] or line for line in result.stdout.splitlines()]
    assert lines[:3] == ["app", "is only for the user 'app'", "is only for the database 'postgres'"], result.stderr
    assert "role" in lines[3] and "'replication'" in lines[4]
    assert [decision for decision, _ in logins(user)] == ["allow"] + ["deny"] * 4


@slow
def test_a_password_of_the_guests_own_is_foreign(user):
    script = f"{PSQL} '{url('reader')}' {WHO}; PGSSLMODE=disable {PSQL} '{url('reader')}' {WHO}"
    blocked = user.sh(BY_URL, script, env=URL)
    assert blocked.stdout == "" and "--on-foreign pass" in blocked.stderr.partition("FATAL:  hushbox: blocked")[2]
    bound = user.sh(BY_URL, f"PGCHANNELBINDING=require {PSQL} '{url('reader')}'", env=URL, status=2)
    assert "--on-foreign pass" in bound.stderr
    assert user.sh([*BY_URL, "-e", "PW"], script, env=URL | {"PW": PASSWORDS["reader"]}).stdout == "reader\nreader\n"
    for flags in BY_URL, ["--secret", f"PGPASSWORD@{TARGET}"]:
        env = URL | {"PGPASSWORD": PASSWORDS["app"]}
        assert user.sh([*flags, "--on-foreign", "pass"], script, env=env).stdout == "reader\nreader\n"


@slow
def test_without_a_secret_for_it_a_server_is_relayed(user):
    """Channel binding shows that the TLS is the server's own."""
    flags = ["--secret", "PGPASSWORD@host:5432", "--allow", TARGET]
    script = f"{PSQL} '{url('reader', query='?channel_binding=require')}' {WHO}"
    assert user.sh(flags, script, env={"PGPASSWORD": "pw"}).stdout == "reader\n"


@slow
def test_the_password_is_not_for_http(user, world):
    heads = []

    def answer(peer):
        heads.append(peer.recv(9999).decode())
        peer.sendall(b"HTTP/1.1 204 No Content\r\n\r\n")

    world.serve(answer, 8443)
    flags = ["--secret", f"PGPASSWORD@{OWN_NAME}:8443", "--allow", "api.example.test"]
    script = f'echo $PGPASSWORD; curl -sS -H "Authorization: $PGPASSWORD" {OWN}:8443/ {API}/'
    result = user.sh(flags, script, env={"PGPASSWORD": PASSWORDS["app"]})
    placeholder = result.stdout.split()[0]
    assert placeholder != PASSWORDS["app"] and placeholder in heads[0]
    assert world.urls(placeholder) == ["/"] and "api.example.test:443 went unswapped" in result.stderr


@slow
@pytest.mark.sanitized
def test_psycopg_copies_cancels_and_gets_no_password_back(user):
    result = user.python(BY_URL, """
        import hashlib, os, threading, psycopg
        with psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) as db:
            placeholder = db.info.password
            for binary in False, True:
                assert db.execute("select note, 7 from notes", binary=binary).fetchone() == (f"it is {placeholder}", 7)
            with db.cursor().copy("copy notes to stdout") as copy:
                assert b"".join(copy) == f"it is {placeholder}\\n".encode()
            try:
                db.execute("select note::int from notes")
            except psycopg.DataError as error:
                print(placeholder in str(error))
            data = os.urandom(3 << 20)
            assert db.execute("select %b, md5(%b)", [data, data]).fetchone() == (data, hashlib.md5(data).hexdigest())
            db.add_notice_handler(lambda notice: threading.Timer(0, db.cancel).start())
            try:
                db.execute("do $$ begin raise notice 'now'; perform pg_sleep(50); end $$")
            except psycopg.errors.QueryCanceled:
                print("cancelled")
        """, env=URL)
    assert result.stdout == "True\ncancelled\n"


@slow
def test_node_postgres_also_with_direct_tls(user):
    for name in ["pgpass", "split2", "xtend", *(path.name for path in SOURCE.glob("node_modules/p[go]*"))]:
        shutil.copytree(SOURCE / "node_modules" / name, user.workspace / "node_modules" / name, dirs_exist_ok=True)
    subprocess.run(["chmod", "-R", "a+rX", user.workspace / "node_modules"], check=True)
    user.write("who.js", """(async () => {
        for (const more of [{}, {ssl: true, enableChannelBinding: true}, {ssl: true, sslnegotiation: 'direct'}]) {
            const client = new (require('pg').Client)({connectionString: process.env.DATABASE_URL, ...more});
            await client.connect();
            console.log((await client.query('select current_user')).rows[0].current_user,
                        client.connection.stream.alpnProtocol);
            await client.end();
        }})()""")
    result = user.sh(BY_URL, "node who.js", env=URL)
    assert result.stdout == "app undefined\napp false\napp postgresql\n", result.stderr


@slow
@pytest.mark.sanitized
def test_newer_clients_and_rude_ones(user):
    user.write("postgres_wire.py", Path(__file__).with_name("postgres_wire.py").read_text())
    result = user.python(["--secret", f"PGPASSWORD@{TARGET}"], f"""
        import os, socket, ssl
        from postgres_wire import *
        context = ssl.create_default_context(cafile=os.environ["PGSSLROOTCERT"])
        def dial(with_tls=False):
            peer = socket.create_connection(("{OWN_NAME}", 5432))
            for request, answer in [(GSS_REQUEST, b"N"), (TLS_REQUEST, b"S")] * with_tls:
                peer.sendall(request)
                assert peer.recv(1) == answer
            return Wire.of(context.wrap_socket(peer, server_hostname="{OWN_NAME}") if with_tls else peer)
        def refusal(wire):
            try:
                wire.until_ready()
            except PermissionError as error:
                return str(error)
        wire = dial(True)
        greeting = wire.log_in(os.environ["PGPASSWORD"], "user", "app", "database", "shop", "_pq_.new", "1", minor=2)
        assert b"_pq_.new" in greeting[b"v"]
        wire.send(b"Q", b"do $$ begin raise notice 'now'; perform pg_sleep(50); end $$\\0")
        assert wire.receive()[0] == b"N"
        dial(True).write(cancel(greeting[b"K"]))
        assert "canceling statement" in refusal(wire)
        for first, words in [(TLS_REQUEST + startup("user", "app"), "did not wait"),
                             (packet(b"\\0\\2\\0\\0"), "version 3"),
                             (startup("user", "app", "user", "reader"), "twice"),
                             (startup("user", "app") + b"Q" + packet(b"select 1\\0"), "out of turn"),
                             (startup("user", "app") + b"p\\x7f\\0\\0\\0", "too long")]:
            wire = dial()
            wire.write(first)
            print(words in refusal(wire))
        """, env={"PGPASSWORD": PASSWORDS["app"]})
    assert result.stdout == "True\n" * 5


@slow
def test_rotation_keeps_sessions_and_revoking_cuts_only_that_secrets(user):
    env = URL | {"OTHER": url("changing")}
    box = Box(user, *BY_URL, "--secret", f"OTHER@{OWN_NAME}", env=env)
    kept, cut = (box.spawn(f'exec {PSQL} "${name}"') for name in env)

    def ask(session):
        session.stdin.write(b"select current_user;\n")
        return next_line(session.stdout)

    assert (ask(kept), ask(cut)) == ("app\n", "changing\n")
    user.host(f"{PSQL} {url()} -c \"alter role changing password 'second'\"")
    assert "password authentication failed" in box.sh(f'{PSQL} "$OTHER"', status=2).stderr
    env["OTHER"] = env["OTHER"].replace("first", "second")
    box.do("update", "--secret", f"OTHER@{OWN_NAME}", env=env)
    box.do("update", "--allow", "api.example.test")
    before = box.out(f'{PSQL} "$OTHER" {WHO} >&2 && echo "$OTHER"').strip()
    assert ask(cut) == "changing\n"
    box.do("update", "--revoke", "OTHER")
    assert (ask(kept), ask(cut)) == ("app\n", "")
    assert "password authentication failed" in box.sh(f"{PSQL} {before}", status=2).stderr
    box.restart(env=URL)
    assert box.out(f'{PSQL} "$DATABASE_URL" {WHO}') == "app\n"


@slow
def test_through_pgbouncer(user, servers):
    (servers / "users").write_text("".join(f'"{name}" "{PASSWORDS[name]}"\n' for name in ("app", "legacy")))
    (servers / "bouncer.ini").write_text(
        f"[databases]\n* = host={OWN_ADDRESS}\n[pgbouncer]\nlisten_addr = {OWN_ADDRESS}\nunix_socket_dir =\n"
        f"auth_type = scram-sha-256\nauth_file = {servers}/users\nclient_tls_sslmode = require\n"
        f"client_tls_cert_file = {LAB}/server.pem\nclient_tls_key_file = {LAB}/server.key\n")
    with serving([*IN_WORLD, *AS_TESTER, "/usr/sbin/pgbouncer", servers / "bouncer.ini"], OWN_ADDRESS, 6432):
        pooled = url(server=f"{OWN_NAME}:6432")
        result = user.sh([f"--secret={name}@{OWN_NAME}" for name in "AB"], f'{PSQL} "$A" {WHO}; {PSQL} "$B" {WHO}',
                         env={"A": pooled, "B": f"{pooled}?channel_binding=require"})
    assert result.stdout == "app\n" and "offers no channel binding, which B asks for" in result.stderr


@slow
def test_the_guest_cannot_be_the_hosts_server(user):
    flags = ["--secret", "PGPASSWORD@host:5998", "--publish", "5998:7000"]
    script = f"busybox nc -l -p 7000 >seen & PGSSLMODE=disable {PSQL} -h localhost -p 5998 -U app"
    assert "published from the guest" in user.sh(flags, script, env={"PGPASSWORD": "pw"}, status=2).stderr


@slow
def test_a_refresh_follows_the_url_to_another_user(user):
    source = user.write("../url", url())
    box = Box(user, "--secret", f"U@{OWN_NAME}", "--secret-from", f"U=file:{source}", "--secret-refresh", "U=1s")
    assert box.out(f'{PSQL} "$U" {WHO}') == "app\n"
    user.write("../fresh", url("reader")).rename(source)
    wait_until(lambda: box.out(f'{PSQL} "$U" {WHO}', status=None) == "reader\n")


@slow
@pytest.mark.parametrize("name", ["legacy", "plain"])
def test_the_hosts_server_gets_no_md5_or_cleartext(user, name):
    env = {"DATABASE_URL": url(name, "localhost")}
    script = f'{PSQL} "$DATABASE_URL" {WHO}'
    assert user.host(script, env=env).stdout == f"{name}\n"
    result = user.sh(["--secret", "DATABASE_URL@host:5432"], script, env=env, status=2)
    assert "has not proved who it is" in result.stderr


@slow
@pytest.mark.parametrize("backend", [name for name in BACKENDS if name != "jail"])
def test_conformance_of_a_login(user, backend):
    """The image has no client, so the test speaks through the guest's nc."""
    user.env["PGPASSWORD"] = PASSWORDS["app"]
    process = BACKENDS[backend](user).start(["--secret", f"PGPASSWORD@{OWN_NAME}"],
                                            f"echo $PGPASSWORD; exec nc {OWN_NAME} 5432")
    placeholder, wire = next_line(process.stdout).strip(), Wire(process.stdout, process.stdin.write)
    wire.log_in(placeholder, "user", "app", "database", "postgres")
    assert placeholder != PASSWORDS["app"] and wire.ask("table notes") == f"it is {placeholder}"
    wire.send(b"X", b"")
    process.stdin.close()
    assert process.wait() == 0


def test_a_second_url_with_the_same_password_is_bound_too(user):
    user.write(".env", f"DATABASE_URL={url()}\nTEST_DATABASE_URL={url(database='shop')}\n")
    flags = ["--env-file", ".env", *BY_URL]
    said = user.hushbox("run", *flags, "--", "true", status=125).stderr
    assert "--secret TEST_DATABASE_URL@HOST:PORT" in said and "{{" not in said
    script = f"""{PSQL} "$TEST_DATABASE_URL" -c 'select current_database()'"""
    assert user.sh([*flags, "--secret", f"TEST_DATABASE_URL@{TARGET}"], script).stdout == "shop\n"


@pytest.mark.parametrize("value", [f'"{url()}"', f"'host={OWN_NAME} password={PASSWORDS['app']}'"], ids=["url", "keys"])
def test_a_string_that_has_kept_its_quotes_is_refused(user, value):
    for target in (OWN_NAME, TARGET):
        said = user.hushbox("run", "--secret", f"DB@{target}", "--", "true", env={"DB": value}, status=125).stderr
        assert "has quotes around it" in said and PASSWORDS["app"] not in said
    user.sh(["--secret", f"DB@{TARGET}"], "true", env={"DB": value[1:-1]})
    user.sh(["--secret", f"DB@{TARGET}"], "true", env={"DB": '"a password"'})
