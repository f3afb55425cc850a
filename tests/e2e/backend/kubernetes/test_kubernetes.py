"""--backend kubernetes: the pod, how it starts and ends, and what outlasts it. See also test_conformance.py."""

import json
import os
import secrets
import signal
import subprocess
from pathlib import Path

import pytest
from backends import all_gone, processes_of
from boxes import Box
from cluster import API_ADDRESS, Pod
from images import entry, tar
from lab import BROKERED, PATIENCE, descendants, next_line, wait_until
from remote import Remote

pytestmark = pytest.mark.slow
ADMISSION = "/apis/admissionregistration.k8s.io/v1beta1/mutatingadmission"
LOOK = """grep -E '^(CapEff|CapBnd|NoNewPrivs|Seccomp):' /proc/self/status | tr -d ' \\t'
    ls /var/run/secrets/kubernetes.io/serviceaccount/token; env | grep -o ^KUBERNETES_SERVICE_HOST"""


@pytest.fixture
def place(user):
    return Pod(user)


def stream_below(ancestor):
    [pid] = [pid for pid, name in descendants(ancestor) if name == "kubectl"
             and b"\0exec\0" in Path(f"/proc/{pid}/cmdline").read_bytes()]
    return pid


def test_the_pod_is_hardened_and_has_the_limits(place):
    box = place.box("--memory", "200m", "--cpus", "0.5", "--ttl", "1h")
    assert box.out(LOOK, status=1).split() == [f"CapEff:{0:016}", f"CapBnd:{0:016}", "NoNewPrivs:1", "Seccomp:2"]
    assert box.out("cd /sys/fs/cgroup; cat memory/memory.limit_in_bytes cpu*/cpu.cfs_quota_us").split()[:2] == [
        str(200 << 20), "50000"]
    assert place.pod()["metadata"]["annotations"]["hushbox/name"] == box.name
    assert 3600 <= place.pod()["spec"]["activeDeadlineSeconds"] <= 4200
    place.plain_pod("plain")
    control = place.in_plain_pod("plain", LOOK)
    assert "token" in control and "KUBERNETES" in control and "NoNewPrivs:0" in control
    # The Job's deadline is only for the start.
    wait_until(lambda: "activeDeadlineSeconds" not in place.objects("jobs")[0]["spec"])


def test_an_image_needs_no_shell_and_gives_its_user_folder_and_variables(place):
    program = Path("/bin/busybox").read_bytes()
    place.cluster.load("localhost/bare:1", tar(*(entry(f"srv/{name}", program) for name in ("env", "id", "pwd"))),
                       User="1234", WorkingDir="/srv", Env=["PATH=/srv", "FROM=image"])
    box = Box(place.caller, *place.backend_flags, "--image", "localhost/bare:1", *BROKERED)
    assert box.do("exec", "--", "id", "-u").stdout + box.do("exec", "--", "pwd").stdout == "1234\n/srv\n"
    assert "FROM=image" in box.do("exec", "--", "env").stdout.split()


def test_the_cluster_accepts_a_dry_runs_manifests(place):
    manifests = place.run(*BROKERED, "--mount-secret", "OTHER", "--workspace", ".", "-v", "data:/data",
                          "--kube-direct", "--allow", "203.0.113.0/24:80", "--protect", "203.0.113.200", "--dry-run",
                          "--", "true", env={"OTHER": "made-up-other"}, status=0).stdout
    said = place.kubectl("apply", "--dry-run=server", "-f-", input=manifests).stdout
    assert [line.partition("/")[0] for line in said.splitlines()] == [
        "configmap", "networkpolicy.networking.k8s.io", "job.batch"]
    assert "203.0.113.200/32" in manifests and "made-up" not in manifests and "was not asked" in manifests


def test_the_leak_scan_sees_cluster_objects(place):
    value = secrets.token_hex(12)
    place.kubectl("create", "secret", "generic", "planted", f"--from-literal=key={value}")
    assert "/api/v1/secrets" in place.leaks(value)


def mutate_pods(place, patch):
    """Has admission apply a JSON patch, in CEL, to the namespace's pods."""
    name, ask = place.namespace, place.cluster.ask
    ask("POST", f"{ADMISSION}policies", {"metadata": {"name": name}, "spec": {
        "reinvocationPolicy": "Never",
        "matchConstraints": {
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}},
            "resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"],
                               "resources": ["pods"]}]},
        "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": f"""[{patch},
            JSONPatch{{op: "add", path: "/metadata/labels/changed", value: "yes"}}]"""}}]}})
    ask("POST", f"{ADMISSION}policybindings", {"metadata": {"name": name}, "spec": {"policyName": name}})
    trial = {"metadata": {"name": "trial", "labels": {"a": "b"}}, "spec": {"runtimeClassName": "asked", "containers": [
        {"name": role, "image": "none", "securityContext": {"capabilities": {}}} for role in ("link", "guest")]}}
    wait_until(lambda: "changed" in ask("POST", f"{place.path('pods')}?dryRun=All", trial)["metadata"]["labels"])


