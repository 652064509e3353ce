"""sleeper.py STEPS COMPUTE_SECONDS EXCHANGE_SECONDS exit|hang: steps of 32 examples that only wait."""

import signal
import sys
import time

from disttrain_trainer import phase, step

steps, compute, exchange, ending = sys.argv[1:]
for _ in range(int(steps)):
    with step(examples=32):
        with phase("compute"):
            time.sleep(float(compute))
        with phase("exchange"):
            time.sleep(float(exchange))
if ending == "hang":
    signal.pause()
