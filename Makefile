.PHONY: demo test lint bench-control

demo:
	@dev/demo

test: lint
	dev/with-stack cargo test --locked

lint:
	dev/setup test
	cargo fmt --check
	shellcheck -x .ci/run dev/demo dev/setup dev/stack dev/with-stack
	cargo clippy --locked --all-targets -- -D warnings
	cargo clippy --locked --no-default-features --features client -- -D warnings

bench-control:
	dev/setup build run
	cargo bench --locked --bench control --no-run
	dev/with-stack cargo bench --locked --bench control
