"""A package, so that its cluster stops when its last test ends."""
