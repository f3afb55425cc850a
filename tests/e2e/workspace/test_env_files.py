"""What a guest gets of an env file: settings as they are, references expanded, and no credential."""

import os
import re

import pytest
from boxes import Box
from lab import API, BEARER, BROKERED, HUSHBOX
from services import Server

FILE = ["--env-file", "app.env"]
PASSWORD, STRIPE, HOOK = "x7Kq2mZp9Lw4Rt6V", "sk_live_9f2c4e7a1b3d58c06e4a2f7b", "Zp9Lw4Rt6Vb1Ncx7Kq2m8Hd3"
SETTINGS = """# The settings.
TOKEN_TTL=3600 # default=60
AUTH_ENABLED=true
KEY_PATH=./x
NEXTAUTH_URL=https://app.example.com/api/auth
SECRET_KEY=dev
LOCAL_URL=postgres://app:s3cr3t-l0cal@localhost:5432/app
PUBLISHABLE_KEY=pk_live_51Hd3x7Kq2mZp9Lw4Rt6
"""
CREDENTIALS = f"""DATABASE_URL='postgres://app:{PASSWORD}@db.example.com/app?a=1&b=$2'
STRIPE={STRIPE} # was {STRIPE[:-1]}0
SLACK=https://hooks.example.com/services/T1/B2/{HOOK}
SIGNER="-----BEGIN PRIVATE KEY-----
MC4CAQAw{HOOK}{PASSWORD}
-----END PRIVATE KEY-----"
"""
SHOW = "env; cat app.env"


def shown(text):
    return [value for value in (PASSWORD, STRIPE[:-1], HOOK) if value in text]


def test_settings_arrive_as_they_are_with_no_message(user):
    user.write("app.env", SETTINGS)
    result = user.sh(["-q", *FILE], "cat app.env; env")
    assert result.stdout.startswith(SETTINGS) and result.stderr == ""
    assert all(f"\n{line.split(' #')[0]}\n" in result.stdout[len(SETTINGS) - 1:] for line in SETTINGS.splitlines()[1:])


def test_other_credentials_get_placeholders_that_are_bound_to_nothing(user, world):
    user.write("app.env", SETTINGS + CREDENTIALS)
    assert len(shown(user.sh(["--show", "app.env"], SHOW).stdout)) == 3
    result = user.sh(["-q", *FILE, *BROKERED], f"""{SHOW}; curl -s -H "Authorization: Bearer $STRIPE" {API}/
        before="$DATABASE_URL $STRIPE $SLACK $SIGNER"; . ./app.env
        test "$before" = "$DATABASE_URL $STRIPE $SLACK $SIGNER" """, status=0)
    assert not shown(result.stdout + result.stderr) and SETTINGS in result.stdout
    assert re.search(r"DATABASE_URL=postgres://app:\w+@db.example.com/app\?a=1&b=\$2\n", result.stdout)
    assert result.stderr.count("\n") == 1 and "DATABASE_URL, STRIPE, SLACK, SIGNER;" in result.stderr
    assert world.urls("Bearer sk_live_") == ["/"] and world.urls(STRIPE) == []


def test_both_cures_work(user, world):
    user.write("app.env", f"DB_PASSWORD={PASSWORD}\nURL=x://u:${{DB_PASSWORD}}@a.test\nSTRIPE={STRIPE}\n")
    result = user.sh([*FILE, "-e", "URL", "--secret", "STRIPE@api.example.test"],
                     f'echo $URL; curl -s -H "Authorization: Bearer $STRIPE" {API}/')
    assert result.stdout == f"x://u:{PASSWORD}@a.test\nok\n" and world.urls(STRIPE) == ["/"]
    assert "env file's DB_PASSWORD;" in result.stderr


