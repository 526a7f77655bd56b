BERTH_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/berth
# Outside the checkout, so that a fresh clone does not rebuild every dependency.
CARGO_TARGET_DIR ?= $(BERTH_CACHE)/target
export BERTH_CACHE CARGO_TARGET_DIR

SCRIPTS := $(shell find scripts src tests -name '*.sh') .ci/run

# $(call require,command that must work,what to do if it does not)
require = @$(1) >/dev/null 2>&1 || { echo "'$(1)' failed: $(2)" >&2; exit 1; }
# $(call component,cargo subcommand,the rustup component that has it)
component = @cargo $(1) --version >/dev/null 2>&1 || rustup component add $(2) || \
	{ echo "rustup could not add $(2): install it as you did Rust" >&2; exit 1; }

.PHONY: help build chart crds demo test lint bench faults slurm fuzz toolchain

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / { printf "make %-6s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: toolchain ## Build an optimised binary
	cargo build --locked --release
	@echo "$(CARGO_TARGET_DIR)/release/berth"

demo: toolchain ## Schedule example pods on a local control plane (KEEP=1 leaves it up)
	@scripts/demo.sh $(if $(filter-out 0,$(KEEP)),--keep)

test: lint ## Lint, then run every test
	@scripts/control-plane-bin.sh >/dev/null
	path=$$(scripts/tools-path.sh) && PATH=$$path cargo test --locked

lint: toolchain ## Check formatting, lints, types and shell scripts
	$(call component,fmt,rustfmt)
	$(call component,clippy,clippy)
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	cargo check --locked
	path=$$(scripts/tools-path.sh shellcheck) && PATH=$$path shellcheck $(SCRIPTS)

bench: toolchain ## Compare berth with kube-scheduler (BENCH_ARGS=--help lists the options)
	cargo bench --locked --bench cluster -- $(BENCH_ARGS)

faults: toolchain ## Repeat the faults on a real control plane, race kube-scheduler for room, and measure failover
	BERTH_DRAINS=20 cargo test --locked --test integration -- drain:: sharing:: --include-ignored --nocapture --test-threads=1

slurm: toolchain ## Start real Slurm from a KubeCluster's generated files (needs root)
	$(call require,type slurmctld slurmd munged srun ip,install munge slurmctld slurmd slurm-client and iproute2)
	$(call require,unshare --net --mount true,run this as root)
	cargo test --locked --test integration real_slurm -- --ignored --nocapture

fuzz: toolchain ## Fuzz manifests, CEL and extenders' replies, for FUZZ_SECONDS (default 300)
	scripts/fuzz.sh $(FUZZ_SECONDS)

crds: toolchain ## Generate manifests/crds from the Rust types
	BERTH_WRITE_CRDS=1 cargo test --locked --lib the_shipped_crd

chart: ## Copy the rights, alerts and dashboard from manifests to the Helm chart
	scripts/chart-files.sh charts/berth/files

toolchain:
	$(call require,cargo --version,install Rust from https://rustup.rs)
	$(call require,$(CC) --version,install a C compiler such as gcc or clang)
