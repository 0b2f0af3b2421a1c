"""What every command shares: options in groups, one report on standard output, and the status."""

import contextlib
import dataclasses
import inspect
import json
import sys
import warnings
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import typer

from cvx_robust.cli.console import notify, show
from cvx_robust.cli.wording import in_options
from cvx_robust.data.messages import message_of
from cvx_robust.tables import plain_types

DONE, UNSETTLED, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130


def option(text: str, metavar: str | None = None, *flags: str, panel: str | None = None) -> Any:
    """An option whose help text itself tells the default."""
    return typer.Option(
        *flags, help=text, metavar=metavar or " ", show_default=False, rich_help_panel=panel
    )


AsJson = Annotated[bool, option("Print the report as JSON.", None, "--json")]


class Report(NamedTuple):
    """For standard output, text or the fields of JSON; and whether all converged and agreed."""

    content: str | dict[str, Any]
    is_settled: bool = True

    def __str__(self) -> str:
        if isinstance(self.content, str):
            return self.content
        return json.dumps(plain_types(self.content), indent=2, allow_nan=False, default=str)


def as_command(function: Callable[..., Report]) -> Callable[..., None]:
    """The function for Typer. A parameter that is a dataclass stands for its fields."""
    own = inspect.signature(function).parameters
    groups = {
        name: inspect.signature(own[name].annotation).parameters
        for name, each in own.items()
        if dataclasses.is_dataclass(each.annotation)
    }

    def command(**given: Any) -> None:
        for name, fields in groups.items():
            given[name] = own[name].annotation(**{field: given.pop(field) for field in fields})
        raise typer.Exit(_run(function, given))

    flat = [each for name in own for each in groups.get(name, {name: own[name]}).values()]
    signature = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in flat])
    command.__dict__["__signature__"] = signature
    command.__annotations__ = {each.name: each.annotation for each in flat}
    command.__name__, command.__doc__ = function.__name__, function.__doc__
    return command


def _run(function: Callable[..., Report], arguments: dict[str, Any]) -> int:
    said = set()

    def warn(message: Any, *_: Any, **__: Any) -> None:
        if str(message) not in said:
            said.add(str(message))
            notify(f"warning: {in_options(message_of(message))}")

    try:
        from cvx_robust.cli import compilation

        with (
            warnings.catch_warnings(),
            contextlib.redirect_stdout(sys.stderr),  # solvers chatter
            compilation.announced(),
        ):
            warnings.simplefilter("default", UserWarning)
            warnings.showwarning = warn
            report = function(**arguments)
        show(str(report))
    except (ValueError, OSError) as error:
        notify(f"error: {in_options(message_of(error))}")
        return BAD_INPUT
    except MemoryError:
        notify("error: the data do not fit in memory; choose fewer columns or rows")
        return BAD_INPUT
    except KeyboardInterrupt:
        notify("interrupted")
        return INTERRUPTED
    return DONE if report.is_settled else UNSETTLED
