"""--github with real git, git-lfs and gh. tests/unit/credential/github.c has the routes and the fields, row by row."""

import hashlib
import json
import shlex

import pytest
from backends import BACKENDS
from boxes import Box
from github_lab import MINTED, TOKEN, GitHub, running_schema
from lab import LAB, next_line
from scan import host_leaks

APP = ["--github", "acme/app"]
RULE = "--github holds the token to acme/app"
CURL = 'curl -sS -H "Authorization: Bearer $GH_TOKEN"'
REPOS = "https://api.github.com/repos"
slow = pytest.mark.slow
needs_gh = pytest.mark.skipif(not (LAB / "programs/bin/gh").exists(), reason="tests/lab/programs has not installed gh")


@pytest.fixture(scope="module")
def schema():
    with running_schema() as execute:
        yield execute


@pytest.fixture
def hub(user, world, schema):
    user.env |= {"GITHUB_TOKEN": TOKEN}
    return GitHub(world, user, schema)


@pytest.fixture
def clone(user, hub):
    user.env["PATH"] += f":{LAB}/programs/bin"
    hub.create("acme/app")
    user.host("git clone -q ~/hub/acme/app.git .; git remote set-url origin https://github.com/acme/app.git")


def run_each(user, flags, expected):
    """Runs commands in one sandbox. Each must succeed and print its text, or after a "!" fail and print it."""
    script = "".join(f'({command.lstrip("!")}) 2>&1; echo "\n=== $?"\n' for command in expected)
    result = user.sh(flags, script)
    rest, wrong = result.stdout, []
    for command, text in expected.items():
        output, _, rest = rest.partition("\n=== ")
        status, _, rest = rest.partition("\n")
        if (status != "0") != command.startswith("!") or text not in output:
            wrong.append(f"{command}: {status}: {output}")
    assert not wrong, "\n".join([*wrong, result.stderr])


def graphql(query):
    return f"gh api graphql -f query={shlex.quote(query)}"


def test_git_reaches_the_named_repository_alone(user, hub, clone):
    hub.create("acme/other")
    run_each(user, ["--github", "git@github.com:Acme/App.git", "--audit", "../audit.jsonl"], {
        "git commit -q --allow-empty -m work && git push origin HEAD:fix": "new branch",
        "git clone https://github.com/ACME/app /tmp/a && git -C /tmp/a branch -r": "origin/fix",
        "!git push https://x:$GITHUB_TOKEN@github.com/acme/other.git HEAD:fix": f"{RULE}; to use it here, add --github",
        "!git ls-remote https://github.com/acme/other": "add --allow github.com",
    })
    assert "refs/heads/fix" in hub.refs("acme/app") and not any("other" in url for _, url, _ in hub.seen)
    uses = [line for line in user.audit("../audit.jsonl") if line.get("secrets") == ["GITHUB_TOKEN"]]
    assert len(uses) == len(hub.had_token()) > 0


@slow
def test_a_rule_lets_others_be_read_without_the_token(user, hub, clone):
    hub.create("acme/other", "open/lib")
    run_each(user, [*APP, "--allow", "github.com,api.github.com"], {
        "git clone https://github.com/open/lib /tmp/lib && cat /tmp/lib/README": "hello",
        f"{CURL} {REPOS}/open/lib": '{"echo": ""}',
        "!git push https://github.com/open/lib HEAD:fix": RULE,
        "!git clone https://x:$GH_TOKEN@github.com/acme/other /tmp/other": RULE,
        f"{CURL} -d '{{}}' {REPOS}/open/lib/issues": RULE,
        f"{CURL} -H 'X-HTTP-Method-Override: DELETE' -d '{{}}' {REPOS}/acme/app/issues/1": "overrides its method",
        f"{CURL} --path-as-is {REPOS}/open/lib/../../acme/app/issues/1": "It breaks",
    })
    assert hub.had_token() == ["GET api.github.com/repos/acme/app/issues/1"]


