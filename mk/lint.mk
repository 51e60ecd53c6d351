.PHONY: lint lint-format lint-tidy lint-shell format

CPP_SOURCES = $(shell find bench examples include src tests -type f \
                -regex '.*\.\(c\|h\|cc\|hpp\|cu\)' | sort)

lint: lint-format lint-tidy lint-shell lint-python ## Run every linter

lint-format:
	@$(call need_tool,clang-format-14,clang-format-14)
	@clang-format-14 --dry-run --Werror $(CPP_SOURCES)

# GROUP picks one of the script's groups of files.
lint-tidy: | $(VENV)/bin/python
	@$(call need_tool,clang-tidy-19,$(BUILD_PACKAGES) clang-tidy-19 libomp-19-dev libamdhip64-dev \
	  libgmock-dev libbenchmark-dev libboost-context-dev python3-dev)
	@CUDA_HOME=$$($(CUDA_TOOLKIT)) tests/lint/tidy.sh $(GROUP)

lint-shell:
	@$(call need_tool,shellcheck,shellcheck)
	shellcheck .ci/run $$(grep -rlIE '^#!.*(/| )(ba)?sh$$' scripts tests)

format: $(VENV)/ready ## Format the C, C++, CUDA and Python code
	@scripts/need-packages clang-format-14
	@clang-format-14 -i $(CPP_SOURCES)
	$(VENV)/bin/ruff format .
