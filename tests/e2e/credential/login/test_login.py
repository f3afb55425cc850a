"""--login, with curl as the tool."""

import json
import os
import secrets
import signal
import subprocess
import threading
import time
from pathlib import Path

import pytest
from backends import BACKENDS
from boxes import Box
from lab import HAS_ROOT, LAB, OWN, OWN_NAME, next_line, wait_until
from login_lab import MARK, REFRESH, WHO, Issuer, Login, claims_of, jwt, opaque, refresh_often
from scan import host_leaks

slow = pytest.mark.slow
NAME = "LOGIN_TOOL_LOGIN"


@pytest.fixture
def issuer(world):
    return Issuer(world)


@pytest.fixture
def login(user, issuer):
    return Login(user, issuer)


def finish(process):
    output, errors = process.communicate(b"\n", timeout=60)
    assert process.returncode == 0, errors
    return output.decode()


@pytest.mark.sanitized
def test_a_refresh_is_saved_on_the_host_and_no_token_enters(user, issuer, login):
    issuer.extras |= {"device_secret": opaque(), "scope": "read write"}
    issuer.compresses = True
    before, old = login.path.read_text(), issuer.tokens()
    result = user.sh([*login.flags, "--audit", user.home / "audit.jsonl"], f"""
        {WHO}; {REFRESH} >/tmp/new; {WHO}; cp ~/.tool/login.json /tmp/old
        jq -s add /tmp/old /tmp/new >~/.tool/login.json; {WHO}; jq -c . ~/.tool/login.json
        cat /proc/self/environ /run/hushbox/logins""", status=0)
    lines = result.stdout.splitlines()
    assert lines[:3] == ["you"] * 3 and MARK not in result.stdout + result.stderr
    saved = json.loads(lines[3])
    assert (saved["account"], saved["expires_in"], saved["scope"]) == ("dev", 3600, "read write")

    expiry = json.loads(login.path.read_text())["expires_at"]
    assert abs(expiry - time.time() - 3600) < 60
    for name, token in old.items():
        before = before.replace(token, issuer.tokens()[name])
    assert login.path.read_text() == before.replace(str(json.loads(before)["expires_at"]), str(expiry))
    assert login.path.stat().st_mode & 0o777 == 0o600 and os.listdir(login.path.parent) == ["login.json"]
    assert host_leaks(user, issuer.refresh) == [str(login.path)]
    assert [(line["event"], line["path"]) for line in user.audit(user.home / "audit.jsonl")
            if line.get("secrets") == [NAME]] == [
        ("request", "/me"), ("refresh", "/oauth/token"), ("request", "/oauth/token"), *[("request", "/me")] * 2]

    direct = f"curl -s --cacert {LAB}/ca.pem {OWN}/me -H 'Authorization: Bearer %s'"
    assert user.host(direct % issuer.access).stdout == "you\n"
    assert "authentication_error" in user.host(direct % saved["access_token"]).stdout


@slow
def test_ten_sandboxes_spend_the_token_once(user, issuer, login):
    sandboxes = [user.start(login.flags, f"read line; {REFRESH} | jq -r .token_type; {WHO}") for _ in range(10)]
    issuer.after_refresh = lambda: time.sleep(0.3)
    for sandbox in sandboxes:
        sandbox.stdin.write(b"\n")
    assert [next_line(sandbox.stdout) + next_line(sandbox.stdout) for sandbox in sandboxes] == ["Bearer\nyou\n"] * 10
    assert len(issuer.refreshes) == 1 and not issuer.rejected and login.is_current()


@slow
def test_the_hosts_own_refresh_and_logout_count_at_once(user, world):
    issuer = Issuer(world, lambda kind: jwt(kind=kind, exp=int(time.time()) + 900))
    login = Login(user, issuer)
    step = "read line; " + WHO
    sandbox = user.start(login.flags, f"""jq -r .id_token ~/.tool/login.json; {step}; {REFRESH}; {REFRESH}
                                          {step}; {step}""")
    placeholder = next_line(sandbox.stdout).strip()
    assert claims_of(placeholder) == claims_of(issuer.id) and MARK not in placeholder

    issuer.rotate()
    login.save()
    hosts = claims_of(issuer.access)
    sandbox.stdin.write(b"\n")
    assert next_line(sandbox.stdout) == "you\n"
    assert claims_of(json.loads(next_line(sandbox.stdout))["access_token"]) == hosts
    assert claims_of(json.loads(next_line(sandbox.stdout))["access_token"]) == claims_of(issuer.access) != hosts
    assert len(issuer.refreshes) == 1

    login.path.write_text('{"access_tok')
    sandbox.stdin.write(b"\n")
    assert next_line(sandbox.stdout) == "you\n"
    login.path.write_text(json.dumps({"api_key": opaque("sk-")}))
    assert "the host is logged out" in finish(sandbox) and not issuer.saw("sk-")


