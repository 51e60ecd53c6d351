# Checks that go beyond one run of the tests. docs/guarantees.md describes each.
.PHONY: golden properties mutants assurance-quick sanitize test-arm test-portability \
        cpp-test-programs golden-program

CASES ?= 100000
SEED ?= 1000
TEST_PROGRAMS := build/dev/tests/cpp
GOLDEN_HASHES := tests/cpp/golden_hashes.txt
HIGHWAY_NEWEST := $(CURDIR)/.deps/highway-1.4

golden-program: configure
	cmake --build build/dev --target mortar_golden

cpp-test-programs: configure
	cmake --build build/dev --target mortar_tests mortar_tests_sim mortar_golden

golden: golden-program ## Rewrite the golden hashes, after a change that is meant to alter bits
	$(TEST_PROGRAMS)/mortar_golden $(GOLDEN_HASHES) --write

properties: cpp-test-programs ## Compare CASES random calls on every back end
	MORTAR_TEST_CASES=$(CASES) MORTAR_TEST_SEED=$(SEED) tests/cpp/properties.sh $(TEST_PROGRAMS)

mutants: cpp-test-programs ## Plant each listed fault, and see a test fail
	python3 tests/mutants/run.py build/dev

assurance-quick: cpp-test-programs
	python3 tests/mutants/run.py build/dev --share 8 --seed "$$(git rev-parse HEAD 2>/dev/null)"

# $(call build_variant,folder under build/,target,CMake options)
build_variant = cmake -S . -B build/$(1) -G Ninja -DCMAKE_BUILD_TYPE=None -DMORTAR_GPU=none $(3) \
                && cmake --build build/$(1) --target $(2)

comma := ,
# Clang 19's dynamic frames leave the stack misaligned for AVX-512 arguments.
ADDRESS_FLAGS := -O1 -g1 -fsanitize=address$(comma)undefined -fno-sanitize-recover=all \
                 -mllvm -asan-stack-dynamic-alloca=0
SANITIZED := -DMORTAR_TESTS=ON -DCMAKE_CXX_COMPILER=clang++-19

# The thread sanitizer cannot see inside oneTBB, so that run gives mortar the tests' own pool.
sanitize: configure ## Run the tests under the address, undefined-behaviour and thread sanitizers
	@scripts/need-packages clang-19 libclang-rt-19-dev libomp-19-dev llvm-19
	$(call build_variant,asan,mortar_tests,$(SANITIZED) -DCMAKE_CXX_FLAGS="$(ADDRESS_FLAGS)")
	build/asan/tests/cpp/mortar_tests --gtest_brief=1 --gtest_filter='-OnGpu*'
	MORTAR_ISA=scalar build/asan/tests/cpp/mortar_tests --gtest_brief=1 --gtest_filter='Properties.*'
	$(call build_variant,tsan,mortar_tests,$(SANITIZED) -DMORTAR_ISAS= \
	  -DCMAKE_CXX_FLAGS="-O1 -g1 -fsanitize=thread")
	OMP_NUM_THREADS=1 build/tsan/tests/cpp/mortar_tests --gtest_brief=1 \
	  --gtest_filter='ManyCallers.*:OnCpu.ASuppliedPool*'

ARM_TBB := .deps/tbb-arm64
ARM_CXX := aarch64-linux-gnu-g++
ON_ARM := qemu-aarch64 -L /usr/aarch64-linux-gnu -E LD_LIBRARY_PATH=build/arm

$(ARM_TBB):
	@scripts/unpack-packages $@ arm64 $(TBB_PACKAGES)

# Highway's headers are copied out, since the host's /usr/include would hide the target's.
test-arm: $(ARM_TBB) ## Check the golden hashes on NEON, under QEMU
	scripts/need-packages cmake ninja-build libhwy-dev g++-aarch64-linux-gnu qemu-user
	mkdir -p build/arm/include && cp -pR /usr/include/hwy build/arm/include
	$(call build_variant,arm,mortar,-DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
	  -DCMAKE_CXX_COMPILER=$(ARM_CXX) -DCMAKE_CXX_FLAGS=-O2 \
	  -DCMAKE_PREFIX_PATH=$(abspath $(ARM_TBB))/usr \
	  -DMORTAR_HIGHWAY_INCLUDE_DIR=$(CURDIR)/build/arm/include)
	$(ARM_CXX) -std=c++20 -O1 -ffp-contract=off -Iinclude -Isrc -Itests -Itests/cpp tests/reference/*.cc \
	  tests/cpp/support/*.cc tests/cpp/golden.cc -Lbuild/arm -lmortar -o build/arm/mortar_golden
	MORTAR_ISA=neon $(ON_ARM) build/arm/mortar_golden $(GOLDEN_HASHES)
	MORTAR_ISA=scalar $(ON_ARM) build/arm/mortar_golden $(GOLDEN_HASHES)

$(HIGHWAY_NEWEST):
	@$(call need_program,micromamba,to fetch Highway 1.4 from conda-forge)
	@echo "Installing Highway 1.4 from conda-forge into $@."
	micromamba create --quiet --yes --no-deps --prefix $@ --override-channels \
	  --channel conda-forge libhwy=1.4 || { rm -rf $@; exit 1; }

# $(call golden_with,folder under build/) runs the usual program on another build of the library.
golden_with = LD_LIBRARY_PATH=$(CURDIR)/build/$(1) ldd $(TEST_PROGRAMS)/mortar_golden | grep build/$(1)/ \
              && LD_LIBRARY_PATH=$(CURDIR)/build/$(1) ctest --test-dir build/dev -L cpu -R golden \
                 --no-tests=error --output-on-failure

test-portability: golden-program $(HIGHWAY_NEWEST) ## Check the golden hashes with other compilers and processors
	scripts/need-packages clang-19 libomp-19-dev qemu-user
	qemu-x86_64 -cpu Nehalem $(TEST_PROGRAMS)/mortar_golden $(GOLDEN_HASHES)
	$(call build_variant,clang,mortar,-DCMAKE_CXX_COMPILER=clang++-19 -DCMAKE_CXX_FLAGS=-O3 \
	  -DMORTAR_HIGHWAY_INCLUDE_DIR=$(HIGHWAY_NEWEST)/include)
	$(call golden_with,clang)
	$(call build_variant,unoptimised,mortar,-DCMAKE_CXX_COMPILER=g++ -DCMAKE_CXX_FLAGS=-O0)
	$(call golden_with,unoptimised)
