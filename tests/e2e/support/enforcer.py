"""Enforces a namespace's NetworkPolicies on the test cluster's node, for which no network plug-in does.

It knows labels and address blocks, and not ports, which is enough to try the path that relies on a policy.
"""

import threading

# For each: the policy's word for peers, and iptables' for the pod's own address and for a peer's.
DIRECTIONS = {"egress": ("to", "-s", "-d"), "ingress": ("from", "-d", "-s")}


def selects(selector, pod):
    return selector.get("matchLabels", {}).items() <= pod["metadata"].get("labels", {}).items()


def rules_for(pod, direction, policies, pods):
    peers, own, other = DIRECTIONS[direction]
    applying = [spec for spec in policies
                if selects(spec["podSelector"], pod) and direction.title() in spec["policyTypes"]]
    match = f"-A {direction} {own} {pod['status']['podIP']} -m conntrack --ctstate NEW"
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
    """Until the test ends, on what the node forwards. For what goes to the node itself, add `egress` to INPUT."""
    done = threading.Event()

    def apply(*rules):
        lines = ["*filter", *(f":{direction} -" for direction in DIRECTIONS), *rules, "COMMIT", ""]
        place.cluster.on_node("iptables-restore", "--noflush", input="\n".join(lines))

    def follow():
        while not done.wait(0.2):
            pods = [pod for pod in place.objects("pods") if "podIP" in pod["status"]]
            policies = [policy["spec"] for policy in place.objects("networkpolicies")]
            apply(*(rule for pod in pods for way in DIRECTIONS for rule in rules_for(pod, way, policies, pods)))
        apply()

    apply(*(f"-I FORWARD -j {direction}" for direction in DIRECTIONS))
    thread = threading.Thread(target=follow)
    thread.start()
    place.caller.cleanup.callback(thread.join)
    place.caller.cleanup.callback(done.set)
