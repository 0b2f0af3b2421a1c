"""Numbers as people spell them: with either decimal mark, thousands set off, and a currency."""

import pandas as pd
import pyarrow as pa

from cvx_robust.data.messages import Message, Wording

TEXT = pd.StringDtype("pyarrow")

# Percent, and currencies.
SIGN = r"(?:[%¢-¥₠-₿]|(?:US|[ACRS]|AU|CA|HK|MX|NZ)?\$|USD|EUR|GBP|CHF|DKK|NOK|SEK|kr|zł|Kč)"
_NUMBERS = {
    mark: (
        rf"[-+]?(?:[1-9][0-9]{{0,2}}(?:[{group} '’][0-9]{{3}})+(?:[{mark}][0-9]*)?"
        rf"|(?:[0-9]+(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?|[iI]nf(?:inity)?)"
    )
    for mark, group in (".,", ",.")
}
_DIGITS = r"(?:[.,]?\d[\d.,'’ ]*(?:[eE][-+]?\d+)?|[iI]nf(?:inity)?)"
AMOUNT = rf"[-+(]?{SIGN}? ?[-+]?{_DIGITS} ?{SIGN}?[-)]?"  # meant as a number, readable or not


def plain(text: pd.Series) -> pd.Series:
    """Typographic minus signs and spaces replaced by the ordinary ones."""
    return text.str.replace("−", "-").str.replace("[\xa0\u202f]", " ", regex=True)


def spells(text: pd.Series, pattern: str) -> pd.Series:
    """Which cells match the pattern as a whole."""
    return text.str.fullmatch(f"(?:{pattern})").fillna(False).astype(bool)


def stored_numbers(column: pd.Series) -> pd.Series:
    """The cells of a column of objects that are numbers already."""
    return column[[pd.api.types.is_float(c) or pd.api.types.is_integer(c) for c in column]].dropna()


def typed_in(column: pd.Series) -> pd.Series:
    """The other cells, as text."""
    if column.dtype == object:
        return column.drop(index=stored_numbers(column).index).astype(TEXT)
    return column


def decimal_mark(table: pd.DataFrame, is_point_usual: bool) -> str | None:
    """The mark that most of the telling cells use. 1,5 and 1,234.5 tell; 1,234 does not."""
    for part in (table.iloc[:200, :20], table):
        text = pd.concat([typed_in(column) for _, column in part.items()])
        text = plain(text[spells(text, ".*[.,].*")])
        cells = text.str.replace(SIGN, "", regex=True).str.strip()
        point, comma = (spells(cells, _NUMBERS[mark]) for mark in ".,")
        for_point, for_comma = (point & ~comma).sum(), (comma & ~point).sum()
        if for_point + for_comma:
            return "," if for_comma > for_point else "."
    # Dollars and pounds go with a decimal point. With other money, 1.250 may be over a thousand.
    is_usual = spells(text, r"[-+\d. %]*|[-+]?(?:US)?[$£].*|[^A-Z]*[$£]")
    return "." if is_point_usual and not (point & ~is_usual).any() else None


def floats(text: pd.Series, mark: str | None) -> pd.Series:
    """The cells as floats, NaN where one is no number with this decimal mark."""
    digits = text.str.strip()
    digits = digits.where(spells(digits, _NUMBERS[mark or "."]))
    if mark is None and (unclear := spells(digits, ".*[.,].*")).any():
        problem = (
            f"column {text.name!r}, row {unclear.idxmax()}: {text[unclear].iloc[0]!r} is "
            "ambiguous, as its mark could set off decimals or thousands; name the decimal mark "
        )
        raise ValueError(Message(problem, Wording("with the decimal option", "with --decimal")))
    digits = digits.str.replace("[. '’]" if mark == "," else "[, '’]", "", regex=True)
    floats = pa.array(digits.str.replace(",", ".")).cast(pa.float64())
    return pd.Series(floats.to_numpy(zero_copy_only=False), text.index, name=text.name)
