"""What the package's files say about the build. `make test-install` tries the package itself."""

import re

from lab import PREFIX, SOURCE


def test_the_changelog_has_the_commands_version(user):
    version = user.hushbox("--version", status=0).stdout.split()[1]
    assert (SOURCE / "debian/changelog").read_text().startswith(f"hushbox ({version}) ")


def test_the_apparmor_profile_names_every_program_that_makes_namespaces(user):
    profile = (PREFIX / "share/hushbox/apparmor/hushbox").read_text()
    named = {f"hushbox-{name}" for names in re.findall(r"/hushbox-{(.*?)}", profile) for name in names.split(",")}
    makers = {path.name for path in [PREFIX / "bin/hushbox", *PREFIX.glob("libexec/hushbox/*")]
              if re.search(r" (owners_enter|ids_clone\w*|confine_rights)$", user.execute(["nm", path]).stdout,
                           re.MULTILINE)}
    assert makers == named
