"""What `exact` and `auto` cost where the network is no bottleneck: their step time over `native`'s.

A second `native` job is the control: its ratio shows what this machine cannot resolve. Needs root.
"""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import paired
from benchmarks.contest import SCRIPTS, WIDE_CNN, Contender, Runner, run_pieces, started
from benchmarks.link import two_hosts

METHODS = {"native": "native", "native again": "native", "exact": "exact", "auto": "auto"}


def compare(script: Path, warm_up: int, steps: int, seconds: float) -> dict[str, Any]:
    def step_seconds(runner: Runner) -> float:
        return float(runner.take(steps)["seconds"] / steps)

    contenders = [Contender(name, script, method) for name, method in METHODS.items()]
    with two_hosts() as link, started(contenders, link, warm_up) as runners:
        samples = paired.take_turns(
            {each.contender.name: partial(step_seconds, each) for each in runners}, seconds
        )
        return {"samples": samples, "chosen": runners[-1].take(1)["exchange"]["method"]}


MODELS = {
    "small": partial(compare, SCRIPTS / "small_cnn.py", warm_up=50, steps=10, seconds=60),
    "wide": partial(compare, WIDE_CNN, warm_up=3, steps=1, seconds=45),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"of {', '.join(MODELS)}; by default those not yet run")
    print(f"| model | native, ms a step | {' | '.join(list(METHODS)[1:])} | auto chose |")
    print("|---|--:|--:|--:|--:|---|")
    for model, result in run_pieces("unshaped", MODELS, parser.parse_args().models).items():
        native, *others = (result["samples"][name] for name in METHODS)
        ratios = " | ".join(paired.ratio(samples, native).text(".3f") for samples in others)
        print(f"| {model} | {1000 * paired.estimate(native).median:.1f} | {ratios} | {result['chosen']} |")


if __name__ == "__main__":
    main()
