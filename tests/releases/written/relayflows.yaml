version: '0.1.0'
name: upstream
steps:
  - {id: greet, type: deterministic, command: echo hello, verification: {type: output_contains, value: hello}}
