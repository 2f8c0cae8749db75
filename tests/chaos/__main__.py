import shutil
import sys
import tempfile
from pathlib import Path

import click

from tests import settings  # noqa: F401 (gives this process a scratch data folder)
from tests.chaos import enclosing, forms, fuzzing, storm


@click.command()
@click.option("--seed", default=1, type=click.IntRange(1), show_default=True, help="Fixes the runs and the faults.")
@click.option("--runs", default=1000, type=click.IntRange(1), show_default=True)
@click.option("--forms", "mode", flag_value="forms", help="Count the posts that Fossil's form fails during a burst.")
@click.option("--fuzz", "mode", flag_value="fuzz", help="Fuzz the three parsers.")
@click.option("--seconds", default=600, type=click.IntRange(1), show_default=True, help="Of fuzzing, for each parser.")
@click.option("--inside", type=Path, hidden=True)
def main(seed, runs, mode, seconds, inside):
    """Send runs to three nodes while every kind of fault strikes, and judge what came of them."""
    if inside:
        wrong = forms.count(inside, runs) if mode == "forms" else storm.run(inside, seed, runs)
        raise SystemExit("\n".join(wrong) or 0)
    # Run as root, the containers' account must be able to walk to the scratch disk.
    folder = Path(tempfile.mkdtemp(prefix="ocx-chaos-", dir="/var/tmp"))
    folder.chmod(0o711)
    again = ["tests.chaos", "--inside", folder, *sys.argv[1:]]
    if fuzzing.fuzz(seed, seconds, folder) if mode == "fuzz" else enclosing.run_inside(folder, *again, runs=runs):
        raise SystemExit(f"The evidence is in {folder}.")
    shutil.rmtree(folder)


main(prog_name="scripts/chaos")
