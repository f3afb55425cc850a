"""Links and CA files that a guest left behind, met by a command that does not share their folder."""

import shlex

import pytest
from lab import LAB

ALLOWED = ["--allow", "api.example.test"]
GOOD, OTHER = "ca.pem", "company-ca.pem"


@pytest.mark.parametrize("flags", [
    ["--status-file", "../{}"], ["--audit", "../{}"], ["--env-file", "../{}"], ["-v", "../{}:/given"],
    ["--mount-secret", "KEY", "--secret-from", "KEY=file:../{}"],
], ids=lambda flags: flags[0])
def test_an_earlier_guests_link_is_not_followed(user, flags):
    private = user.write("../private", "NOTE=mine\n")
    user.write("plain", "NOTE=ours\n")
    user.sh([], f"mkdir sub; ln -s {private} link", status=0)

    def run(name, status):
        return user.hushbox("run", *(flag.format(name) for flag in flags), "true", cwd=user.workspace / "sub",
                            status=status).stderr

    assert "which a guest may have made" in run("link", 125)
    assert private.read_text() == "NOTE=mine\n"
    run("plain", 0)
    user.hushbox("trust", "--folder", ".", status=0)
    run("link", 0)


def test_an_execs_status_file_is_not_written_through_the_guests_link(user):
    private = user.write("../private", "mine\n")
    user.hushbox("create", "box", status=0)
    user.hushbox("exec", "box", "ln", "-s", private, "status.json", status=0)
    user.hushbox("exec", "--status-file", user.workspace / "status.json", "box", "true", cwd=user.home, status=125)
    assert private.read_text() == "mine\n"
    user.hushbox("exec", "--status-file", user.workspace / "other.json", "box", "true", cwd=user.home, status=0)


def refused_until_trusted(user, flags, **options):
    [line] = user.hushbox("run", *flags, "echo", "ran", status=125, **options).stderr.splitlines()
    assert "has changed" in line
    assert "\ncertificates " in user.hushbox(*shlex.split(line.partition("run: hushbox ")[2]), status=0).stdout
    user.hushbox("run", *flags, "true", status=0, **options)


def test_a_ca_file_that_a_guest_changed_is_refused_until_it_is_trusted(user):
    flags = [*ALLOWED, "--upstream-ca", user.write("roots.pem", (LAB / GOOD).read_text())]
    user.write("planted", (LAB / OTHER).read_text())
    for _ in range(2):
        user.hushbox("run", "--no-workspace", *flags, "true", status=0)
    user.sh([], "cat planted >>roots.pem", status=0)
    refused_until_trusted(user, ["--no-workspace", *flags])


@pytest.mark.parametrize("exists", [True, False])
def test_so_is_the_file_of_ssl_cert_file(user, exists):
    env = {"SSL_CERT_FILE": "roots.pem"}
    user.write("roots.pem" if exists else "unused", (LAB / GOOD).read_text())
    user.write("planted", (LAB / OTHER).read_text())
    user.sh([], "cat planted >>roots.pem", status=0, env=env)
    refused_until_trusted(user, ALLOWED, env=env)


def test_a_ca_file_that_no_guest_could_write_changes_freely(user):
    for name in GOOD, OTHER:
        path = user.write("../roots.pem", (LAB / name).read_text())
        user.hushbox("run", *ALLOWED, "--upstream-ca", path, "true", status=0, env={"SSL_CERT_FILE": str(path)})
