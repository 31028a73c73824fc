# Everything is written under $(BUILD). CFLAGS, CPPFLAGS and LDFLAGS are the user's.

BUILD ?= build
CFLAGS ?= -O2 -g
PYTHON ?= /usr/bin/python3
JOBS := $(shell nproc)
export PATH := $(abspath $(BUILD))/tools/cuda/bin:$(PATH):$(abspath $(BUILD))/tools/bin
# The end-to-end tests and the benchmark make files of several owners, and act as other users.
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo -E) env "PATH=$(PATH):/usr/sbin:/sbin"
TEST_ENV := CUKILN_BUILD=$(abspath $(BUILD)) PYTHONPATH=$(abspath tests/e2e/lib)

LIBRARIES := glib-2.0 libarchive libcrypto libcurl jansson libzstd libisal zlib yaml-0.1 libelf \
	libseccomp
WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wformat=2 \
	-Wno-format-nonliteral -Wno-missing-field-initializers $(if $(WERROR),-Werror)
LIBRARY_CFLAGS := $(patsubst -I%,-isystem %,$(shell pkg-config --cflags $(LIBRARIES) 2>/dev/null))
PROJECT_CFLAGS := -std=gnu11 -D_GNU_SOURCE -I. -DBUILD_DIR='"$(BUILD)"' -pthread \
	$(LIBRARY_CFLAGS) $(WARNINGS)
LDLIBS = $(shell pkg-config --libs $(LIBRARIES)) -pthread
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all

