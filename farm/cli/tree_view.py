"""A run as a live tree of steps, for terminals."""

from rich.live import Live
from rich.text import Text
from rich.tree import Tree

from farm.cli.follow import LogCursor
from farm.cli.wording import headline, output_line, step_note, step_time, tally
from farm.flows.problems import printable
from farm.report import RunReport, StepReport

_MARKS = {
    "pending": ("·", "dim"),
    "running": ("●", "cyan"),
    "waiting": ("?", "magenta"),
    "succeeded": ("✓", "green"),
    "failed": ("✗", "red"),
    "canceled": ("-", "yellow"),
}
_URGENCY = {"failed": 0, "waiting": 0, "running": 1, "pending": 3}
_TAIL_BYTES = 2048
_TAIL_LINES = 3
_LONGEST_NAME = 40


class TreeView:
    def __init__(self, cursor: LogCursor, live: Live) -> None:
        self._cursor, self._live = cursor, live
        self._steps: dict[str, StepReport] = {}
        self._tails: dict[tuple[str, int], str] = {}

    def show(self, changes: RunReport) -> None:
        self._steps.update((step.id, step) for step in changes.steps)
        rows = max(self._live.console.height - 4, 2)
        shown = self._most_urgent(rows)
        spare_rows = rows - len(shown)
        tails = {}
        for step in sorted(shown, key=_urgency):
            tails[step.id] = self._tail(step)[-spare_rows:] if spare_rows else []
            spare_rows -= len(tails[step.id])

        tree = Tree(_row((headline(changes), "bold")), guide_style="dim")
        width = min(max(len(step.id) for step in shown), _LONGEST_NAME)
        for step in shown:
            mark, style = _MARKS.get(step.status, ("?", ""))
            name, note = printable(step.id).ljust(width), step_note(step)
            branch = tree.add(_row((f"{mark} ", style), (name, ""), (f" {step_time(step):>7}  {note}", "dim")))
            for line in tails[step.id]:
                branch.add(_row((line, "")))
        if len(shown) < len(self._steps):
            tree.add(_row((f"in all: {tally(list(self._steps.values()))}", "dim")))
        self._live.update(tree, refresh=True)

    def say(self, text: str) -> None:
        self._live.console.print(Text(text))

    def _most_urgent(self, count: int) -> list[StepReport]:
        """In file order. When they don't all fit, output gets half of the rows."""
        steps = list(self._steps.values())
        if len(steps) <= count:
            return steps
        chosen = {step.id for step in sorted(steps, key=_urgency)[: count // 2]}
        return [step for step in steps if step.id in chosen]

    def _tail(self, step: StepReport) -> list[str]:
        if not step.attempts:
            return []
        key = (step.id, step.attempts[-1].number)
        for text in self._cursor.read(step, step.attempts[-1], at_most=_TAIL_BYTES):
            self._tails[key] = (self._tails.get(key, "") + text)[-_TAIL_BYTES:]
        lines = [line for line in self._tails.get(key, "").split("\n") if line.strip()]
        return [output_line(line) for line in lines[-_TAIL_LINES:]]


def _urgency(step: StepReport) -> tuple[int, float]:
    """Failed, then running, then the latest to end, then those to come."""
    ended_at = step.attempts[-1].ended_at if step.attempts else None
    return _URGENCY.get(step.status, 2), -ended_at.timestamp() if ended_at else 0


def _row(*parts: tuple[str, str]) -> Text:
    return Text.assemble(*parts, no_wrap=True, overflow="ellipsis")
