"""The outputs whose shape farm decides: by a step's type, the keys and their JSON types."""

FIXED_OUTPUTS = {
    "deterministic": {"exit_code": "integer", "stdout_tail": "string", "stderr_tail": "string"},  # without `output`
    "approval": {"approved": "boolean", "by": "string", "message": "string"},
    "pullRequest": {"number": "integer", "url": "string", "branch": "string", "commit": "string"},
}
