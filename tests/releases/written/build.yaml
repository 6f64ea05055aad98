name: build
params:
  greeting: {default: "héllo ☃", description: What to write}
cli: scripted-agent
budget: $5/run
setup: mkdir -p dist
concurrency: {key: builds, limit: 1}
steps:
  - id: write
    env: {GREETING: "${{ params.greeting }}"}
    keep: [dist/]
    command: |
      echo "$GREETING" | tee greeting.txt dist/report.txt
      printf '\000\001\377' > logo.bin
      ln -s greeting.txt link
      git mv old.txt new.txt && git -c user.name=Step -c user.email=step@example.com commit -qm 'Rename a file'
    verification: {type: output_contains, value: llo}
  - id: list
    checkout: read
    command: echo '["left", "right"]'
    output: {type: array}
  - id: each
    forEach: steps.list.output
    checkout: own
    env: {SIDE: "${{ item }}"}
    command: echo "$SIDE" > "$SIDE.txt"
  - {id: child, dependsOn: [each], flow: child.yaml, params: {word: nested}}
  - id: agent
    dependsOn: [child]
    model: claude-sonnet-4-6
    instruction: Add a line.
    protect: [greeting.txt]
    verification: [{type: subprocess_gate, command: test -s work.txt}]
  - id: second-try
    dependsOn: [agent]
    maxIterations: 2
    command: test "$FARM_ATTEMPT" = 2
  - {id: skipped, when: "false", command: "false"}
  - {id: tolerated, allowFailure: true, checkout: none, command: echo oops >&2; exit 3}
