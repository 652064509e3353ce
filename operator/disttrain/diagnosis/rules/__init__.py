"""A module a finding. Each has `find(job)`, which returns its finding or None."""
