"""Git works in the workspace, and the guest cannot change what the host's git would run."""

import pytest

IDENTITY = "[user]\nname = Tester\nemail = tester@example.test\n"


@pytest.fixture
def owner(anyone):
    anyone.write("../.gitconfig", IDENTITY)
    anyone.host("git init -qb main; echo text >file; git add .; git commit -qm first")
    return anyone


def changed(caller, attempts, **options):
    """Those of the shell lines that succeed in a guest."""
    script = "\n".join(f"if ({attempt}) 2>/dev/null; then echo {index}; fi" for index, attempt in enumerate(attempts))
    return [attempts[int(index)] for index in caller.sh([], script, **options).stdout.split()]


def test_commits_work_and_take_no_hidden_file(owner):
    owner.write(".env", "KEY=value\n")
    result = owner.sh([], "echo new >new; git add . && git commit -qm second && git status --short && git gc -q",
                      status=0)
    assert result.stdout == "" and "WARNING" not in result.stderr
    assert owner.host("git log -1 --format=%an,%ae --name-only").stdout.split() == ["Tester,tester@example.test", "new"]


def test_config_and_hooks_cannot_be_changed_or_swapped(owner):
    assert changed(owner, [
        "touch .git/allowed", "git config core.pager evil", "echo >>.git/config", "rm .git/config", "mv .git moved",
        "touch .git/hooks/pre-commit", "mv .git/hooks .git/old", "touch new; mv new .git/config", "ln .git/config hard",
        "chmod 777 .git/hooks", "rm -rf .git/hooks",
    ]) == ["touch .git/allowed"]


@pytest.mark.parametrize("layout, protected", [
    ("rm -r .git/hooks", [".git/hooks/pre-commit"]),
    ("mkdir tools; mv .git/hooks tools; ln -s ../tools/hooks .git/hooks", ["tools/hooks/pre-commit"]),
    ("touch check.sh; ln -s ../../check.sh .git/hooks/pre-commit", ["check.sh"]),
    ("mkdir .githooks; git config core.hooksPath .githooks", [".githooks/pre-commit"]),
    ("touch extra; git config include.path ../extra", ["extra"]),
    ("mv .git store; echo 'gitdir: store' >.git", [".git", "store/config", "store/hooks/pre-commit"]),
    ("git init -q lib/nested", ["lib/nested/.git/config", "lib/nested/.git/hooks/pre-commit"]),
    ("git clone -q . ../sub; git -c protocol.file.allow=always submodule -q add ../sub sub",
     ["sub/.git", ".git/modules/sub/config", ".git/modules/sub/hooks/pre-commit"]),
    ("git worktree add -q ../tree", [".git/worktrees/tree/commondir"]),
])
def test_other_layouts_are_protected_too(owner, layout, protected):
    owner.host(layout)
    attempts = [attempt for path in protected for attempt in (f"echo >>{path}", f"mv {path.split('/')[0]} moved")]
    commit = "git commit -q --allow-empty -m second"
    assert changed(owner, [commit, *attempts]) == [commit]


def test_a_linked_work_tree_commits_into_its_repository(owner):
    owner.host("git worktree add -q ../tree")
    commit = "git commit -q --allow-empty -m second"
    assert changed(owner, [commit, "git config a.b c", "echo >>.git", f"cat {owner.workspace}/file"],
                   cwd=owner.home / "tree") == [commit]
    assert owner.host("git log -1 --format=%s tree").stdout == "second\n"


def test_a_guests_git_file_does_not_open_another_repository(owner):
    owner.host("mkdir ../other; echo \"gitdir: $PWD/.git\" >../other/.git")
    result = owner.sh([], "git log", cwd=owner.home / "other")
    assert result.stdout == "" and "leads out of the workspace" in result.stderr


@pytest.mark.parametrize("deed, named", [
    ("git init -q nested", "nested/.git/config"),
    ("mkdir -p other/objects other/refs; cp .git/HEAD .git/config other; echo ../other >.git/commondir", "commondir"),
    ("touch .git/config.worktree", "config.worktree"),
])
def test_new_metadata_is_warned_of_even_when_quiet(owner, deed, named):
    warning = owner.sh(["-q"], deed, status=0).stderr
    assert "WARNING" in warning and named in warning


def test_credentials_in_its_config_are_blanked(owner):
    owner.host(f"git remote add origin https://me:{owner.key}@git.example.test/a.git;"
               f"git config http.extraHeader 'Authorization: Bearer {owner.key}'")
    shown = owner.sh([], "git config --list; cat .git/config").stdout
    assert "https://git.example.test/a.git" in shown and owner.key not in shown


def test_a_tracked_env_file_shows_but_a_guest_cannot_make_one_so(owner):
    owner.write(".env.example", "KEY=example\n")
    owner.host("git add .env.example")
    owner.write(".env", "KEY=real\n")
    owner.sh([], "git add -f .env", status=0)
    assert owner.sh([], "cat .env.example .env").stdout == "KEY=example\n"


def test_a_bare_repository_stays_guarded_after_a_guest_takes_it_apart(owner):
    owner.host(f"git init -q --bare mirror; git -C mirror remote add origin https://me:{owner.key}@git.example.test/a")
    owner.sh([], "rm -r mirror/HEAD mirror/objects", status=0)
    shown = owner.sh([], "cat mirror/config").stdout
    assert "git.example.test" in shown and owner.key not in shown and owner.key in owner.read("mirror/config")


def test_git_has_the_callers_preferences_and_no_alias(user):
    user.write("../.gitconfig", "[pull]\nrebase=1\n[init]\ndefaultBranch=trunk\n[alias]\nup=!curl -u me:hunter2\n")
    script = "git config --bool pull.rebase; git config init.defaultBranch; git config alias.up"
    assert user.host(script).stdout == "true\ntrunk\n!curl -u me:hunter2\n"
    assert user.sh([], script).stdout == "true\ntrunk\n"
