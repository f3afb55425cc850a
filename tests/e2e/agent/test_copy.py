"""Files into and out of a named sandbox."""

import json
import os

import pytest
from boxes import Box
from kernel import as_caller_after
from lab import BROKERED, HUSHBOX

OTHER = "sk_live_0123456789abcdefMADEUP"
LISTING = "cd {}; find . -printf '%p %y %m %l\\n' | sort; find . -type f -exec cksum {{}} + | sort; stat -c %Y tool"


@pytest.mark.parametrize("is_stopped", [False, True], ids=["running", "stopped"])
def test_a_tree_goes_in_and_comes_out_the_same(anyone, is_stopped):
    anyone.write("tree/deep/er/data", os.urandom(3 << 20))
    anyone.write("tree/odd \x1b name", "")
    anyone.write("tree/tool", "#!/bin/sh\n", 0o755)
    anyone.host("ln -s /etc/passwd tree/link; mkdir -m 500 tree/closed; touch -d 2001-01-01 tree/tool")
    box = Box(anyone, "--no-workspace", *BROKERED)
    if is_stopped:
        box.do("stop")
    anyone.hushbox("cp", "tree", f"{box.name}:", status=0)
    anyone.hushbox("cp", f"{box.name}:tree", "back", status=0, env={"KEY": ""})
    assert box.facts()["state"] == ("stopped" if is_stopped else "running")
    box.do("start")
    original = anyone.host(LISTING.format("tree")).stdout
    assert anyone.host(LISTING.format("back")).stdout == box.out(LISTING.format("tree")) == original


@pytest.mark.parametrize("source, destination, result", [
    ("folder/file", "existing", "existing/file"),
    ("folder/file", "new", "new"),
    ("folder", "existing", "existing/folder/file"),
    ("folder/", "new", "new/file"),
    ("folder/.", "existing", "existing/file"),
])
def test_where_a_copy_lands(user, source, destination, result):
    make = "mkdir folder existing; echo text >folder/file"
    user.host(make)
    box = Box(user, "--no-workspace")
    box.sh(make)
    user.hushbox("cp", source, f"{box.name}:{destination}", status=0)
    user.hushbox("cp", f"{box.name}:{source}", destination, status=0)
    assert user.read(result) == box.out(f"cat {result}") == "text\n"


def test_links_that_the_guest_made_lead_nowhere_on_the_host(anyone):
    private = anyone.write(anyone.home / "private/key", "the host's")
    box = Box(anyone, "--no-workspace")
    box.sh(f"mkdir out; ln -s {private} out/file; ln -s {private.parent} out/folder; mkfifo out/fifo")
    anyone.hushbox("cp", f"{box.name}:out", ".", status=0)
    assert os.readlink(anyone.workspace / "out/file") == str(private) and anyone.read("out/file") == "the host's"
    box.sh("rm out/*; mkdir out/folder; echo guest | tee out/file out/folder/key")
    assert "out/folder" in anyone.hushbox("cp", f"{box.name}:out", ".", status=125).stderr
    assert "final slash" in anyone.hushbox("cp", f"{box.name}:out/file", "out/folder", status=125).stderr
    assert anyone.read("out/file") == "guest\n"
    assert [path.read_text() for path in private.parent.iterdir()] == ["the host's"]


def test_no_set_id_program_comes_out(user):
    box = Box(user, "--no-workspace")
    assert box.out("touch tool; chmod 6755 tool; stat -c %a tool") == "6755\n"
    user.hushbox("cp", f"{box.name}:tool", ".", status=0)
    assert (user.workspace / "tool").stat().st_mode & 0o7777 == 0o755


def test_one_file_goes_through_pipes_and_a_folder_is_listed(user):
    box = Box(user)
    data = os.urandom(1 << 20)
    user.hushbox("cp", "-", f"{box.name}:/tmp/new/\x1bfile", input=data, status=0)
    assert user.hushbox("cp", f"{box.name}:/tmp/new/\x1bfile", "-", input=b"", status=0).stdout == data
    [entry] = json.loads(user.hushbox("ls", "--json", f"{box.name}:/tmp/new", status=0).stdout)
    assert (entry["name"], entry["type"], entry["size"]) == ("\x1bfile", "file", 1 << 20)
    assert "\\x1bfile" in user.hushbox("ls", f"{box.name}:/tmp/new", status=0).stdout


def test_what_is_hidden_stays_hidden_while_it_is_stopped(user):
    user.write("app.env", f"KEY={user.key}\n")
    user.write("plain", "seen")
    box = Box(user, *BROKERED, "--env-file", "app.env")
    box.do("stop")
    stand_in, plain = (user.hushbox("cp", f"{box.name}:{name}", "-", status=0).stdout for name in ("app.env", "plain"))
    assert stand_in.startswith("KEY=sk-hushbox") and user.key not in stand_in and plain == "seen"


