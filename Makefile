.PHONY: demo console test test-install lint drivers release simulate chaos soak
.PHONY: bench-api bench-clients bench-control bench-deliveries bench-lag bench-metrics bench-scale

PYTHON = PYTHONPATH=tests/conformance "$$(dev/setup python)/bin/python"

demo:
	@dev/demo

console:
	dev/console build

# The tests mostly wait, so more of them run at once than a small machine has cores.
test: export RUST_TEST_THREADS ?= 4
test: export WEIR_STACK_QUICK = 1
test: export WEIR_CLIENTS ?= java,python,rust
test: lint drivers
	cargo test --locked --no-run
	dev/with-stack --registry cargo test --locked
	dev/with-stack dev/console test
	dev/with-stack dev/java test
	dev/with-stack "$$(dev/setup python)/bin/pytest"

test-install:
	dev/setup build run
	dev/with-stack dev/try-install $(ARGS)

# What the conformance suite and bench-clients run.
drivers:
	dev/setup test
	cargo build --locked $(PROFILE) --bin weir --example driver
	dev/java build

lint:
	dev/setup test
	cargo fmt --check
	shellcheck -x .ci/run dev/console dev/demo dev/java dev/lint-python dev/peers dev/setup dev/stack dev/try-install dev/with-stack
	dev/lint-python
	dev/console lint
	dev/java lint
	cargo clippy --locked --all-targets -- -D warnings
	cargo clippy --locked --no-default-features --features client -- -D warnings

simulate:
	dev/setup build
	WEIR_SEEDS=$${WEIR_SEEDS:-5} cargo test --locked --lib scaling::tests::contest -- --nocapture

# With an example, so that the dependencies have the features that the benchmarks build them with.
release:
	dev/setup build run
	cargo build --locked --release --bin weir --example driver

chaos: release
	$(PYTHON) tests/chaos/main.py $(ARGS)

soak: release
	dev/with-stack env $(PYTHON) benches/scale/soak.py $(ARGS)

bench-scale: release
	dev/with-stack env $(PYTHON) benches/scale/main.py $(ARGS)

bench-api:
	dev/setup build run
	cargo bench --locked --bench api --no-run
	dev/with-stack cargo bench --locked --bench api

bench-clients:
	$(MAKE) drivers PROFILE=--release
	dev/with-stack env $(PYTHON) benches/clients/main.py $(ARGS)

bench-control:
	dev/setup build run
	cargo bench --locked --bench control --no-run
	dev/with-stack cargo bench --locked --bench control

bench-metrics:
	dev/setup build run
	cargo bench --locked --bench metrics --no-run
	dev/with-stack --registry cargo bench --locked --bench metrics -- $(ARGS)

bench-lag:
	dev/setup build run
	cargo bench --locked --bench lag --no-run
	WEIR_PEERS_DIR="$$(dev/peers)" dev/with-stack cargo bench --locked --bench lag -- $(PARTS)

bench-deliveries:
	dev/setup build run
	cargo bench --locked --bench deliveries --no-run
	dev/with-stack cargo bench --locked --bench deliveries -- $(ARGS)
