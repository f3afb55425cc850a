"""Help, manual pages and completion."""

import re

import pytest
from boxes import Box
from lab import HUSHBOX, PREFIX

PATH = {"PATH": f"{PREFIX}/bin:/usr/bin:/bin"}
SHARE = PREFIX / "share"


def test_every_command_has_help_with_an_example_and_a_page_with_the_same_flags(user):
    commands = re.findall(r"^  ([a-z]+(?: [a-z]+)?) {2,}", user.hushbox("--help", status=0).stdout, re.MULTILINE)
    assert {"run", "snapshot export", "completion"} <= set(commands)
    for command in commands:
        text = user.hushbox(*command.split(), "--help", status=0).stdout
        assert f"hushbox {command}" in text.partition("Example:")[2]
        page = user.execute(["groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rHY=0",
                             SHARE / f"man/man1/hushbox-{command.replace(' ', '-')}.1"], status=0)
        assert page.stderr == "" and set(re.findall(r"--[a-z-]+", text)) <= set(re.findall(r"--[a-z-]+", page.stdout))
    assert user.execute(["groff", "-man", "-ww", "-z", SHARE / "man/man1/hushbox.1"], status=0).stderr == ""


SHELLS = {
    "bash": ["bash", "-c", f"""source {SHARE}/bash-completion/completions/hushbox; read -ra COMP_WORDS <<<"$0"
        [[ $0 != *' ' ]] || COMP_WORDS+=(''); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); _hushbox hushbox
        printf '%s\\n' "${{COMPREPLY[@]}}" """],
    "zsh": ["zsh", "-fc", f"""fpath=({SHARE}/zsh/site-functions); autoload _hushbox; words=("${{(@s: :)0}}")
        CURRENT=$#words; compadd() {{ shift; print -l -- $@ }}; _files() {{ }}; _hushbox"""],
    "fish": ["fish", "-N", "-c", f"source {SHARE}/fish/vendor_completions.d/hushbox.fish; complete -C $argv[1]"],
}


@pytest.mark.parametrize("shell", SHELLS)
def test_completion_offers_commands_flags_and_names(user, shell):
    Box(user, name="devbox").do("snapshot create", "ready")
    for line, expected in {"sna": ["snapshot"], "image p": ["prune"], "run --mou": ["--mount-secret"],
                           "exec d": ["devbox"], "stop ": ["devbox"], "create a --from ": ["ready"],
                           "run --on-foreign p": ["pass"], "exec devbox -- --t": []}.items():
        assert user.execute([*SHELLS[shell], f"hushbox {line}"], env=PATH).stdout.split() == expected, line
    assert "zsh" in user.execute([HUSHBOX, "completion", "csh"], status=125).stderr