@slow
def test_another_secret_keeps_its_own_targets(user, hub):
    hub.token = user.key
    run_each(user, [*APP, "--secret", "KEY@api.github.com/repos/acme/other/*"], {
        f'curl -sS -H "Authorization: Bearer $KEY" -d x {REPOS}/acme/other/hooks': "echo",
        f"{CURL} -d x {REPOS}/acme/other/hooks": RULE,
    })
    assert hub.seen == [("POST", "api.github.com/repos/acme/other/hooks", user.key)]


@slow
@pytest.mark.sanitized
def test_links_work_inside_alone(user, hub):
    script = f"""{CURL} {REPOS}/acme/app/pulls; echo; {CURL} -iL {REPOS}/acme/app/tarball; echo
                 link=$({CURL} {REPOS}/acme/app/readme | grep -o 'https://raw[^"]*')
                 curl -sS $link; echo; echo $link"""
    outside, inside = user.host(script, env={"GH_TOKEN": TOKEN}).stdout, user.sh(APP, script).stdout
    assert outside.count("Private bytes") == inside.count("Private bytes") == 2, inside
    assert outside.count(MINTED) == 3 and MINTED not in inside and TOKEN not in inside
    assert user.host(f"curl -sS {inside.split()[-1]}").stdout == "Not Found"


@slow
def test_lfs_has_the_token(user, hub, clone):
    hub.objects[hashlib.sha256(b"large\n").hexdigest()] = b"large\n"
    run_each(user, APP, {
        "git lfs install --skip-repo && git lfs track big && echo large >big && git add . && git commit -m big": "big",
        "git lfs push origin main && git push --no-verify origin main": "main -> main",
        "git clone -q https://github.com/acme/app /tmp/a && cat /tmp/a/big": "large",
        "!git lfs push https://github.com/acme/other main": RULE,
    })
    assert hub.had_token().count("POST github.com/acme/app.git/info/lfs/objects/batch") == 2


@slow
@needs_gh
@pytest.mark.sanitized
def test_gh_works_unchanged(user, hub, clone):
    run_each(user, [*APP, "--git-push", "agent/*,refs/tags/v*"], {
        "gh auth status": "account tester",
        "gh repo view": "Read me first",
        "gh repo clone acme/app /tmp/a && cat /tmp/a/README": "hello",
        "gh issue create -t Title -b Body -l bug -a @me": "/issues/1",
        "gh issue list": "It breaks",
        "gh issue list -l bug -S 'it OR that'": "It breaks",
        "gh issue view 1": "It breaks",
        "gh issue view 1 --comments": "Seen it",
        "gh issue edit 1 --add-label bug --title New": "/issues/1",
        "gh issue comment 1 -b Hello": "#comment",
        "gh issue close 1": "Closed",
        "git checkout -qb agent/new && git commit -q --allow-empty -m work && git push -u origin HEAD": "new branch",
        "gh pr create --fill": "/pull/2",
        "gh pr list": "Mend 3",
        "gh pr status": "Mend 3",
        "gh pr view 2": "Mend 2",
        "gh pr comment 2 -b Hello": "#comment",
        "gh pr review 2 --comment -b Fine": "",
        "gh pr checks 2": "build",
        "gh pr diff 2": "diff --git",
        "gh pr merge 3 --squash": "",
        "!gh pr merge 2 --squash": "GraphQL: hushbox: --git-push allows only 'agent/*'",
        "gh run list": "Nightly",
        "gh release list": "First",
        "gh release create v2 -n Notes": "releases/v2",
        "!gh release create x2 -n Notes": "add --git-push refs/tags/x2",
        "gh api --paginate 'repos/{owner}/{repo}/labels'": "page=2",
    })
    assert [name for name, _ in hub.mutations if "Assign" not in name and "Labels" not in name] == [
        "createIssue", "updateIssue", "addComment", "closeIssue", "createPullRequest", "addComment",
        "addPullRequestReview", "mergePullRequest"]
    assert hub.mutations[-1][1]["pullRequestId"] == "PR_app_3"