def add_runtime_class(place):
    place.cluster.ask("POST", "/apis/node.k8s.io/v1/runtimeclasses", {"metadata": {"name": "asked"}, "handler": "runc"},
                      may_fail=True)


@pytest.mark.parametrize("patch, words", [
    ('op: "remove", path: "/spec/runtimeClassName"', "RuntimeClass 'default' and not 'asked'"),
    ('op: "add", path: "/spec/containers/1/securityContext/capabilities/add", value: ["NET_RAW"]', "capabilities"),
], ids=["class", "capability"])
def test_a_pod_that_admission_weakens_is_refused(place, patch, words):
    add_runtime_class(place)
    place.run("--runtime-class", "asked", "--", "true", status=0)
    mutate_pods(place, f"JSONPatch{{{patch}}}")
    result = place.run("--runtime-class", "asked", "--", "echo", "ran", status=125)
    assert words in result.stderr and not result.stdout
    wait_until(lambda: place.remains() == [])


@pytest.mark.parametrize("flags, words", [
    (["--image", "localhost/missing:1"], "ErrImagePull"),
    (["--memory", "100000g", "--kube-wait", "1"], "Insufficient memory"),
    (["--runtime-class", "missing"], 'RuntimeClass "missing" not found'),
    (["--kube-namespace", "missing"], '"missing" not found'),
    (["--kube-context", "missing"], "missing"),
])
def test_a_pod_that_cannot_start_has_the_clusters_reason(place, flags, words):
    given = place.backend_flags if "--image" in flags else place.flags
    assert words in place.caller.hushbox("run", *given, *flags, "--", "true", status=125).stderr
    wait_until(lambda: place.remains() == [])


@pytest.mark.parametrize("flags, words", [
    (["--disk", "1g"], "--disk"),
    (["-v", "/etc:/data"], "volume claim"),
    (["-v", "Data_1:/data"], "small letters"),
    (["--kube-namespace", "A b"], "--kube-namespace"),
    (["--kube-wait", "1h"], "at most 10m"),
    (["--kube-direct", "--allow", "203.0.113.8/30", "--protect", "203.0.113.0/24"], "protected"),
    (["--kube-direct", "--allow", "203.0.113.8/30", "--git-push", "a"], "--git-push cannot be enforced"),
    (["--kube-direct", "--git-push", "a"], "--git-push cannot be enforced"),
])
def test_what_a_pod_cannot_do_is_refused_before_the_cluster_is_asked(user, flags, words):
    assert words in user.hushbox("run", *Pod.backend_flags, "--image", "any", *flags, "--dry-run", status=125).stderr


def test_a_mistyped_backend_is_refused_before_a_pull(user, world):
    result = user.hushbox("run", "--backend", "k8s", "--image", "other.example.test/any", "--", "true", status=125)
    assert "jail, vm, kubernetes" in result.stderr and world.seen("dns") == []


def test_doctor_says_what_the_cluster_admits(place):
    def doctor(**options):
        return place.caller.hushbox("doctor", **options).stdout

    assert "may lock its own network" in doctor()
    place.hold_to("baseline")
    wait_until(lambda: "may not lock its own network" in doctor())
    assert "needs kubectl on your PATH" in doctor(env={"PATH": "/nowhere"})


def test_nothing_that_the_guest_writes_is_run_for_kubectl(place):
    caller = place.caller
    env = {"PATH": f"{caller.workspace}/bin:{caller.env['PATH']}", "KUBECONFIG": "../.kube/config"}
    plant = f"mkdir -p bin; printf '#!/bin/sh\\ntouch {caller.home}/ran\\n' >bin/kubectl; chmod +x bin/kubectl"
    for _ in range(2):
        place.sh(["--workspace", "."], plant, env=env, status=0)
    assert not (caller.home / "ran").exists()
    caller.host("kubectl; test -e ~/ran", env=env)
    assert "the guest could make" in place.run("--workspace", ".", "--", "true", status=125,
                                               env={"KUBECONFIG": "later:../.kube/config"}).stderr


def test_a_command_that_is_killed_for_memory_is_told_so(place):
    assert "memory" in place.sh(["--memory", "40m"], "exec tail /dev/zero", status=137).stderr


@pytest.mark.sanitized
def test_a_dropped_stream_is_not_the_commands_status(place):
    process = place.start(["--status-file", "status.json"], "sleep 600")
    os.kill(stream_below(process.pid), signal.SIGKILL)
    assert process.wait(PATIENCE) == 125 and b"was dropped" in process.stderr.read()
    assert json.loads(place.caller.read("status.json"))["reason"] == "refused"
    wait_until(lambda: place.remains() == [])


