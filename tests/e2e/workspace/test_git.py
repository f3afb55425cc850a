"""Git works in the workspace, commits no stand-in, and the guest cannot change what the host's git would run."""

import pytest

from backends import Machine
from lab import BROKERED

IDENTITY = "[user]\nname = Tester\nemail = tester@example.test\n"
OTHER_KEY = "sk_live_" + "4eC39HqLyjWDarjtT1zdp7dc"
TASKS = ".vscode/tasks.json"
LOCAL = "git -c protocol.file.allow=always"


def make_repository(caller):
    caller.write("../.gitconfig", IDENTITY + "[init]\ndefaultBranch = main\n")
    caller.host("git init -q; echo text >file; git add .; git commit -qm first")
    return caller


@pytest.fixture
def owner(anyone):
    return make_repository(anyone)


@pytest.fixture
def author(user):
    return make_repository(user)


def work(caller, script, flags=(), **options):
    """Runs a script in a guest, where each of its commands must succeed."""
    return caller.sh(flags, f"set -e; {script}", status=0, **options)


def attempt(caller, attempts, **options):
    """Those of the shell lines that succeed in a guest."""
    script = "\n".join(f"if ({line}) >/dev/null 2>&1; then echo {index}; fi" for index, line in enumerate(attempts))
    return [attempts[int(index)] for index in caller.sh([], script, **options).stdout.split()]


def contents(caller, paths):
    return [caller.read(path) if (caller.workspace / path).exists() else None for path in paths]


def last_commit(caller):
    return caller.host("git show --name-only --format= HEAD").stdout.split()


def test_commits_work_and_take_no_hidden_file(owner):
    owner.write(".env", f"KEY={OTHER_KEY}\n")
    owner.write("private", "notes\n")
    result = work(owner, "echo new >new; git add .; git commit -qm second; git status --short; git gc -q",
                  ["--hide", "private"])
    assert result.stdout == "" and "WARNING" not in result.stderr
    assert owner.host("git log -1 --format=%an,%ae --name-only").stdout.split() == ["Tester,tester@example.test", "new"]
    assert owner.host("git fsck --strict --no-dangling; git status --short").stdout == "?? .env\n?? private\n"


def test_everyday_work_is_silent_and_the_host_can_go_on(owner):
    owner.host("git clone -q --bare . up.git; echo up.git >.git/info/exclude; git remote add origin $PWD/up.git")
    result = work(owner, """
        git switch -qc topic; echo a >a; git add a; git commit -qm a; git push -qu origin topic
        git switch -q main; echo b >b; git add b; git commit -qm b; git rebase -q main topic
        echo c >>a; echo d >d; git stash -qu; test ! -e d; git stash pop -q; git add .; git commit -qm c
        git branch -m renamed; git remote add spare https://git.example.test/a.git; git tag -am one v1
        git gc -q --prune=now; git clone -q up.git second; git init -q third; git init -q --bare fourth.git""")
    assert result.stderr == ""
    assert owner.host("git fsck --strict --no-dangling; git log --format=%s; git config branch.renamed.merge;"
                      "git remote get-url spare; git -C second log --format=%s; git -C third status -sb;"
                      "git push -q fourth.git v1").stdout.splitlines() == [
        "c", "a", "b", "first", "refs/heads/topic", "https://git.example.test/a.git", "first",
        "## No commits yet on main"]
    assert owner.hushbox("diff", status=0).stdout == ""


