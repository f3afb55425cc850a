"""--backend kubernetes: what a pod reaches, on a cluster that ignores NetworkPolicy and on one that enforces it."""

import re

import pytest
from cluster import NODE_ADDRESS, Pod
from enforcer import enforce
from lab import API, BEARER, BROKERED, wait_until

pytestmark = pytest.mark.slow
SERVE = "echo served >/tmp/index.html; httpd -p 8080 -h /tmp"
# The guest's own stack, and not a proxy.
FETCH = "curl -s --noproxy '*' -m 2"


@pytest.fixture
def place(user):
    return Pod(user)


def hold_to_baseline(place):
    place.hold_to("baseline")
    wait_until(lambda: "may not lock" in place.caller.hushbox("doctor").stdout)


def test_other_pods_are_out_of_reach_though_the_cluster_ignores_the_policy(place, world):
    other = place.plain_pod("other", f"{SERVE}; sleep 600")
    box = place.box("--allow", "public")
    box.sh(SERVE)
    [policy] = place.objects("networkpolicies")
    assert set(policy["spec"]) == {"podSelector", "policyTypes"} and len(policy["spec"]["policyTypes"]) == 2
    # The control has the same policy.
    place.cluster.ask("POST", place.path("networkpolicies"),
                      {"metadata": {"name": "all"}, "spec": policy["spec"] | {"podSelector": {}}})
    place.plain_pod("plain")
    script = f"""{FETCH} {other}:8080; {FETCH} -ko /dev/null https://{NODE_ADDRESS}:10250 && echo node
        timeout 1 nslookup a.test 203.0.113.10:7000 >/dev/null 2>&1; true"""
    assert box.out(script) == "" and world.seen("udp") == []
    assert place.in_plain_pod("plain", script) == "served\nnode\n" and world.seen("udp")
    address = place.pod()["status"]["podIP"]
    assert place.in_plain_pod("plain", f"{FETCH} {address}:8080") == ""
    assert box.out(f"{FETCH} {address}:8080") == "served\n"


def test_no_packet_leaves_by_a_socket_that_is_bound_to_the_interface(place):
    script = f"for to in 192.0.0.2 127.1.2.3 203.0.113.20; do {FETCH} -m 0.3 --interface eth0 $to; done; true"
    box = place.box()
    addresses = [place.pod()["status"]["podIP"], place.plain_pod("plain")]
    for address in addresses:
        place.cluster.on_node("iptables", "-t", "raw", "-A", "PREROUTING", "-s", address)
    box.sh(script)
    place.in_plain_pod("plain", script)
    rows = [line.split() for line in place.cluster.on_node("iptables", "-t", "raw", "-nvL", "PREROUTING").splitlines()]
    assert [any(address in row and row[0] != "0" for row in rows) for address in addresses] == [False, True]


@pytest.mark.sanitized
def test_direct_rules_go_straight_out_but_for_what_is_protected(place, world):
    other = place.plain_pod("other", f"{SERVE}; sleep 600")
    box = place.box("--kube-direct", "--allow", "203.0.113.0/24:80,10.0.0.0/8:8080", "--protect", "203.0.113.200",
                    *BROKERED)
    result = box.sh(f"""{FETCH} 203.0.113.20/direct 203.0.113.200/protected {other}:8080 203.0.113.20:7000
        curl -sS {BEARER} {API}/brokered""")
    assert result.stdout == "ok\nok\n" and world.urls() == ["/direct", "/brokered"]
    assert [entry["peer"] for entry in world.seen("connect")] == [
        place.pod()["status"]["podIP"], "198.51.100.2"]
    blocks = {rule["to"][0]["ipBlock"]["cidr"]: rule["to"][0]["ipBlock"]["except"]
              for rule in place.objects("networkpolicies")[0]["spec"]["egress"]}
    assert blocks["203.0.113.0/24"] == ["203.0.113.200/32"]
    assert {"10.244.0.0/24", "10.96.0.0/24"} <= set(blocks["10.0.0.0/8"])
    assert "--kube-direct" in box.do("update", "--deny", "203.0.113.20", status=125).stderr
    assert "--git-push cannot be enforced" in box.do("update", "--git-push", "a", status=125).stderr


def test_with_no_lock_and_no_enforcement_nothing_runs(place):
    hold_to_baseline(place)
    result = place.run("--", "echo", "ran", status=125)
    assert "does not enforce it" in result.stderr and not result.stdout
    wait_until(lambda: place.remains() == [])


def test_with_no_lock_a_policy_that_is_enforced_will_do(place, world):
    other = place.plain_pod("other", f"{SERVE}; sleep 600")
    hold_to_baseline(place)
    enforce(place)
    assert re.search("a pod reaches (its node|the API server)", place.run("--", "true", status=125).stderr)
    place.cluster.on_node("iptables", "-I", "INPUT", "-j", "egress")
    result = place.sh(BROKERED, f"curl -sS {BEARER} {API}/brokered; {FETCH} {other}:8080 203.0.113.20/direct")
    assert result.stdout == "ok\n" and world.urls() == world.urls(place.caller.key) == ["/brokered"]
    assert place.in_plain_pod("other", f"{FETCH} 203.0.113.20/control") == "ok\n"
    place.cluster.ask("POST", place.path("networkpolicies"), {"metadata": {"name": "open-dns"}, "spec": {
        "podSelector": {}, "policyTypes": ["Egress"], "egress": [{"to": [{"ipBlock": {"cidr": "203.0.113.53/32"}}]}]}})
    assert "open-dns would open the pod" in place.run("--", "true", status=125).stderr
    wait_until(lambda: place.remains() == [])
