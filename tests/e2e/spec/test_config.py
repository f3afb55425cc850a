"""--config: each long option as a key, and how far a file is trusted."""

import json

import pytest
from lab import API, BEARER

SETTINGS = {
    "env": {"MODE": "ci"},
    "allow": ["other.example.test"],
    "timeout": "1m",
    "secrets": {"KEY": {"for": ["GET,POST api.example.test/repos/*"], "from": "env:SOURCE"}},
}
YAML = """
env: {MODE: ci}
allow: [other.example.test]
timeout: 1m
secrets:
  KEY:
    for: ["GET,POST api.example.test/repos/*"]
    from: "env:SOURCE"
"""


@pytest.mark.parametrize("text", [YAML, json.dumps(SETTINGS, indent="\t"), "\ufeff" + YAML.replace("\n", "\r\n"),
                                  YAML.encode("utf-16")], ids=["yaml", "json", "windows", "utf-16"])
def test_a_config_file_is_as_good_as_flags(user, world, text):
    result = user.sh(["--config", user.write("../box.yaml", text)],
                     f"echo $MODE; curl -s {BEARER} {API}/repos/a https://other.example.test/b",
                     env={"SOURCE": user.key, "KEY": "other"})
    assert result.stdout == "ci\nok\nok\n"
    assert world.urls(user.key) == ["/repos/a"]


def test_flags_add_to_its_lists_and_override_its_scalars(user):
    path = user.write("../box.yaml", "env: {A: file, B: file}\nworkdir: /usr\ncommand: [sh, -c, 'echo $A $B $PWD']\n")
    assert user.hushbox("run", "--config", path).stdout == "file file /usr\n"
    assert user.hushbox("run", "-e", "B=flag", "--config", path, "-w", "/etc").stdout == "file flag /etc\n"


def test_none_is_found_implicitly(user):
    user.write("hushbox.yaml", "env: {A: file}\n")
    assert user.sh(["--config", "hushbox.yaml"], "echo $A").stdout == "file\n"
    assert user.sh([], "echo $A").stdout == "\n"


@pytest.mark.parametrize("text", [
    "secrets: {KEY: {for: [a.test]}}", "mount-secret: [KEY]", "env: [KEY]", "volumes: ['/tmp:/host']", "show: [/tmp]",
    "allow: ['host:22']", "workspace: /tmp", "audit: out.jsonl", "upstream-proxy: http://proxy.test", "home: shared",
])
def test_a_file_in_the_workspace_needs_trust_to_reach_the_host(user, text):
    user.write("box.yaml", text)
    assert "--trust-config" in user.hushbox("run", "--config", "box.yaml", "true", status=125).stderr
    user.hushbox("run", "--config", "box.yaml", "--trust-config", "true", status=0)


def test_a_file_cannot_trust_itself(user):
    user.write("box.yaml", "trust-config: true\nmount-secret: [KEY]\n")
    assert "cannot stand in a config file" in user.hushbox("run", "--config", "box.yaml", "true", status=125).stderr


def test_the_guest_cannot_change_the_files_of_its_run(anyone):
    names = ["box.yaml", "audit.jsonl", "learned.yaml", "status.json"]
    anyone.write("box.yaml", "pids: 100\n")
    anyone.write("plain", "")
    result = anyone.sh(["--config", names[0], "--audit", names[1], "--learn", names[2], "--status-file", names[3]], f"""
        for name in plain {" ".join(names)}; do
            echo x >>$name && echo wrote $name; mv $name moved && echo moved $name
        done""")
    assert result.stdout == "wrote plain\nmoved plain\nwrote box.yaml\nmoved box.yaml\n"
    # On a busy machine the guest's last output may be delivered after this line.
    said = [line for line in result.stderr.splitlines() if line.startswith("hushbox: ")]
    assert anyone.read("box.yaml") == "pids: 100\n" and "box.yaml" in said[-1]


def test_a_planted_link_does_not_redirect_a_later_runs_output(user):
    precious = user.write("../precious", "kept")
    user.sh([], f"ln -s {precious} status.json", status=0)
    assert "link" in user.hushbox("run", "--status-file", "status.json", "true", status=125).stderr
    assert precious.read_text() == "kept"


@pytest.mark.parametrize("keys, flags, seen", [
    ("", ["--workspace", ".", "--no-workspace"], None),
    ("{workspace: project, no-workspace: true}", [], None),
    ("workspace: project", ["--no-workspace"], ""),
    ("no-workspace: true", ["--workspace", "."], "text"),
    ("no-workspace: true", ["--no-workspace=false"], "text"),
])
def test_a_flag_decides_the_workspace_and_a_clash_is_refused(user, keys, flags, seen):
    path = user.write("file", "text")
    result = user.hushbox("run", "--config", user.write("../box.yaml", keys), *flags, "cat", path)
    assert "clashes" in result.stderr if seen is None else result.stdout == seen and result.returncode != 125