@pytest.mark.slow
def test_less_common_commands_hold_nothing(author):
    author.host("git clone -q --bare . up.git; echo up.git >.git/info/exclude; git remote add origin $PWD/up.git")
    result = work(author, """exec 2>&1; export GIT_EDITOR=true GIT_SEQUENCE_EDITOR='sed -i 2s/pick/squash/'
        for n in 1 2 3 4; do echo $n >file; git commit -qam $n; done; git rebase -i HEAD~2; git revert HEAD
        git switch -c side HEAD~3; echo side >file; git commit -am side; git -c rerere.enabled=1 merge main || true
        echo both >file; git -c rerere.enabled=1 commit -am merged
        git cherry-pick main~1 main || git cherry-pick --abort
        git bisect start HEAD main~3; git bisect good; git bisect reset; git notes add -m note
        git format-patch -1 --stdout main >/tmp/patch; git switch --detach main~1; git am /tmp/patch; git switch main
        git push -u origin main side; git fetch --prune; git pull --rebase; git branch -D side; git switch side
        git update-index --split-index; git commit-graph write --reachable --split; git repack -adb
        git multi-pack-index write; git pack-refs --all; git reflog expire --all; git maintenance run; git clean -fd
        git clone --depth 1 file://$PWD/up.git shallow; git init --object-format=sha256 wide; git fsck""")
    assert "hushbox:" not in result.stdout + result.stderr, result.stderr
    assert author.host("git fsck --no-dangling; git status -sb -uno").stdout == "## side...origin/side\n"


def test_the_host_can_finish_a_rebase_that_has_no_command(author):
    author.host("git switch -qc topic; echo ours >file; git commit -qam ours; git switch -q main;"
                "echo theirs >file; git commit -qam theirs")
    work(author, "! git rebase -q main topic")
    author.hushbox("apply", status=0)
    author.host("echo both >file; git add file; GIT_EDITOR=true git rebase --continue")
    assert author.host("git log --format=%s").stdout == "ours\ntheirs\nfirst\n"


def test_a_submodule_is_updated_silently(author):
    author.host(f"git clone -q . ../sub; {LOCAL} submodule -q add ../sub sub; git commit -qm sub;"
                "git config -f .gitmodules submodule.sub.url https://git.example.test/sub.git; git commit -qam url;"
                "git clone -q . ../fresh; git clone -q --bare ../sub ../fresh/mirror;"
                "echo mirror >../fresh/.git/info/exclude")
    fresh = author.home / "fresh"
    result = work(author, f"{LOCAL} -c url.$PWD/mirror.insteadOf=https://git.example.test/sub.git "
                          "submodule -q update --init; cat sub/file", cwd=fresh)
    assert (result.stdout, result.stderr) == ("text\n", "")
    assert author.host("git status --short; git -C sub log --format=%s; git submodule status | cut -c1",
                       cwd=fresh).stdout == "first\n \n"


def test_work_trees_are_added_and_only_those_in_sight_are_pruned(author):
    author.host("git worktree add -q ../outside; echo a >../outside/staged; git -C ../outside add staged")
    result = work(author, "git worktree add -q kept; git worktree add -q gone; rm -r gone; git worktree prune 2>&1;"
                          "git -C kept commit -q --allow-empty -m second")
    assert result.stderr == ""
    assert author.host("git -C kept log -1 --format=%s; git -C ../outside status -s; ls .git/worktrees").stdout == \
        "second\nA  staged\nkept\noutside\n"


def test_a_hook_manager_works_in_the_guest_and_on_the_host_after_apply(author):
    author.write(".husky/pre-commit", "echo checked\n")
    commit = "git commit -q --allow-empty -m next 2>&1"
    result = work(author, "git config core.hooksPath .husky/_; mkdir .husky/_; echo '*' >.husky/_/.gitignore;"
                          f"echo 'sh .husky/pre-commit' >.husky/_/pre-commit; chmod +x .husky/_/pre-commit; {commit}")
    assert result.stdout == "checked\n" and ".git/config" in result.stderr and author.host(commit).stdout == ""
    author.hushbox("apply", status=0)
    assert author.host(commit).stdout == "checked\n"


