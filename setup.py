"""Builds the Python extension and the `quiesce` program, from the library's own sources."""

import os
import re
import shlex
import shutil
import subprocess
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

# From pkg-config's names to Debian's.
REQUIRED = {
    "libibverbs": "libibverbs-dev",
    "librdmacm": "librdmacm-dev",
    "liburing": "liburing-dev",
    "libxxhash": "libxxhash-dev",
    "openssl >= 3": "libssl-dev",
    "libcjson": "libcjson-dev",
    "libmicrohttpd": "libmicrohttpd-dev",
    "libsystemd": "libsystemd-dev",
}
# The library uses xxHash as a header alone, and rdma-core through python/rdma_core.
LIBRARY_NEEDS = ["liburing", "openssl"]
PROGRAM_NEEDS = ["libxxhash", "libcjson", "libmicrohttpd", "libsystemd"]
# Without this the cache has no directory.
DIRECTORY = ["hiredis"]
# As in src/CMakeLists.txt.
FOLDERS = [
    *["base", "os", "wire", "engine", "memory", "transport", "link", "peer", "access", "message"],
    *["worker", "services/rpc", "services/runner", "services/cache/disk"],
    *["services/cache/client", "services/cache/node", "services/volume"],
]
LIBRARY = ["python/rdma_core/*.c", "src/services/cache/*.c"]
LIBRARY += [f"src/{name}/**/*.c" for name in FOLDERS]
LANGUAGE = ["-std=gnu11", "-D_GNU_SOURCE", "-DNDEBUG", "-Werror=implicit-function-declaration"]
OPTIONS = ["-g0", "-fvisibility=hidden", "-fno-semantic-interposition", "-fno-plt", "-pthread"]
# The hot path crosses every layer, and is inlined across them at link time.
OPTIMISED = ["-O3", "-flto=auto"]
PKG_CONFIG = os.environ.get("PKG_CONFIG", "pkg-config")
OBJCOPY = os.environ.get("OBJCOPY", "objcopy")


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


def run_tool(*command: str | Path) -> None:
    if subprocess.run(command).returncode != 0:
        raise SystemExit(f"error: {command[0]} failed to make {command[-1]}; see above")


class BuildNative(build_ext):  # type: ignore[misc]
    """Looks for libraries only when it builds, and compiles on every core."""

    def get_ext_filename(self, name: str) -> str:
        """Python 3.15 would put the platform in the name, and earlier ones do not look for that."""
        return os.path.join(*name.split(".")) + ".abi3.so"

    def build_extension(self, extension: Extension) -> None:
        check_prerequisites(self.compiler.compiler_so[0])
        optional = DIRECTORY if all(map(has_library, DIRECTORY)) else []
        self.options = [*OPTIONS, *(["-O0"] if self.debug else OPTIMISED)]
        self.header_options = library_options("--cflags", [*REQUIRED, *optional])
        directory = f"src/services/cache/{'redis' if optional else 'no_redis'}/*.c"
        sealed = self.seal(self.compile(sources(*LIBRARY, directory), "src"))
        library = [sealed, *library_options("--libs", [*LIBRARY_NEEDS, *optional]), "-lm", "-ldl"]

        module = Path(self.get_ext_fullpath(extension.name))
        objects = self.compile(extension.sources, "python/native")
        # The library's API is hidden too, so that it never meets a libquiesce in the same process.
        hiding = "-Wl,--version-script=python/native/exports.map"
        self.link(module, "-shared", hiding, *objects, *library)

        objects = self.compile(sources("cli/**/*.c"), "cli")
        needs = library_options("--libs", PROGRAM_NEEDS)
        self.link(module.parent / "bin" / "quiesce", *objects, *library, *needs)

    def compile(self, files: list[str], headers: str) -> list[str]:
        def compile_one(file: str) -> str:
            made: list[str] = self.compiler.compile(
                [file],
                output_dir=self.build_temp,
                include_dirs=["include", headers],
                extra_postargs=[*LANGUAGE, *self.options, *self.header_options],
            )
            return made[0]

        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            return list(pool.map(compile_one, files))

    def seal(self, objects: list[str]) -> str:
        """As cmake/SealedArchive.cmake: gives one object, in which only the API is global."""
        sealed = Path(self.build_temp, "quiesce.o")
        is_clang = "clang" in subprocess.getoutput(shlex.join([*self.compiler.linker_exe, "-v"]))
        to_machine_code = [] if is_clang else ["-flinker-output=nolto-rel"]
        options = ["-r", "-nostdlib", "-fPIC", *self.options, *to_machine_code]
        run_tool(*self.compiler.linker_exe, *options, *objects, "-o", sealed)
        run_tool(OBJCOPY, "--localize-hidden", sealed)
        return str(sealed)

    def link(self, output: Path, *arguments: str) -> None:
        """Uses Python's command for the program too, so that libraries match the headers."""
        linker = [word for word in self.compiler.linker_so if word != "-shared"]
        output.parent.mkdir(parents=True, exist_ok=True)
        run_tool(*linker, *self.options, *arguments, "-o", output)

    def copy_extensions_to_source(self) -> None:
        """For `pip install --editable`."""
        super().copy_extensions_to_source()
        shutil.copytree(f"{self.build_lib}/quiesce/bin", "python/quiesce/bin", dirs_exist_ok=True)


setup(
    version=read_version(),
    ext_modules=[Extension("quiesce._native", sources("python/native/*.c"), py_limited_api=True)],
    cmdclass={"build_ext": BuildNative},
    options={
        "bdist_wheel": {"py_limited_api": "cp311"},
        "build": {"build_base": "build/setuptools"},
    },
)
