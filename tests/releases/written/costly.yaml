name: costly
cli: scripted-agent
budget: {tokens: 1000}
defaults: {model: claude-sonnet-4-6}
steps:
  - {id: unanswered, approval: Anyone there?, timeout: 1ms, allowFailure: true}
  - {id: first, dependsOn: [unanswered], instruction: Spend.}
  - {id: second, dependsOn: [first], instruction: Spend more.}
