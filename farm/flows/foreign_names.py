"""Farm's form of what expressions say in GitHub Actions."""

_FUNCTIONS = {
    "always": 'give the step "always: true", and name what it follows in "dependsOn"',
    "failure": 'give the step "always: true", and test steps.ID.status == "failed"',
    "cancelled": 'give the step "always: true", and test steps.ID.status == "canceled"',
    "success": 'leave it out, since a step starts only if nothing has failed; order steps with "dependsOn"',
    "fromjson": 'give the step that prints the JSON an "output" schema, and read steps.ID.output',
    "tojson": "leave it out, since ${{ }} writes any value but a string as JSON",
}
_VARIABLES = {
    "inputs": 'write "params"',
    "matrix": 'in a step with "forEach", write "item"',
    "needs": 'write "steps"',
    "github": 'what started the run is in "event"',
    "secrets": 'list the variable under "secrets" at the top of the flow, and commands get it as $NAME',
}


def advice_on_function(name: str) -> str:
    """The end of a message, or nothing."""
    return f"; {_FUNCTIONS[name.lower()]}" if name.lower() in _FUNCTIONS else ""


def advice_on_variable(name: str) -> str:
    return f"; {_VARIABLES[name]}" if name in _VARIABLES else ""
