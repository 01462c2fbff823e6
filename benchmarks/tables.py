"""Markdown tables, and their place in docs/results.md."""

import re
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "results.md"


def markdown(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows))


def publish(name: str, text: str, write: bool) -> None:
    """Print `text`, and with `write` put it between the page's markers of that name, if the page has them."""
    print(text, end="\n\n", flush=True)
    if write:
        between = re.compile(rf"(?<=<!-- {name} -->\n).*?(?=<!-- /{name} -->)", re.DOTALL)
        PAGE.write_text(between.sub(lambda _: text + "\n", PAGE.read_text("utf-8")), "utf-8")