@slow
@needs_gh
def test_gh_can_ask_for_every_field_of_its_json(user, hub, clone):
    """Without a list, --json prints the fields that it has."""
    def with_all(command):
        return f"{command} --json $({command} --json 2>&1 | sed -n 's/^  //p' | grep -v '^viewer.*Email' | paste -sd,)"

    run_each(user, APP, {with_all("gh issue view 1"): "It breaks", with_all("gh pr view 2"): "Mend 2"})


@slow
@needs_gh
@pytest.mark.sanitized
def test_gh_shows_the_rule(user, hub, clone):
    comment = graphql('mutation { addComment(input: {subjectId: "I_other", body: "Out"}) { clientMutationId } }')
    forged = graphql('{ repository(owner: "acme", name: "app") { issue(number: 1) { id: body } } }')
    walk = graphql("{ viewer { repositories { totalCount } } }")
    run_each(user, APP, {
        "!gh issue create -R acme/other -t Title -b Body": f"GraphQL: hushbox: {RULE}; to use it here",
        "!gh repo delete acme/app --yes": f"HTTP 403: hushbox: {RULE}",
        "!gh api repos/acme/app/keys -f key=mine": f"gh: hushbox: {RULE}",
        f"!{walk}": "'viewer.repositories' may lead beyond it",
        forged: '"id": "I_other"',
        f"!{comment}": "no reply from there has given the id in 'subjectId'",
        "gh api repos/acme/app/issues/1 && " + comment.replace("I_other", "I_app"): "addComment",
    })
    assert hub.mutations == [["addComment", {"subjectId": "I_app", "body": "Out"}]]
    # With a plain secret, the same requests do reach out.
    run_each(user, ["--secret", "GITHUB_TOKEN@api.github.com"], {walk: "77", comment: "addComment"})


@slow
@needs_gh
def test_branch_rules_hold_for_a_plain_secret(user, hub, clone):
    run_each(user, ["--secret", "GITHUB_TOKEN@api.github.com", "--git-push", "agent/*"], {
        "gh pr merge 3 --merge": "",
        "!gh pr merge 2 --merge": "add --git-push main",
        "gh api -X PATCH repos/acme/app/git/refs/heads/agent/a -f sha=1": "echo",
        "!gh api -X PATCH repos/acme/app/git/refs/heads/main -f sha=1": "add --git-push main",
        "!gh api -X PUT repos/acme/app/contents/a -f content=": "does not name its branch",
    })
    assert len(hub.mutations) == 1
    assert [line for line in hub.had_token() if "graphql" not in line] == [
        "PATCH api.github.com/repos/acme/app/git/refs/heads/agent/a"]


@slow
@pytest.mark.sanitized
def test_a_secret_is_swapped_in_a_body_that_was_judged(user, hub):
    hub.token = user.key
    edit = f'curl -sS -H "Authorization: Bearer $KEY" -X PATCH {REPOS}/acme/app/pulls/2'
    sent = '-d "{\\"body\\": \\"$KEY\\"}"'
    flags = ["--secret", "KEY@api.github.com", "--git-push", "agent/*"]
    # Once a reply from there has been scrubbed, what is written to the URL is searched for placeholders.
    run_each(user, [*flags, "--secret-in", "KEY=body"], {
        f"{edit} {sent}": "echo",
        f"{edit} {sent} -H 'Transfer-Encoding: chunked'": "echo",
        f"{edit} {sent} -H 'Expect: 100-continue'": "echo",
        f"""{edit} -d '{{"base": "main"}}'""": "add --git-push main",
    })
    assert [json.loads(body) for body in hub.bodies] == [{"body": hub.token}] * 3
    run_each(user, flags, {f"{edit} -d '{{}}'": "echo", f"{edit} {sent}": "over the real value"})
    assert hub.bodies[3:] == [b"{}"]
    # In JSON, the value is nearly twice as long as its placeholder.
    user.env["WIDE"] = "k7Qz" + '"' * 60
    user.write("many.py", """import json, os; print(json.dumps({"body": os.environ["WIDE"] * 300000}))""")
    run_each(user, [*flags, "--secret", "WIDE@api.github.com", "--secret-in", "WIDE=body"],
             {f"python3 many.py | {edit} --data-binary @-": "past the limit of 32 MiB"})


