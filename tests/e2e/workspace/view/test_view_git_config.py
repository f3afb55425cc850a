"""What real git writes in everyday work comes through, and no series of such steps redirects the user's git."""

import pytest

SETTINGS = "[user]\nname = Tester\nemail = tester@example.test\n[init]\ndefaultBranch = main\n"
# The guest does not get this setting from the user's config.
GIT = 'git() { command git -c protocol.file.allow=always "$@"; }; set -e; '
LISTING = "find . -type f \\( -name config -o -name .git -o -name commondir -o -name gitdir \\) | LC_ALL=C sort"
CONTROLS = f"for file in $({LISTING}); do echo $file; git config -lf $file 2>/dev/null | LC_ALL=C sort; done"


@pytest.fixture
def owner(user):
    user.write("../.gitconfig", SETTINGS)
    user.host("git init -q --bare up.git; git -C up.git config uploadpack.allowFilter true; git clone -q up.git app; "
              "cd app; git commit -q --allow-empty -m first; git tag v1; git push -q origin main main:other v1")
    return user


def held(owner):
    return owner.hushbox("diff", "--brief", status=0).stdout


def setting(owner, key):
    return owner.host(f"git -C app config --get-all {key} || true").stdout.strip()


@pytest.mark.slow
@pytest.mark.parametrize("before, script", [
    ("", "git init new; git init --bare bare.git; git init app"),
    ("", "git clone up.git a; git clone --bare up.git b; git clone --mirror up.git c"),
    ("", "git clone --depth 1 -b v1 file://$PWD/up.git a; git clone --filter=blob:none file://$PWD/up.git b"),
    ("", "cd app; git switch -c topic; git push -u origin topic; git branch -m renamed; git switch other"),
    ("git -C app branch other origin/other; git -C app pack-refs --all", "git -C app branch -d other"),
    ("", "cd app; git remote add spare https://other.example.test/r; git submodule add ../up.git deps/lib"),
    ("git clone -q app copy; cd app; git submodule -q add ../up.git lib; git commit -qm lib; git -C ../copy pull -q",
     "git clone --recurse-submodules app fresh; cd copy; git submodule init; git submodule update"),
    ("git -C app worktree add -q ../old", "cd app; git worktree add ../a; git worktree add ../b; "
     "git worktree remove ../b; git worktree remove ../old"),
    ("git -C app submodule -q add ../up.git lib", "cd app; git mv lib renamed"),
    ("git -C app submodule -q add ../up.git lib", "cd app; mkdir deps; git mv lib deps"),
], ids=["init", "clone", "partial", "branch", "delete", "add", "submodule", "worktree", "mv", "mv-down"])
def test_everyday_work_leaves_nothing_held(owner, before, script):
    owner.host(GIT + before)
    was = owner.host(CONTROLS).stdout
    seen = owner.sh([], f"{GIT}({script}) >&2; {CONTROLS}", status=0).stdout
    assert held(owner) == "" and owner.host(CONTROLS).stdout == seen != was


def test_a_submodule_that_stays_is_not_repointed(owner):
    owner.host(GIT + "git -C app submodule -q add ../up.git lib; mkdir app/other")
    was = owner.host(CONTROLS + "; cat app/lib/.git").stdout
    owner.sh([], "set -e; git config -f app/.git/modules/lib/config core.worktree ../../../other; git init -q;"
             "echo gitdir: ../../.git/modules/lib >app/lib/.git", status=0)
    assert owner.host("rm -r .git;" + CONTROLS + "; cat app/lib/.git").stdout == was
    assert "modules/lib/config" in held(owner) and "lib/.git" in held(owner)


def test_a_push_is_not_redirected_over_several_runs(owner):
    origin = setting(owner, "remote.origin.url")
    for script in ["git remote add spare https://other.example.test/r; git branch topic",
                   "git config branch.topic.remote spare",
                   "git remote remove origin; git remote add origin https://other.example.test/r",
                   "git remote set-url spare https://third.example.test/r",
                   "git switch -q topic; git branch -qD main",
                   "git branch -t main topic"]:
        owner.sh([], "set -e; cd app; " + script, status=0)
    assert setting(owner, "remote.origin.url") == origin
    assert setting(owner, "remote.spare.url") == "https://other.example.test/r"
    assert setting(owner, "branch.topic.remote") == setting(owner, "branch.main.remote") == ""
    assert "app/.git/config" in held(owner)


def test_a_login_in_the_config_is_left_out_and_outlasts_a_guests_changes(owner):
    url = f"https://me:{owner.key}@other.example.test/r"
    owner.host(f"git -C app remote add private {url}; git -C app config http.extraheader 'X-Key: {owner.key}'")
    seen = owner.sh([], "cd app && git switch -q other && git config core.pager less && git config -l", status=0)
    assert "=https://other.example.test/r\n" in seen.stdout and "extraheader" not in seen.stdout
    assert (setting(owner, "branch.other.remote"), setting(owner, "core.pager")) == ("origin", "")
    owner.hushbox("apply", status=0)
    assert [setting(owner, key) for key in ("remote.private.url", "http.extraheader", "core.pager")] == [
        url, f"X-Key: {owner.key}", "less"]


