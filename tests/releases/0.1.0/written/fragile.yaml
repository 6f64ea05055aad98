name: fragile
params: {code: {type: integer, default: 1}}
steps:
  - {id: sound, command: 'echo "$FARM_RUN_ID $FARM_STEP_ID" >> "$SCENE/marks"; echo sound > sound.txt'}
  - {id: frail, dependsOn: [sound], env: {CODE: "${{ params.code }}"}, command: 'cat sound.txt; exit "$CODE"'}
