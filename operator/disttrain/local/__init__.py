"""The local back end: the same actions as on a cluster, on processes of this machine."""
