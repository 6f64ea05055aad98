"""What a forge's rules for a base branch mean for a workflow's `pullRequest` nodes."""

from farm.core.model.pull_request import MergeRules, PullTerms
from farm.core.text import either


def objection(terms: PullTerms, rules: MergeRules, base: str) -> str | None:
    """Why farm could never merge on these terms, with the remedy."""
    by_hand = 'or remove "merge: true", so that a person merges'
    if not terms.merge:
        return None
    if rules.may_merge is False:
        return f"the forge does not let farm's account merge into {base}; allow that in the branch's rules, {by_hand}"
    if rules.methods == ():
        return f"the forge allows none of merge, squash and rebase into {base}; allow one in its settings, {by_hand}"
    if rules.methods and terms.merge_method not in (None, *rules.methods):
        return (
            f'the forge does not allow "mergeMethod: {terms.merge_method}" into {base}; '
            f"write {either(rules.methods)}, or leave the key out"
        )
    return None


def caution(rules: MergeRules, repo: str, base: str) -> str | None:
    """For a workflow that merges. A forge takes no condition on the base's commit, other than by this rule."""
    if rules.up_to_date or rules.queue:
        return None
    finding = "does not require" if rules.up_to_date is False else "does not show farm whether it requires"
    return (
        f"the forge of {repo} {finding} branches to be up to date with {base}; have that rule on, "
        "since nothing else stops a push to it in the instant of a merge"
    )
