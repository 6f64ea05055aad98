name: mend
repos: [shop]
cli: scripted-agent
budget: {dollars: 20}
defaults: {model: claude-sonnet-4-6}
taskConfig: {filters: {labels: [farm]}}
nodes:
  start: {onSuccess: [{target: implement}]}
  implement:
    type: agent
    description: Implement the ticket.
    verification: {type: subprocess_gate, command: test -s work.txt}
    onSuccess: [{target: review}]
    onFailure: [{target: implement, limit: 2}]
  review:
    type: hitl
    description: Review it.
    onSuccess: [{target: polish}]
    onFailure: [{target: implement}]
  polish:
    type: agent
    description: Polish it.
    verification: {type: subprocess_gate, command: grep -q implement work.txt}
    onSuccess: [{target: end}]
    onFailure: [{target: polish, limit: 1}]
  end: {}
