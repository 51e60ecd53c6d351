.PHONY: generate generator-tools

generate: generator-tools ## Rewrite the files that follow from the table of operators
	$(VENV)/bin/python scripts/generate

generator-tools: $(VENV)/ready
	@scripts/need-packages clang-format-14

# A test runs the generator, to see that its files are up to date.
test-python: generator-tools
