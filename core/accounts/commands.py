import click

from core.cli import set_up_django
from ocxlib.errors import OcxError

from . import invitations, people, second_factor


@click.command()
@click.argument("login")
@click.option("--second-factor", "factor", is_flag=True, help="Also turn off their second factor, at once.")
def reset_password(login: str, factor: bool) -> None:
    """Print a link with which a person chooses a new password."""
    set_up_django()

    with people.open_home() as home:
        account = people.lookup(home, login)
    if not account or not account.capabilities:
        raise OcxError(f'No person has access to the home project as "{login}". Check the login, or give it a role.')
    if factor:
        second_factor.turn_off(account)
    click.echo(invitations.new_link(account))