@slow
@pytest.mark.parametrize("extras", [{"expires_in": 3600}, {}], ids=["lifetime", "none"])
def test_a_guest_cannot_refresh_until_a_valid_token_is_forgotten(user, world, extras):
    issuer = Issuer(world, lambda kind: opaque() + secrets.token_hex(1000),
                    lambda request, body: request.reply(200, first.encode()))
    login, first, issuer.extras = Login(user, issuer), issuer.access, extras
    if not extras:
        login.save(expires_at=1)
    user.write("copy.txt", first)
    result = user.sh(login.flags, f"""{refresh_often(20)} | jq -r .token_type
                                      {WHO} | head -c 7; head -c 7 copy.txt""")
    # Without a lifetime, the first token had expired, so it need not be scrubbed.
    assert result.stdout.startswith("Bearer\n" * 20 + "hushbox" * (2 if extras else 0)), result.stderr
    assert len(issuer.refreshes) == (16 if extras else 17) and login.is_current()


@slow
def test_a_race_with_the_hosts_tool(user, issuer, login):
    def host_refreshes():
        issuer.before_refresh = lambda: None
        issuer.rotate()
        login.save()

    issuer.before_refresh = host_refreshes
    result = user.sh(login.flags, f"{REFRESH} >/dev/null; {WHO}")
    assert result.stdout == "you\n" and "refused" not in result.stderr
    assert (len(issuer.rejected), len(issuer.refreshes)) == (1, 1) and login.is_current()

    issuer.after_refresh = lambda: (issuer.rotate(), login.save(account="other"))
    assert user.sh(login.flags, f"{REFRESH} >/dev/null; {WHO}").stdout == "you\n"
    assert login.is_current() and "other" in login.path.read_text()

    issuer.rotate()
    before = login.path.read_text()
    result = user.sh(login.flags, REFRESH)
    answer = result.stdout
    assert "refused to refresh LOGIN_TOOL_LOGIN; log in again with the tool, on the host" in result.stderr
    assert json.loads(answer)["error"] == "invalid_grant" and "hushbox" in answer and MARK not in answer
    assert len(issuer.rejected) == 2 and login.path.read_text() == before


@slow
@pytest.mark.sanitized
def test_a_refresh_is_saved_whatever_becomes_of_the_guest(user, issuer):
    """Each end takes seconds, so they come side by side, with a login each."""
    spent, may_answer, old = threading.Semaphore(0), threading.Event(), issuer.access
    issuer.rotates, issuer.after_refresh = False, lambda: (spent.release(), may_answer.wait(30))
    logins = {end: Login(user, issuer, user.home / f".{end}/login.json")
              for end in ("exit", "kill", "misuse", "revoke")}
    processes, granted = {}, {}
    for end, login in logins.items():
        misuse = WHO.replace(OWN, "https://api.example.test") if end == "misuse" else "true"
        script = f"{REFRESH} >/dev/null & read line; {misuse}".replace(".tool", f".{end}")
        if end == "revoke":
            box = Box(user, *login.flags)
            processes[end] = box.spawn(script)
        else:
            processes[end] = user.start([*login.flags, "--on-misuse", "stop", "--allow", "api.example.test"], script)
        assert spent.acquire(timeout=30)
        granted[end] = issuer.tokens()

    processes["kill"].send_signal(signal.SIGKILL)
    box.do("update", "--revoke", "LOGIN_REVOKE_LOGIN")
    for end in ("exit", "misuse"):
        processes[end].stdin.write(b"\n")
    time.sleep(4)  # longer than a gateway has for a hasty end
    for end in ("exit", "misuse"):
        while "waiting for the refresh" not in (line := next_line(processes[end].stderr)):
            assert line
    assert all(old in login.path.read_text() for login in logins.values())
    may_answer.set()
    for end, login in logins.items():
        wait_until(lambda: granted[end].items() <= json.loads(login.path.read_text()).items())
    assert (processes["exit"].wait(30), processes["misuse"].wait(30)) == (0, 125)


