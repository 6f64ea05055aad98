name: release
steps:
  - {id: prepare, command: 'echo "$FARM_RUN_ID $FARM_STEP_ID" >> "$SCENE/marks"; echo 1.0 > version.txt'}
  - {id: ask, dependsOn: [prepare], approval: Publish it?}
  - {id: publish, dependsOn: [ask], command: cat version.txt}
