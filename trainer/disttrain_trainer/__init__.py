"""The part of DistTrain that runs beside the user's script, inside the user's image.

Scripts need not import it. `step` is for a training loop that no probe sees, and `phase` for its parts.
"""

import sys

# An older Python must get as far as `__main__`, which hands over to the command.
if sys.version_info >= (3, 7):  # noqa: UP036
    from disttrain_trainer.api import phase, step

    __all__ = ["phase", "step"]
