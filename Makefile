# Entry points only: docs/contributing.md says what each one does.

.PHONY: test build check bench coverage demo soak

# `make test BOOT=uefi`. The script reads its other keys from the environment.
KEYS := FILTER BOOT TIMEOUT JUNIT JSON TAP
GIVEN := $(foreach key,$(KEYS),$(if $(filter command,$(origin $(key))),"$(key)=$$$(key)"))

test:
	@scripts/test.sh $(GIVEN)

test-%:
	@scripts/test.sh 'SUITE=$*' $(GIVEN)

build:
	@scripts/build

check:
	@scripts/check $(STEPS)

bench:
	@scripts/setup bench
	@scripts/build
	@cargo run --quiet --release --package kharness-bench -- $(ARGS)

demo:
	@scripts/demo

soak:
	@scripts/soak

coverage:
	@scripts/coverage
