name: propose
steps:
  - {id: change, command: echo proposed > proposed.txt}
  - {id: open, dependsOn: [change], pullRequest: {title: Propose a file}}
