"""Enforces a namespace's NetworkPolicies on the test cluster's node, for which no network plug-in does.

It knows labels and address blocks, and not ports, which is enough to try the path that relies on a policy.
"""

import threading

CHAIN = "TEST-POLICIES"


def selects(selector, pod):
    return selector.get("matchLabels", {}).items() <= pod["metadata"].get("labels", {}).items()


def rules_for(pod, policies, pods):
    for direction, peers, own, other in (("egress", "to", "-s", "-d"), ("ingress", "from", "-d", "-s")):
        applying = [spec for spec in policies
                    if selects(spec["podSelector"], pod) and direction.title() in spec["policyTypes"]]
        match = f"{own} {pod['status']['podIP']}"
        for peer in (peer for spec in applying for rule in spec.get(direction, []) for peer in rule[peers]):
            if "ipBlock" in peer:
                yield from (f"{match} {other} {block} -j DROP" for block in peer["ipBlock"].get("except", []))
                yield f"{match} {other} {peer['ipBlock']['cidr']} -j RETURN"
            else:
                yield from (f"{match} {other} {found['status']['podIP']} -j RETURN"
                            for found in pods if selects(peer["podSelector"], found))
        if applying:
            yield f"{match} -j DROP"


def enforce(place):
    """Until the test ends."""
    done = threading.Event()

    def apply(rules):
        lines = ["*filter", f":{CHAIN} -", *(f"-A {CHAIN} {rule}" for rule in rules), "COMMIT", ""]
        place.cluster.on_node("iptables-restore", "--noflush", input="\n".join(lines))

    def follow():
        while not done.wait(0.2):
            pods = [pod for pod in place.objects("pods") if "podIP" in pod["status"]]
            policies = [policy["spec"] for policy in place.objects("networkpolicies")]
            apply(rule for pod in pods for rule in rules_for(pod, policies, pods))
        apply([])

    apply([])
    place.cluster.on_node("iptables", "-I", "FORWARD", "-j", CHAIN)
    thread = threading.Thread(target=follow)
    thread.start()
    place.caller.cleanup.callback(thread.join)
    place.caller.cleanup.callback(done.set)
