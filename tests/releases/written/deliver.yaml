name: deliver
repos: [hosted]
cli: scripted-agent
taskConfig: {filters: {labels: [farm]}}
nodes:
  start: {onSuccess: [{target: implement}]}
  implement:
    type: agent
    description: Implement the ticket.
    onSuccess: [{target: pr}]
    onFailure: [{target: implement, limit: 2}]
  pr:
    type: pullRequest
    merge: true
    onSuccess: [{target: end}]
    onFailure: [{target: implement, limit: 2}]
  end: {}
