.PHONY: demo console reference test test-chart test-heavy test-install test-isolation test-matrix test-platforms lint lint-others lint-rust lint-rust-rest drivers other-drivers release simulate chaos soak
.PHONY: bench-api bench-clients bench-control bench-deliveries bench-forward bench-isolation bench-lag bench-metrics bench-overload bench-rules bench-scale

PYTHON = PYTHONPATH=tests/conformance:benches "$$(dev/setup python)/bin/python"

demo:
	@dev/demo

console:
	dev/console build

# Regenerates the lists of config keys, commands, routes and series in docs/reference.
reference:
	dev/setup build
	WEIR_UPDATE_REFERENCE=1 cargo test --locked --all-features --lib reference::

test:
	dev/test

test-platforms:
	dev/setup test kerberos node go
	dev/with-stack cargo test --locked --all-features --test platforms -- $(ARGS)
	$(if $(ARGS),,dev/with-stack "$$(dev/setup python)/bin/pytest" -m platform --numprocesses 0 sdk/python/tests)
	$(if $(ARGS),,$(MAKE) drivers && dev/with-stack "$$(dev/setup python)/bin/pytest" -m platform --numprocesses 0 -s tests/conformance)
	$(if $(ARGS),,WEIR_CLIENTS=forward,python-asyncio dev/with-stack "$$(dev/setup python)/bin/pytest" tests/conformance)

test-heavy:
	dev/setup test
	cargo build --locked --all-features --example demo
	dev/with-stack --registry cargo test --locked --all-features --lib --test stack -- --test-threads 2 $$(cat dev/heavy-tests)

test-isolation:
	dev/setup test
	dev/with-stack --registry cargo test --locked --all-features --test stack -- --test-threads 2 isolation::

test-matrix:
	dev/matrix $(ARGS)

test-chart:
	dev/setup test
	cargo build --locked --bin weir
	dev/with-stack "$$(dev/setup python)/bin/pytest" --numprocesses 0 tests/chart $(ARGS)

test-install:
	dev/setup build run
	dev/with-stack dev/try-install $(ARGS)
	"$$(dev/setup python)/bin/pytest" -m install --numprocesses 0 tests/conformance/test_installing.py

# What the conformance suite and bench-clients run.
drivers: other-drivers
	cargo build --locked --all-features $(PROFILE) --bin weir --example driver

other-drivers:
	dev/setup test
	dev/java build

lint: lint-others lint-rust

lint-others:
	dev/setup test
	shellcheck -x .ci/run dev/console dev/demo dev/java dev/lint-python dev/matrix dev/peers dev/setup dev/stack dev/test dev/try-install dev/with-stack
	dev/lint-python
	dev/console lint
	dev/java lint

lint-rust: lint-rust-rest
	cargo clippy --locked --all-features --workspace --all-targets -- -D warnings

# What is left to check once Clippy has seen every target, as it has in the build of `make test`.
# With `kerberos`, the client needs no second build of librdkafka.
lint-rust-rest:
	dev/setup build
	cargo fmt --all --check
	cargo clippy --locked --no-default-features --features client,kerberos -- -D warnings

simulate:
	dev/setup build
ifeq ($(ARGS),contest)
	WEIR_SEEDS=$${WEIR_SEEDS:-5} cargo test --locked --lib scaling::tests::contest -- --nocapture
else
	WEIR_SEEDS=$${WEIR_SEEDS:-5000} cargo test --locked --lib simulation::tests -- --show-output
endif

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
	cargo bench --locked --bench weir --no-run
	dev/with-stack cargo bench --locked --bench weir -- api

bench-clients:
	$(MAKE) drivers PROFILE=--release
	dev/with-stack env $(PYTHON) benches/clients/main.py $(ARGS)

bench-control:
	dev/setup build run
	cargo bench --locked --bench weir --no-run
	dev/with-stack cargo bench --locked --bench weir -- control

bench-overload:
	dev/setup build run
	cargo bench --locked --bench weir --no-run
	dev/with-stack cargo bench --locked --bench weir -- overload

bench-rules:
	dev/setup build run
	cargo bench --locked --bench weir --no-run
	dev/with-stack cargo bench --locked --bench weir -- rules

bench-metrics:
	dev/setup build run
	cargo bench --locked --bench weir --no-run
	dev/with-stack --registry cargo bench --locked --bench weir -- metrics $(ARGS)

bench-lag:
	dev/setup build run
	cargo bench --locked --bench weir --no-run
	WEIR_PEERS_DIR="$$(dev/peers)" dev/with-stack cargo bench --locked --bench weir -- lag $(PARTS)

bench-deliveries:
	dev/setup build run
	cargo bench --locked --bench weir --no-run
	dev/with-stack cargo bench --locked --bench weir -- deliveries $(ARGS)

bench-forward:
	dev/setup build run
	cargo bench --locked --bench weir --no-run
	dev/with-stack cargo bench --locked --bench weir -- forward $(ARGS)

bench-isolation:
	dev/setup build run
	cargo bench --locked --bench weir --no-run
	dev/with-stack cargo bench --locked --bench weir -- isolation $(ARGS)
