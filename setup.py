"""Builds the Python extension, with the library's own sources linked into it."""

import os
import re
import shlex
import shutil
import subprocess
import sysconfig
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

# From pkg-config's names to Debian's.
REQUIRED = {
    "libibverbs": "libibverbs-dev",
    "librdmacm": "librdmacm-dev",
    "liburing": "liburing-dev",
    "libxxhash": "libxxhash-dev",
    "openssl >= 3": "libssl-dev",
}
# xxHash is used as a header alone.
LINKED = ["libibverbs", "librdmacm", "liburing", "openssl"]
# Without this the cache has no directory.
DIRECTORY = ["hiredis"]
# As in src/CMakeLists.txt. The package has no volumes.
FOLDERS = [
    *["base", "os", "wire", "engine", "memory", "transport", "link", "peer", "access", "message"],
    *["worker", "services/rpc", "services/runner", "services/cache/disk"],
    *["services/cache/client", "services/cache/node"],
]
# The hot path crosses every layer, and is inlined across them at link time.
OPTIONS = ["-O3", "-g0", "-flto=auto", "-fno-semantic-interposition", "-fno-plt", "-pthread"]
PKG_CONFIG = os.environ.get("PKG_CONFIG", "pkg-config")


def read_version() -> str:
    header = Path("include/quiesce/system.h").read_text()
    return ".".join(re.findall(r"#define QS_VERSION_\w+ (\d+)", header))


def has_library(name: str) -> bool:
    found = shutil.which(PKG_CONFIG)
    return found is not None and subprocess.run([found, "--exists", name]).returncode == 0


def library_options(kind: str, names: list[str]) -> list[str]:
    return shlex.split(subprocess.check_output([PKG_CONFIG, kind, *names], text=True))


def check_prerequisites(compiler: str) -> None:
    present = {
        "gcc": shutil.which(compiler),
        "pkgconf": shutil.which(PKG_CONFIG),
        "python3-dev": Path(sysconfig.get_path("include"), "Python.h").exists(),
    } | {package: has_library(name) for name, package in REQUIRED.items()}
    if missing := " ".join(package for package, is_there in present.items() if not is_there):
        raise SystemExit(
            "error: quiesce needs tools or headers that are missing. On Debian or Ubuntu, run:\n"
            f"    apt-get install {missing}\n"
            "and add libhiredis-dev for redis:// directories."
        )


def sources(*patterns: str) -> list[str]:
    return sorted(str(path) for pattern in patterns for path in Path().glob(pattern))


class BuildNative(build_ext):  # type: ignore[misc]
    """Looks for libraries only when it builds, and compiles on every core."""

    def build_extension(self, extension: Extension) -> None:
        check_prerequisites(self.compiler.compiler_so[0])
        optional = DIRECTORY if all(map(has_library, DIRECTORY)) else []
        extension.sources += sources(
            f"src/services/cache/{'redis' if optional else 'no_redis'}/*.c"
        )
        extension.extra_compile_args += library_options("--cflags", [*REQUIRED, *optional])
        extension.extra_link_args += library_options("--libs", [*LINKED, *optional])
        compile_in_turn: Callable[..., list[str]] = self.compiler.compile

        def compile_at_once(files: list[str], **options: Any) -> list[str]:
            with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
                return list(pool.map(lambda file: compile_in_turn([file], **options)[0], files))

        self.compiler.compile = compile_at_once
        super().build_extension(extension)


NATIVE = Extension(
    "quiesce._native",
    sources(
        "python/native/*.c", "src/services/cache/*.c", *(f"src/{name}/**/*.c" for name in FOLDERS)
    ),
    depends=sources("python/native/*.h", "python/native/*.map", "include/**/*.h", "src/**/*.h"),
    include_dirs=["include", "src"],
    define_macros=[("_GNU_SOURCE", "1"), ("NDEBUG", "1")],
    extra_compile_args=["-std=gnu11", "-fvisibility=hidden", *OPTIONS],
    # The library's API is hidden too, so that it never meets a libquiesce in the same process.
    extra_link_args=["-Wl,--version-script=python/native/exports.map", *OPTIONS],
    libraries=["m"],
    py_limited_api=True,
)

setup(
    version=read_version(),
    ext_modules=[NATIVE],
    cmdclass={"build_ext": BuildNative},
    options={
        "bdist_wheel": {"py_limited_api": "cp311"},
        "build": {"build_base": "build/setuptools"},
    },
)
