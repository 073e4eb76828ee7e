# ROCM=6.3, 6.4, 7.2 or 7.14 runs demo, test, bench and soak on that release, not the installed one.

export PREFIX ?= /usr/local
export DESTDIR ROCM

BUILT := $(or $(CARGO_TARGET_DIR),target)/release
CARGO := scripts/with-rocm cargo
FUZZ_SECONDS ?= 600
export DIFFERENTIAL_MINUTES ?= 20

.PHONY: all demo test test-clients differential faults soak valgrind fuzz bench install uninstall dist

all: $(BUILT)/hiprtc

# A rule of its own, so that `sudo make install` needs no cargo after `make`.
$(BUILT)/hiprtc: Cargo.toml Cargo.lock build.rs $(shell find src -type f)
	cargo build --release --locked
	@touch '$@'

demo: all
	@scripts/with-rocm scripts/demo '$(BUILT)'

# SKIP leaves out the tests whose names hold its words.
test: all
	redis=$$(scripts/find-redis) && PATH="$$PATH:$$redis" \
	  $(CARGO) test --release --locked -- $(addprefix --skip=,$(SKIP))

# Only ROCm 7.2 runs whole clients and the bundler, and only 6.3 runs beside the machine's Python.
test-clients: all
	scripts/unpack-clients
	ROCM=6.3 $(CARGO) test --release --locked --test clients -- \
	  $(addprefix --skip=,rocfft bundler first_runs:: split::)
	ROCM=7.2 $(CARGO) test --release --locked --test clients -- --skip hip_python

differential: all
	$(CARGO) test --release --locked --test suite -- --ignored --nocapture fresh_seeds

faults: all
	FAULTS=all $(CARGO) test --release --locked --test suite -- --nocapture faults::

soak: all
	$(CARGO) test --release --locked --test endurance -- --nocapture soak

valgrind: all
	ROCM=6.3 $(CARGO) test --release --locked --test endurance -- valgrind

fuzz: all
	ROCM=6.3 scripts/with-rocm scripts/fuzz '$(BUILT)' $(FUZZ_SECONDS) $(TARGETS)

# CASES picks some, as in CASES='small hashcat'. A whole run also draws the README's chart.
# The clients need ROCm 7.2 in .deps; `make bench ROCM=` times the rest on the installed ROCm.
bench: ROCM := $(or $(ROCM),7.2)
bench: all
	scripts/unpack-clients
	$(CARGO) bench --locked --bench speed -- $(or $(CASES),--chart docs/speed.svg)

install: all
	packaging/install '$(BUILT)'

uninstall:
	packaging/install --remove

dist:
	packaging/dist
