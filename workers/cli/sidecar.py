"""`gameyard sidecar`: the sidecar parses its own arguments."""

import click

from workers.sidecar import main


@click.command(add_help_option=False, context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def command(arguments: tuple[str, ...]) -> None:
    main(list(arguments))
