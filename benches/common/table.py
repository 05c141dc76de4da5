"""Prints benchmark results as Markdown tables, in the form that the docs use."""


def head(*titles: str) -> None:
    print()
    row(*titles)
    print(f"{'|---' * len(titles)}|")


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def target(wording: str, is_met: bool) -> str:
    return f"{wording}: {'met' if is_met else 'MISSED'}"
