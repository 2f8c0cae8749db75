"""The short versions of scripts/chaos."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.chaos import properties, samples


@pytest.mark.slow
def test_each_kind_of_fault_strikes_once_and_nothing_is_lost():
    command = [sys.executable, "-m", "tests.chaos", "--runs", "50"]
    assert subprocess.run(command, cwd=Path(__file__).parents[2], timeout=900).returncode == 0


@pytest.mark.parametrize("parser", properties.PARSERS)
def test_the_fuzzers_samples_keep_its_properties(parser):
    found = samples.of(parser)
    assert len(found) > 5
    for seed, sample in enumerate(found):
        properties.PARSERS[parser](sample)
        properties.PARSERS[parser](samples.with_other_json(sample, seed) or sample[:-1])
