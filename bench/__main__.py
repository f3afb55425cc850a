"""`make bench`: each figure beside its peer, in one run, as a median of interleaved rounds. It runs in the lab.

    make bench [BENCH='start relay --chart FILE.svg']

It fails if a target is missed.
"""

import argparse
import sys
from pathlib import Path
from typing import Callable, Iterator

from bench import (api, chart, cluster, containers, crowd, download, machine, postgres, pull, relay, requests, s3,
                   scale, sdk, soak, start, view)
from bench.common import Figure

SUITES: dict[str, Callable[[], Iterator[Figure]]] = {
    "start": start.measure,
    "relay": relay.measure,
    "download": download.measure,
    "requests": requests.measure,
    "s3": s3.measure,
    "postgres": postgres.measure,
    "memory": requests.measure_memory,
    "containers": containers.measure,
    "pull": pull.measure,
    "api": api.measure,
    "sdk": sdk.measure,
    "scale": scale.measure,
    "soak": soak.measure,
    "crowd": crowd.measure,
    "view": view.measure,
    "vm": machine.measure,
    "kubernetes": cluster.measure,
}
CHOICES = SUITES | {f"view:{name}": measure for name, measure in view.MEASURES.items()}


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench")
    parser.add_argument("suites", nargs="*", help=", ".join(CHOICES))
    parser.add_argument("--chart", type=Path, help="also draw the figures, as SVG")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(CHOICES):
        parser.error(f"no suite {unknown.pop()}; choose from {', '.join(CHOICES)}")
    figures = []
    for name in arguments.suites or SUITES:
        for figure in CHOICES[name]():
            print(figure, flush=True)
            figures.append(figure)
    if arguments.chart:
        arguments.chart.write_text(chart.draw(figures))
    return 0 if all(figure.is_met for figure in figures) else 1


sys.exit(main())
