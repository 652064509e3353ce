"""The default exchange at 4 and 8 workers, against a ring's arithmetic and a forecast from 1, 2 and 3.

Gradients really travel, between network namespaces on a switch with shaped links. The computing is replaced
by waits, so that eight workers fit on a small machine. Needs root and 5 GB; takes about 4 minutes.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager
from math import inf
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.link import namespace
from disttrain.diagnosis import scaling

SCRIPT = Path(__file__).parent / "scripts" / "waiting_steps.py"
KNOWN, HELD_OUT = (1, 2, 3), (4, 8)
CASES = ((0.3, 500_000), (0.6, 4_200_000), (0.3, 8_400_000))
"""Seconds of compute, and bytes of gradients."""
LAYERS = 4
# What is left of 100 Mbit/s after the headers of Ethernet, IP and TCP.
PAYLOAD_BYTES_A_SECOND = 1e8 / 8 * 1448 / 1514
LINK = "tbf rate 100mbit burst 32kb latency 50ms"
BATCH, TARGET = 32, 0.15
PATIENCE_SECONDS = 300
ENV = {
    "NO_GCE_CHECK": "true",
    "GCE_METADATA_IP": "127.0.0.1:9",
    "TF_CPP_MIN_LOG_LEVEL": "2",
    "PYTHONPATH": str(SCRIPT.with_name("lean")),
}


def address(host: int) -> str:
    return f"10.77.0.{host + 1}"


def inside(holder: int) -> list[str]:
    return ["nsenter", f"--target={holder}", "--net"]


def configure(holder: int, *commands: str) -> None:
    for command in commands:
        subprocess.run([*inside(holder), *command.split()], check=True)


@contextmanager
def switched_hosts(count: int) -> Iterator[list[int]]:
    if os.geteuid() != 0:
        raise SystemExit("This benchmark needs root, to make network namespaces.")
    with ExitStack() as stack:
        switch, *hosts = (stack.enter_context(namespace()) for _ in range(count + 1))
        configure(switch, "ip link add switch up type bridge")
        for host, holder in enumerate(hosts):
            configure(
                switch,
                f"ip link add port{host} type veth peer name eth0 netns {holder}",
                f"ip link set port{host} master switch up",
            )
            configure(
                holder,
                f"ip address add {address(host)}/24 dev eth0",
                "ip link set eth0 up",
                "ip link set lo up",
                f"tc qdisc add dev eth0 root {LINK}",
            )
        yield hosts


def measure(hosts: list[int], steps: int) -> list[dict[str, Any]]:
    """What the first worker measured in each case."""
    print(f"Measuring at size {len(hosts)}", file=sys.stderr)
    cluster = {"worker": [f"{address(host)}:2222" for host in range(len(hosts))]}
    command = [
        sys.executable,
        str(SCRIPT),
        str(steps),
        str(LAYERS),
        *(f"{wait}:{size}" for wait, size in CASES),
    ]
    with ExitStack() as stack, ThreadPoolExecutor(len(hosts)) as threads, ExitStack() as kills:
        lines = []
        for index, holder in enumerate(hosts):
            config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
            worker = subprocess.Popen(
                [*inside(holder), *command],
                env=os.environ | ENV | {"TF_CONFIG": config},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
            lines.append(threads.submit(stack.enter_context(worker).stdout.readline))
            kills.callback(worker.kill)
        # The peers of a worker that dies would wait for it for ever.
        if not all(each.result() for each in as_completed(lines, PATIENCE_SECONDS)):
            raise SystemExit(f"One of {len(hosts)} workers died. If it said nothing above, memory ran out.")
    return list(json.loads(lines[0].result()))


def rate(size: int, durations: list[float]) -> scaling.Rate:
    return scaling.mean_rate([scaling.Reading(BATCH * size / each, each) for each in durations])


def by_arithmetic(size: int, wait: float, gradient_bytes: int) -> tuple[float, float]:
    """The bytes that a worker sends in a step, and the step's seconds on a link that never idles."""
    sent = 2 * gradient_bytes * (size - 1) / size
    buckets, link = LAYERS if gradient_bytes / LAYERS >= 1 << 20 else 1, sent / PAYLOAD_BYTES_A_SECOND
    first_bucket = wait / 3 + 2 * wait / 3 / buckets
    return sent, max(first_bucket + link, wait + link / buckets)


def print_ring(results: dict[int, list[dict[str, Any]]]) -> None:
    print("| compute, gradients | workers | MB by the ring | counted | on the wire | ms by it | measured |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for case, (wait, gradient_bytes) in enumerate(CASES):
        for size in (2, *HELD_OUT):
            (sent, seconds), found = by_arithmetic(size, wait, gradient_bytes), results[size][case]
            megabytes = " | ".join(f"{each / 1e6:.2f}" for each in (sent, found["counted"], found["left"]))
            print(
                f"| {wait * 1000:.0f} ms, {gradient_bytes / 1e6:g} MB | {size} | {megabytes} | "
                f"{1000 * seconds:,.0f} | {1000 * median(found['seconds']):,.0f} |"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10, help="steps to time in each case")
    steps = parser.parse_args().steps
    if steps < scaling.MIN_READINGS:
        parser.error(f"--steps: a margin needs at least {scaling.MIN_READINGS}")
    with switched_hosts(max(HELD_OUT)) as hosts:
        results = {size: measure(hosts[:size], steps) for size in (*KNOWN, *HELD_OUT)}
    rates = {size: [rate(size, case["seconds"]) for case in cases] for size, cases in results.items()}

    print("Emulated: real collectives at 100 Mbit/s, and a compute step that only waits.\n")
    print_ring(results)
    print("\nExamples/s:\n")
    print(
        "| compute, gradients | at 1, 2, 3 | workers | forecast (range) | measured | error | ideal's error |"
    )
    print("|---|---|--:|--:|--:|--:|--:|")
    errors, covered = [], 0
    for case, (wait, gradient_bytes) in enumerate(CASES):
        known = {size: rates[size][case] for size in KNOWN}
        known_rates = ", ".join(f"{each.value:.0f}" for each in known.values())
        for size in HELD_OUT:
            forecast, actual = (
                scaling.forecast(known, size, synchronous=True, overlaps=True),
                rates[size][case],
            )
            row = f"| {wait * 1000:.0f} ms, {gradient_bytes / 1e6:g} MB | {known_rates} | {size}"
            measured = f"{actual.value:.0f} ± {actual.margin:.1%}"
            ideal = f"{size * known[1].value / actual.value - 1:+.0%}"
            if forecast is None:
                errors.append(inf)
                print(f"{row} | none: too noisy | {measured} | | {ideal} |")
                continue
            errors.append(forecast.rate / actual.value - 1)
            covered += forecast.low <= actual.value <= forecast.high
            predicted = f"{forecast.rate:.0f} ({forecast.low:.0f} to {forecast.high:.0f})"
            print(f"{row} | {predicted} | {measured} | {errors[-1]:+.1%} | {ideal} |")
    worst = max(map(abs, errors))
    print(f"\nThe largest error is {worst:.1%}; the target is {TARGET:.0%}.")
    print(f"Of the {len(errors)} measured rates, {covered} lie within the forecast's range.")
    raise SystemExit(int(worst > TARGET))


if __name__ == "__main__":
    main()
