#!/usr/bin/env python3
"""Runs two builds of muster-bench in turns, and prints how fast the second is beside the first.

    python bench/turns.py OLD/bin/muster-bench NEW/bin/muster-bench transfer latency

The references, such as the copy limit, are the same code in both. So their rows show the noise.
"""

import argparse
import json
import statistics
import subprocess

Speeds = dict[tuple[str, str], float]  # by workload and case; more is faster


def measure(bench: str, arguments: list[str]) -> Speeds:
    command = ["mpirun", "-n", "2", bench, "--json", *arguments]
    rows = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)["results"]
    return {
        (row["workload"], row["name"]): row["median"] ** (-1 if row["unit"] == "seconds" else 1)
        for row in rows
    }


def take_turns(old: str, new: str, arguments: list[str], pairs: int) -> list[Speeds]:
    """Each pair's ratios. The two builds go first in turn, so that a drift favours neither."""
    ratios = []
    for pair in range(pairs):
        order = -1 if pair % 2 else 1
        before, after = [measure(bench, arguments) for bench in (old, new)[::order]][::order]
        ratios.append({case: after[case] / before[case] for case in before if case in after})
    return ratios


def report(ratios: list[Speeds]) -> None:
    shown = None
    for workload, name in ratios[0]:
        if workload != shown:
            print(f"\n{workload}\n{'median':>40}   quartiles")
            shown = workload
        low, median, high = statistics.quantiles(pair[workload, name] for pair in ratios)
        print(f"  {name:<30}{median:6.2f} x   {low:.2f} to {high:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="Other arguments go to muster-bench.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("old", help="one build's muster-bench")
    parser.add_argument("new", help="the other's")
    parser.add_argument("--pairs", type=int, default=12, help="runs of each (default: 12)")
    options, arguments = parser.parse_known_args()
    if options.pairs < 2:
        parser.error("--pairs must be 2 or more")
    report(take_turns(options.old, options.new, arguments, options.pairs))


if __name__ == "__main__":
    main()
