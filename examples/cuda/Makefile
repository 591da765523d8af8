# Builds each test into build/<arch>/. For example: make ARCHS="sm_80 sm_90"

NVCC ?= $(or $(shell command -v nvcc),/usr/local/cuda/bin/nvcc)
NVCCFLAGS ?= -O2 -std=c++17 -Xcompiler -Wall,-Wextra,-Werror

ifndef ARCHS
ARCHS := $(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null \
	| sed -n 's/^\([0-9]*\)\.\([0-9]\)$$/sm_\1\2/p')
endif

comma := ,
archs := $(sort $(subst $(comma), ,$(ARCHS)))
tests := $(basename $(wildcard *_test.cu))

.PHONY: all clean
.DELETE_ON_ERROR:

all: $(foreach arch,$(archs),$(addprefix build/$(arch)/,$(tests)))
	$(if $(archs),,$(error nvidia-smi found no GPU; name the architectures, as in ARCHS=sm_90))

# Machine code only, with no PTX, so that the driver cannot recompile a test for another GPU.
define rule
build/$(1)/%: %.cu check.cuh
	@mkdir -p $$(@D)
	$$(NVCC) $$(NVCCFLAGS) -gencode arch=$(subst sm_,compute_,$(1)),code=$(1) -o $$@ $$<
endef
$(foreach arch,$(archs),$(eval $(call rule,$(arch))))

clean:
	rm -rf build
