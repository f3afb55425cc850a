"""The examples in README.md and docs/: hushbox accepts each command line and config file, and prints what is shown."""

import json
import re
import shlex

import pytest
from boxes import Box
from images import BUSYBOX, oci_archive, symlink, tar
from lab import PREFIX, SOURCE, next_line, wait_until
from services import Server

PAGES = [SOURCE / "README.md", *sorted(SOURCE.glob("docs/**/*.md"))]


def blocks(language):
    found = [(page.name, text) for page in PAGES
             for text in re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)]
    assert found
    return found


def blocks_of(page, language):
    return [text for name, text in blocks(language) if name == page]


def command_lines(script):
    """The arguments of each call of hushbox. A synopsis, with its [OPTIONAL] parts, is none."""
    for line in script.replace("\\\n", " ").splitlines():
        if match := re.search(r"(?:^|\| )hushbox (?!.* \[--)(.*)", line):
            lexer = shlex.shlex(match[1], posix=True, punctuation_chars="|>&;")
            lexer.whitespace_split = True
            words = [*lexer, "|"]
            yield words[:next(at for at, word in enumerate(words) if word in ("|", ">", "&", "&&", ";"))]


def fault_in(reader, words):
    """Starts nothing. A dry run checks all of a sandbox. Any other command must list the flags in its help."""
    end = words.index("--") if "--" in words else len(words)
    if words[0] in ("run", "create"):
        result = reader.hushbox(*words[:end], "--dry-run", *words[end:])
        return result.returncode and result.stderr
    result = reader.hushbox(*words[:end], "--help")
    flags = {word for word in words[:end] if re.match(r"--?\w", word)}
    return result.stderr or flags - set(re.findall(r"--?\w[\w-]*", result.stdout))


@pytest.fixture
def reader(user):
    """Has the files, variables and programs that the pages suppose."""
    text = "".join(page.read_text() for page in PAGES)
    user.env |= {name: f"made-up-{name.lower()}-0123456789" for name in re.findall(r"secret ['\"]?([A-Z_]+)", text)}
    user.env["PATH"] += f":{user.home}/bin"
    user.write(user.home / "bin/gh", "#!/bin/sh\necho made-up-token-from-gh\n", 0o755)
    user.write(".env", "MODE=ci\n")
    user.write("rules.yaml", "allow: [example.org]\n")
    return user


def give_logins(reader):
    for name in (".claude/.credentials.json", ".codex/auth.json", ".gemini/oauth_creds.json"):
        reader.write(reader.home / name, json.dumps({"access_token": "made-up-access-0123456789"}))
    reader.env |= {"AWS_ACCESS_KEY_ID": "AKIAMADEUP0123456789", "SSH_AUTH_SOCK": str(reader.home / "agent")}
    reader.spawn(["ssh-agent", "-Da", reader.env["SSH_AUTH_SOCK"]])
    wait_until((reader.home / "agent").exists)
    reader.host("cd; mkdir -m700 .ssh; ssh-keygen -qN '' -t ed25519 -f key; ssh-add -q key;"
                "echo github.com $(cat key.pub) >.ssh/known_hosts")


def test_every_command_line_is_accepted(reader):
    give_logins(reader)
    lines = [(page, words) for page, script in blocks("sh") for words in command_lines(script)]
    assert [(page, words, fault) for page, words in lines if (fault := fault_in(reader, words))] == []
    assert len(lines) > 30


def test_each_kind_of_credential_has_a_line_that_is_accepted(reader):
    rows = re.findall(r"^\| \[.*? \| `(.*?)` \|", (SOURCE / "docs/credentials.md").read_text(), re.MULTILINE)
    lines = list(command_lines("\n".join(rows)))
    give_logins(reader)
    assert [(words, fault) for words in lines if (fault := fault_in(reader, words))] == []
    assert len(lines) == 10


@pytest.mark.parametrize("line", ["hushbox run --allow '*' -- true", "hushbox update dev --alow example.org",
                                  "docker save app | hushbox image imprt - app"])
def test_a_wrong_command_line_is_not(reader, line):
    [words] = command_lines(line)
    assert fault_in(reader, words)


def test_every_config_file_is_accepted(reader):
    for _, text in blocks("yaml"):
        reader.hushbox("run", "--config", reader.write(reader.home / "config.yaml", text), "--dry-run", status=0)


def test_every_json_block_parses_and_the_mcp_server_starts(reader):
    documents = [json.loads(part) for _, text in blocks("json") for part in re.split(r"(?<=})\n(?={)", text)]
    [server] = [document["mcpServers"]["hushbox"] for document in documents if "mcpServers" in document]
    reader.hushbox(*server["args"], status=0)


def test_every_session_prints_what_is_shown(reader):
    for _, text in blocks("console"):
        for line, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", text, re.MULTILINE):
            [words] = command_lines(line)
            assert reader.hushbox(*words).stdout.startswith(shown.removesuffix("...\n")), line


def test_the_api_pages_server_answers_its_client(reader, store):
    """But for --memory, which takes a cgroup, and on any free port."""
    server, client = blocks_of("api.md", "sh")
    reader.env["PATH"] += f":{PREFIX}/bin"
    store.load(oci_archive(BUSYBOX, tar(symlink("bin/uname", "busybox"))), "debian:12")
    reader.cleanup.callback(reader.hushbox, "rm", "-f", "serve.web.dev")
    script = server.replace("hushbox serve", "exec hushbox serve").replace(":8080", ":0").replace("--memory 2g", "")
    process = reader.spawn(["sh", "-ec", script])
    while "listening on" not in (said := next_line(process.stderr)):
        assert "uncapped" in said
    answers = reader.host(client.replace("8080", said.rpartition(":")[2].strip())).stdout
    created, ran = map(json.loads, answers.splitlines())
    assert (created["state"], created["secret"]) == ("running", ["OPENAI_API_KEY@api.openai.com"])
    assert ran["stdout"] == "Linux\n"


def test_the_api_pages_secrets_reach_a_guest(reader):
    [body] = map(json.loads, blocks_of("api.md", "json"))
    server = Server(reader, "--secret", "OPENAI_API_KEY@api.example.test", "--allow", "npm.example.com")
    server.create(**body)
    mounted, *placeholders = server.sh("echo $(cat $SSH_KEY_FILE) $NPM_TOKEN $OPENAI_API_KEY")["stdout"].split()
    assert mounted == "..." and len(set(placeholders) - {"...", reader.env["OPENAI_API_KEY"]}) == 2


def test_the_sdk_pages_reports_are_what_is_written(user):
    [shown] = blocks_of("sdk.md", "json")
    box = Box(user)
    commands = [["cp", f"{box.name}:a.txt", "-"], ["exec", box.name, "--timeout", "5ms", "--", "sleep", "60"]]
    reports = [user.hushbox(first, "--report-fd", "1", *rest).stdout for first, *rest in commands]
    assert "".join(reports) == shown.replace("--timeout 5 ", "--timeout 5ms ")
