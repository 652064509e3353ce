"""What is derived from the job's token. None of it gives the token away, or the right to give orders."""

from __future__ import annotations

import hmac


def identity(token: str | None, replica: str | None) -> str:
    """By which a peer knows this replica of this job."""
    return _derive(token or "", f"identity of {replica}")


def rendezvous_key(token: str | None) -> str:
    """What Horovod's rendezvous asks of its clients. Empty for a job that has no token."""
    return _derive(token, "rendezvous") if token else ""


def _derive(token: str, purpose: str) -> str:
    return hmac.new(token.encode(), purpose.encode(), "sha256").hexdigest()[:32]