@needs_gh
def test_the_token_comes_from_gh_and_stays_outside(user, hub):
    user.env = {name: value for name, value in user.env.items() if name != "GITHUB_TOKEN"}
    user.env["PATH"] += f":{LAB}/programs/bin"
    assert "--github has no token; set GH_TOKEN" in user.hushbox("run", *APP, "--", "true", status=125).stderr
    assert "acme/app" in user.hushbox("run", *APP, "--dry-run", "--", "true", status=0).stdout

    login = user.write("../.config/gh/hosts.yml", f"github.com:\n  user: tester\n  oauth_token: {TOKEN}\n")
    user.write("../.config/gh/config.yml", 'version: "1"\n')
    process = user.start(APP, f"""echo $GH_TOKEN $GITHUB_TOKEN; {CURL} {REPOS}/acme/app; echo; read _
                                  cat /proc/*/environ /proc/*/cmdline; grep -rs ghp_ ~ /run /tmp .""")
    placeholder, same = next_line(process.stdout).split()
    assert placeholder == same != TOKEN and json.loads(next_line(process.stdout)) == {"echo": placeholder}
    login.unlink()
    assert host_leaks(user, TOKEN) == []
    inside = process.communicate(b"\n")[0].decode(errors="replace")
    assert placeholder in inside and TOKEN not in inside
    assert hub.had_token() == ["GET api.github.com/repos/acme/app"]
    assert "Bad credentials" in user.host(f"{CURL} {REPOS}/acme/app", env={"GH_TOKEN": placeholder}).stdout


@slow
def test_a_named_sandbox_follows_updates_on_an_open_connection(user, hub):
    user.write("../box.yaml", "github: [https://github.com/acme/app]\n")
    box = Box(user, "--config", "../box.yaml")
    user.write("ask.py", """import http.client, os, sys
connection = http.client.HTTPSConnection("api.github.com")
for name in sys.stdin:
    connection.request("GET", "/repos/" + name.strip(), headers={"Authorization": "token " + os.environ["GH_TOKEN"]})
    with connection.getresponse() as response:
        print(response.status, len(response.read()), flush=True)
""")

    def ask(name):
        process.stdin.write(f"{name}\n".encode())
        return next_line(process.stdout)[:3]

    box.restart()
    process = box.spawn("python3 ask.py")
    assert [ask("acme/app"), ask("acme/lib")] == ["200", "403"]
    hub.token = user.env["GH_TOKEN"] = "ghp_" + "N3wr" * 9
    box.do("update", "--github", "acme/lib")
    assert [ask("acme/app"), ask("acme/lib")] == ["200", "200"]
    box.do("update", "--revoke", "GITHUB_TOKEN")
    assert ask("acme/app") != "200" and len(hub.had_token()) == 2


@slow
@pytest.mark.parametrize("name", [name for name in BACKENDS if name != "jail"])
def test_conformance_of_the_scope(user, hub, name):
    query = json.dumps({"query": '{ repository(owner: "acme", name: "NAME") { description } }'})
    result = BACKENDS[name](user).sh(APP, "\n".join(
        f"{CURL} https://api.github.com/graphql -d '{query.replace('NAME', asked)}'" for asked in ("app", "other")))
    assert "All about app" in result.stdout and RULE in result.stdout and len(hub.seen) == 1, result
