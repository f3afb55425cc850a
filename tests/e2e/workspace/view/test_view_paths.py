"""What a path is to the running view: found through links, configs and renames, by either side."""

import time

from lab import BROKERED, next_line

REPOSITORY = "git init -q; git -c user.name=a -c user.email=a@example.test commit -q --allow-empty -m first; "


def test_a_renamed_credential_file_stays_a_stand_in(anyone):
    anyone.host("mkdir far; echo TOKEN=$KEY | tee .env later.env target >plain; ln -s target .env.local")
    process = anyone.start([], "ls >/dev/null; cat plain; read line; cat far/notes target")
    assert anyone.key in next_line(process.stdout)
    anyone.host("mv .env far/notes")
    process.stdin.write(b"\n")
    during = next_line(process.stdout) + next_line(process.stdout)
    process.wait()
    anyone.host("mv later.env far/later; rm .env.local")
    seen = during + anyone.sh([], "cat far/notes far/later target", status=0).stdout
    assert seen.count("TOKEN=") == 5 and anyone.key not in seen


def test_a_former_source_stays_a_stand_in_until_it_is_shown(user):
    user.host("echo $KEY >token")
    assert user.key in user.sh([], "cat token").stdout
    user.sh(["--no-workspace", *BROKERED, "--secret-from", "KEY=file:token"], "true", status=0)
    assert user.sh([], "cat token", status=0).stdout == ""
    assert user.key in user.sh(["--show", "token"], "cat token").stdout


def test_a_key_cannot_be_taken_into_a_package(user):
    user.host(r"mkdir -p certs node_modules; printf -- '-----BEGIN PRIVATE KEY-----\n%s\n' $KEY | "
              "tee certs/a one two >node_modules/shipped")
    assert user.key in user.sh([], "cat node_modules/shipped").stdout
    moves = "mv certs one node_modules; ln two node_modules; "
    for script in moves, "":
        assert user.key not in user.sh([], script + "cat node_modules/certs/a node_modules/one node_modules/two").stdout


def test_what_the_host_makes_a_hook_during_a_run_is_held(anyone):
    anyone.host(REPOSITORY + "mkdir tools; echo mine >script")
    process = anyone.start([], "echo early >tools/early; echo ready; read line; echo guest | tee script >tools/late")
    assert next_line(process.stdout) == "ready\n"
    anyone.host("git config core.hooksPath tools; ln -s ../../script .git/hooks/pre-push")
    time.sleep(0.2)
    process.stdin.write(b"\n")
    assert process.wait() == 0
    assert anyone.host("cat script; ls tools").stdout == "mine\nearly\n"


def test_a_bare_repository_can_be_made_but_not_planted(user):
    script = """git init -q --bare good; mkdir -p early/hooks early/objects early/refs open/objects open/refs
                echo : >early/hooks/update; cp good/HEAD early
                exec 3>open/config; cp good/HEAD open; echo '[core]fsmonitor=planted' >&3"""
    user.sh([], script, status=0)
    assert user.host("git --git-dir=good rev-parse --is-bare-repository").stdout == "true\n"
    user.host("git --git-dir=early rev-parse", status=128)
    user.host("git --git-dir=open config core.fsmonitor", status=1)
