"""The library's messages, put in terms of options where they speak of Python."""

import re

_PHRASES = {
    "the dayfirst option": "--dayfirst or --monthfirst",
    "the decimal option": "--decimal",
    "the first_year option": "--first-year",
    "the header option": "--header",
    "the sheet option": "--sheet",
    "name its encoding": "name its encoding with --encoding",
    "header must be": "--header must be",
    "Leave it out;": "Leave it out with --ignore;",
    "Convert it with pandas.to_numeric": "Store it as numbers",
    "declare it with .astype('category'), or with C() in a formula": "name it with --category",
    "y must be numeric": "the target (see --target) must be numeric",
    "weights must be numeric": "--weights must be numeric",
    " in `candidates`": " with --candidates",
    " (set_aside)": "",
    "give c or efficiency": "give --c or --efficiency",
    "leverage is an option": "--leverage is an option",
}
_KEYWORDS = (
    "method|loss|c|efficiency|scale|scheme|start|leverage|sigma|tau|lam|k|l1|l2|threshold|"
    "criterion|candidates|decimal|trials|bounds"
)
# Quoted text is the user's own, so it is matched first and kept.
_PYTHON = re.compile(
    r"(?<!\w)(?:'[^']*'|\"[^\"]*\")"
    rf"|(?P<phrase>{'|'.join(map(re.escape, _PHRASES))})"
    rf"|(?<![\w(-])(?P<given>{_KEYWORDS})(?:=|(?<=^k) = )"
    rf"|(?P<named>\b(?:max_iter|n_starts|time_limit)\b|^(?:{_KEYWORDS})(?= must|, the))"
)


def flag(keyword: str) -> str:
    """The option for a keyword of the library."""
    return "--seed" if keyword == "rng" else f"--{keyword.replace('_', '-')}"


def in_options(message: str) -> str:
    """The message with options in place of keywords.

    Examples
    --------
    >>> in_options("column 'max_iter': raise max_iter, or use method='m'")
    "column 'max_iter': raise --max-iter, or use --method 'm'"
    """

    def reworded(found: re.Match[str]) -> str:
        if found["phrase"]:
            return _PHRASES[found["phrase"]]
        if found["given"]:
            return f"{flag(found['given'])} "
        return flag(found["named"]) if found["named"] else found[0]

    return _PYTHON.sub(reworded, message)