@slow
def test_the_guest_chooses_nothing(user, issuer):
    client_secret, other = opaque(), opaque("sk-")
    login = Login(user, issuer, client_id="the-tool", client_secret=client_secret, api_key=other,
                  token_uri=f"{OWN}/oauth/token")
    result = user.sh(login.flags, f"""
        get() {{ jq -r .$1 ~/.tool/login.json; }}
        ask() {{ curl -s -o /dev/null -w '%{{http_code}} ' "$@"; }}
        refresh="refresh_token=$(get refresh_token)" bearer="Authorization: Bearer $(get access_token)"
        ask -d "$refresh&grant_type=refresh_token" {OWN}/upload/token
        ask -d "$refresh&grant_type=exchange" {OWN}/oauth/token
        ask -d "token=$(get refresh_token)" {OWN}/oauth/revoke
        ask -X POST -H "$bearer" {OWN}/auth/Log%6fut
        ask -X DELETE -H "$bearer" {OWN}/sessions/current
        ask -d "$(echo "$refresh" | sed s/hushbox/%68ushbox/g)" {OWN}/oauth/logout
        ask -H "Authorization: Bearer $(get refresh_token)" {OWN}/me
        ask -H "Authorization: Bearer $(get api_key)" {OWN}/me
        ask -H "X-Note: $(get access_token)" -d "$(get access_token)&$refresh" \\
            "{OWN}/me?access_token=$(get access_token)"
        """)
    assert result.stdout.split() == ["403", "400", "403", "403", "403", "401", "401", "401", "401"]
    assert len(issuer.requests) == 4 and not issuer.saw(MARK)

    old = issuer.refresh
    result = user.sh(login.flags, f"""
        curl -sS -o /dev/null -H 'X-Extra: guest' "{OWN}/oauth/token?scope=guest" \\
            -d "refresh_token=$(jq -r .refresh_token ~/.tool/login.json)&grant_type=refresh_token" \\
            -d 'scope=guest&client_id=guest&client_secret=guest&audience=guest'
        curl -sS "{OWN}/tokeninfo?access_token=$(jq -r .access_token ~/.tool/login.json)"; cat ~/.tool/*""")
    assert result.stdout.startswith("you\n") and MARK not in result.stdout and not issuer.saw("guest")
    assert issuer.refreshes == [{"grant_type": "refresh_token", "refresh_token": old, "client_id": "the-tool",
                                 "client_secret": client_secret}]
    assert login.is_current() and other in login.path.read_text()


@slow
def test_a_file_that_cannot_be_written_keeps_its_token(user, issuer, cleanup):
    def attempt(login):
        return user.sh(login.flags, REFRESH).stdout

    login = Login(user, issuer)
    for path, mode in ((login.path, 0o600), (login.path.parent, 0o700)):
        path.chmod(mode & 0o500)
        assert "make it and its folder writable" in attempt(login)
        path.chmod(mode)
    if HAS_ROOT:
        assert os.system(f"mount -t tmpfs -o size=16k,uid={user.uid} none {login.path.parent}") == 0
        cleanup.callback(os.system, f"umount -l {login.path.parent}")
        login.save()
        assert "free some space" in attempt(login) and os.listdir(login.path.parent) == ["login.json"]
        os.system(f"mount -o remount,size=1m {login.path.parent}")
    assert not issuer.requests
    assert "Bearer" in attempt(login) and login.is_current()


@slow
def test_a_link_an_encoding_and_a_mode_are_kept(anyone, issuer):
    user, login = anyone, Login(anyone, issuer)
    real = user.write(user.home / "dotfiles/tool.json", login.path.read_text().replace("\n", "\r\n").encode("utf-16"),
                      0o640)
    user.host(f"ln -sf {real} {login.path}")
    assert user.sh(login.flags, f"{REFRESH} >/dev/null; {WHO}").stdout == "you\n"
    text = real.read_bytes().decode("utf-16")
    assert login.path.is_symlink() and real.stat().st_mode & 0o777 == 0o640
    assert json.loads(text)["refresh_token"] == issuer.refresh and text.count("\r\n") == text.count("\n") > 0


@slow
def test_a_file_with_no_access_token(user, issuer, login):
    issuer.rotates = False
    login.path.write_text(before := json.dumps({"refresh_token": issuer.refresh}))
    result = user.sh(login.flags, f"""
        {refresh_often(18)} | jq -s last >/tmp/new; tee ~/.tool/login.json </tmp/new
        curl -s -d "token=$(jq -r .access_token /tmp/new)" {OWN}/revoke; {WHO}""")
    assert result.stdout.endswith("\nyou\n") and MARK not in result.stdout and login.path.read_text() == before
    assert "log out on the host" in result.stdout and not issuer.saw("/revoke")


@slow
def test_a_file_in_a_shared_folder(user, issuer):
    login = Login(user, issuer, user.workspace / "state/login.json", scopes=["user:inference"])
    has_spent, may_answer = issuer.hold()
    sandbox = user.start(login.flags, f"""
        mkdir ~/.tool; ln -s "$PWD/state/login.json" ~/.tool; jq -c .scopes state/login.json; {REFRESH} >/tmp/new &
        read line; rm -f state/.hushbox-draft-login; chmod 0 state; echo closed; wait
        {WHO}; read line; cat state/* state/.[a-z]* copy.txt
        cp /tmp/new state/draft && mv state/draft state/login.json && {WHO} && rm state/login.json""")
    assert next_line(sandbox.stdout) == '["user:inference"]\n' and has_spent.wait(30)
    sandbox.stdin.write(b"\n")
    assert next_line(sandbox.stdout) == "closed\n" and login.path.parent.stat().st_mode & 0o777 == 0
    may_answer.set()
    assert next_line(sandbox.stdout) == "you\n"
    user.write("copy.txt", f"copied {issuer.refresh}\n")
    output = finish(sandbox)
    assert MARK not in output and "copied hushbox" in output and output.endswith("you\n") and login.is_current()
    user.hushbox("apply")
    assert login.is_current()


