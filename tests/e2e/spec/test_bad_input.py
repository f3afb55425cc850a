"""Bad input gets status 125 and one message with the cause and the cure. Nothing starts, and no value is echoed."""

import pytest
from lab import BROKERED

VALUE = "sk-live0made1up2value3for4tests5"


def refused(user, *flags, **options):
    result = user.hushbox("run", *flags, "--", "touch", "started", status=125, **options)
    assert result.stderr.startswith("hushbox: ") and result.stderr.count("\n") == 1 and result.stdout == ""
    assert VALUE not in result.stderr and "\x1b" not in result.stderr
    assert not (user.workspace / "started").exists()
    return result.stderr


def test_the_control_starts(user):
    user.hushbox("run", *BROKERED, "--", "touch", "started", status=0)
    assert (user.workspace / "started").exists()


@pytest.mark.parametrize("flags, words", [
    (["--alow", "a.test"], ["--alow", "--allow"]),
    ([f"--{VALUE}"], ["unknown option", "--help"]),
    (["-Z"], ["-Z", "--help"]),
    (["--allow"], ["--allow", "needs an argument"]),
    (["--allow", ""], ["--allow", "empty"]),
    (["--allow", "*"], ["'*'", "public"]),
    (["--allow", "*.com"], ["*.com"]),
    (["--allow", "a.test:99999"], ["a.test:99999", "port"]),
    (["--allow", "a\x1b[31m.test"], ["\\x1b"]),
    (["--allow", "127.0.0.1:8080"], ["127.0.0.0/8", "host:PORT"]),
    (["--allow", "10.42.1.0/24"], ["10.42.1.0/24", "10.42.0.0/16"]),
    (["--allow", f"https://me:{VALUE}@a.test/"], ["login", "leave out"]),
    (["--protect", "everything"], ["--protect", "10.96.0.0/12"]),
    (["--protect-replace"], ["--protect CIDR"]),
    (["--secret", "KEY"], ["NAME@TARGET"]),
    (["--secret", f"KEY={VALUE}@a.test"], ["takes no value"]),
    (["--secret", f"{VALUE}@a.test"], ["name, not its value"]),
    (["--secret", "UNSET@a.test"], ["UNSET", "export"]),
    (["--secret", "EMPTY@a.test"], ["EMPTY", "empty"]),
    (["--secret", "BROKEN@a.test"], ["BROKEN", "line break", "--mount-secret"]),
    (["--secret", "KEY@public"], ["public"]),
    ([*BROKERED, "--secret-from", f"KEY={VALUE}"], ["file:PATH"]),
    ([*BROKERED, "--secret-from", "KEY=file:absent"], ["absent", "No such file"]),
    ([*BROKERED, "--secret-from", "KEY=fd:9"], ["descriptor 9"]),
    ([*BROKERED, "--secret-from", f"KEY=cmd:echo {VALUE}; exit 3"], ["status 3"]),
    ([*BROKERED, "--secret-from", "KEY=cmd:exit 4"], ["status 4", "or run it by itself"]),
    (["--secret-from", "KEY=env:KEY"], ["--secret KEY@HOST"]),
    ([*BROKERED, "--secret-in", "KEY=everywhere"], ["query"]),
    ([*BROKERED, "--mount-secret", "KEY"], ["choose one"]),
    ([*BROKERED, "-e", "KEY"], ["drop the -e"]),
    ([*BROKERED, "-e", f"URL=https://me:{VALUE}@a.test"], ["URL", "{{KEY}}"]),
    ([*BROKERED, "-e", "COPY"], ["COPY", "{{KEY}}"]),
    (["-e", VALUE], ["-e NAME"]),
    (["--on-misuse", "panic"], ["pass, block or stop"]),
    (["--env-file", "absent"], ["absent", "No such file"]),
    (["--config", "absent"], ["absent", "No such file"]),
    (["--workspace", "absent"], ["absent", "No such file"]),
    (["-v", "./absent:/data"], ["absent", "No such file"]),
    (["-v", "/tmp"], ["SOURCE:/PATH"]),
    (["-v", "/tmp:/proc"], ["/proc", "another path"]),
    (["--hide", "absent"], ["absent", "No such file"]),
    (["--show", "absent"], ["absent", "No such file"]),
    (["--home", "../escape"], ["volume's name"]),
    (["--audit", "absent/audit.jsonl"], ["--audit", "No such file"]),
    (["--upstream-ca", "absent"], ["--upstream-ca", "No such file"]),
    (["--upstream-proxy", f"socks5://me:{VALUE}@proxy.test"], ["http://"]),
    (["--memory", "lots"], ["--memory", "512m"]),
    (["--cpus", "0"], ["--cpus", "0.5"]),
    (["--pids", "-1"], ["--pids"]),
    (["--timeout", "soon"], ["--timeout", "5m"]),
    (["--backend", "magic"], ["magic", "jail"]),
])
def test_a_bad_flag(user, flags, words):
    message = refused(user, *flags, env={"KEY": VALUE, "COPY": VALUE, "EMPTY": "", "BROKEN": f"{VALUE}\r\nX: y"})
    assert [word for word in words if word not in message] == [], message


def test_a_command_that_holds_the_value(user):
    result = user.hushbox("run", *BROKERED, "echo", f"Bearer {VALUE}", env={"KEY": VALUE}, status=125)
    assert "single quotes" in result.stderr and VALUE not in result.stdout + result.stderr


@pytest.mark.parametrize("option, text, words", [
    ("--config", "allow: [a.test]\nalow: [b.test]\n", ["line 2", "alow", "allow"]),
    ("--config", "allow:\n  - a.test\n  - '*'\n", ["line 3"]),
    ("--config", "allow: [*.a.test]\n", ["line 1", "quote"]),
    ("--config", "memory: 1g\nmemory: 2g\n", ["line 2", "twice"]),
    ("--config", f"secrets:\n  KEY: {VALUE}\n", ["line 2", "for:"]),
    ("--config", f"secrets:\n  KEY: {{value: {VALUE}}}\n", ["line 2", "never"]),
    ("--config", "[" * 10000, ["nested"]),
    ("--env-file", f"A=1\n{VALUE}!\n", ["line 2", "NAME=VALUE"]),
    ("--env-file", f"A=1\nB=\"{VALUE}\n", ["line 2", "quote"]),
    ("--env-file", f"A={VALUE}\nB=\0", ["line 2", "UTF-8"]),
], ids=lambda value: None if isinstance(value, list) else value[:20].replace("\0", ""))
def test_a_bad_file(user, option, text, words):
    message = refused(user, option, user.write("../file", text))
    assert [word for word in words if word not in message] == [], message


@pytest.mark.parametrize("arguments", [
    [], ["launch"], ["policy"], ["policy", "check"], ["doctor", "--allow", "a.test"],
])
def test_a_bad_command_line(user, arguments):
    assert "--help" in user.hushbox(*arguments, status=125).stderr


@pytest.mark.parametrize("command", ["", "run", "policy check", "policy show", "doctor"])
def test_every_command_has_help_with_an_example(user, command):
    assert f"Example:\n  hushbox {command}" in user.hushbox(*command.split(), "--help", status=0).stdout
