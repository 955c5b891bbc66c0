# make fuzz builds $(BUILD)/fuzz/NAME for each target, with clang, libFuzzer and the sanitizers.

FUZZ_CC ?= clang
FUZZ_FLAGS := -std=c11 $(ALL_CPPFLAGS) -O1 -g -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all
FUZZ_SHARED := tests/fuzz/libfuzzer/entry.c tests/fuzz/targets.c $(addprefix core/base/,arena.c dtype.c error.c escape.c file.c names.c new_file.c shape.c text.c)

# $(call fuzz_target,NAME,SOURCES,LIBRARIES)
define fuzz_target
fuzz: $(BUILD)/fuzz/$(1)
$(BUILD)/fuzz/$(1): $(patsubst %.c,$(BUILD)/obj/fuzz/%.o,tests/fuzz/$(1).c $(2) $(FUZZ_SHARED))
	@mkdir -p $$(@D)/corpus/$(1)
	$$(call show,link)$$(FUZZ_CC) $$(FUZZ_FLAGS) $$(LDFLAGS) -Wl,--defsym=fuzz_chosen=fuzz_$(1) -o $$@ $$^ $(3) -lutf8proc -lm
endef

.PHONY: fuzz
$(eval $(call fuzz_target,safetensors,core/io/safetensors.c,-ljansson))
$(eval $(call fuzz_target,pickle,$(addprefix core/io/,pickle.c state_dict.c safetensors.c),-ljansson))
$(eval $(call fuzz_target,exif,data/exif.c))
$(eval $(call fuzz_target,idx,data/idx_file.c core/base/host.c core/io/safetensors.c,-lz -ljansson))
$(eval $(call fuzz_target,labels,data/table.c data/table_text.c))
$(eval $(call fuzz_target,captions,data/caption_table.c data/table_text.c,-ljansson))
$(eval $(call fuzz_target,config,$(wildcard core/config/*.c),-lyaml))
FUZZ_CODECS := $(wildcard data/formats/*.c) data/exif.c data/picture_decode.c
$(eval $(call fuzz_target,picture,$(FUZZ_CODECS),-lpng -ljpeg -lwebp -ltiff -lz))
$(eval $(call fuzz_target,npy,data/npy_file.c core/base/host.c core/config/tree.c core/io/safetensors.c,-larchive -lyaml -ljansson))
$(eval $(call fuzz_target,archive,$(filter-out data/loader.c,$(wildcard data/*.c data/formats/*.c core/config/*.c core/world/*.c)) \
	$(addprefix core/,base/host.c base/schema.c io/download.c io/pickle.c io/safetensors.c),$(LDLIBS)))

# clang does not define the macro by which gcc tells arenas that AddressSanitizer is watching.
$(BUILD)/obj/fuzz/%.o: %.c | $(BUILD)/stamps/fuzz_packages
	@mkdir -p $(@D)
	$(call show,compile)$(FUZZ_CC) $(FUZZ_FLAGS) -D__SANITIZE_ADDRESS__ -MMD -MP -c -o $@ $<

$(BUILD)/stamps/fuzz_packages:
	@CC='$(FUZZ_CC)' scripts/packages.sh check fuzz
	@mkdir -p $(@D) && touch $@