LIBRARY_SOURCES := $(sort $(wildcard builder/*.c builder/*/*.c builder/install/*/*.c \
	registry/*.c image/*.c support/*.c))
COMMAND_SOURCES := $(sort $(wildcard cmd/*.c cmd/*/*.c))
UNIT_SOURCES := $(sort $(wildcard tests/unit/*_test.c))
UNIT_SHARED_SOURCES := $(filter-out $(UNIT_SOURCES),$(sort $(wildcard tests/unit/*.c)))
FUZZ_SOURCES := $(filter-out %/main.c,$(sort $(wildcard tests/fuzz/*.c)))
UNIT_TESTS := $(UNIT_SOURCES:%.c=$(BUILD)/%)
objects = $(patsubst %.c,$(BUILD)/%.o,$1)

.DELETE_ON_ERROR:
.SECONDARY:
.PHONY: all demo clean

all: $(BUILD)/cukiln $(BUILD)/cukiln.1

$(BUILD)/cukiln: $(call objects,$(COMMAND_SOURCES)) $(BUILD)/libcukiln.a
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LDLIBS)

$(BUILD)/libcukiln.a: $(call objects,$(LIBRARY_SOURCES))
	$(RM) $@
	$(AR) qcs $@ $^

# A part's data/ folder is compiled in with EMBED_FILE, which the compiler's .d files miss.
.SECONDEXPANSION:
$(BUILD)/%.o: %.c $$(wildcard $$(dir $$*)data/*)
	@mkdir -p $(@D)
	$(CC) $(PROJECT_CFLAGS) $(CPPFLAGS) $(CFLAGS) -MMD -MP -c -o $@ $<

# The probe runs inside images, so it takes none of the user's flags. See probe/old_glibc.h.
$(BUILD)/probe: $(wildcard builder/smoke/probe/*.[ch] builder/smoke/probe/data/*) support/embed.h
	@mkdir -p $(@D)
	$(CC) -std=gnu11 -D_GNU_SOURCE -I. $(WARNINGS) -Os -s -o $@ $(filter %.c,$^) \
		-Wl,--wrap=__libc_start_main,--no-as-needed -l:libdl.so.2 -l:libpthread.so.0

$(BUILD)/builder/smoke/probe_files.o: $(BUILD)/probe

# So do the stand-ins. Those for the other CPU need a cross compiler, and are empty without one.
CROSS_CC ?= $(firstword $(wildcard \
	/usr/bin/$(if $(filter aarch64,$(shell uname -m)),x86_64,aarch64)-linux-gnu-gcc))
STAND_IN_SOURCES := $(wildcard builder/rehearsal/stand_in/*.[ch]) builder/cuda/gpu_code.h \
	builder/inventory/fatbin_format.h builder/smoke/probe/old_glibc.h
STAND_IN_FLAGS = -std=gnu11 -D_GNU_SOURCE -I. $(WARNINGS) -Os -s -shared -fPIC -fvisibility=hidden \
	-o $@ $(filter %.c,$^) -Wl,-z,defs,-z,nodelete,--no-as-needed -l:libdl.so.2 -l:libpthread.so.0

$(BUILD)/libstand-in.so: $(STAND_IN_SOURCES)
	@mkdir -p $(@D)
	$(CC) $(STAND_IN_FLAGS)

$(BUILD)/cross-libstand-in.so: $(STAND_IN_SOURCES) $(wildcard $(CROSS_CC))
	@mkdir -p $(@D)
	$(if $(CROSS_CC),$(CROSS_CC) $(STAND_IN_FLAGS),: >$@)

$(BUILD)/builder/rehearsal/loan.o: $(BUILD)/libstand-in.so $(BUILD)/cross-libstand-in.so

demo:
	scripts/install-needs build demo
	$(MAKE) -s -j$(JOBS)
	scripts/demo $(BUILD)

clean:
	$(if $(wildcard $(BUILD)/test-cache),$(AS_ROOT)) $(RM) -r $(BUILD)

include packaging/packaging.mk

# Tests

.PHONY: test unit-test run-unit-tests e2e-test long-test

test:
	scripts/install-needs build test
	$(MAKE) -s -j$(JOBS) unit-test
	$(MAKE) -s -j$(JOBS) e2e-test

unit-test:
	$(MAKE) BUILD=$(BUILD)/sanitized CFLAGS='-g $(SANITIZERS)' run-unit-tests

run-unit-tests: $(UNIT_TESTS)
	@set -e; for test in $^; do G_SLICE=always-malloc $$test; done

$(BUILD)/tests/unit/%_test: $(BUILD)/tests/unit/%_test.o $(call objects,$(UNIT_SHARED_SOURCES)) \
		$(BUILD)/libcukiln.a
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $(filter %.o,$^) $(filter %.a,$^) $(LDLIBS) -lcmocka

$(BUILD)/tests/unit/fuzz_test: $(call objects,$(FUZZ_SOURCES))

# More workers than cores, since the tests often wait for the network.
e2e-test: $(BUILD)/cukiln
	@$(AS_ROOT) $(TEST_ENV) \
		$(PYTHON) -B -m pytest -p no:cacheprovider -n 4 --dist loadfile -ra -m 'not long' \
		tests/e2e $(TESTS)

# What takes too long for every change: the files tests/e2e/long_*.py, and tests marked "long".
long-test:
	$(MAKE) e2e-test TESTS="-o 'python_files=long_*.py test_*.py' -m long $(TESTS)"

# Fuzzing. With -j, several targets run at once.

.PHONY: fuzz fuzzer
FUZZ_TARGETS ?= $(notdir $(wildcard tests/fuzz/seeds/*))
FUZZ_SECONDS ?= 600

fuzz: $(FUZZ_TARGETS:%=fuzz-%)

fuzz-%: fuzzer
	tests/fuzz/run $(BUILD)/fuzz $* -max_total_time=$(FUZZ_SECONDS)

fuzzer:
	scripts/install-needs build fuzz
	$(MAKE) -s -j$(JOBS) BUILD=$(BUILD)/fuzz CC=clang \
		CFLAGS='-O1 -g $(SANITIZERS) -fsanitize=fuzzer-no-link' $(BUILD)/fuzz/cukiln-fuzz

$(BUILD)/cukiln-fuzz: $(call objects,tests/fuzz/main.c $(FUZZ_SOURCES)) $(BUILD)/libcukiln.a
	$(CC) $(CFLAGS) -fsanitize=fuzzer $(LDFLAGS) -o $@ $^ $(LDLIBS)

.PHONY: soak

soak:
	scripts/install-needs build test
	$(MAKE) -s -j$(JOBS)
	@$(AS_ROOT) $(TEST_ENV) CUKILN_SOAK=long \
		$(PYTHON) -B -m pytest -p no:cacheprovider -s tests/e2e/test_soak.py tests/e2e/test_edits.py

# The test on a real GPU. Its files are made on a host with a network, and need nothing installed.

.PHONY: gpu-test-files gpu-test
GPU_TEST ?= $(BUILD)/gpu-test

gpu-test-files: $(BUILD)/cukiln $(BUILD)/launcher
	$(TEST_ENV) $(PYTHON) -B tests/gpu/prepare.py $(GPU_TEST)

gpu-test:
	sh tests/gpu/run $(GPU_TEST)

# Builds real stacks from tests/stacks, gigabytes each, and judges them. STACKS=cupy picks one.

.PHONY: stack-test

stack-test: $(BUILD)/cukiln
	@$(AS_ROOT) CUKILN_STORE=$(abspath $(BUILD))/test-cache/stacks \
		$(PYTHON) -B -u tests/stacks/verdicts.py --cukiln $< $(STACKS)

# Rehearses real PyTorch programs for three versions of CUDA. STACKS=cuda13 picks one.

.PHONY: rehearsal-test

rehearsal-test: $(BUILD)/cukiln
	scripts/install-needs build test
	@$(AS_ROOT) CUKILN_STORE=$(abspath $(BUILD))/test-cache/stacks \
		$(PYTHON) -B -u tests/rehearsal/verdicts.py --cukiln $< $(STACKS)

.PHONY: bench

bench:
	scripts/install-needs build bench
	$(MAKE) -s -j$(JOBS) all $(BUILD)/tests/bench/floor
	@$(AS_ROOT) $(TEST_ENV) \
		$(PYTHON) -B -u tests/bench/run.py $(CASES)

$(BUILD)/tests/bench/floor: $(BUILD)/tests/bench/floor.o $(BUILD)/libcukiln.a
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LDLIBS)

# Linters

.PHONY: lint tidy format

SOURCE_FOLDERS := $(wildcard cmd builder registry image support packaging tests)
C_FILES := $(sort $(shell find $(SOURCE_FOLDERS) -name '*.[ch]'))
# The probe and the stand-ins are programs of their own.
HEADERS := $(filter-out builder/smoke/probe/% builder/rehearsal/stand_in/% tests/%, \
	$(filter %.h,$(C_FILES)))
RUFF ?= $(BUILD)/tools/bin/ruff
MYPY ?= $(BUILD)/tools/bin/mypy

lint: tidy
	@clang-format --dry-run -Werror $(C_FILES)
	scripts/check-includes
	@printf '#include "%s"\n' $(HEADERS) | $(CC) $(PROJECT_CFLAGS) -Werror -fsyntax-only -xc -
	scripts/check-inputs
	shellcheck $$(grep -rlE '^#(!.*(/|env )| shellcheck shell=)(ba)?sh$$' --exclude-dir=seeds \
		.ci scripts $(SOURCE_FOLDERS))
	$(RUFF) check --no-cache .
	$(RUFF) format --no-cache --check .
	$(MYPY) --strict --ignore-missing-imports --cache-dir $(BUILD)/mypy \
		$$(find builder packaging -name '*.py')

tidy: $(patsubst %.c,$(BUILD)/%.tidy,$(filter %.c,$(C_FILES)))

$(BUILD)/%.tidy: %.c .clang-tidy
	@mkdir -p $(@D)
	@echo clang-tidy $<
	@clang-tidy --quiet $< -- $(PROJECT_CFLAGS) -fno-caret-diagnostics \
		-Xclang -analyzer-config -Xclang max-nodes=20000
	@touch $@

format:
	clang-format -i $(C_FILES)
	$(RUFF) format --no-cache .

-include $(patsubst %.c,$(BUILD)/%.d,$(filter %.c,$(C_FILES)))
