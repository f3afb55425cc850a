# A thin front for Meson. Every target installs the packages that it lacks.

PREFIX ?= /usr/local
BUILD ?= build
SANITIZED = $(BUILD)-sanitized
FUZZED = $(BUILD)-fuzz
PACKAGED = $(BUILD)-deb
FUZZ_SECONDS ?= 60
SANITIZE = BUILD=$(SANITIZED) MESON_OPTIONS='-Db_sanitize=address,undefined -Doptimization=1 $(MESON_OPTIONS)'

.PHONY: all sanitized install deb demo test test-unit test-quick test-sanitized test-kernel test-install lint format fuzz bench deps clean

all:
	@scripts/deps build
	@test -e $(BUILD)/build.ninja || meson setup $(BUILD) $(MESON_OPTIONS)
	@ninja -C $(BUILD)

sanitized:
	@$(MAKE) --no-print-directory all $(SANITIZE)

install: all
	@scripts/install $(BUILD) "$(PREFIX)" "$(DESTDIR)"

deb:
	@scripts/deps build deb
	@scripts/make-deb $(PACKAGED)

demo: all
	@scripts/deps lab
	@tests/lab/enter $(BUILD) examples/demo

test: all
	@scripts/deps lab test cluster
	@tests/lab/debian-root tools
	@tests/lab/guest-kernel
	@tests/lab/kubernetes
	@tests/lab/programs
	@meson test -C $(BUILD) --print-errorlogs
	@tests/run $(BUILD) $(TESTS)

test-unit: all
	@meson test -C $(BUILD) --print-errorlogs

test-quick: all
	@scripts/deps lab quick
	@meson test -C $(BUILD) --print-errorlogs
	@LABS=$${LABS:-4} LAB_ROOTS=20 tests/run $(BUILD) -m quick $(TESTS)

test-sanitized:
	@$(MAKE) --no-print-directory test $(SANITIZE)

test-kernel: all
	@scripts/deps lab test
	@tests/lab/debian-root tools
	@tests/lab/guest-kernel
	@tests/lab/on-debian-kernel $(BUILD) $(TESTS)

test-install: all deb
	@scripts/deps lab install
	@tests/install/package $(BUILD) $(PACKAGED)/hushbox_*.deb
	@tests/install/clone $(BUILD) $(TESTS)

lint:
	@scripts/deps build lint
	@scripts/lint $(BUILD)

format:
	git ls-files '*.[ch]' | xargs clang-format -i

fuzz:
	@scripts/deps build fuzz
	@fuzz/run $(FUZZED) $(FUZZ_SECONDS) $(FUZZERS)

bench: all
	@scripts/deps lab bench cluster
	@tests/lab/debian-root
	@tests/lab/guest-kernel
	@tests/lab/kubernetes
	@tests/lab/programs
	@tests/lab/enter $(BUILD) /usr/bin/python3 -m bench $(BENCH)

deps:
	@scripts/deps all

clean:
	rm -rf $(BUILD) $(BUILD)-strict $(SANITIZED) $(FUZZED) $(PACKAGED)
