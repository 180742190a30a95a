# Entry points. The build itself is in CMakeLists.txt and CMakePresets.json.

PREFIX ?= /usr/local
PYTHON ?= /usr/bin/python3

# Redis and promtool, for a machine that does not have their services.
export PATH := $(PATH):$(CURDIR)/scripts/stand-ins

.PHONY: sanitized test-engines test-gpu test-slow package test-package abi-baseline
.PHONY: soak soak-cache fuzz all demo test mutants coverage lint format docs bench two-hosts install clean
.NOTPARALLEL:

# Tests, and the packages that they need, join the build at the first `make test`.
define build_release
@test -f build/build.ninja || cmake --preset release -DQUIESCE_BUILD_TESTS=OFF
cmake --build --preset release
endef

all:
	@scripts/install-packages build
	$(build_release)

demo: all
	examples/demo.sh build/bin

test:
	@scripts/install-packages build test guest
	@scripts/find-tool promtool >/dev/null
	cmake --preset release -DQUIESCE_BUILD_TESTS=ON
	cmake --build --preset release
	@# The tests leave the cores idle now and then, which is enough for most of the next builds.
	printf '%s\n' 'ctest --preset release' 'nice -n 19 $(MAKE) sanitized' | xargs -P 2 -I % sh -c %
	ctest --preset sanitize
	ctest --preset thread

sanitized:
	cmake --preset sanitize >/dev/null
	cmake --build --preset sanitize -- --quiet
	cmake --preset thread >/dev/null
	cmake --build --preset thread -- --quiet

# What is too slow for `make test`: see docs/testing.md.
test-slow: test
	ctest --preset release -C slow -R '^(fabric-(mpi5?|guest|full-domain)|(python|volume)-guest|contract-tcp.gpu|threads-verbs|guest|directory-failover|cli-cache_(200_kills|restarts|crowd|verbs))$$'
	ctest --test-dir build/sanitize --output-on-failure -j 2 -LE verbs
	ctest --test-dir build/sanitize --output-on-failure -R '^contract-verbs$$'

# tests/gpu/run also works by itself, in a copy of this tree on a machine with only NVIDIA's driver.
test-gpu:
	@scripts/install-packages build test
	cmake --preset release -DQUIESCE_BUILD_TESTS=ON
	cmake --build --preset release --target quiesce-gpu-bundle
	tests/gpu/run

# Each file fetches its own engine. ENGINE_TESTS picks among them, as in ENGINE_TESTS=vllm_faults.
ENGINE_TESTS = $(patsubst tests/engines/test_%.py,%,$(wildcard tests/engines/test_*.py))
test-engines:
	@scripts/install-packages build test engines
	$(build_release)
	@failed= && for name in $(ENGINE_TESTS); do \
		PYTHONPATH=$(CURDIR):$(CURDIR)/build/python $(PYTHON) -B tests/engines/test_$$name.py -v || \
			failed="$$failed $$name"; \
	done && { test -z "$$failed" || { echo "These failed:$$failed" >&2; false; }; }

# MUTANTS picks among those in tests/mutants/mutants.toml, as in `make mutants MUTANTS=late-read`.
mutants:
	@scripts/install-packages build test
	@$(PYTHON) -B -m tests.mutants $(MUTANTS)

# `make coverage COVERAGE_OPTIONS=--no-verbs` saves the time that the guest takes.
coverage:
	@scripts/install-packages build test guest coverage
	@$(PYTHON) -B -m scripts.coverage $(COVERAGE_OPTIONS)

# CHECKS picks among those in scripts/lint, as in `make lint CHECKS="ruff mypy"`.
lint:
	@scripts/install-packages build test format lint
	@scripts/lint $(CHECKS)

format:
	@scripts/install-packages format
	@scripts/lint --fix

docs:
	@$(PYTHON) -B -m scripts.api_reference

