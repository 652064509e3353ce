"""The folder that the supervisor puts first on the command's PYTHONPATH. It holds only `sitecustomize`."""
