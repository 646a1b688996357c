"""How `--help` lays a command out: its flags under headings, with the common ones first."""

import re

import click

from tersest.cli.flags import refuse_repeats

COMMON = "Common"
GROUPS = {
    COMMON: "model time budget run output as_json",
    "Table": "column query_column answer_column context_columns choice_columns answers_are format",
    "Grading": "choices objective alpha",
    "Goal and certificate": "goal must_pass holdout test delta",
    "Target": "match within regex json_schema function command judge judge_model embedder check_timeout "
    "keep_whitespace",
    "Prompt space": "system system_file given messages forbid start_token rho max_length max_output "
    "rho_temperature reasoning max_reasoning template_option",
    "Gate": "require_lower fail_if_found witnesses trials trial_temperature export_promptfoo",
    "Search": "seed hint proposer second_model sweep_only no_sweep no_cache workers ray",
    "Further measures": "canonical curve second_order samples reasoning_cost output_cost",
    "Local models": "revision device dtype precision engine trust_remote_code",
    "Served models": "base_url prior concurrency max_requests max_cost price_input price_output "
    "request_timeout retries replays",
}
"""A flag that is in none of these is its command's own, and comes straight after the common ones."""
_FOR_PYTHON = re.compile(r";\s+from\s+Python,[^.]*")


def summary(command: click.Command) -> str:
    """The first sentence of its help, which click would cut short to fit one line."""
    return command.get_short_help_str(limit=len(command.help or ""))


def grouped(command: click.Command) -> dict[str, list[click.Option]]:
    """The flags that a command lists, by heading."""
    left = {p.name: p for p in command.params if isinstance(p, click.Option)}
    groups = {
        heading: [left.pop(name) for name in names.split() if name in left]
        for heading, names in GROUPS.items()
    }
    groups = {COMMON: groups[COMMON], f"Options of {command.name}": list(left.values())} | groups
    return {heading: options for heading, options in groups.items() if options}


class GroupedCommand(click.Command):
    @classmethod
    def of(cls, plain: click.Command) -> "GroupedCommand":
        return cls(
            plain.name, callback=plain.callback, params=plain.params, help=plain.help, epilog=plain.epilog
        )

    def format_options(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, options in grouped(self).items():
            records = filter(None, (option.get_help_record(context) for option in options))
            with formatter.section(heading):
                formatter.write_dl([(flag, _FOR_PYTHON.sub("", text)) for flag, text in records], col_max=26)

    def parse_args(self, context: click.Context, arguments: list[str]) -> list[str]:
        try:
            refuse_repeats(self, context, arguments)
            return super().parse_args(context, arguments)
        except click.UsageError as error:
            if error.message.startswith("Got unexpected extra argument"):
                advice = f"{error.message}. Put a text with spaces in quotes."
                raise click.UsageError(advice, context) from None
            raise
