# Each target sets up what it needs under build/, and runs fastq as installed from a wheel.
# PYTHON chooses the interpreter and ARGS goes to the command: make test PYTHON=python3.14t ARGS="-k channel"
PYTHON ?= python3
VERSION := $(shell $(PYTHON) -c 'import sys; print(*sys.version_info[:2], sep=".", end=sys.abiflags)')
FREE_THREADED := $(findstring t,$(VERSION))
ENV := build/python$(VERSION)
PY := $(ENV)/bin/python
INSTALL := $(PY) -m pip install --quiet --no-compile
SOURCES := pyproject.toml setup.py MANIFEST.in $(shell find src/fastq src/_fastq_worker -type f ! -name '*.pyc' ! -name '*.so')

# Without cached bytecode, every worker process would compile its modules again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint stubtest bench soak process-soak sanitize tsan asan dist clean
.NOTPARALLEL:

demo: $(ENV)/has-fastq
	$(PY) -m fastq.demo $(ARGS)

test: $(ENV)/has-test $(ENV)/has-fastq
	$(PY) -m pytest $(ARGS)

lint: $(ENV)/has-lint
	$(ENV)/bin/ruff check .
	PATH="$(ENV)/bin:$$PATH" cython-lint $$(find src tests examples bench -name '*.pyx' -o -name '*.pxd')
	$(ENV)/bin/mypy
	PYTHONPATH=src $(ENV)/bin/lint-imports --no-cache
	$(PY) tools/check_layers.py

stubtest: $(ENV)/has-lint $(ENV)/has-fastq
	$(PY) -m mypy.stubtest --allowlist tests/typing/stubtest-allowlist.txt --mypy-config-file pyproject.toml fastq._core

bench: $(ENV)/has-bench $(ENV)/has-fastq
	$(if $(FREE_THREADED),$(INSTALL) tonio)
	$(PY) -m bench $(ARGS) --chart build/bench.svg

soak: $(ENV)/has-fastq
	$(PY) tests/stress/soak.py $(or $(ARGS),--seconds 60)

process-soak: $(ENV)/has-fastq
	$(PY) tests/stress/process_soak.py $(ARGS)

# ThreadSanitizer cannot see the locks inside a free-threaded CPython, unless that is built with it too.
sanitize: $(if $(FREE_THREADED),,tsan) asan

# With thread-local variables on the heap, ThreadSanitizer would misread how glibc frees them.
tsan: FLAGS := -fsanitize=thread -ftls-model=initial-exec
tsan: OPTIONS := TSAN_OPTIONS=halt_on_error=1
asan: FLAGS := -fsanitize=address,undefined -fno-sanitize-recover=all
asan: OPTIONS := ASAN_OPTIONS=detect_leaks=0 PYTHONMALLOC=$(if $(FREE_THREADED),debug,malloc)
# Older sanitizers crash where addresses are very random, and some containers forbid turning that off.
SANITIZED = $(shell setarch -R true 2>/dev/null && echo setarch -R) env $(OPTIONS) CFLAGS="-g $(FLAGS)" \
	LD_PRELOAD=$$($(CC) -print-file-name=lib$@.so) PYTHONPATH=$(ENV)/$@ $(PY)

tsan asan: %: $(ENV)/has-test $(ENV)/%/fastq
	$(SANITIZED) -m pytest --quiet --exitfirst --capture=no tests/stress
	$(SANITIZED) tests/stress/soak.py --scale 0.1 $(or $(ARGS),--seconds 60)

dist: $(ENV)/has-dist $(ENV)/wheel
	rm -rf $(ENV)/repaired
	PATH="$(CURDIR)/$(ENV)/bin:$$PATH" auditwheel repair --wheel-dir $(ENV)/repaired $(ENV)/wheel/*.whl
	mkdir -p dist && cp build/sdist/* $(ENV)/repaired/* dist
	.ci/try-install $(PY) $(CURDIR)/$(ENV)/repaired/*.whl
	.ci/try-install $(PY) git+file://$(CURDIR)

clean:
	rm -rf build dist

# What the targets stand on.
REQUIRE = $(PY) -c 'import tomllib; project = tomllib.load(open("pyproject.toml", "rb"))["project"]; \
	print(*project$(1), sep="\n")' | $(INSTALL) --requirement /dev/stdin

$(ENV)/pyvenv.cfg: pyproject.toml
	$(PYTHON) -m venv $(ENV)
	@$(call REQUIRE,["dependencies"] + ["build"]) || { rm $@; false; }

$(ENV)/has-%: $(ENV)/pyvenv.cfg
	@echo "Installing the $* extra."
	@$(call REQUIRE,["optional-dependencies"]["$*"])
	@touch $@

build/sdist: $(SOURCES) | $(ENV)/pyvenv.cfg
	@rm -rf $@
	$(PY) -m build --quiet --quiet --sdist --outdir $@

$(ENV)/wheel: build/sdist | $(ENV)/pyvenv.cfg
	@rm -rf $@
	@echo "Compiling the core takes about a minute."
	@$(PY) -m pip wheel --quiet --no-cache-dir --no-deps --wheel-dir $@ $</* || { rm -rf $@; false; }

$(ENV)/has-fastq: $(ENV)/wheel $(ENV)/pyvenv.cfg
	@$(INSTALL) --force-reinstall --no-deps $</*
	@touch $@

$(ENV)/tsan/fastq $(ENV)/asan/fastq: build/sdist | $(ENV)/pyvenv.cfg
	@rm -rf $(@D)
	FASTQ_DEBUG=1 CFLAGS="-O1 -g1 $(FLAGS)" $(INSTALL) --no-cache-dir --no-deps --target $(@D) $</*
