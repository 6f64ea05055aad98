name: on-deploy
triggers:
  - {id: deployed, eventType: deploy, dedupeKeyTemplate: "{{payload.id}}"}
steps:
  - {id: note, env: {ID: "${{ event.payload.id }}"}, command: 'cat README; echo "deploy $ID"'}
