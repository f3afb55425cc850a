"""The clients that read no variable trust the sandbox's CA on every backend."""

import pytest
from backends import BACKENDS
from lab import API
from test_clients_trust import ALLOWED, handshake, nss_layer, slow

pytestmark = pytest.mark.once


@pytest.mark.parametrize("backend", ["jail", *(pytest.param(name, marks=slow) for name in ("vm", "ssh", "kubernetes"))])
def test_nss_trusts_it_in_an_image_at_each_start(user, backend):
    place = BACKENDS[backend](user)
    box = place.box(*ALLOWED)
    box.sh("tar x -C / -o", input=nss_layer())
    assert box.out(handshake()) == "trusted\n"
    box.restart()
    assert box.out(handshake()) == "trusted\n"


@slow
@pytest.mark.parametrize("backend", ["kubernetes"])
def test_wget_trusts_it_for_a_user_who_cannot_replace_the_bundle(user, backend):
    place = BACKENDS[backend](user)
    script = f"cd /tmp; tar x; export LD_LIBRARY_PATH=$(echo lib/*); usr/bin/wget -qO- {API}/"
    assert place.run("-u", "1000", *ALLOWED, "--", "sh", "-c", script, input=nss_layer(), status=0).stdout == b"ok\n"