def test_a_named_sandbox_withholds_them_at_each_step(user):
    user.write("app.env", CREDENTIALS)
    user.write("../more.env", f"OTHER_TOKEN={HOOK}\n")
    box, more = Box(user, *FILE), ["--env-file", "../more.env"]
    result = box.sh(SHOW, *more)
    assert "OTHER_TOKEN=" in result.stdout and not shown(result.stdout) and "OTHER_TOKEN" in result.stderr
    assert box.out("echo $OTHER_TOKEN", *more, "-e", "OTHER_TOKEN") == f"{HOOK}\n"
    assert "app.env" in user.hushbox("cp", "app.env", f"{box.name}:/tmp", status=0).stderr
    assert "STRIPE=" in (copy := box.out("cat /tmp/app.env")) and not shown(copy)
    box.do("stop", "--time", "0")
    assert "OTHER_TOKEN" in box.do("start", *more, "-e", "STRIPE").stderr
    assert shown(box.out(SHOW)) == [STRIPE[:-1]]
    box.restart()
    assert not shown(box.out(SHOW))


def test_an_exec_tells_of_a_file_that_the_guest_can_read(user):
    user.write("app.env", CREDENTIALS)
    user.write("settings", CREDENTIALS)
    box, plain = Box(user), ["--env-file", "settings"]
    assert "hushbox start" not in box.sh("true", *FILE).stderr
    assert "hushbox start" in box.sh("true", *plain).stderr
    box.do("stop", "--time", "0")
    box.do("start", *plain)
    result = box.sh(f"{SHOW} settings", *plain)
    assert "hushbox start" not in result.stderr and not shown(result.stdout)


def test_a_reference_to_a_secret_has_its_placeholder(user, world):
    user.write("app.env", f"""HOST=db\nRAW={user.key}\nKEY=${{RAW}}\nHEADER="Bearer ${{KEY}}"
        URL=x://u:$KEY@${{HOST}}:${{PORT:-5432}}/${{MODE:-a}}/${{AMBIENT}}\n""")
    script = f'echo "$HEADER $URL" | sed "s/$KEY/K/g"; curl -s -H "Authorization: $HEADER" {API}/; {SHOW}'
    flags, env = [*FILE, "-e", "MODE=b"], {"KEY": "", "AMBIENT": "the-callers"}
    box = Box(user, *BROKERED, *flags, env=env)
    for result in box.sh(script), box.sh(script, *flags, env=env):
        assert result.stdout.startswith("Bearer K x://u:K@db:5432/b/${AMBIENT}\nok\n") and user.key not in result.stdout
    assert world.urls(f"Bearer {user.key}") == ["/", "/"] and "env file's RAW;" in box.stderr


def test_the_parts_that_a_secret_is_built_from_are_withheld(user, world):
    user.write("app.env", f"WHO=admin\nA={PASSWORD}\nB={HOOK}\nKEY=${{WHO}}:${{A}}${{B}}\n")
    result = user.sh([*FILE, *BROKERED], f"curl -s {BEARER} {API}/; {SHOW}")
    assert world.urls(f"admin:{PASSWORD}{HOOK}") == ["/"] and not shown(result.stdout)
    assert result.stdout.count("WHO=admin") == 2


def serve_pipe(user, name, text):
    """As a password manager does, but only once, so that a second reading would wait."""
    user.host(f"test -p {name} || mkfifo {name}")
    return user.spawn(["sh", "-c", f'printf %s "$TEXT" >{name}'], env={"TEXT": text})


