"""Memory of the supervisor and of the training process over a million steps. The first's limit is 30 MiB.

The steps go through the explicit API, or are a compiled TensorFlow update that the loop probe counts.
The script prints a line every 100 steps, and the supervisor's whole buffer is scraped ten times a second.
"""

import argparse
import json
import os
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress

import psutil

from tests.harness.daemons import free_ports

MIB = 1 << 20
API = """
from disttrain_trainer import step as counted
batch = range(32)

def train(batch):
    with counted(examples=len(batch)):
        pass
"""
TENSORFLOW = """
import tensorflow as tf
weight = tf.Variable(0.0)
optimizer = tf.compat.v1.train.GradientDescentOptimizer(0.1)

@tf.function
def train(batch):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean((batch - weight) ** 2)
    optimizer.apply_gradients([(tape.gradient(loss, weight), weight)])

batch = tf.ones(32)
"""
LOOP = """
import sys
for step in range(int(sys.argv[1])):
    train(batch)
    if step % 100 == 0:
        print("step", step)
sys.stdin.read()
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument("--tensorflow", action="store_true", help="real steps, which take minutes")
    options = parser.parse_args()
    steps, script = options.steps, (TENSORFLOW if options.tensorflow else API) + LOOP
    (port,) = free_ports(1)
    environment = {
        **os.environ,
        "DISTTRAIN_PLAN": json.dumps({"listen": f"127.0.0.1:{port}", "cpus": 1}),
        "TF_CPP_MIN_LOG_LEVEL": "3",
        "NO_GCE_CHECK": "true",
        "GCE_METADATA_IP": "127.0.0.1:9",
    }
    command = [sys.executable, "-m", "disttrain_trainer", "--", sys.executable, "-c", script, str(steps)]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    marks = [steps * tenth // 10 for tenth in (1, 2, 4, 6, 8, 10)]
    print(f"{'steps':>10} {'supervisor MiB':>15} {'trainer MiB':>12}")
    with psutil.Popen(
        command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL
    ) as supervisor:
        while marks:
            if supervisor.poll() is not None:
                sys.exit(f"the supervisor ended early, with status {supervisor.returncode}")
            time.sleep(0.1)
            with suppress(OSError), opener.open(f"http://127.0.0.1:{port}/v1/records?cursor=0") as answer:
                counted = json.load(answer)["totals"]["steps"]
                if counted >= marks[0]:
                    marks.pop(0)
                    own, trainer = (each.memory_info().rss for each in (supervisor, *supervisor.children()))
                    print(f"{counted:>10,} {own / MIB:>15.1f} {trainer / MIB:>12.1f}", flush=True)


if __name__ == "__main__":
    main()
