ONEDNN := .deps/onednn
LLAMA := .deps/llama
BENCH_REPORT := build/bench.json

# conda-forge's oneDNN needs a newer libstdc++ than the one that Python would load first.
MORTAR_BENCH = PYTHONPATH=python LD_PRELOAD=$(realpath $(ONEDNN)/lib/libstdc++.so.6) \
  $(VENV)/bin/python -m mortar bench

.PHONY: bench bench-sweep bench-busy bench-docs bench-libraries

bench: $(ONEDNN) $(LLAMA) bench-libraries ## Time every operator beside its peers; ARGS go to `mortar bench`
	$(MORTAR_BENCH) $(ARGS) \
	  $(if $(filter --check --sweep --load,$(ARGS)),,--json $(BENCH_REPORT) --chart build/bench.svg)

bench-sweep: bench-libraries ## Look for cliffs on shapes from a fresh seed
	$(MORTAR_BENCH) $(ARGS) --sweep --json build/sweep.json

bench-busy: bench-libraries ## Time the default threads against one, beside busy processes
	cmake --build build/dev --target mortar_busy_cores
	build/dev/bench/mortar_busy_cores

bench-docs: python ## Rewrite the table and chart of docs/performance.md from the last run
	$(MORTAR_BENCH) --load $(BENCH_REPORT) \
	  --markdown docs/performance.md --chart docs/performance.svg

$(ONEDNN): PACKAGE := onednn=3.13.*=omp*
$(LLAMA): PACKAGE := llama.cpp=9222=cpu*
$(ONEDNN) $(LLAMA):
	@if command -v micromamba >/dev/null; then \
	  echo "Installing $(PACKAGE) from conda-forge into $@."; \
	  micromamba create --quiet --yes --prefix $(abspath $@) --override-channels \
	    --channel conda-forge '$(PACKAGE)' || { rm -rf $@; echo "Going on without it."; }; \
	else echo "micromamba is not installed, so $(notdir $@) will not be run."; fi

bench-libraries: python
	@scripts/need-packages libbenchmark-dev
	@grep -qx 'MORTAR_BENCHMARKS:BOOL=ON' build/dev/CMakeCache.txt \
	  || cmake -B build/dev -DMORTAR_BENCHMARKS=ON
	@test ! -d $(ONEDNN) || grep -q '^dnnl_DIR:.*$(ONEDNN)' build/dev/CMakeCache.txt \
	  || cmake -B build/dev -Ddnnl_DIR=$(abspath $(ONEDNN))/lib/cmake/dnnl
	@test ! -d $(LLAMA) || grep -q '^LLAMA_LIBRARY:.*$(LLAMA)' build/dev/CMakeCache.txt \
	  || cmake -B build/dev -DLLAMA_PREFIX=$(abspath $(LLAMA))
	cmake --build build/dev --target mortar_bench
	@ln -sfr build/dev/bench/libmortar_*.so python/mortar/bench/

test-python: bench-libraries
