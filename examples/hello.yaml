# One step prints JSON, and the next is handed a part of it.
name: hello
steps:
  - id: greet
    command: |
      echo '{"greeting": "hello", "to": "the farm"}'
    output: {type: object, required: [greeting]}

  - id: repeat
    input:
      greeting: {step: greet, path: [greeting]}
    command: echo "$FLOWS_INPUT"
    verification: {type: output_contains, value: hello}