def test_output_that_is_lost_with_the_stream_is_no_success(place):
    box = place.box()
    process = box.spawn("head -c 600000 /dev/zero; touch /tmp/done")
    wait_until(lambda: box.sh("test -e /tmp/done", status=None).returncode == 0)
    os.kill(stream_below(1), signal.SIGKILL)
    output, _ = process.communicate(timeout=PATIENCE)
    assert process.returncode == 125 or (process.returncode, len(output)) == (0, 600000)


def test_an_evicted_sandbox_says_why_and_keeps_its_files(place):
    box = place.box()
    process = box.spawn("echo kept >/root/file; echo written; sleep 600")
    assert next_line(process.stdout) == "written\n"
    name = place.pod()["metadata"]["name"]
    place.cluster.ask("POST", f"{place.path('pods')}/{name}/eviction",
                      {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}})
    assert process.wait(PATIENCE) == 125
    wait_until(lambda: box.facts()["state"] != "running")
    assert "Eviction" in process.stderr.read().decode() + json.dumps(box.events())
    box.do("start")
    assert box.out("cat /root/file") == "kept\n"


def test_the_cluster_removes_all_by_itself_when_the_callers_machine_dies(place):
    process = place.start([], "sleep 600")
    processes = [(process.pid, ""), *processes_of(process)]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid, _ in processes:
            if not all_gone([(pid, "")]):
                os.kill(pid, number)
    kinds = {name.partition("/")[0] for name in place.left_in_cluster()}
    assert kinds == {"jobs", "pods", "configmaps", "networkpolicies"}
    wait_until(lambda: place.objects("pods")[0]["status"]["phase"] != "Running")
    wait_until(lambda: place.objects("jobs") == [])
    wait_until(lambda: place.left_in_cluster() == [])


def test_a_named_sandboxs_workspace_is_on_a_claim_until_it_is_removed(place):
    caller = place.caller
    caller.host("git init -q; echo built >.gitignore")
    box = place.box("--workspace", ".")
    box.sh("echo only-there >built; echo back >source")
    box.do("stop", "--time", "0")
    wait_until(lambda: [name.partition("/")[0] for name in place.left_in_cluster()] == ["persistentvolumeclaims"])
    # The sandbox keeps its namespace, whichever the caller now has.
    place.kubectl("config", "set-context", "--current", "--namespace", "default")
    box.do("start")
    assert box.out("cat built") == "only-there\n" and caller.read("source") == "back\n"
    assert not (caller.workspace / "built").exists()
    box.do("rm -f")
    wait_until(lambda: place.remains() == [])


def test_rm_leaves_changes_that_are_still_on_the_claim(place):
    box = place.box("--workspace", ".")
    process = box.spawn("echo work >file; echo done; sleep 600")
    assert next_line(process.stdout) == "done\n"
    os.kill(stream_below(box.facts()["keeper_pid"]), signal.SIGKILL)
    box.do("wait", status=None)
    assert "volume claim" in box.do("rm", status=125).stderr
    box.do("start")
    box.do("stop", "--time", "0")
    box.do("rm")
    assert place.caller.read("file") == "work\n"


@pytest.mark.sanitized
def test_a_snapshot_keeps_each_kind_of_change_through_export_and_import(place):
    listing = """cd /; find root bin/vi bin/ed etc/passwd | sort | while read -r name; do
        stat -c '%N %F %a %Y' "$name"; done; md5sum root/large etc/passwd"""
    box = place.box()
    box.sh("""cd /root; mkdir -p 'a b/c' shut; head -c 300000 /dev/urandom >large; : >empty; ln -s /etc/shadow link
        echo x >shut/file; chmod 500 shut; chmod 751 large; touch -d 2001-02-03 empty
        rm /bin/vi /bin/ed; mkdir /bin/ed; echo more >>/etc/passwd""")
    before = box.out(listing)
    box.do("snapshot create", "first")
    for words in ("export first saved", "rm first", "import saved second"):
        place.caller.hushbox("snapshot", *words.split(), status=0)
    assert Box(place.caller, *place.backend_flags, "--from", "second").out(listing) == before
    assert "bin/vi" not in before and "root/shut/file" in before


def test_a_pod_is_started_from_another_machine(place, world):
    remote = Remote(place.caller)
    place.grant(remote.far)
    subprocess.run(["ip", "-n", "world", "route", "replace", API_ADDRESS, "via", "192.0.2.6"], check=True)
    result = place.caller.sh([*remote.backend_flags, *place.flags, "--no-workspace", *BROKERED],
                             'hostname; curl -sS -H "Authorization: $KEY" https://api.example.test/far', status=0)
    assert result.stdout == "hushbox\nok\n" and world.urls(place.caller.key) == ["/far"]
