"""Halves TensorFlow's start-up, which is most of a short run: Keras imports these only if they are there."""

import gc
import sys

sys.modules.update(dict.fromkeys(["matplotlib", "pandas", "scipy", "sklearn"]))
gc.set_threshold(200_000)