@slow
def test_a_file_outside_the_home_folder(user, issuer, cleanup):
    subprocess.run(["mount", "-t", "tmpfs", "none", "/mnt"], check=True)
    cleanup.callback(subprocess.run, ["umount", "-l", "/mnt"])
    login = Login(user, issuer, Path("/mnt/me@work/login"))
    assert user.sh(login.flags, f"jq -r .account {login.path} && : >{login.path}", status=0).stdout == "dev\n"
    assert login.is_current()


@slow
def test_a_named_sandbox(user, issuer, login):
    user.write("box.yaml", f"login: ['~/.tool/login.json@{OWN_NAME}']\nhome: kept\n")
    flags = ["--config", "box.yaml", "--trust-config"]
    assert f"{NAME}, from a file, a login for {OWN_NAME}" in user.hushbox("run", "--dry-run", *flags, status=0).stdout
    box = Box(user, *flags)
    first = box.out("jq -r .access_token ~/.tool/login.json").strip()
    assert box.out(f"{REFRESH} >/dev/null; {WHO}") == "you\n"
    box.out("echo '{\"own\": 1}' >~/.tool/login.json")
    assert box.out("jq .own ~/.tool/login.json") == "1\n"
    box.restart()
    assert box.out(f"{WHO}; curl -sS -u x:{first} {OWN}/me") == "you\nyou\n"
    assert host_leaks(user, issuer.access) == [str(login.path)]

    client = box.spawn(f"""exec python3 -uc 'import http.client
connection = http.client.HTTPSConnection("{OWN_NAME}")
for _ in range(2):
    try:
        connection.request("GET", "/me", headers={{"Authorization": "Bearer {first}"}})
        print(connection.getresponse().read())
    except OSError:
        print("cut")
    input()'""")
    assert "you" in next_line(client.stdout)
    box.do("update", "--revoke", NAME, "--allow", OWN_NAME)
    client.stdin.write(b"\n")
    assert "authentication_error" in next_line(client.stdout)
    box.do("update", *login.flags)
    assert box.out(WHO) == "you\n"


def test_a_vendors_token_host_that_is_left_out_is_named_at_the_start(user, login):
    said = [user.sh(["--login", f"{login.path}@chatgpt.com{more}"], "true", status=0).stderr
            for more in ("", ",auth.openai.com")]
    assert "add auth.openai.com to its targets" in said[0] and said[1] == ""


def test_what_is_no_login_is_refused(user):
    token = opaque()
    for content, cure in [(None, "log in with the tool first"), ('{\n"a": 1,\n}', "line 3 is not JSON"),
                          ({"mcpOAuth": {"a": {"accessToken": token}}}, "it has no token"),
                          ({"a": {"access_token": token}, "b": {"access_token": opaque()}}, "several logins"),
                          ({"access_token": "short"}, "cannot be brokered")]:
        if content:
            user.write("login.json", content if isinstance(content, str) else json.dumps(content))
        result = user.hushbox("run", "--login", f"login.json@{OWN_NAME}", "--", "true", status=125)
        assert cure in result.stderr and MARK not in result.stderr
    assert "FILE@TARGET" in user.hushbox("run", "--login", "login.json", "--", "true", status=125).stderr


@slow
@pytest.mark.parametrize("name", BACKENDS)
def test_every_backend(user, issuer, login, name):
    backend = BACKENDS[name](user)
    shared = Login(user, issuer, user.workspace / "state/login.json", refresh_token=None, scopes=["user:inference"])
    result = backend.sh([*login.flags, *shared.flags, "--workspace", "."], f"""
        get() {{ sed -n "s/.*\\"$1\\": \\"\\(.*\\)\\".*/\\1/p" ~/.tool/login.json; }}
        curl -sS -d "grant_type=refresh_token&refresh_token=$(get refresh_token)" {OWN}/oauth/token
        cat ~/.tool/login.json state/login.json; curl -sS -H "Authorization: Bearer $(get access_token)" {OWN}/me
        echo >~/.tool/login.json; echo >state/login.json""", status=0)
    assert result.stdout.endswith("you\n") and "user:inference" in result.stdout and MARK not in result.stdout
    assert len(issuer.refreshes) == 1 and login.is_current() and backend.leaks(issuer.refresh) == [str(login.path)]
    assert MARK in shared.path.read_text()