# `make bench BENCH=sweep` runs one part, and BENCH_OPTIONS=--help then lists its options.
BENCH_PARTS = table sweep rpc tls counts idle lateness crowd volume fabric cache directory pages engines model
BENCH = $(BENCH_PARTS)
bench:
	$(if $(filter-out $(BENCH_PARTS),$(BENCH)),$(error BENCH must be among: $(BENCH_PARTS)))
	@scripts/install-packages build bench guest
	@# A baseline's library may have come since the build was set up.
	@test ! -f build/build.ninja || cmake --preset release >/dev/null
	$(build_release) --target all quiesce-counts
	@QUIESCE_UCX_DIR=$$(scripts/find-tool ucx) && export QUIESCE_UCX_DIR && failed= && \
	$(if $(filter fabric,$(BENCH)),QUIESCE_OPENMPI_DIR=$$(scripts/find-tool openmpi) && export QUIESCE_OPENMPI_DIR &&) \
	$(if $(filter pages,$(BENCH)),QUIESCE_NIXL_DIR=$$(scripts/find-tool nixl) && export QUIESCE_NIXL_DIR &&) \
	$(if $(filter engines,$(BENCH)),QUIESCE_VLLM_DIR=$$(scripts/find-tool vllm) && export QUIESCE_VLLM_DIR &&) \
	$(if $(filter cache engines,$(BENCH)),QUIESCE_MOONCAKE_DIR=$$(scripts/find-tool mooncake) && export QUIESCE_MOONCAKE_DIR &&) \
	for module in $(patsubst bench.table,bench,$(BENCH:%=bench.%)); do \
		$(PYTHON) -B -m $$module $(BENCH_OPTIONS) || failed="$$failed $$module"; \
	done && { test -z "$$failed" || { echo "These failed:$$failed" >&2; false; }; }

# `make two-hosts SERVER=10.0.0.2` tests and measures against another host: see docs/testing.md.
# With no SERVER it only prepares this host. The contract suite alone can do without UCX.
two-hosts:
	@scripts/install-packages build test bench
	cmake --preset release -DQUIESCE_BUILD_TESTS=ON
	cmake --build --preset release --target quiesce-cli quiesce-contract
	@QUIESCE_UCX_DIR=$$(scripts/find-tool ucx) && export QUIESCE_UCX_DIR \
		$(if $(SERVER),; $(PYTHON) -B -m bench.hosts $(SERVER) $(BENCH_OPTIONS))

# Ten minutes of faults on each transport, side by side.
soak:
	@scripts/install-packages build test guest
	$(build_release)
	@printf '%s\n' shm tcp rdma | xargs -P 3 -I % $(PYTHON) -B -m tests.soak --transport % $(SOAK_OPTIONS)

# The same for a cache of three nodes and a Redis cluster, after 200 kills of a node with a disk.
soak-cache:
	@scripts/install-packages build test
	cmake --preset release -DQUIESCE_BUILD_TESTS=ON
	cmake --build --preset release --target quiesce-cli quiesce-cache-load quiesce-python
	@PYTHONPATH=build/python $(PYTHON) -B -m tests.soak.kills
	@$(PYTHON) -B -m tests.soak --cache $(SOAK_OPTIONS)

# `make fuzz FUZZ_OPTIONS="60 frame"` runs one fuzzer for a minute.
fuzz:
	@scripts/install-packages build test fuzz
	@tests/fuzz/run $(FUZZ_OPTIONS)

# After a compatible addition to the API. See docs/contributing.md.
abi-baseline:
	@scripts/install-packages build test lint
	@scripts/abi renew

package:
	@scripts/install-packages build package
	packaging/build

test-package: package
	@scripts/install-packages test guest
	$(PYTHON) -B tests/install/test_packages.py -v

install: all
	cmake --install build --prefix "$(PREFIX)"
	@case "$$(id -u):$(DESTDIR):$(PREFIX)" in 0::/usr | 0::/usr/local) /sbin/ldconfig ;; esac

clean:
	rm -rf build
