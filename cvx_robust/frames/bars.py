"""The factors after the bar of a formula such as "y ~ x | firm + year"."""

import re

# Quoted text, a bracket or a bar.
_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|[(\[{]|[)\]}]|[|+]""")
_NAME = re.compile(r"(?:C|factor|as\.factor)\(\s*(.*?)\s*\)|(.*)", re.DOTALL)


def split_at_bar(formula: str) -> tuple[str, list[str]]:
    """The formula before its bar, and the names of the columns after it."""
    before, *after = _split(formula, "|")
    if not after:
        return formula, []
    if len(after) > 1 or "~" not in before or "~" in re.sub("`[^`]*`", "", after[0]):
        raise ValueError(f"a formula has one bar, as in 'y ~ x | firm + year', unlike {formula!r}")
    names = []
    for term in _split(after[0], "+"):
        found = _NAME.fullmatch(term.strip())
        name = (found[1] or found[2] or "") if found else ""
        if not re.fullmatch(r"`[^`]+`|[\w.]+", name):
            raise ValueError(
                f"after the bar come names of columns joined by +, unlike {term.strip()!r}. "
                "For crossed factors, make a column that holds both labels"
            )
        names.append(name.strip("`"))
    return before, names


def _split(text: str, mark: str) -> list[str]:
    """At each such mark outside brackets and quotes."""
    parts, start, depth = [], 0, 0
    for token in _TOKEN.finditer(text):
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if token[0] == mark and not depth:
            parts.append(text[start : token.start()])
            start = token.end()
    return [*parts, text[start:]]