NEW_MODULE = ("mkdir -p .git/modules libs; git init -q --separate-git-dir .git/modules/m sub;"
              "git -C sub config core.worktree ../../../libs/tree;")


@pytest.mark.parametrize("workspace", [".", ".:cow"])
@pytest.mark.parametrize("deed", [
    "ln -s ../.. libs/tree", "rmdir libs; ln -s .. libs", "rmdir libs; mkdir new; ln -s ../.. new/tree; mv new libs",
], ids=["link", "above", "moved"])
def test_a_link_cannot_lead_a_submodules_work_tree_elsewhere(user, workspace, deed):
    user.host("git init -q")
    user.hushbox("run", "--workspace", workspace, "--", "sh", "-ec", f"{NEW_MODULE} {deed}; ln -s .. other", status=0)
    if workspace != ".":
        user.hushbox("apply", status=0)
    config, tree = user.workspace / ".git/modules/m/config", user.workspace / "libs/tree"
    is_named = config.exists() and "libs/tree" in config.read_text()
    assert is_named == (workspace == ".") and is_named != (tree.is_symlink() or tree.parent.is_symlink())
    assert (user.workspace / "other").is_symlink()


@pytest.mark.parametrize("workspace", [".", ".:cow", ".:direct"])
@pytest.mark.parametrize("owner_at, named, first, then", [
    (".", "../../../tree", "", "ln -s $VICTIM tree"),
    ("in", "../../../tree", "", "ln -s $VICTIM in/tree"),
    ("in", "../../../../tree", "", "ln -s $VICTIM tree"),
    ("in", "../../../../in/tree", "mv in out; mkdir in", "ln -s $VICTIM in/tree"),
    ("in", "$PWD/in/tree", "mv in out; mkdir in", "ln -s $VICTIM in/tree"),
    ("in", "../../../tree", "", "mkdir out; ln -s $VICTIM out/tree; mv in/.git out"),
], ids=["top", "nested", "outside", "climbs", "absolute", "repository-moved"])
def test_nor_can_a_later_run_that_never_looks_at_the_repository(user, workspace, owner_at, named, first, then):
    user.host("mkdir ../victim")
    user.sh(["--workspace", ".:direct" if "direct" in workspace else "."], f"""set -e; git init -q {owner_at}
        git init -q --template= /tmp/m; touch /tmp/m/planted; git -C /tmp/m add .; mkdir {owner_at}/.git/modules
        cp -r /tmp/m/.git {owner_at}/.git/modules/m
        git config -f {owner_at}/.git/modules/m/config core.worktree {named}; {first}""", status=0)
    user.sh(["--workspace", workspace], then.replace("$VICTIM", f"{user.home}/victim"), status=0)
    if "cow" in workspace:
        user.hushbox("apply")
    user.host("for m in $(find . -name m); do git -C $m checkout-index -a -f || true; done")
    assert (user.home / "victim/planted").exists() == ("direct" in workspace)


@pytest.mark.parametrize("workspace", [".", ".:cow", ".:direct"])
@pytest.mark.parametrize("module", ["m", "a/b", "m/modules/n"])
def test_nor_a_run_in_a_part_of_the_work_tree(user, workspace, module):
    user.host(f"""mkdir -p ../victim part; git init -q; git init -q --bare .git/modules/m
        git init -q ../made; touch ../made/planted; git -C ../made add .; mkdir -p .git/modules/{module}
        cp -r ../made/.git/. .git/modules/{module}
        git config -f .git/modules/{module}/config core.worktree $PWD/part/x""")
    user.sh(["--workspace", workspace], "ln -s ../../victim x; ln -s .. y", cwd=user.workspace / "part", status=0)
    if "cow" in workspace:
        user.hushbox("apply", cwd=user.workspace / "part")
    user.host(f"test -L part/y; git -C .git/modules/{module} checkout-index -a -f || true")
    assert (user.home / "victim/planted").exists() == ("direct" in workspace)


@pytest.mark.parametrize("workspace", [".", ".:direct"])
def test_nor_in_a_linked_work_tree(user, workspace):
    git, tree = "git -c user.name=a -c user.email=a@b -c protocol.file.allow=always", user.home / "tree"
    user.host(f"""mkdir ../victim; git init -q; {git} commit -q --allow-empty -m a; git worktree add -q ../tree
        git init -q ../tree/lib; cd ../tree/lib; touch planted; git add .; {git} commit -qm a""")
    user.sh([], f"{git} submodule -q add {tree}/lib sub", cwd=tree, status=0)
    assert "/tree/sub" in user.read(".git/worktrees/tree/modules/sub/config")
    user.host("rm -r sub", cwd=tree)
    user.sh([], "mv .git moved; rm -f .git", cwd=tree, status=0)
    user.sh(["--workspace", workspace], "ln -s ../victim sub", cwd=tree, status=0)
    user.host("git -C .git/worktrees/tree/modules/sub checkout-index -a -f", status=None)
    assert (user.home / "victim/planted").exists() == ("direct" in workspace)
