# Takes each ticket labelled `farm` into the base, with git alone. See docs/landing.md.
# farm repo add shop /srv/git/shop.git --cli claude
name: land
repos: [shop]
budget: {dollars: 10}   # for each ticket
taskConfig:
  filters: {labels: [farm]}
defaults:
  verification: {type: subprocess_gate, command: make test}  # on each agent's work, and on its merge with the base

nodes:
  start:
    onSuccess: [{target: implement}]

  implement:
    type: agent
    description: Do what the ticket asks, with a test for it, and deal with any feedback.
    protect: [Makefile]
    onSuccess: [{target: land}]
    onFailure: [{target: implement, limit: 2}]

  land:
    type: merge
    deleteBranch: true
    onSuccess: [{target: end}]
    onFailure:
      - {cause: integration, target: implement, limit: 3}
      - {cause: conflict, target: update, limit: 3}

  update:   # it protects nothing, since the base may bring changes to any file
    type: agent
    description: The branch conflicts with its base. Merge the base in.
    onSuccess: [{target: land}]
    onFailure: [{target: update, limit: 2}]

  end: {}
