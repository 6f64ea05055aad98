"""patchrelay's choice by label, as filters.

A filter wants all of its labels, and patchrelay any one. So a definition that several labels lead to becomes one
workflow for each, and no ticket matches two of them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from farm.flows.problems import Report, quoted
from farm.workflows.patchrelay.projects import Definition, Project

_OWN_LABEL = "farm:{}"


@dataclass(frozen=True)
class Selector:
    definition: Definition
    labels: list[str]
    without: list[str]
    qualifiers: list[str]  # what tells it from the definition's other workflows


def selectors(project: Project, report: Report) -> Iterator[Selector]:
    choosing = {it.id: it.labels or ([] if it.is_default else [_OWN_LABEL.format(it.id)]) for it in project.definitions}
    allowed = list(dict.fromkeys(project.settings.get("allow_labels", ())))
    for definition in project.definitions:
        # So a ticket whose labels point to two definitions matches neither, whatever its status.
        rivals = [label for id, labels in choosing.items() if id != definition.id for label in labels]
        own, name = choosing[definition.id], quoted(definition.id)
        if own and not definition.labels:
            message = f"nothing chooses the workflow {name}, so it was given the label {quoted(own[0])}"
            report.warn(definition.place, message, "never_chosen")
        for label in sorted(set(own).intersection(rivals)):
            message = f"the label {quoted(label)} chooses {name} and another workflow, so its tickets are left alone"
            report.warn(definition.place, message, "never_chosen")
        axes = [[] if definition.is_default else own, allowed]
        for picks in product(*map(_any_of, axes)):
            labels = list(dict.fromkeys(label for wanted, _ in picks for label in wanted))
            without = list(dict.fromkeys((*rivals, *(label for _, earlier in picks for label in earlier))))
            qualifiers = [wanted[0] for (wanted, _), axis in zip(picks, axes, strict=True) if len(axis) > 1]
            if set(labels).isdisjoint(without):
                yield Selector(definition, labels, without, list(dict.fromkeys(qualifiers)))


def _any_of(labels: list[str]) -> list[tuple[list[str], list[str]]]:
    return [([label], labels[:number]) for number, label in enumerate(labels)] or [([], [])]
