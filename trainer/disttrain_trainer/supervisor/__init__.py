"""The process that starts a replica's command, watches it from outside, and serves what it did."""
