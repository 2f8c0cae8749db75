"""Fuzz one parser with atheris: `python -m tests.chaos.fuzzer PARSER CORPUS [libFuzzer's options]`."""

import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["ocxweb", "markdown_it"]):
    from tests.chaos import properties, samples

parser, corpus = sys.argv.pop(1), Path(sys.argv[1])


def mutate(data, most, seed):
    whole = parser != "artifacts" and seed % (2 if parser == "pages" else 4) == 0
    return ((whole and samples.with_other_json(data, seed)) or atheris.Mutate(data, most))[:most]


for number, sample in enumerate(samples.of(parser)):
    (corpus / f"sample-{number}").write_bytes(sample)
atheris.Setup(sys.argv, properties.PARSERS[parser], custom_mutator=mutate)
atheris.Fuzz()
