import shutil

import pytest

from ocxweb import folders


@pytest.fixture(autouse=True)
def _fresh_folders():
    for name in ("index", "keys"):
        shutil.rmtree(folders.inside(name))
