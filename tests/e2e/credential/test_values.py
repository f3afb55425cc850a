"""Promise 2: no value travels in the open. And the ways in which values are given."""

import secrets
import subprocess

import pytest
from lab import API, BEARER, BROKERED, HUSHBOX, IS_SANITIZED, helper_of, next_line
from scan import host_leaks, proc_files, stored_files


def test_the_scans_find_a_real_leak(user):
    user.write("leak", user.key)
    process = user.spawn(["sh", "-c", "echo; read line", user.key])
    next_line(process.stdout)
    assert proc_files("cmdline", user.key) and proc_files("environ", user.key, True) and stored_files(user, user.key)


def test_no_value_shows_on_the_host(anyone, world):
    values = named, typed, mounted, piped, login = [secrets.token_hex(16) for _ in range(5)]
    flags = [*BROKERED, "-e", "NAMED", "-e", f"TYPED={typed}", "--mount-secret", "MOUNTED", "--home", "kept",
             "--secret", "PIPED@api.example.test", "--secret-from", "PIPED=env:SOURCE", "--audit", "audit.jsonl",
             "--status-file", "status.json", "--learn", "learned.yaml",
             f"--upstream-proxy=http://me:{login}@proxy.test"]
    script = f'curl -s {BEARER} {API}/; echo "$NAMED $TYPED $(cat "$MOUNTED_FILE")"; read line'
    process = anyone.start(flags, script, env={"NAMED": named, "MOUNTED": mounted, "SOURCE": piped, "NO_PROXY": "*"})
    assert [next_line(process.stdout) for _ in range(2)] == ["ok\n", f"{named} {typed} {mounted}\n"]
    assert [host_leaks(anyone, value) for value in (anyone.key, *values)] == [[]] * 6
    process.communicate(b"\n")
    assert [stored_files(anyone, value) for value in (anyone.key, *values)] == [[]] * 6


@pytest.mark.skipif(IS_SANITIZED, reason="LeakSanitizer does not run under strace")
def test_no_value_is_ever_given_to_a_program_or_written_to_a_file(root, world):
    """A scan sees one moment; this sees every execve and write."""
    named = secrets.token_hex(16)
    trace = root.home / "trace"
    root.execute(["strace", "-fvqy", "-s", "65536", "-e", "trace=execve,execveat,write,pwrite64,writev", "-o", trace,
                  HUSHBOX, "run", *BROKERED, "-e", "NAMED", "--audit", "audit.jsonl", "--", "sh", "-c",
                  f"exec curl -s {BEARER} {API}/"], env={"NAMED": named})
    lines = trace.read_text().splitlines()
    assert world.urls(root.key) == ["/"]
    assert [line for line in lines if root.key in line] == lines[:1]
    holding = [line for line in lines[1:] if named in line]
    assert holding and all("<socket:" in line or '["sh", ' in line or '["curl", ' in line for line in holding)


def test_the_callers_other_programs_cannot_read_its_processes(user):
    process = user.start(BROKERED, "read line")
    plain = user.spawn(["sh", "-c", "echo; read line"])
    next_line(plain.stdout)
    user.host(f"cat /proc/{plain.pid}/environ")
    for pid in (process.pid, helper_of(process, "keeper"), helper_of(process, "gateway")):
        user.host(f"cat /proc/{pid}/environ", status=1)


def test_a_guests_loader_variables_touch_no_host_side_program(user):
    trap = user.write("trap.sh", "echo sourced\n")
    result = user.hushbox("run", *BROKERED, "-e", "LD_PRELOAD=/absent.so", "-e", f"BASH_ENV={trap}", "bash", "-c", ":")
    assert result.stdout == "sourced\n"
    assert result.stderr.count("/absent.so") == 1


def test_variables_arrive_exactly_and_only_when_named(user):
    value = "two words\n'quoted' $HOME a=b é"
    env = {"ODD": value, "OTHER": "x", "LC_ALL": "C", "TERM": "vt100"}
    result = user.sh(["-e", "ODD", "-e", "EMPTY=", "-e", "ABSENT"],
                     'printf "%s|" "$ODD" "${EMPTY-no}" "${ABSENT-no}" "${OTHER-no}" "${KEY-no}" $LC_ALL $TERM',
                     env=env)
    assert result.stdout == f"{value}||no|no|no|C|vt100|"


def test_braces_become_the_placeholder(user):
    flags = [*BROKERED, "-e", "HEADER=Bearer {{KEY}} {{other}}"]
    first, second = user.sh(flags, 'echo "$KEY"; echo "$HEADER"').stdout.splitlines()
    assert second == f"Bearer {first} {{{{other}}}}"


