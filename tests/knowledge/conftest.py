import shutil

import pytest

from ocxlib import paths


@pytest.fixture(autouse=True)
def _fresh_folders():
    for name in ("index", "keys"):
        shutil.rmtree(paths.inside(name))
