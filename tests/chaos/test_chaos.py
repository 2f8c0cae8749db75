"""The short versions of scripts/chaos."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.chaos import enclosing, properties, samples
from tests.support import services


@pytest.mark.slow
def test_each_kind_of_fault_strikes_once_and_nothing_is_lost():
    command = [sys.executable, "-m", "tests.chaos", "--runs", "50"]
    assert subprocess.run(command, cwd=Path(__file__).parents[2], timeout=900).returncode == 0


@pytest.mark.slow
def test_a_full_disk_is_named_and_loses_nothing(monkeypatch):
    with services.open_folder(owner=os.geteuid()) as folder:
        monkeypatch.setenv("SMALL_DISK", str(folder / "server"))
        checks = ["tests/chaos/check_full_disk.py", "-q", "-p", "no:cacheprovider", f"--basetemp={folder}/other"]
        assert enclosing.run_inside(folder, "pytest", *checks) == 0


@pytest.mark.parametrize("parser", properties.PARSERS)
def test_the_fuzzers_samples_keep_its_properties(parser):
    found = samples.of(parser)
    assert len(found) > 5
    for seed, sample in enumerate(found):
        properties.PARSERS[parser](sample)
        properties.PARSERS[parser](samples.with_other_json(sample, seed) or sample[:-1])