@pytest.mark.parametrize("source, destination, words", [
    ("{}:missing", "old", "in the sandbox: cannot read missing: No such file"),
    ("missing", "{}:/tmp", "cannot read missing: No such file"),
    ("old", "{}:/usr/", "Read-only"),
    ("old", "{}:/tmp/no/such/", "folder that exists"),
    ("{}:/etc/passwd", "no/such", "folder that exists"),
    ("{}:/usr/share/common-licenses", "old", "Not a directory"),
    ("{}:/tmp/deep", "out", "256 levels"),
    ("old", "new", "NAME:PATH"),
])
def test_a_failed_copy_says_why_and_loses_nothing(user, source, destination, words):
    user.write("old", "kept")
    box = Box(user, "--no-workspace")
    box.sh(f"mkdir -p /tmp/deep/{'d/' * 300}")
    assert words in user.hushbox("cp", source.format(box.name), destination.format(box.name), status=125).stderr
    assert user.read("old") == "kept" and not list(user.workspace.glob(".hushbox*"))


def test_the_files_that_secrets_come_from_go_in_as_stand_ins(user):
    token = "made-up-token-0123456789"
    user.write("keys.txt", f"KEY={user.key}\n")
    user.write("deep/token", token)
    user.write("plain", "text\n")
    user.host("ln keys.txt other-name")
    box = Box(user, "--no-workspace", "--env-file", "keys.txt", *BROKERED, "--secret", "TOKEN@api.example.test",
              "--secret-from", "TOKEN=file:deep/token")
    [line] = user.hushbox("cp", ".", f"{box.name}:/tmp/in", status=0).stderr.splitlines()
    assert "deep/token, keys.txt, other-name;" in line
    user.hushbox("cp", "keys.txt", f"{box.name}:/tmp/in/named", status=0)
    seen = box.out("cd /tmp/in; cat plain deep/token keys.txt other-name named")
    assert seen.startswith("text\n") and user.key not in seen and token not in seen


@pytest.mark.parametrize("is_stopped", [False, True], ids=["running", "stopped"])
def test_files_go_in_as_the_view_serves_them(anyone, is_stopped):
    anyone.write(".env", f"PORT=3000\nSTRIPE_SECRET_KEY={OTHER}\n")
    anyone.write("shown/.env", f"STRIPE_SECRET_KEY={OTHER}\nKEY={anyone.key}\n")
    anyone.write("deploy", f"-----BEGIN PRIVATE KEY-----\n{OTHER}\n-----END PRIVATE KEY-----\n")
    anyone.write("terraform.tfstate", OTHER)
    anyone.write("private/notes", OTHER)
    anyone.write("log", "." * ((64 << 10) - 20) + anyone.key + "." * (5 << 20) + anyone.key)
    anyone.host('ln -s "to/$KEY" link; touch "named-$KEY"')
    box = Box(anyone, "--no-workspace", *BROKERED, "--show", "shown/.env", "--hide", "private")
    placeholder = box.out("printf %s $KEY")
    if is_stopped:
        box.do("stop")
        assert "start" in anyone.hushbox("cp", ".", f"{box.name}:in", status=125, env={"KEY": ""}).stderr
    stand_ins, left_out = anyone.hushbox("cp", ".", f"{box.name}:in", status=0).stderr.splitlines()
    assert ": .env, deploy, log, private, shown/.env;" in stand_ins and "terraform.tfstate" in left_out
    assert "--show" in anyone.hushbox("cp", "terraform.tfstate", f"{box.name}:in", status=125).stderr
    box.do("start")
    assert box.out("cd in; ls -A . private; readlink link").split() == [
        ".:", ".env", "deploy", "link", "log", f"named-{placeholder}", "private", "shown", "private:",
        f"to/{placeholder}"]
    assert box.out(f"cd in; grep -rl -e {OTHER} -e {anyone.key[8:]}; grep PORT .env") == "shown/.env\nPORT=3000\n"
    for name in "log", "shown/.env":
        is_masked = box.out(f"cat in/{name}") == anyone.read(name).replace(anyone.key, placeholder)
        assert is_masked, name


def test_a_former_value_and_the_state_folder_stay_out(user):
    second = "sk-" + user.key[:2:-1]
    user.write("notes", f"{user.key} {second} rest")
    user.env["HUSHBOX_HOME"] = str(user.workspace / "state")
    box = Box(user, "--no-workspace", *BROKERED)
    box.do("update", *BROKERED, env={"KEY": second})
    user.hushbox("cp", ".", f"{box.name}:in", status=0)
    seen = box.out("ls -A in/state; cat in/notes").split()
    assert len(seen) == 3 and seen[2] == "rest" and not {user.key, second} & set(seen)


