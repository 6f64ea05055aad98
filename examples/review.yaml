# Several agents review a change side by side, each for one concern, and their findings are merged.
#   farm run review.yaml -p base=main
#   farm submit review.yaml -p base=$(git merge-base main HEAD) --wait    # other branches are not sent
name: review
cli: claude
budget: {dollars: 5, tokens: 5000000}
params:
  base: {description: the commit or branch that the change starts from}
  concerns: {type: array, default: [correctness, security, missing tests]}
steps:
  - id: change
    env: {BASE: "${{ params.base }}"} # data reaches a shell through env, so it is never run
    command: git diff --stat --merge-base --end-of-options "$BASE" --
    checkout: read

  - id: review
    when: steps.change.output.stdout_tail != ""
    forEach: params.concerns
    maxParallel: 4
    checkout: read # readers run beside each other, and one that writes fails
    instruction: |
      Review the change that `git diff --merge-base ${{ params.base }}` shows, for ${{ item }} only.
      Report what you can point to in the code, and nothing if it is sound. It touches:
      ${{ steps.change.output.stdout_tail }}
    maxIterations: 2 # a reply that does not fit the schema gets one more try
    output:
      type: object
      required: [findings]
      properties:
        findings:
          type: array
          items:
            type: object
            required: [file, line, problem]
            properties: {file: {type: string}, line: {type: integer}, problem: {type: string}}

  - id: merge
    when: steps.review.status == "succeeded" && steps.review.output.exists(it, size(it.findings) > 0)
    type: llm
    prompt: |
      Merge these review findings into one Markdown list, the most serious first. Say each problem once,
      with its file and line.
      ${{ steps.review.output.map(it, it.findings).flatten() }}

  - id: report # farm logs last report
    env:
      REPORT: '${{ steps.merge.status == "succeeded" ? steps.merge.output : "No findings." }}'
    command: printf '%s\n' "$REPORT"
    checkout: none
