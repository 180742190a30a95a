"""Usage: add_licences.py DIST_INFO

Gives an unpacked wheel the licences of the libraries that auditwheel has put in it.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

COMMON_LICENCES = Path("/usr/share/common-licenses")


def package_of(library: Path) -> str:
    """auditwheel's own bill of materials would do, but it misses what Debian keeps in /lib."""
    name = re.sub(r"-[0-9a-f]{8}(?=\.so)", "", library.name)
    found = subprocess.run(["dpkg", "--search", f"*/{name}"], stdout=subprocess.PIPE, text=True)
    if found.returncode != 0:
        sys.exit(f"error: the licence of {name} is unknown; build with Debian's libraries")
    return found.stdout.partition(":")[0]


def main(dist_info: Path) -> None:
    folder = dist_info / "licenses" / "bundled"
    folder.mkdir(parents=True)
    for package in map(package_of, dist_info.parent.glob("quiesce.libs/*")):
        notice = Path("/usr/share/doc", package, "copyright").read_text()
        (folder / f"{package}.copyright").write_text(notice)
        # A notice refers to the well-known licences, and does not quote them.
        for name in re.findall(rf"{COMMON_LICENCES}/([\w.-]*\w)", notice):
            shutil.copyfile(COMMON_LICENCES / name, folder / name)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
