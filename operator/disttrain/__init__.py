"""DistTrain launches distributed TensorFlow and Horovod training and counts every step."""

__version__ = "0.2.0"
