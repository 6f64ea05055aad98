"""Figures as the Markdown tables of docs/performance.md."""

from collections.abc import Iterable, Sequence


def print_table(caption: str, heading: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [f"| {' | '.join(map(str, cells))} |" for cells in (heading, *rows)]
    print(f"\n{caption}\n", lines[0], "|---" * len(heading) + "|", *lines[1:], sep="\n", flush=True)


def at_most(figure: float, target: float, digits: int = 2) -> str:
    return f"{figure:.{digits}f} ({'at most' if figure <= target else 'MISSES'} {target:g})"


def at_least(figure: float, target: float) -> str:
    return f"{figure:.2f} ({'at least' if figure >= target else 'MISSES'} {target:g})"
