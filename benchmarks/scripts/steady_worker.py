"""Takes steps until /shared/finish exists, and notes each with its attempt and time. Needs no framework."""

import os
import socket
import time

import disttrain_trainer

with open(f"/shared/{socket.gethostname()}", "a", buffering=1) as notes:
    while not os.path.exists("/shared/finish"):
        with disttrain_trainer.step(examples=1):
            print(os.environ["DISTTRAIN_ATTEMPT"], time.time(), file=notes)
            time.sleep(0.2)
