"""Pass a command on to the release of OCX that the server runs.

Every version looks for this file's name in a wheel, to tell that it is an OCX that can be upgraded.
"""

import os

from ocxlib import paths


def hand_over(arguments: list[str]) -> None:
    """Only that release can read its database. `ocx up` and `ocx node up` start releases themselves."""
    words = [word.lower() for word in arguments[:2]]
    if words[:1] == ["up"] or words == ["node", "up"]:
        os.environ["OCX_THIS_VERSION"] = "1"
    elif "OCX_THIS_VERSION" not in os.environ and paths.holds(paths.VERSIONS_STATE):
        from ocxlib import host_checks, versions  # it loads pydantic, which a remote tool's call has no time for

        if (state := versions.load()).in_use.archive:
            command = state.command()
            # The proxy stays the installed version's, so that is the Caddy which `ocx doctor` must judge.
            told = {"OCX_THIS_VERSION": "1", "OCX_CADDY": host_checks.caddy()}
            os.execve(command[0], [*command, *arguments], os.environ | told)