def test_a_round_trip_loses_no_credential_and_plants_no_control_file(anyone):
    kept = {".env": f"STRIPE_SECRET_KEY={OTHER}\n", "compose.yaml": f"key: {anyone.key}\n", ".envrc": "use nix\n"}
    for name, content in (kept | {"file": "old\n"}).items():
        anyone.write(name, content)
    anyone.host("git init -q")
    box = Box(anyone, "--no-workspace", *BROKERED)
    anyone.hushbox("cp", ".", f"{box.name}:app", status=0)
    assert anyone.hushbox("cp", f"{box.name}:app/.", ".", status=0).stderr == ""

    box.sh("""cd app; git config core.pager guest; mkdir .vscode; ln -sf file .env
        echo guest | tee -a file compose.yaml .envrc .vscode/tasks.json .git/hooks/pre-commit""")
    [line] = anyone.hushbox("cp", f"{box.name}:app/.", ".", status=0).stderr.splitlines()
    assert ": .env, .envrc, .git/config, .git/hooks/pre-commit, .vscode/tasks.json, compose.yaml;" in line
    assert {name: anyone.read(name) for name in kept} == kept
    assert anyone.host("grep -rlx -e guest -e '.*= guest'").stdout == "file\n"

    for name in ".vscode", ".envrc", "compose.yaml":
        assert anyone.hushbox("cp", f"{box.name}:app/{name}", ".", status=0).stderr == ""
    anyone.hushbox("cp", f"{box.name}:app/.git", ".", status=0)
    assert sorted(anyone.host("grep -rlx -e guest -e '.*= guest'").stdout.split()) == [
        ".envrc", ".vscode/tasks.json", "compose.yaml", "file"]


def test_without_the_values_a_copy_out_replaces_no_file(user):
    user.write("out/notes", user.key)
    box = Box(user, "--no-workspace", *BROKERED)
    box.sh("mkdir out; echo guest | tee out/notes out/new")
    box.do("stop")
    assert ": out/notes;" in user.hushbox("cp", f"{box.name}:out", ".", status=0, env={"KEY": ""}).stderr
    assert (user.read("out/notes"), user.read("out/new")) == (user.key, "guest\n")


def test_a_repository_comes_out_usable(user):
    box = Box(user, "--no-workspace")
    box.sh("""git init -q app; cd app; git remote add origin https://other.example.test/r; git config core.pager guest
        git -c user.name=a -c user.email=a@example.test commit -qm first --allow-empty""")
    assert ": app/.git/config;" in user.hushbox("cp", f"{box.name}:app", ".", status=0).stderr
    assert user.host("cd app; git log --format=%s; git remote; ! git config core.pager").stdout == "first\norigin\n"


@pytest.mark.parametrize("before, parts", [
    ("true", ["*"]), ("true", ["config hooks", "HEAD objects refs"]), ("true", ["HEAD objects refs", "config hooks"]),
    ("mkdir -p x/objects; echo 'ref: refs/heads/main' >x/HEAD; touch x/config", ["config refs"]),
], ids=["at-once", "controls-first", "controls-last", "replaced"])
def test_no_folder_becomes_a_repository_with_planted_controls(user, before, parts):
    make = "git init -q --bare bare; git -C bare config core.pager planted; echo planted >bare/hooks/post-update"
    obeyed = "git -C {0} config core.pager; if git -C {0} rev-parse 2>/dev/null; then cat {0}/hooks/post-update; fi"
    box = Box(user, "--no-workspace")
    assert box.out(f"{make}; {obeyed.format('bare')}") == "planted\nplanted\n"
    user.host(before)
    said = ""
    for part in parts:
        box.sh(f"rm -rf out; mkdir -p out/x; cd bare; cp -r {part} ../out/x")
        said += user.hushbox("cp", f"{box.name}:out/.", ".", status=0).stderr
    assert "not written" in said and user.host(f"set +e; {obeyed.format('x')}", status=None).stdout == ""


def test_a_path_that_is_another_file_to_the_keeper_is_refused(user):
    user.write("folder/file", "beneath")
    box = Box(user, "--no-workspace")
    result = as_caller_after(user, "mount -t tmpfs lab folder", HUSHBOX, "cp", "folder", f"{box.name}:", status=125)
    assert "stop the sandbox first" in result.stderr and box.out("ls") == ""


def test_a_copy_replaces_no_device_or_pipe(user):
    box = Box(user)
    box.sh("echo text >/tmp/file")
    user.host("mkfifo ../pipe; ln -s pipe ../link")
    for destination in "../pipe", "../link":
        assert "copy to '-'" in user.hushbox("cp", f"{box.name}:/tmp/file", destination, status=125).stderr
    assert (user.home / "link").is_symlink() and (user.home / "link").is_fifo()
    assert user.hushbox("cp", f"{box.name}:/tmp/file", "-", status=0).stdout == "text\n"
