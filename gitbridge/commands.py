"""`ocx project ...`"""

import click


@click.group()
def project() -> None:
    """Import projects from git."""
