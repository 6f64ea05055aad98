"""The flow format. `farm.preflight` takes a file through these stages, and each goes on past a mistake.

document     YAML becomes nodes that know their places (`syntax`, `document`)
entries      shapes read the nodes, and also give the JSON Schema (`shapes`, `values`, `format`, `*_format`)
draft        defaults are merged, and keys and steps are held to the rules (`draft`, `rules`, `graph`, `mentions`)
family       the drafts of child flows are added, and each step gets its CLI (`children`, `project`)
model        what a run stores (`resolve`, `model`)
"""
