"""`make bench`: each figure beside its peer, in one run, as a median of interleaved rounds. It runs in the lab.

    make bench [BENCH='start relay']

It fails if a target is missed.
"""

import sys
from typing import Callable, Iterator

from bench import api, cluster, containers, machine, pull, relay, requests, sdk, start
from bench.common import Figure

SUITES: dict[str, Callable[[], Iterator[Figure]]] = {
    "start": start.measure,
    "relay": relay.measure,
    "requests": requests.measure,
    "memory": requests.measure_memory,
    "containers": containers.measure,
    "pull": pull.measure,
    "api": api.measure,
    "sdk": sdk.measure,
    "vm": machine.measure,
    "kubernetes": cluster.measure,
}


def main(names: list[str]) -> int:
    if unknown := set(names) - set(SUITES):
        sys.exit(f"bench: no suite {unknown.pop()}; choose from {', '.join(SUITES)}")
    missed = 0
    for name in names or SUITES:
        for figure in SUITES[name]():
            print(figure, flush=True)
            missed += not figure.is_met
    return 1 if missed else 0


sys.exit(main(sys.argv[1:]))
