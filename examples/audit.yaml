# Audits a Python project: four checks side by side, then one report.
# Every worker must see the project, so start your own:
#   farm up --workers 0
#   SOURCE=/path/to/it farm worker --pass-env SOURCE
name: audit
defaults:
  checkout: none # any worker may take these steps
  timeout: 5m
steps:
  - id: size
    command: |
      cd "${SOURCE:?}"
      echo "$(git ls-files '*.py' | wc -l) files, $(git grep -h '' -- '*.py' | wc -l) lines"

  - id: syntax
    command: |
      cd "${SOURCE:?}"
      git ls-files -z '*.py' | xargs -0 python3 -c '
      import ast, pathlib, sys
      for name in sys.argv[1:]:
          ast.parse(pathlib.Path(name).read_bytes(), name)
      print(len(sys.argv) - 1, "files parse")'

  - id: conflicts
    command: |
      cd "${SOURCE:?}"
      echo "$(git grep -l '^<<<<<<< ' | wc -l) files with merge markers"
    verification: {type: regex_match, pattern: '^ *0 files'}

  - id: checksum
    command: |
      cd "${SOURCE:?}"
      sleep "${PAUSE:-0}" # the demo sets this, to have time to kill the worker
      git ls-files --stage | python3 -c 'import hashlib, sys; print(hashlib.sha256(sys.stdin.buffer.read()).hexdigest())'

  - id: report
    input:
      size: {step: size, path: [stdout_tail]}
      syntax: {step: syntax, path: [stdout_tail]}
      conflicts: {step: conflicts, path: [stdout_tail]}
      checksum: {step: checksum, path: [stdout_tail]}
    command: |
      python3 -c '
      import json, sys
      for check, finding in json.load(sys.stdin).items():
          print(f"- {check}: {finding.strip()}")' < "$FARM_INPUT_FILE"
    verification: {type: references_input, input_key: checksum}
