"""The clients that read no variable trust the sandbox's CA on every backend."""

import pytest
from backends import BACKENDS
from lab import API
from test_clients_trust import ALLOWED, handshake, nss_layer, slow

pytestmark = pytest.mark.once


def test_nss_trusts_it_at_each_start_of_a_named_sandbox(user):
    box = BACKENDS["jail"](user).box(*ALLOWED)
    box.sh("tar x -C / -o", input=nss_layer())
    assert box.out(handshake()) == "trusted\n"
    box.restart()
    assert box.out(handshake()) == "trusted\n"


@slow
@pytest.mark.parametrize("backend", ["vm", "ssh", "kubernetes"])
def test_nss_trusts_it(user, backend):
    place = BACKENDS[backend](user)
    if backend == "vm":
        # With the host's programs, since unpacking them takes long under emulation.
        assert user.sh([*place.backend_flags, *ALLOWED], handshake()).stdout == "trusted\n"
    else:
        result = place.run(*ALLOWED, "--", "sh", "-c", f"tar x -C / -o; {handshake()}", input=nss_layer())
        assert result.stdout == b"trusted\n", result.stderr


@slow
@pytest.mark.parametrize("backend", ["kubernetes"])
def test_wget_trusts_it_for_a_user_who_cannot_replace_the_bundle(user, backend):
    place = BACKENDS[backend](user)
    script = f"cd /tmp; tar x; export LD_LIBRARY_PATH=$(echo lib/*); usr/bin/wget -qO- {API}/"
    assert place.run("-u", "1000", *ALLOWED, "--", "sh", "-c", script, input=nss_layer(), status=0).stdout == b"ok\n"
