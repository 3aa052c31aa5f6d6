"""Help that lists a command's options under headings."""

from typing import Any, ClassVar

from typer.core import TyperCommand


class GroupedCommand(TyperCommand):
    headings: ClassVar[dict[str, str]] = {}
    """Each heading, by the name of the parameter that is the first under it."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        groups: dict[str, list[tuple[str, str]]] = {}
        heading = "Arguments"
        for parameter in self.get_params(ctx):
            heading = self.headings.get(parameter.name or "", heading)
            if parameter.name != "help" and (record := parameter.get_help_record(ctx)):
                groups.setdefault(heading, []).append(record)
        for heading, records in groups.items():
            with formatter.section(heading):
                formatter.write_dl(records)
