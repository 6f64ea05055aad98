"""Which releases can work together. Upgrades go coordinator first, so it serves the one before it too."""

# Raise it when a worker or client of the last release would misread what the coordinator now sends, or the reverse.
PROTOCOL = 2
OLDEST_SERVED = 1

LEADING_HEADER = "Farm-Leading-Seconds"  # in the leader's answer to /readyz
WITHOUT_REDIS = "waiting for Redis"  # that answer's status, while the leader can start no step
HEADER = "Farm-Protocol"


def objection(theirs: int, who: str) -> str | None:
    """Why this coordinator cannot work with a worker or client, if it cannot."""
    if theirs > PROTOCOL:
        return f"this {who} is of a later release than the coordinator; upgrade the coordinator first"
    if theirs < OLDEST_SERVED:
        return f"this {who} is too old for the coordinator; upgrade farm where it runs"
    return None
