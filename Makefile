# Every target installs what it needs, and says so. `make help` lists them.
VENV ?= .venv
BUILD_PACKAGES := g++ cmake ninja-build libhwy-dev libtbb-dev
# All that oneTBB's CMake package refers to, for builds that cannot use the installed one.
TBB_PACKAGES := libtbb-dev libtbb12 libtbbmalloc2 libtbbbind-2-5

# With relative paths in ccache, the several build folders share their objects.
export CCACHE_BASEDIR ?= $(CURDIR)
export CMAKE_BUILD_PARALLEL_LEVEL ?= $(shell nproc)

# $(call cannot_run,why) stops a target in the words that `make test` reports as a skip.
cannot_run = { echo "Cannot run here: make $@ $(strip $(1))." >&2; exit 1; }
# $(call need_program,name,where it comes from)
need_program = command -v $(1) >/dev/null || $(call cannot_run,needs $(1) $(2))
# $(call need_tool,program,its Debian package and any others)
need_tool = scripts/need-packages $(2) || $(call cannot_run,needs packages that apt did not install); \
            $(call need_program,$(1),on the PATH)

# $(call with_cpu_flag,flag,text)
with_cpu_flag = $(shell grep -qw $(1) /proc/cpuinfo && echo $(2))
# The demo builds only the vector path that it will run.
DEMO_ISA = $(or $(MORTAR_ISA),$(call with_cpu_flag,avx512vl,avx512),$(call with_cpu_flag,avx2,avx2), \
                $(call with_cpu_flag,asimd,neon))

.DEFAULT_GOAL := help
.PHONY: help demo configure test build-cpp test-cpp

help: ## List the targets
	@grep -hE '^[a-z-]+:.*## ' $(MAKEFILE_LIST) | sed -E 's/:.*## /\t/' | sort | expand -t 20

demo: ## Build and run a transformer layer's operators from C++
	@scripts/need-packages $(BUILD_PACKAGES)
	cmake -S . -B build/demo -G Ninja -DMORTAR_GPU=none -DMORTAR_EXAMPLES=ON -DMORTAR_ISAS=$(DEMO_ISA)
	cmake --build build/demo --target mortar_demo
	build/demo/examples/demo/mortar_demo

configure: ## Set up build/dev, where the tests are built
	@scripts/need-packages $(BUILD_PACKAGES) ccache libgtest-dev libboost-context-dev
	@test -f build/dev/build.ninja \
	  || cmake -S . -B build/dev -G Ninja -DMORTAR_GPU=none -DMORTAR_TESTS=ON -DMORTAR_EXAMPLES=ON

# The longest come first, so that the cores finish together.
CHECKS := cuda hip test-python test-gpu-sim test-cpp lint-tidy assurance-quick packages-quick \
          lint-python demo lint-format lint-shell

# build/dev is complete before the checks start, since two builds cannot share a folder.
# Steps share the cores, so PyTorch's idle threads must sleep rather than spin.
test: ## Run every test and linter
	@OMP_WAIT_POLICY=passive scripts/run-steps \
	  configure 'build-cpp $(VENV)/ready' python bench-libraries cpp-test-programs '$(CHECKS)'

build-cpp: configure
	cmake --build build/dev

test-cpp: build-cpp ## Run the C and C++ tests on each instruction set
	ctest --test-dir build/dev -L '^cpu$$' --no-tests=error --output-on-failure

include $(sort $(wildcard mk/*.mk))
