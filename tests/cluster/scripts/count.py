"""Takes STEPS steps of 8 examples with no framework, then says which settings it was given."""

import os

import disttrain_trainer

for _ in range(int(os.environ.get("STEPS", "25"))):
    with disttrain_trainer.step(examples=8):
        pass
print("package:", disttrain_trainer.__file__)
print("threads:", os.environ.get("TF_NUM_INTRAOP_THREADS"))
