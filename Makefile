PYTHON ?= python3
BIN := .venv/bin
TORCH := torch==2.13.0
TORCH_CPU_INDEX ?= https://download.pytorch.org/whl/cpu
# Keeps the demo's traffic on this host and out of the domain in which a lab's robots may be.
PRIVATE := ROS_AUTOMATIC_DISCOVERY_RANGE=LOCALHOST ROS_STATIC_PEERS= ROS_DOMAIN_ID=$$((30 + $$$$ % 30))
DEMO := rollouts/demo-$(shell date +%Y%m%d-%H%M%S)

# The venv has a ROS of its own, which a sourced distribution would shadow.
unexport PYTHONPATH AMENT_PREFIX_PATH RMW_IMPLEMENTATION ROS_DISTRO ROS_LOCALHOST_ONLY
export LD_LIBRARY_PATH := $(shell echo "$$LD_LIBRARY_PATH" | tr : '\n' | grep -v ^/opt/ros/ | paste -sd:)

.PHONY: setup demo interfaces test

setup: .venv/installed

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/demo-installed: setup.py | $(BIN)/pip
	@# PyPI's torch brings gigabytes of CUDA, so it is only the fallback.
	$(BIN)/pip install --no-deps --retries 0 --timeout 15 --extra-index-url $(TORCH_CPU_INDEX) $(TORCH)
	$(BIN)/pip install -e '.[demo]'
	$(BIN)/moh export demo --backend onnx
	touch $@

.venv/installed: setup.py | $(BIN)/pip
	@# The demo's torch cannot use a GPU.
	if [ -e .venv/demo-installed ] && [ ! -e $@ ]; then $(BIN)/pip uninstall -y torch; fi
	$(BIN)/pip install $(TORCH)
	$(BIN)/pip install -e '.[demo,train,serve,tensorrt,dev]'
	@# For the server's tests. It pins NumPy 1, and runs on 2.
	$(BIN)/pip install --no-deps openpi-client==0.1.2
	@# For the kernel tests. A CUDA build of torch brings its own.
	$(BIN)/pip show -q triton 2>/dev/null || $(BIN)/pip install triton==3.6.0
	$(BIN)/moh export demo --backend onnx
	touch $@ .venv/demo-installed

demo: .venv/demo-installed
	$(PRIVATE) $(BIN)/moh launch task:=pour_milk episodes:=1 record:=$(DEMO) video:=$(DEMO)/pour_milk.mp4

interfaces: build/interfaces/built

build/interfaces/built: $(shell find test/interfaces moh_interfaces) | setup
	rm -rf $(@D)
	AMENT_PREFIX_PATH="$(CURDIR)/.venv" cmake -S test/interfaces -B $(@D) -Wno-dev --log-level=WARNING
	cmake --build $(@D) --parallel 2 >/dev/null
	touch $@

test: setup interfaces
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal
