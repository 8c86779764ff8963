"""Check the devices, the store, the weights, the disk and the cluster, and say how to mend what is wrong."""

import argparse
import json
import sys
from typing import Any


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")


def run(arguments: argparse.Namespace) -> None:
    from speaker_platform.diagnosis import diagnose
    from speaker_platform.home import Home

    findings = diagnose(Home.from_environment(), lambda line: print(line, file=sys.stderr, flush=True))
    print(json.dumps(findings) if arguments.json else "\n".join(_lines(findings)))


def _lines(findings: dict[str, Any]) -> list[str]:
    cpu, disk, cluster = findings["cpu"], findings["disk"], findings["cluster"]
    weights = [f"{each['name']} ({'here' if each['cached'] else 'not downloaded yet'})" for each in findings["weights"]]
    parts = {
        "Versions": [", ".join(f"{name} {number}" for name, number in findings["versions"].items())],
        "CPU": [f"{cpu['cores']} cores, {cpu['memory_bytes'] / 1e9:.0f} GB of memory, fastest in {cpu['precision']}"],
        "GPU": [gpu["summary"] for gpu in findings["gpus"]] or ["none, so the CPUs do the work"],
        "Store": [findings["store"]["uri"]],
        "Weights": [", ".join(weights)],
        "Disk": [f"{disk['free_bytes'] / 1e9:.0f} GB free in {disk['home']}"],
        "Cluster": [cluster["name"] if cluster else "none started from here"],
    }
    lines = [f"{title:<9} {text}" for title, texts in parts.items() for text in texts]
    for each in findings["problems"]:
        lines += ["", f"Problem: {each['problem']}", f"Remedy:  {each['remedy']}"]
    if not findings["problems"]:
        lines += ["", "No problems found."]
    return lines
