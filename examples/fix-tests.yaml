# In a repository whose `make test` fails: farm run fix-tests.yaml
name: fix-tests
cli: claude # or codex
budget: {tokens: 5000000}
steps:
  - id: test
    command: make test
    onNonZero: record # failing is what it is expected to do
    timeout: 15m

  - id: fix
    instruction: Make `make test` pass, without changing the tests. Commit your work.
    input:
      failures: {step: test}
    maxIterations: 3 # after a failed gate, the agent is told why and tries again
    verification:
      - {type: subprocess_gate, command: make test}
