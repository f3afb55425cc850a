"""The Kubernetes backend on the lab's cluster, beside plain use of kubectl."""

import json
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Callable, Iterator

from bench.common import ENVIRONMENT, HUSHBOX, LAB, Figure, medians, output, sandboxed, spawn, wait_for

ROUNDS = 15
AT_ONCE = 30
SCRIPT = "tests/lab/cluster"
KUBECTL = str(LAB / "kubernetes/bin/kubectl")
IMAGE = "localhost/busybox:1"
POD = ["--backend", "kubernetes", "--image", IMAGE]
TRUE, ECHO = ["/bin/busybox", "true"], ["/bin/busybox", "echo"]
PLAIN_POD = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "plain"}, "spec": {
    "terminationGracePeriodSeconds": 0,
    "containers": [{"name": "main", "image": IMAGE, "command": ["/bin/busybox", "sleep", "600"]}]}}


def milliseconds(*commands: list[str]) -> float:
    start = time.perf_counter()
    for command in commands:
        output(command)
    return (time.perf_counter() - start) * 1000


def start_plain() -> float:
    return milliseconds([KUBECTL, "apply", "-f", str(LAB / "plain.json")],
                        [KUBECTL, "wait", "--for=condition=Ready", "pod/plain"],
                        [KUBECTL, "exec", "plain", "--", *TRUE])


def start_sandbox() -> float:
    """To the command's output, since the peer does not remove its pod either."""
    start = time.perf_counter()
    with spawn(sandboxed(POD, *ECHO), stdout=subprocess.PIPE) as process:
        if not process.stdout or not process.stdout.readline():
            raise RuntimeError("the pod did not start")
        return (time.perf_counter() - start) * 1000


def alone(contender: Callable[[], float], pauses: Iterator[float]) -> Callable[[], float]:
    """The kubelet looks at its containers once a second, so the rounds start at different points of that second."""
    def run() -> float:
        output([KUBECTL, "delete", "pod", "plain", "--ignore-not-found"])
        wait_for(lambda: not output([KUBECTL, "get", "pods", "-oname"]), "end of the pods")
        time.sleep(1 + next(pauses))
        return contender()

    return run


def measure_start() -> Iterator[Figure]:
    contenders = {"plain": start_plain, "pod": start_sandbox, "whole": lambda: milliseconds(sandboxed(POD, *TRUE))}
    ms = medians(ROUNDS, {name: alone(contender, (number / ROUNDS for number in range(ROUNDS)))
                          for name, contender in contenders.items()})
    yield Figure("start in a pod", ms["pod"], "ms", "apply, Ready and exec", ms["plain"], at_most=1.2)
    yield Figure("start to exit, with the pod's removal", ms["whole"], "ms", "the same", ms["plain"])


def measure_exec() -> Iterator[Figure]:
    start_plain()
    output([HUSHBOX, "create", "pod", *POD])
    ms = medians(2 * ROUNDS, {"plain": lambda: milliseconds([KUBECTL, "exec", "plain", "--", *TRUE]),
                              "pod": lambda: milliseconds([HUSHBOX, "exec", "pod", "--", *TRUE])})
    output([HUSHBOX, "rm", "-f", "pod"])
    yield Figure("exec in a running pod", ms["pod"], "ms", "kubectl exec", ms["plain"], at_most=0.2)


def measure_many() -> Iterator[Figure]:
    names = [f"many{number}" for number in range(AT_ONCE)]
    start = time.perf_counter()
    try:
        with ThreadPoolExecutor(AT_ONCE) as threads:
            list(threads.map(lambda name: output([HUSHBOX, "create", name, *POD]), names))
            seconds = time.perf_counter() - start
            answers = list(threads.map(lambda name: output([HUSHBOX, "exec", name, *ECHO, name]), names))
    finally:
        output([HUSHBOX, "rm", "-f", *names])
    yield Figure("pods that answer at once", sum(a.strip() == b for a, b in zip(answers, names)), "", at_least=AT_ONCE)
    yield Figure(f"starting those {AT_ONCE} together", seconds, "s")


def measure() -> Iterator[Figure]:
    if os.environ["LAB_HAS_ROOT"] != "1" or not os.path.exists(KUBECTL):
        print("kubernetes: skipped, as the cluster needs root and what tests/lab/kubernetes installs")
        return
    (LAB / "plain.json").write_text(json.dumps(PLAIN_POD))
    ENVIRONMENT["PATH"] += f":{LAB}/kubernetes/bin"
    ENVIRONMENT["KUBECONFIG"] = str(LAB / "cluster/admin.conf")
    try:
        subprocess.run([SCRIPT, "up"], check=True)
        subprocess.run([SCRIPT, "load", IMAGE, LAB / "cluster/pause.tar"], check=True)
        yield from measure_start()
        yield from measure_exec()
        yield from measure_many()
    finally:
        subprocess.run([SCRIPT, "down"], check=True)
