# Takes each ticket labelled `farm` to a merged pull request, on GitHub, GitLab or Gitea.
# farm repo add shop https://github.com/OWNER/shop.git --tracker github --cli claude
name: deliver
repos: [shop]
budget: {dollars: 20}   # for each ticket
maxTickets: 8           # those that wait for a review count too
setup: {command: make install, inputs: [Makefile]} # and your manifest and lock file
taskConfig:
  filters: {labels: [farm]}
defaults:
  verification: {type: subprocess_gate, command: make test}  # an agent's success counts only if this passes

nodes:
  start:
    onSuccess: [{target: implement}]

  implement:
    type: agent
    description: Do what the ticket asks, with a test for it.
    protect: &checks [Makefile, ".github/**", ".gitea/**", .gitlab-ci.yml]   # no agent may weaken its own checks
    onSuccess: [{target: pr}]
    onFailure: [{target: implement, limit: 2}]

  pr:
    type: pullRequest
    merge: true   # once it is green and a person has approved that commit; without this, a person merges
    # checks: []  # for a repository with no CI, which is otherwise never green
    onSuccess: [{target: end}]
    onFailure:
      - {cause: checks, target: repair, limit: 5}
      - {cause: integration, target: repair, limit: 5}   # `make test` fails with the base, or with a person's commits
      - {cause: review, target: fix, limit: 5}
      - {cause: conflict, target: update, limit: 3}

  repair:
    type: agent
    description: The pull request's checks have failed. Find the cause, and mend it.
    protect: *checks
    onSuccess: [{target: pr}]
    onFailure: [{target: repair, limit: 2}]

  fix:
    type: agent
    description: A reviewer has asked for changes. Deal with each comment.
    protect: *checks
    onSuccess: [{target: pr}]
    onFailure: [{target: fix, limit: 2}]

  update:   # it protects nothing, since the base may bring changes to any file
    type: agent
    description: The pull request conflicts with its base. Merge the base in.
    onSuccess: [{target: pr}]
    onFailure: [{target: update, limit: 2}]

  end: {}
