"""Solve or install a toolchain: `solve CACHE OUTPUT SPEC...` or `install CACHE SOLUTION FOLDER MOUNT`.

It is a process of its own, because rattler is large and has threads. Its last line of errors is for a person.
"""

import asyncio
import os
import re
import sys
from pathlib import Path

import rattler
from rattler.exceptions import InvalidMatchSpecError, SolverError
from rattler.networking.middleware import RetryMiddleware

from ocxlib.errors import OcxError
from ocxlib.protocol.toolchains import Build, Solution

_MIRROR = os.environ.get("OCX_CONDA_MIRROR", "").strip()
_SOURCE = "the mirror in OCX_CONDA_MIRROR" if _MIRROR else "conda-forge"
_SYSTEM = ("__unix", "__linux", "__glibc")
"""Not the processor's model or a GPU, so that what one machine chose also runs on another."""


def _channel() -> rattler.Channel:
    if _MIRROR and not re.match(r"(https?|file)://.", _MIRROR):
        raise OcxError("OCX_CONDA_MIRROR must begin with https://, http:// or file://. Correct it, or unset it.")
    return rattler.Channel(_MIRROR or "conda-forge")


def _client() -> rattler.Client:
    return rattler.Client([RetryMiddleware(2)])


async def solve(cache: Path, specs: list[str]) -> Solution:
    gateway, channel = rattler.Gateway(cache / "repodata", client=_client()), _channel()
    system = [each.into_generic() for each in rattler.VirtualPackage.detect()]
    try:
        records = await rattler.solve(
            [channel],
            list(map(_parsed, specs)),
            gateway,
            virtual_packages=[each for each in system if each.name.normalized in _SYSTEM],
            channel_relations="disabled",
            add_pip_as_python_dependency=True,
        )
    except SolverError as error:
        known = {name.normalized for name in await gateway.names([channel], [rattler.Subdir.current(), "noarch"])}
        if unknown := [name for name in map(_name, specs) if name not in known]:
            raise OcxError(f'There is no package "{unknown[0]}" in {_SOURCE}. Correct its name.') from error
        why = _plain(error).removeprefix("Cannot solve the request because of: ")
        raise OcxError(f"No versions in {_SOURCE} satisfy {', '.join(specs)}. Ask for others. {why}") from error
    return Solution(packages=sorted(map(_build, records), key=lambda each: each.name))


def _parsed(spec: str) -> rattler.MatchSpec:
    try:
        return rattler.MatchSpec(spec)
    except InvalidMatchSpecError as error:
        raise OcxError(f'"{spec}" cannot be read: {_plain(error)}. Write it as in python=3.13.') from error


def _name(spec: str) -> str:
    return re.split(r"[^\w.+-]", spec)[0]


def _build(record: rattler.RepoDataRecord) -> Build:
    if not record.sha256:
        raise OcxError(f"{record.file_name} has no SHA-256 in {_SOURCE}, so it cannot be checked. Ask for a newer one.")
    return Build(
        name=record.name.normalized,
        version=str(record.version),
        build=str(record.build),
        subdir=record.subdir,
        file=record.file_name,
        sha256=record.sha256.hex(),
        size=record.size or 0,
        depends=sorted({_name(each) for each in record.depends}),
        noarch="python" if record.noarch.python else "generic" if record.noarch.generic else None,
        site_packages=record.python_site_packages_path,
    )


async def install(cache: Path, solution: Solution, folder: Path, mount: str) -> None:
    here, base = str(rattler.Subdir.current()), _channel().base_url
    if other := {each.subdir for each in solution.packages} - {here, "noarch"}:
        raise OcxError(f"Its packages are for {min(other)}, and this machine is {here}. Build it on such a machine.")
    records = []
    for each in solution.packages:
        record = rattler.PackageRecord(
            each.name,
            each.version,
            rattler.BuildString.new_unchecked(each.build),
            0,
            each.subdir,
            noarch=rattler.NoArchType(each.noarch),  # type: ignore[arg-type]
            depends=each.depends,
            sha256=bytes.fromhex(each.sha256),
            python_site_packages_path=each.site_packages,
        )
        records.append(rattler.RepoDataRecord(record, each.file, f"{base}{each.subdir}/{each.file}", base))
    await rattler.install(
        records,
        folder,
        cache / "packages",
        execute_link_scripts=False,
        show_progress=False,
        client=_client(),
        alternative_target_prefix=mount,
    )
    for path in (folder / "conda-meta").glob("*.json"):  # they name the mirror, perhaps with its password
        path.unlink()


def _plain(error: Exception) -> str:
    """On one line, and without addresses: a mirror's may hold a password or a token."""
    return " ".join(re.sub(r"\b(https?|file)://[^\s)'\"]*", "the channel", str(error)).split())[:1000]


def main(verb: str, cache: str, solution: str, *rest: str) -> str:
    """Returns why it failed, or nothing."""
    try:
        if verb == "solve":
            Path(solution).write_bytes(asyncio.run(solve(Path(cache), list(rest))).text())
        else:
            chosen = Solution.model_validate_json(Path(solution).read_bytes())
            asyncio.run(install(Path(cache), chosen, Path(rest[0]), rest[1]))
    except OcxError as error:
        return str(error)
    except Exception as error:  # rattler's errors have no common base
        advice = "Check this machine's network and disk" + ("" if _MIRROR else ", or name a mirror in OCX_CONDA_MIRROR")
        return f"The packages cannot be fetched from {_SOURCE}. {advice}. The cause: {_plain(error)}"
    return ""


if __name__ == "__main__":
    print(problem := main(*sys.argv[1:]), file=sys.stderr, flush=True)
    os._exit(bool(problem))  # rattler's threads now and then crash an interpreter that shuts down