@pytest.mark.parametrize("flags, text, left", [
    ("--env-file pipe", "KEY={}\nMODE=dev\n", "KEY=K\nMODE=dev\n"),
    ("--env-file pipe --env-file pipe --workspace .:cow", "KEY={}\n", "KEY=K\n"),
    ("--env-file /dev/stdin <pipe", "KEY={}\n", "KEY=K\n"),
    ("--env-file <(cat pipe) --hide pipe", "KEY={}\n", ""),
    ("--secret-from KEY=file:pipe", "{}\n", ""),
    ("--secret-from KEY=fd:3 3<pipe", "{}\n", ""),
])
def test_a_pipe_is_read_once_and_masked(user, world, flags, text, left):
    serve_pipe(user, "pipe", text.format(user.key))
    script = f'test -f pipe && sed s/$KEY/K/ pipe && curl -s {BEARER} {API}/'
    result = user.execute(["bash", "-c", f"{HUSHBOX} run {' '.join(BROKERED)} {flags} -- sh -c '{script}'"],
                          env={"KEY": ""}, status=0)
    assert result.stdout == f"{left}ok\n" and world.urls(user.key) == ["/"]
    user.sh([], "test -p pipe", status=0)


def test_an_execs_pipe_is_hidden_as_any_dot_env(user):
    serve_pipe(user, ".env", f"MODE=dev\nSTRIPE={STRIPE}\n")
    seen = Box(user).out("test -f .env && cat .env && env", "--env-file", ".env")
    assert "MODE=dev" in seen and not shown(seen)


def test_no_later_step_waits_for_a_pipe(user):
    serve_pipe(user, "app.env", f"KEY={user.key}\n")
    box = Box(user, *FILE, *BROKERED)
    box.do("update", "--secret", "B@b.test", "--secret-from", f"B=file:{user.write('../b', HOOK)}")
    box.do("stop", "--time", "0")
    assert user.hushbox("cp", f"{box.name}:app.env", "-", status=0).stdout == ""
    serve_pipe(user, "app.env", f"KEY={user.key}\nMODE=again\n")
    box.do("start", *FILE)
    assert box.out("grep MODE app.env") == "MODE=again\n"


@pytest.mark.slow
def test_a_pipe_that_nobody_serves_is_refused(user):
    os.mkfifo(user.workspace / "app.env")
    assert "nothing writes to that pipe" in user.hushbox("run", *FILE, "true", status=125).stderr


def test_a_start_takes_another_file_for_a_process_substitution(user):
    box = Box(user, create=False)
    user.execute(["bash", "-c", f"{HUSHBOX} create {box.name} --env-file <(echo MODE=first)"], status=0)
    box.do("update", *BROKERED)
    assert "give --env-file again" in box.restart(status=125).stderr
    box.do("start", "--env-file", user.write("app.env", "MODE=second\n"))
    assert box.out("echo $MODE") == "second\n"


def test_a_tenant_gets_no_more_than_the_operator_passes(user):
    serve_pipe(user, "app.env", f"HOST=db\nURL=x://u:{PASSWORD}@${{HOST}}\nSTRIPE={STRIPE}\nA_TOKEN={HOOK}\n")
    server = Server(user, *FILE, "-e", "A_TOKEN", "--allow", "other.example.test", "--workspace", ".")
    guess = {"GUESS": {"for": "other.example.test", "value": STRIPE[:14]}}
    for name, keys in ("plain", {}), ("local", {"env": {"HOST": "localhost"}}), ("guess", {"secrets": guess}):
        server.create(name, **keys)
        assert shown(server.sh(SHOW, name)["stdout"]) == [HOOK]


def test_an_update_binds_the_placeholder_that_the_guest_already_has(user, world):
    user.write("app.env", f'STRIPE={STRIPE}\nHEADER="Bearer ${{STRIPE}}"\n')
    box = Box(user, *FILE, "--allow", "api.example.test")
    fetch = f"""curl -s -H "Authorization: $HEADER" {API}/$0-variable
        curl -s -H "X-Api-Key: $(sed -n s/^STRIPE=//p app.env)" {API}/$0-file"""
    box.do("exec", "--", "sh", "-c", fetch, "before")
    box.do("update", "--secret", "STRIPE@api.example.test")
    box.do("exec", "--", "sh", "-c", fetch, "after")
    assert world.urls(STRIPE) == ["/after-variable", "/after-file"] and len(world.urls()) == 4
    assert "stop it first" in box.do("start", "-e", "STRIPE", status=125).stderr
