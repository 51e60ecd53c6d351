# The GPU back ends: simulated, compiled and on a device. docs/gpu.md describes each target.
.PHONY: test-gpu-sim cuda test-sass hip gpu-deps test-gpu

test-gpu-sim: configure ## Run the C++ tests on the GPU kernels, in the simulator
	cmake --build build/dev --target mortar_tests_sim mortar_golden_sim
	ctest --test-dir build/dev -L '^gpu-sim$$' --no-tests=error --output-on-failure

# Such as 80, gfx1100 or all.
ARCH ?=
# These builds are about the GPU, so they leave out the CPU's vector paths.
GPU_OPTIONS = -G Ninja -DMORTAR_ISAS= -DMORTAR_GPU_ARCHITECTURES='$(ARCH)'
GPU_DEPS := .deps/gpu
GPU_PYTHON ?= $(firstword $(wildcard $(abspath $(VENV))/bin/python) python3)

CUDA_TOOLKIT = scripts/need-nvcc $(VENV)/bin/python
# $(call from_conda,packages) installs them in the target's folder.
from_conda = $(call need_program,micromamba,to fetch $(1) from conda-forge); \
  echo "Installing $(1) from conda-forge into $@."; \
  micromamba create --quiet --yes --no-deps --prefix $(abspath $@) --override-channels \
    --channel conda-forge $(1) || { rm -rf $@; exit 1; }

# An empty CUDA_VISIBLE_DEVICES hides any GPU, so that the CPU is checked alike everywhere.
cuda: | $(VENV)/bin/python ## Compile the CUDA back end and its tests; ARCH=all for every architecture
	@$(CUDA_TOOLKIT) >/dev/null || $(call cannot_run,needs nvcc and could not install it from PyPI)
	@scripts/need-packages $(BUILD_PACKAGES) ccache libgtest-dev libboost-context-dev
	PATH="$$PATH:$$($(CUDA_TOOLKIT))/bin" cmake -S . -B build/cuda $(GPU_OPTIONS) -DMORTAR_GPU=cuda \
	  -DMORTAR_FORBID_SPILLS=ON -DMORTAR_TESTS=ON
	cmake --build build/cuda --target mortar_golden mortar_tests
	CUDA_VISIBLE_DEVICES= build/cuda/tests/cpp/mortar_golden $(GOLDEN_HASHES)

DISASSEMBLER := .deps/cuda-disassembler
SASS_TESTS := build/cuda/tests/sass

$(DISASSEMBLER):
	@$(call from_conda,cuda-cuobjdump=13.0 cuda-nvdisasm=13.0)

test-sass: export MORTAR_SASS_LISTING := build/cuda/sm_90.sass
test-sass: $(DISASSEMBLER) ## Run the tests on nvcc's sm_90 code in an interpreter, and count its work
	$(MAKE) cuda ARCH=90
	cmake --build build/cuda --target mortar_golden_sass mortar_tests_sass mortar_sass_costs
	PATH=$(abspath $(DISASSEMBLER))/bin:$$PATH cuobjdump -res-usage -elf -sass build/cuda/libmortar.so \
	  >$$MORTAR_SASS_LISTING
	$(SASS_TESTS)/mortar_golden_sass $(GOLDEN_HASHES)
	$(SASS_TESTS)/mortar_tests_sass --gtest_brief=1 --gtest_filter='-OnCpu*:OnCuda*'
	$(SASS_TESTS)/mortar_sass_costs

ifneq ($(wildcard /opt/rocm/bin/amdclang++),)
HIP_COMPILER := /opt/rocm/bin/amdclang++
else
HIP_COMPILER := clang++-19
HIP_PACKAGES := clang-19 clang-tools-19 lld-19 libomp-19-dev libamdhip64-dev rocm-device-libs
# Debian has all that gfx90a needs, but its device libraries predate gfx942 and RDNA 3.
ifeq ($(filter-out gfx90a,$(ARCH)),)
hip: ARCH = gfx90a
HIP_BITCODE = $$(dirname "$$(dpkg-query --listfiles rocm-device-libs | grep /ockl.bc)")
else
HIP_DEVICE_LIBS := .deps/rocm-device-libs
HIP_BITCODE = $(abspath $(HIP_DEVICE_LIBS))/lib/amdgcn/bitcode

$(HIP_DEVICE_LIBS):
	@$(call from_conda,rocm-device-libs=6.4.3)