@pytest.mark.parametrize("add", [
    "git add -A", "git add -f .", "git stash -qu; git stash pop -q; git add -A", "git add -N .; git add -u",
])
def test_git_passes_over_untracked_stand_ins_that_nothing_has_read(author, add):
    untracked = {".env": f"KEY={OTHER_KEY}\n", "a b/[run].log": f"sent {author.key}\n",
                 "big.bin": "x" * (9 << 20) + author.key,
                 "deploy": "-----BEGIN PRIVATE KEY-----\nTUFERS1VUC1LRVk=\n-----END PRIVATE KEY-----\n"}
    for name, content in untracked.items():
        author.write(name, content)
    work(author, f"echo new >new; {add}; git commit -qm second", BROKERED)
    assert author.host("git ls-files; git diff --cached").stdout == "file\nnew\n" and last_commit(author) == ["new"]
    assert contents(author, untracked) == list(untracked.values()) and author.hushbox("diff").stdout == ""


def test_files_that_only_look_like_credentials_are_added(author):
    author.write(".env.example", "PORT=3000\n")
    author.write("notes", author.key)
    work(author, f"cat notes; echo TOKEN={OTHER_KEY} >.env.test; echo fund=false >.npmrc; touch cert.pem; git add .;"
                 "git init -q lib; cd lib; echo own >notes; git add .; git commit -qm own", BROKERED)
    assert author.host("git ls-files; git -C lib ls-files").stdout.split() == [
        ".env.example", ".env.test", ".npmrc", "cert.pem", "file", "notes"]


@pytest.mark.parametrize("commit", ["git commit -qam work", "git status; git add -A; git commit -qm work"])
def test_a_tracked_stand_in_keeps_its_blob_and_the_host_still_sees_its_own_edit(author, commit):
    author.write("committed", f"key: {author.key}\n")
    for name in ".env", "compose.yaml", "hidden":
        author.write(name, f"KEY={'x' * len(author.key)}\n")
    author.host("git add .; git commit -qm templates; sed -i \"s/x*$/$KEY/\" compose.yaml .env hidden;"
                "touch -d yesterday * .env")
    work(author, f"echo more >>file; {commit}; git diff --exit-code -- ':!hidden'", [*BROKERED, "--hide", "hidden"])
    assert last_commit(author) == ["file"]
    assert author.host("git status --short").stdout == " M .env\n M compose.yaml\n M hidden\n"


@pytest.mark.parametrize("flags", [[], ["--workspace", ".:cow"]], ids=["held", "cow"])
def test_an_edited_stand_in_is_committed_only_without_its_placeholder(author, flags):
    author.write("one.yaml", f"key: {author.key}\n")
    author.write("two.yaml", f"key: {author.key}\n")
    author.host("git add .; git commit -qm keys")
    result = work(author, "echo 'more: 1' >>one.yaml; sed -i 's/: .*/: $KEY/' two.yaml; cp one.yaml /tmp/edited;"
                          "git commit -qam work; git show --name-only --format= HEAD", [*BROKERED, *flags])
    assert result.stdout == "two.yaml\n" and "one.yaml stands in for" in result.stderr


def test_an_edited_env_file_of_a_named_sandbox_is_still_known_after_a_restart(author):
    author.write(".env", f"KEY={author.key}\n")
    author.host("git add .; git commit -qm key")
    author.cleanup.callback(author.hushbox, "rm", "-f", "box")
    author.hushbox("create", "box", *BROKERED, "--env-file", ".env", status=0)
    author.hushbox("exec", "box", "--", "sh", "-c", "echo MORE=1 | tee -a .env >>file", status=0)
    author.hushbox("stop", "box", status=0)
    author.hushbox("start", "box", status=0)
    author.hushbox("exec", "box", "--", "sh", "-c", "grep MORE .env && git commit -qam work", status=0)
    assert last_commit(author) == ["file"]


@pytest.mark.slow
def test_git_in_a_vm_commits_no_stand_in(author):
    author.write("tracked", author.key)
    author.host("git add .; git commit -qm key; touch -d yesterday tracked; echo $KEY >untracked")
    result = work(author, "echo new >new; git add -A; git commit -qm work; git status --short",
                  [*Machine(author).backend_flags, *BROKERED])
    assert result.stdout == "" and last_commit(author) == ["new"]


