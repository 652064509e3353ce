"""The time of a step on two workers, on several models and links, with the default exchange and its peers.

All contenders of a piece stay up and take turns in shuffled rounds, on Horovod's TensorFlow. A second job
with the default is the control. The limit is the longer of the lone step and the time that the link needs for
the bytes that the default sends. Needs root, 24 GiB and about an hour.
"""

import argparse
from functools import partial
from typing import Any, NamedTuple

from benchmarks import paired
from benchmarks.contest import SCRIPTS, Contender, Runner, run_pieces, started
from benchmarks.link import SPEEDS, two_hosts

WARM_UP_STEPS = 3


def horovod(fusion_mib: int, cycle_ms: int) -> dict[str, Any]:
    env = {"HOROVOD_FUSION_THRESHOLD": str(fusion_mib << 20), "HOROVOD_CYCLE_TIME": str(cycle_ms)}
    return {"cluster": "horovod", "env": env}


HOROVODS = {
    "Horovod": {"cluster": "horovod"},
    "Horovod, 4 MiB, 5 ms": horovod(4, 5),
    "Horovod, 16 MiB, 20 ms": horovod(16, 20),
}
SETTINGS: dict[str, dict[str, Any]] = {
    "lone": {"workers": 1},
    "no exchange": {"cluster": "none"},
    "default": {"method": None},
    "control": {"method": None},
    **HOROVODS,
    **{method: {"method": method} for method in ("native", "fp16", "lowRank", "periodic")},
}
UNSHAPED, FAST, DELAYED, SLOW = SPEEDS
*_, PATIENT_HOROVOD = HOROVODS


class Piece(NamedTuple):
    model: str
    contenders: tuple[str, ...]
    """The others are compared with the first."""
    links: dict[str, float]
    """The seconds to spend on each. There are at least six rounds."""
    steps_a_turn: int = 1
    settling_steps: int = 0
    """Taken by the default after a change of link, in which it learns the link's price."""


AGAINST_HOROVOD = ("default", "control", *HOROVODS)
AGAINST_NATIVE = ("default", "control", "native")
LOSSY = ("lone", "periodic", "lowRank", "fp16")
PIECES = {
    "transformer": Piece(
        "transformer",
        (*AGAINST_HOROVOD, "native", "lone"),
        {UNSHAPED: 60, FAST: 30, DELAYED: 30, SLOW: 0},
        1,
        8,
    ),
    "resnet50": Piece(
        "resnet50", (*AGAINST_HOROVOD, "native", "lone"), {UNSHAPED: 50, FAST: 0, DELAYED: 0}, 1, 4
    ),
    "resnet50-slow": Piece("resnet50", ("default", PATIENT_HOROVOD, "native"), {SLOW: 0}, 1, 6),
    # No more than three pairs of this model fit in memory.
    "wide_cnn": Piece(
        "wide_cnn", ("default", "control", PATIENT_HOROVOD), {UNSHAPED: 0, FAST: 0, DELAYED: 0}
    ),
    "wide_cnn-native": Piece("wide_cnn", ("default", "native", "no exchange"), {UNSHAPED: 0, FAST: 0}),
    "wide_cnn-slow": Piece("wide_cnn", ("default", PATIENT_HOROVOD), {SLOW: 0}),
    "lstm": Piece("lstm", (*AGAINST_HOROVOD, "lone"), {UNSHAPED: 0, FAST: 0, DELAYED: 0}, 1, 8),
    "tiny": Piece("tiny", AGAINST_NATIVE, {UNSHAPED: 15, FAST: 10, DELAYED: 10}, 20),
    "many_tensors": Piece("many_tensors", AGAINST_NATIVE, {UNSHAPED: 15, FAST: 10, DELAYED: 10}, 3),
    "transformer-lossy": Piece("transformer", LOSSY, {FAST: 40, SLOW: 60}, 2),
    "resnet50-lossy": Piece("resnet50", LOSSY, {FAST: 40, SLOW: 50}),
    "wide_cnn-lossy": Piece("wide_cnn", LOSSY[:3], {FAST: 0, SLOW: 0}),
}


def contender(name: str, model: str) -> Contender:
    settings = SETTINGS[name] | {"env": SETTINGS[name].get("env", {}) | {"MODEL": model}}
    return Contender(name, SCRIPTS / "models.py", stack="tf215", **settings)


def run(piece: Piece) -> dict[str, Any]:
    last: dict[str, Any] = {}

    def step_seconds(runner: Runner) -> float:
        last[runner.contender.name] = answer = runner.take(piece.steps_a_turn)
        return float(answer["seconds"] / piece.steps_a_turn)

    contenders = [contender(name, piece.model) for name in piece.contenders]
    samples, sent = {}, {}
    with two_hosts() as link, started(contenders, link, WARM_UP_STEPS) as runners:
        blocks = {runner.contender.name: partial(step_seconds, runner) for runner in runners}
        for speed, seconds in piece.links.items():
            link.shape(speed)
            for runner in runners:
                if runner.contender.method is None and piece.settling_steps:
                    runner.take(piece.settling_steps)
            before = [runner.sent_bytes for runner in runners]
            samples[speed] = paired.take_turns(blocks, seconds)
            steps = piece.steps_a_turn * len(samples[speed][piece.contenders[0]])
            sent[speed] = {
                runner.contender.name: (runner.sent_bytes - earlier) / steps
                for runner, earlier in zip(runners, before, strict=True)
            }
    return {
        "samples": samples,
        "bytesAStep": sent,
        "peakBytes": {name: answer["peakBytes"] for name, answer in last.items()},
        "startSeconds": {runner.contender.name: runner.start_seconds for runner in runners},
    }


def print_table(name: str, result: dict[str, Any]) -> None:
    """Each cell has the milliseconds of a step, and their ratio to the first contender's."""
    links, contenders = result["samples"], list(result["startSeconds"])
    print(f"\n| {name} |", *(f"{link} |" for link in links), "peak MB | first step, s |")
    print("|---|" + "--:|" * (len(links) + 2))
    for contender_name in contenders:
        cells = [_cell(samples[contender_name], samples[contenders[0]]) for samples in links.values()]
        cells += [
            f"{result['peakBytes'][contender_name] / 1e6:,.0f}",
            f"{result['startSeconds'][contender_name]:.1f}",
        ]
        print(f"| {contender_name} |", " | ".join(cells), "|")
    if "default" not in contenders:
        return
    sent = {link: result["bytesAStep"][link]["default"] for link in links}
    print("| the default's MB a step |", *(f"{sent[link] / 1e6:.1f} |" for link in links), "| |")
    if "lone" in contenders:
        wire = {link: 8 * sent[link] / SPEEDS[link].bits_a_second for link in links}
        limits = (_milliseconds([max(lone, wire[link]) for lone in links[link]["lone"]]) for link in links)
        print("| the limit |", *(f"{limit} |" for limit in limits), "| |")


def _cell(seconds: list[float], reference: list[float]) -> str:
    ratio = "" if seconds is reference else f", {paired.ratio(seconds, reference).text('.2f')}"
    return _milliseconds(seconds) + ratio


def _milliseconds(seconds: list[float]) -> str:
    median = 1000 * paired.estimate(seconds).median
    return f"{median:,.0f}" if median >= 10 else f"{median:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pieces", nargs="*", help=f"of {', '.join(PIECES)}; by default those not yet run")
    pieces = {name: partial(run, piece) for name, piece in PIECES.items()}
    for name, result in run_pieces("scaling", pieces, parser.parse_args().pieces).items():
        print_table(name, result)


if __name__ == "__main__":
    main()
