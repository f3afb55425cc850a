"""A pod runs the image that was asked for, and something of it, or is refused."""

import pytest
from backends import tools_layer
from boxes import Box
from cluster import Pod
from lab import PATIENCE, wait_until
from test_kubernetes import add_runtime_class, mutate_pods

pytestmark = pytest.mark.slow


@pytest.fixture
def place(user):
    return Pod(user)


def load(place, name, version):
    place.cluster.load(name, tools_layer(), Env=["PATH=/usr/bin:/bin", f"VERSION={version}"])


def ctr(place, *words):
    return place.cluster.on_node("-m", "ctr", "-n", "k8s.io", "images", *words)


def test_a_tag_that_has_moved_is_refused_until_it_is_back(place):
    load(place, "localhost/moved:1", 1)
    box = Box(place.caller, *place.backend_flags, "--image", "localhost/moved:1")
    box.sh("echo kept >/file")
    box.do("stop", "--time", "0")
    load(place, "localhost/moved:1", 2)
    assert "no longer the image on which the files were saved" in box.do("start", status=125).stderr
    load(place, "localhost/moved:1", 1)
    box.do("start")
    assert box.out("echo $VERSION; cat /file") == "1\nkept\n"


def test_a_tag_that_has_moved_is_passed_by_where_the_digest_names_the_image(place):
    load(place, "localhost/pinned:1", 1)
    digest = ctr(place, "ls", "name==localhost/pinned:1").splitlines()[1].split()[2]
    # As after a pull.
    ctr(place, "tag", "localhost/pinned:1", f"localhost/pinned@{digest}")
    box = Box(place.caller, *place.backend_flags, "--image", "localhost/pinned:1")
    box.do("stop", "--time", "0")
    load(place, "localhost/pinned:1", 2)
    box.do("start")
    assert box.out("echo $VERSION") == "1\n"


def test_an_image_that_admission_replaces_is_refused_unless_it_is_a_mirrors(place):
    load(place, "localhost/mirror/other:1", 2)
    add_runtime_class(place)
    mutate_pods(place, 'JSONPatch{op: "replace", path: "/spec/containers/1/image", value: "localhost/mirror/other:1"}')
    result = place.run("--", "echo", "ran", status=125)
    assert "'localhost/mirror/other:1' and not 'localhost/tools:1'" in result.stderr and not result.stdout
    load(place, "localhost/other:1", 1)
    for image in "localhost/mirror/other:1", "localhost/other:1":
        assert place.caller.sh([*place.backend_flags, "--image", image], "echo $VERSION").stdout == "2\n"


def test_an_image_that_is_replaced_later_ends_the_sandbox(place):
    load(place, "localhost/later:1", 2)
    process = place.start([], "sleep 600")
    place.kubectl("set", "image", f"pod/{place.pod()['metadata']['name']}", "guest=localhost/later:1")
    assert process.wait(PATIENCE) == 125
    assert b"another image while it ran" in process.stderr.read()
    wait_until(lambda: place.remains() == [])
