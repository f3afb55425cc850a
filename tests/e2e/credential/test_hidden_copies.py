"""No copy of a value reaches the guest in another form, or a named sandbox's record in any."""

import base64
import json
import sqlite3
from urllib.parse import quote

import pytest
from boxes import Box, names
from lab import BROKERED
from scan import stored_files
from services import Server

VALUE = 'made/up "key"?>~0123456789'
SHAPED = "ghp_x7Kq2mZp9Lw4Rt6Vb1Nc8Hd3"
ENV = {"KEY": VALUE}
FORMS = {
    "basic": lambda text: "Basic " + base64.b64encode(f"me:{text}".encode()).decode(),
    "url-safe": lambda text: base64.urlsafe_b64encode(f"user:{text}".encode()).decode().rstrip("="),
    "percent": lambda text: f"https://me:{quote(text, safe='')}@a.test",
    "hex": lambda text: text.encode().hex(),
    "json": lambda text: json.dumps({"a": text}),
    "docker": lambda text: base64.b64encode(json.dumps({"auth": FORMS["basic"](text)[6:]}).encode()).decode(),
}


def refusal(result):
    assert result.returncode == 125 and result.stderr.count("\n") == 1, result.stderr
    assert "0123456789" not in result.stderr and SHAPED[4:] not in result.stderr
    return result.stderr


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_an_encoded_value_is_refused_on_every_way_in(user, form):
    box = Box(user, *BROKERED, env=ENV)
    for text, is_refused in (form(VALUE), True), (form("another value, as long"), False):
        user.write("../a.env", f"COPY='{text}'\n")
        for way in ["-e", "COPY", "true"], ["--env-file", "../a.env", "true"], ["true", text]:
            results = [user.hushbox("run", *BROKERED, *way, env=ENV | {"COPY": text})]
            results += [box.do("exec", *way, env={"COPY": text}, status=None)] * ("--env-file" not in way)
            assert all("KEY" in refusal(result) if is_refused else result.returncode == 0 for result in results)
        assert text not in box.sh("env", "--env-file", "../a.env", status=None).stdout or not is_refused


@pytest.mark.parametrize("value", [f"{VALUE} ", f"Bearer {VALUE}"])
def test_the_bare_key_is_refused(user, value):
    flags = [*BROKERED, "--secret-in", "KEY=body", "-e", "COPY", "true"]
    assert "{{KEY}}" in refusal(user.hushbox("run", *flags, env={"KEY": value, "COPY": VALUE}))


def test_other_things_that_the_guest_is_handed(user):
    for flags in ["-w", f"/{VALUE}"], ["--mount-secret", "COPY"]:
        assert "KEY" in refusal(user.hushbox("run", *BROKERED, *flags, "true", env=ENV | {"COPY": VALUE}))
    box = Box(user, *BROKERED, env=ENV)
    assert "KEY" in refusal(box.do("exec", "-w", f"/{VALUE}", "true", status=125))
    assert "KEY" in refusal(box.do("update", "--mount-secret", "COPY", env={"COPY": VALUE}, status=125))
    box.do("update", "--mount-secret", "COPY", env={"COPY": SHAPED})
    assert "COPY" in refusal(box.do("update", *BROKERED, env={"KEY": SHAPED}, status=125))


def test_a_mounted_password_that_is_a_word_is_not_sought(user):
    flags = ["--name", "db", "--rm", "--mount-secret", "PW", "-e", "WHO=postgres", "echo", "postgres"]
    assert user.hushbox("run", *flags, env={"PW": "postgres"}, status=0).stdout == "postgres\n"


@pytest.mark.parametrize("flags", [
    ["-e", f"ANY={SHAPED}"],
    ["-e", f"ANY={FORMS['basic'](SHAPED)}"],
    ["-e", "DB=postgres://app:x7Kq2mZp0123456789@db.test/app"],
    ["-e", "API_TOKEN=9f2c4e7a1b3d0123456789"],
    ["-e", f"ANY={VALUE}", "--mount-secret", "KEY"],
    [*BROKERED, "--secret-from", f"KEY=cmd:echo '{VALUE}' | cat"],
    [*BROKERED, "--secret-from", f"KEY=cmd:LOGIN={SHAPED} printenv SOURCE"],
    [*BROKERED, "--label", f"a={VALUE}"],
    ["--allow", f"api.example.test/{SHAPED}/*"],
    ["--", "true", f"--token={SHAPED}"],
], ids=lambda flags: flags[-1][:20])
def test_a_credential_is_not_stored(user, flags):
    command, env = [] if "--" in flags else ["true"], ENV | {"SOURCE": VALUE}
    assert "stored" in refusal(user.hushbox("run", "--name", "box", *flags, *command, env=env))
    assert not stored_files(user, SHAPED) and not stored_files(user, "0123456789") and names(user, "ls") == []
    user.hushbox("run", *flags, *command, env=env, status=0)


def test_settings_are_stored_and_the_cures_work(user):
    flags = ["-e", "POSTGRES_PASSWORD=mysecretpassword", "-e", "MODEL=sk-learn-random-forest-v2", "-e", "ANY",
             "-e", "HEADER=Bearer {{KEY}}", *BROKERED, "--secret-from", 'KEY=cmd:echo "$SOURCE"']
    box = Box(user, *flags, env={"ANY": SHAPED, "SOURCE": VALUE})
    assert box.out("echo $ANY") == f"{SHAPED}\n" and stored_files(user, "mysecretpassword")
    box.do("exec", f"TOKEN={SHAPED}", status=127)
    assert "TOKEN=" in box.do("events").stdout
    assert not stored_files(user, SHAPED) and not stored_files(user, "0123456789")


def test_an_update_and_a_start_store_none_either(user):
    plain = "plain-words-0123456789"
    box = Box(user, *BROKERED, env={"KEY": plain})
    for flags in ["--deny", f"a.test/{plain}"], ["--secret-from", f"KEY=cmd:echo x{plain} | cat"]:
        assert "stored" in refusal(box.do("update", *flags, status=125))
    box.do("stop", "--time", "0")
    for command, source in ("update", f"echo {plain}"), ("start", f"echo {plain} | cat"):
        assert "stored" in refusal(box.do(command, "--secret-from", f"KEY=cmd:{source}", status=125))
    assert not stored_files(user, plain)


def test_a_tenant_is_told_its_own_cure(user):
    server = Server(user)
    assert "env of each exec" in server.create("box", 400, env={"ANY": SHAPED})["message"]
    server.create()
    assert server.sh("echo $ANY", env={"ANY": SHAPED})["stdout"] == f"{SHAPED}\n" and not stored_files(user, SHAPED)


def test_a_record_that_has_one_still_starts_and_takes_updates(user):
    box = Box(user, "-e", "OLD=marker")
    [path] = user.home.glob(".local/share/hushbox/*.db")
    box.do("stop", "--time", "0")
    with sqlite3.connect(path) as database:
        database.execute("UPDATE item_fields SET field = replace(field, 'marker', ?)", [SHAPED])
    database.close()
    box.do("start")
    box.do("update", "--allow", "other.example.test")
    assert box.out("echo $OLD") == f"{SHAPED}\n"
