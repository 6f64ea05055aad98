"""The limits on a file's size, and a quick count of a large one.

The parser that reads flows takes most of a minute to reach a million values, and libyaml a second or two. But that
follows YAML 1.1, so it only counts. Whatever it cannot read is left to the other.
"""

from contextlib import suppress

from farm.core import limits

_FEW_SEPARATORS = 100_000
TOO_MANY_STEPS = f"the flow has more than the limit of {limits.STEPS:,} steps"


def excess(values: int, characters: int) -> str | None:
    """The limit on a flow's expanded size that these counts pass, if any."""
    if values > limits.FLOW_VALUES:
        return f"{limits.FLOW_VALUES:,} keys and values"
    if characters > limits.FLOW_CHARACTERS:
        return f"{limits.FLOW_CHARACTERS // limits.MIB} MiB of text"
    return None


def too_large(limit: str, *, has_aliases: bool) -> str:
    return f"{'with its aliases written out, ' if has_aliases else ''}the file passes the limit of {limit}"


def where_too_large(data: bytes) -> tuple[int, int, str] | None:
    """The line, the column and the cause."""
    if sum(map(data.count, b",:-?[{")) < _FEW_SEPARATORS:
        return None
    import yaml

    if not yaml.__with_libyaml__:  # built from source, without it
        return None
    values, has_aliases, last_text = 0, False, None
    steps: int | None = None  # so far, while in their list
    around: list[tuple[str | None, int]] = []  # each open list's or map's anchor, and the count before it
    anchors: dict[str | None, int] = {}
    with suppress(yaml.YAMLError, ValueError):
        # libyaml refuses the pairs of escapes in which JSON writes an emoji.
        parser = yaml.CBaseLoader(data.replace(b"\\ud", b"\\u0").replace(b"\\uD", b"\\u0"))
        while len(around) <= limits.NESTING and (event := parser.get_event()):
            if isinstance(event, yaml.CollectionEndEvent):
                anchor, before = around.pop()
                anchors[anchor], last_text = values - before, None
                steps = steps if len(around) > 1 else None
                continue
            if not isinstance(event, yaml.NodeEvent):
                continue
            if steps is not None and len(around) == 2:
                steps += 1
            if isinstance(event, yaml.ScalarEvent):
                values, anchors[event.anchor], last_text = values + 1, 1, event.value
            elif isinstance(event, yaml.AliasEvent):
                values, has_aliases = values + anchors.get(event.anchor, 1), True
            else:
                if len(around) == 1 and last_text == "steps" and isinstance(event, yaml.SequenceStartEvent):
                    steps = 0
                around.append((event.anchor, values))
                values += 1
            if values > limits.FLOW_VALUES or (steps or 0) > limits.STEPS:
                cause = too_large(limit, has_aliases=has_aliases) if (limit := excess(values, 0)) else TOO_MANY_STEPS
                return event.start_mark.line + 1, event.start_mark.column + 1, cause
    return None
