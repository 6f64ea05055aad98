params: {word: {}}
steps:
  - {id: say, env: {WORD: "${{ params.word }}"}, command: echo "$WORD" | tee child.txt}