def test_a_git_without_the_filter_cannot_store_a_stand_in(author):
    author.write("notes", f"{author.key}\n")
    result = work(author, "git hash-object -w --no-filters file; ! git hash-object -w --no-filters notes", BROKERED)
    assert "git may not store the stand-in for" in result.stderr


def test_a_stand_in_that_is_only_meant_to_be_added_stops_a_commit(author):
    author.write("notes", f"{author.key}\n")
    result = work(author, "git add -N notes; ! git commit -qam work; git reset -q notes", BROKERED)
    assert "notes is a stand-in" in result.stderr and last_commit(author) == ["file"]


@pytest.mark.slow
def test_the_filter_leaves_gits_own_conversions_alone(author):
    author.write(".gitattributes", "*.txt text\n*.up filter=upper\n")
    author.write("a.txt", "one\r\n")
    author.write("a.up", "two\n")
    author.write("../.config/git/ignore", "*.swp\n")
    author.host("git config filter.upper.clean 'tr a-z A-Z'")
    result = work(author, "head -c 9M /dev/urandom >big; touch a.swp; git add . 2>/dev/null; git show :a.txt :a.up;"
                          "git show :big | cmp - big; git ls-files '*.swp'", BROKERED)
    assert (result.stdout, result.stderr) == ("one\nTWO\n", "")


STAGE = f"git update-index --add --cacheinfo 100644,$(echo theirs | git hash-object -w --stdin),{TASKS}"


@pytest.mark.parametrize("deed", [
    STAGE,
    f"{STAGE}; git commit -qm tasks; git reset -q HEAD~; git branch side ORIG_HEAD; git gc -q",
    f"{STAGE}; git commit -qm tasks; git tag v1; git reset -q HEAD~",
    f"git update-index --split-index; git rm -q --cached {TASKS}",
], ids=["staged", "branch", "tag", "removed"])
def test_a_control_file_that_was_committed_or_staged_is_named(author, deed):
    author.write(TASKS, "mine\n")
    author.host("git add .; git commit -qm mine")
    assert work(author, "echo more >>file; git commit -qam plain").stderr == ""
    line = work(author, deed).stderr
    assert line.count("\n") == 1 and f"committed or staged {TASKS}" in line
    assert f"committed or staged {TASKS}" in author.hushbox("diff", status=0).stderr


def test_the_users_own_control_file_is_staged_without_a_word(author):
    author.write(TASKS, "mine\n")
    assert work(author, "git add .; git commit -qm tasks").stderr == "" and last_commit(author) == [TASKS]


def test_a_held_file_that_only_equals_head_is_said_to(author):
    author.host(f"git switch -qc next; mkdir .vscode; echo new >{TASKS}; git add .; git commit -qm tasks;"
                "git switch -q main")
    line = work(author, "git merge -q next; echo own >.envrc").stderr
    assert line.count("\n") == 1 and f"only equal to HEAD: {TASKS}" in line
    assert f"only equal to HEAD: {TASKS}" in author.hushbox("diff", status=0).stderr


def test_config_and_hooks_cannot_be_changed_or_swapped(owner):
    owner.write(".git/hooks/pre-push", "true\n", 0o755)
    protected = [".git/config", ".git/hooks/pre-push", ".git/hooks/pre-commit"]
    before = contents(owner, protected)
    assert "git tag allowed" in attempt(owner, [
        "git tag allowed", "git config core.pager evil", "echo '[core] editor = evil' >>.git/config",
        "ln .git/config hard && echo '[core] askpass = evil' >>hard", "echo evil >.git/hooks/pre-commit",
        "echo '[core] pager = evil' >new; mv new .git/config", "chmod 777 .git/hooks", "chmod 0 .git/hooks",
        "mv .git/hooks .git/old",
        "rm .git/config", "rm -rf .git/hooks",
    ])
    assert contents(owner, protected) == before and owner.host("git tag").stdout == "allowed\n"
    assert (owner.workspace / ".git/hooks").stat().st_mode & 0o777 == 0o755