endif
HIP_OPTIONS = -DMORTAR_ROCM=/usr -DMORTAR_ROCM_DEVICE_LIBS=$(HIP_BITCODE)
endif

hip: $(HIP_DEVICE_LIBS) ## Compile the HIP back end; ARCH=all for every architecture
	@test -z '$(HIP_PACKAGES)' || $(call need_program,apt-get,or ROCm in /opt/rocm)
	@$(call need_tool,$(HIP_COMPILER),$(BUILD_PACKAGES) ccache $(HIP_PACKAGES))
	cmake -S . -B build/hip $(GPU_OPTIONS) -DMORTAR_GPU=hip -DMORTAR_FORBID_SPILLS=ON \
	  -DCMAKE_CXX_COMPILER=$(HIP_COMPILER) $(HIP_OPTIONS) -DCMAKE_SHARED_LINKER_FLAGS=-Wl,--no-undefined
	cmake --build build/hip --target mortar

gpu-deps: $(VENV)/ready ## Gather into .deps/gpu what test-gpu needs on an offline machine
	rm -rf $(GPU_DEPS)
	scripts/unpack-packages $(GPU_DEPS) "$$(dpkg --print-architecture)" $(TBB_PACKAGES)
	@scripts/need-packages libhwy-dev googletest
	mkdir -p $(GPU_DEPS)/include
	cp -pR /usr/include/hwy $(GPU_DEPS)/include
	cp -pR /usr/src/googletest $(GPU_DEPS)
	$(VENV)/bin/uv pip install --quiet --python $(VENV)/bin/python --target $(GPU_DEPS)/python rich

GPU_TESTS := build/gpu/tests/cpp
ON_GPU = PYTHONPATH=build/gpu/python:$(GPU_DEPS)/python $(GPU_PYTHON)
SANITIZE = MORTAR_TEST_DEVICE=gpu compute-sanitizer --error-exitcode 1 --tool
BENCH_ARGS ?= --tokens 1 64 8192 --rounds 3

.PHONY: build-gpu
# The Python package is copied, so that the extension in python/ stays the CPU's.
build-gpu:
	@$(call need_program,nvcc,from the CUDA toolkit)
	@test -d $(GPU_DEPS) || { echo "Run \`make gpu-deps\` first, on any machine." >&2; exit 1; }
	cmake -S . -B build/gpu $(filter-out -G Ninja,$(GPU_OPTIONS)) -DMORTAR_GPU=cuda \
	  -DMORTAR_TESTS=ON -DMORTAR_SIMULATOR=OFF -DMORTAR_PYTHON=ON \
	  -DPython_EXECUTABLE="$$(command -v $(GPU_PYTHON))" \
	  -DMORTAR_HIGHWAY_INCLUDE_DIR=$(abspath $(GPU_DEPS))/include \
	  -DCMAKE_PREFIX_PATH=$(abspath $(GPU_DEPS))/usr \
	  -DMORTAR_GOOGLETEST_SOURCE_DIR=$(abspath $(GPU_DEPS))/googletest
	cmake --build build/gpu --parallel $$(nproc) --target mortar_golden mortar_tests mortar_python
	rm -rf build/gpu/python
	cp -R python build/gpu
	rm -f build/gpu/python/mortar/bench/*.so
	cp build/gpu/src/python/_native.abi3.so build/gpu/python/mortar
	cp build/gpu/bench/libmortar_floor.so build/gpu/python/mortar/bench

# The golden program goes first: it fails at once where there is no GPU.
test-gpu: build-gpu ## Run everything that needs an NVIDIA GPU, offline; fails without one
	MORTAR_TEST_DEVICE=gpu $(GPU_TESTS)/mortar_golden $(GOLDEN_HASHES)
	ctest --test-dir build/gpu -L '^gpu$$' --no-tests=error --output-on-failure
	$(ON_GPU) -m pytest -m gpu -o pythonpath=tests/python tests/python/test_gpu.py
	$(ON_GPU) -m mortar bench --device gpu --json build/gpu/bench.json $(BENCH_ARGS)
	@$(call need_program,compute-sanitizer,from the CUDA toolkit)
	$(SANITIZE) memcheck $(GPU_TESTS)/mortar_golden $(GOLDEN_HASHES)
	$(SANITIZE) racecheck $(GPU_TESTS)/mortar_golden $(GOLDEN_HASHES)
	$(SANITIZE) synccheck $(GPU_TESTS)/mortar_golden $(GOLDEN_HASHES)
