"""Installs one conda-forge package: `python -m eca_storage.conda SPEC PREFIX CACHE`."""

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def install(spec: str, prefix: Path, cache: Path) -> None:
    records = await rattler.solve(
        ["conda-forge"],
        [spec],
        gateway=rattler.Gateway(cache_dir=cache / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    megabytes = sum(record.size or 0 for record in records) / 1e6
    print(f"Downloading {len(records)} packages ({megabytes:.0f} MB)", file=sys.stderr)
    await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=True)


def main(spec: str, prefix: str, cache: str) -> int:
    try:
        asyncio.run(install(spec, Path(prefix), Path(cache)))
    except Exception as error:  # rattler's errors share no base class.
        print(error, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    # rattler's threads may outlive the interpreter, and then crash an orderly exit.
    os._exit(main(*sys.argv[1:]))