@pytest.mark.parametrize("source, redirection", [
    ("env:ELSEWHERE", ""), ("file:../key", ""), ("fd:5", "5<../key"), ("cmd:cat ~/key", ""), ("file:../crlf", ""),
    ("file:../utf-16-le", ""), ("fd:5", "5<../utf-16-be"),
])
def test_sources(user, world, source, redirection):
    value = "tok-" + secrets.token_hex(16)
    user.write("../key", value + "\n")
    for name, encoding in ("crlf", "utf-8"), ("utf-16-le", "utf-16-le"), ("utf-16-be", "utf-16-be"):
        user.write(f"../{name}", f"\ufeff{value}\r\n".encode(encoding))
    user.host(f"""{HUSHBOX} run --secret KEY@api.example.test --secret-from 'KEY={source}' -- \
                  sh -c 'test ! -e /dev/fd/5 && curl -sS {BEARER} {API}/' {redirection}""", env={"ELSEWHERE": value})
    assert world.seen("http")[0]["headers"]["authorization"] == f"Bearer {value}"


def test_a_source_command_gets_no_other_secret(user):
    user.sh([*BROKERED, "--secret", "B@b.test", "--secret-from", "B=cmd:env >~/project/seen; echo the-value-of-b"],
            ":", status=0)
    assert "HOME=" in user.read("seen") and user.key not in user.read("seen")


def test_a_source_file_in_the_workspace_reads_as_empty(user):
    user.write("key.txt", user.key)
    assert user.sh([], "cat key.txt").stdout == user.key
    result = user.sh([*BROKERED, "--secret-from", "KEY=file:key.txt"], "cat key.txt; mv key.txt moved; cat moved")
    assert result.stdout == "" and "hidden from the guest: key.txt" in result.stderr


def test_a_mounted_secret_is_a_read_only_file_in_memory(anyone):
    value = "line one\nline two"
    result = anyone.sh(["--mount-secret", "PEM"], """cat "$PEM_FILE"; echo "|${PEM-unset}"; stat -fc %T "$PEM_FILE"
                       chmod +w "$PEM_FILE" || echo x >"$PEM_FILE" || rm "$PEM_FILE" || echo kept""",
                       env={"PEM": value})
    assert result.stdout == f"{value}|unset\ntmpfs\nkept\n"


def test_a_mounted_secret_sets_its_variable_whatever_the_order(user):
    mounted, brokered = ["--mount-secret", "PEM"], ["--secret", "PEM_FILE@api.example.test"]
    for flags in mounted + brokered, brokered + mounted:
        assert user.sh(flags, 'cat "$PEM_FILE"', env={"PEM": "mounted", "PEM_FILE": user.key}).stdout == "mounted"


def test_a_lasting_home_keeps_its_placeholder(user):
    kept = [user.sh([*BROKERED, "--home", "agent"], "echo $KEY").stdout for _ in range(2)]
    assert kept[0] == kept[1] != user.sh(BROKERED, "echo $KEY").stdout


def test_a_dry_run_tells_the_plan_and_does_nothing(user, world):
    user.write(".env", "A=1\n")
    result = user.hushbox("run", "--dry-run", *BROKERED, "-e", "TYPED=typed-value", "--allow", "pypi.example.test",
                          "--secret", "B@b.test", "--secret-from", "B=cmd:touch ~/project/ran",
                          "--audit", "audit.jsonl",
                          "--home", "kept", "touch", "made", status=0)
    for expected in ("KEY", "TYPED", "api.example.test", "pypi.example.test",
                     f"writable    {user.workspace} (file view)", f"hidden      {user.workspace}/audit.jsonl"):
        assert expected in result.stdout
    assert user.key not in result.stdout and "typed-value" not in result.stdout
    listing = subprocess.run(["find", ".", "-mindepth", "1"], cwd=user.home, capture_output=True, text=True).stdout
    assert sorted(listing.split()) == ["./project", "./project/.env"]


ENV_FILE = "# keys\nTOKEN={key}\nMODE=fast\nPEM=\"one\ntwo\"\n"


@pytest.mark.parametrize("saved", [
    lambda text: text,
    lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    lambda text: text.replace("TOKEN=", "export TOKEN = '").replace("\nMODE=fast", "' \n\n  MODE=fast # why"),
    lambda text: text.rstrip(),
], ids=["clean", "windows", "utf-16", "shell", "no-last-line-end"])
def test_an_env_file_as_people_save_it(user, world, saved):
    user.write(".env", saved(ENV_FILE.format(key=user.key)))
    result = user.sh(["--env-file", ".env", "--secret", "TOKEN@api.example.test"], f"""
        echo "[$MODE][$PEM]"; grep -c "$TOKEN" .env; curl -s -H "Authorization: Bearer $TOKEN" {API}/; cat .env""")
    assert result.stdout.startswith("[fast][one\ntwo]\n1\nok\n") and user.key not in result.stdout
    assert world.seen("http")[0]["headers"]["authorization"] == f"Bearer {user.key}"
