name: slow
cli: scripted-agent
params: {lane: {default: main}}
concurrency: {key: "${{ params.lane }}"}
steps:
  - {id: early, command: 'echo "$FARM_RUN_ID $FARM_STEP_ID" >> "$SCENE/marks"; echo early > early.txt'}
  - {id: think, dependsOn: [early], instruction: Take your time.}
  - {id: late, dependsOn: [think], input: {early: {step: early}}, command: 'cat early.txt work.txt "$FARM_INPUT_FILE"'}
  - {id: tidy, dependsOn: [late], always: true, checkout: none, command: echo tidied}