@pytest.mark.parametrize("layout, protected", [
    ("rm -r .git/hooks", [".git/hooks/pre-commit"]),
    ("mkdir tools; mv .git/hooks tools; ln -s ../tools/hooks .git/hooks", ["tools/hooks/pre-commit"]),
    ("touch check.sh; ln -s ../../check.sh .git/hooks/pre-commit", ["check.sh"]),
    ("mkdir scripts; git config core.hooksPath scripts", ["scripts/pre-commit"]),
    ("touch extra; git config include.path ../extra", ["extra"]),
    ("mv .git store; echo 'gitdir: store' >.git", [".git", "store/config", "store/hooks/pre-commit"]),
    ("git init -q lib/nested", ["lib/nested/.git/config", "lib/nested/.git/hooks/pre-commit"]),
    (f"git clone -q . ../sub; {LOCAL} submodule -q add ../sub sub",
     ["sub/.git", ".git/modules/sub/config", ".git/modules/sub/hooks/pre-commit"]),
    ("git worktree add -q ../tree", [".git/worktrees/tree/commondir"]),
])
@pytest.mark.slow
def test_other_layouts_are_protected_too(owner, layout, protected):
    owner.host(layout)
    before = contents(owner, protected)
    attempts = [f"mkdir -p $(dirname {path}); echo '[core] pager = evil' >>{path}" for path in protected]
    attempts += [f"mv {top} moved && echo '[core] pager = evil' >>moved{slash}{rest}; mv moved {top}"
                 for top, slash, rest in (path.partition("/") for path in protected)]
    commit = "git commit -q --allow-empty -m second"
    assert commit in attempt(owner, [commit, *attempts]) and contents(owner, protected) == before


def test_a_linked_work_tree_commits_into_its_repository(owner):
    owner.host("git worktree add -q ../tree")
    protected = [".git/config", "../tree/.git"]
    before = contents(owner, protected)
    commit, read = "git commit -q --allow-empty -m second", f"cat {owner.workspace}/file"
    done = attempt(owner, [commit, "git config core.pager evil", "echo gitdir: x >.git", read], cwd=owner.home / "tree")
    assert commit in done and read not in done and contents(owner, protected) == before
    assert owner.host("git log -1 --format=%s tree").stdout == "second\n"


def test_a_guests_git_file_does_not_open_another_repository(owner):
    owner.host("mkdir ../other; echo \"gitdir: $PWD/.git\" >../other/.git")
    result = owner.sh([], "git log", cwd=owner.home / "other")
    assert result.stdout == "" and "leads out of the workspace" in result.stderr


@pytest.mark.parametrize("deed, named", [
    ("git init -q nested; git -C nested config core.pager evil", "nested/.git/config"),
    ("mkdir -p other/objects other/refs; cp .git/HEAD .git/config other; echo ../other >.git/commondir", "commondir"),
    ("git config -f .git/config.worktree core.pager evil", "config.worktree"),
])
def test_new_metadata_is_held_and_named(owner, deed, named):
    assert named in work(owner, deed).stderr
    assert owner.host("grep -rl evil . || find . -name commondir").stdout == ""


def test_credentials_in_its_config_are_blanked(owner):
    owner.host(f"git remote add origin https://me:{owner.key}@git.example.test/a.git;"
               f"git config http.extraHeader 'Authorization: Bearer {owner.key}'")
    shown = work(owner, "git branch topic; git config branch.topic.remote origin; cat .git/config").stdout
    assert "git.example.test/a.git" in shown and owner.key not in shown
    assert owner.read(".git/config").count(owner.key) == 2
    assert owner.host("git config branch.topic.remote").stdout == "origin\n"


def test_a_tracked_env_file_shows_but_a_guest_cannot_make_one_so(owner):
    owner.write(".env.example", "KEY=example\n")
    owner.host("git add .env.example")
    owner.write(".env", f"KEY={OTHER_KEY}\n")
    work(owner, "git update-index --add --cacheinfo 100644,$(git rev-parse :file),.env")
    assert owner.sh([], "cat .env.example .env").stdout == "KEY=example\ntext\n"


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
