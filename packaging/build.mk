# Installing and packing. The Makefile includes this. PREFIX and DESTDIR have their usual meanings.

PREFIX ?= /usr/local
.PHONY: install uninstall deb dist

# What is installed, as FILE:FOLDER under the prefix. Both goals go by these lists.
PROGRAMS := $(BUILD)/ftrain:bin \
	$(addsuffix :share/ftrain/scripts,$(addprefix scripts/,train.sbatch quantise_idx.py decode_cosmos.py fashion_text.py))
DOCUMENTS := $(BUILD)/ftrain.1:share/man/man1 $(BUILD)/completion/ftrain:share/bash-completion/completions \
	$(addsuffix :share/ftrain/configs,$(wildcard configs/*.yaml)) $(addsuffix :share/doc/ftrain,README.md LICENSE) \
	$(addsuffix :share/doc/ftrain/docs,$(wildcard docs/*))
OWN_FOLDERS := share/ftrain/scripts share/ftrain/configs share/ftrain share/doc/ftrain/docs share/doc/ftrain

# Some shells leave the "~" of PREFIX=~/.local as it is.
install uninstall: export ROOT = $(DESTDIR)$(if $(filter ~ ~/%,$(firstword $(PREFIX))),$(subst ~,$(HOME),$(PREFIX)),$(PREFIX))
# $(call put,MODE,ENTRIES)
put = for entry in $(2); do install -D -m $(1) -t "$$ROOT/$${entry\#*:}" "$${entry%:*}" || exit; done

install:
	@$(MAKE) $(PARALLEL) all $(BUILD)/ftrain.1 $(BUILD)/completion/ftrain
	@$(call put,755,$(PROGRAMS))
	@$(call put,644,$(DOCUMENTS))
	@echo "Installed $$ROOT/bin/ftrain, with example configs in $$ROOT/share/ftrain/configs"

uninstall:
	@for entry in $(PROGRAMS) $(DOCUMENTS); do rm -f "$$ROOT/$${entry#*:}/$$(basename "$${entry%:*}")" || exit; done
	@for folder in $(OWN_FOLDERS); do rmdir "$$ROOT/$$folder" 2>/dev/null || true; done
	@echo "Removed ftrain from $$ROOT"

$(BUILD)/ftrain.1: $(BUILD)/ftrain packaging/man_page.sh
	$(call show,write)packaging/man_page.sh $< >$@

$(BUILD)/completion/ftrain: packaging/completion.bash
	@mkdir -p $(@D) && cp $< $@

deb:
	@scripts/packages.sh install build deb
	@rm -rf $(BUILD)/deb
	@$(MAKE) --no-print-directory install DESTDIR=$(abspath $(BUILD)/deb/debian/ftrain) PREFIX=/usr
	@packaging/deb.sh $(BUILD)/deb $(VERSION) $(BUILD)

dist:
	$(if $(wildcard .git),,$(error make dist packs the last commit, so it needs a git checkout))
	@mkdir -p $(BUILD)
	@git diff --quiet HEAD || echo "The archive leaves out your uncommitted changes." >&2
	@git archive --prefix=ftrain-$(VERSION)/ -o $(BUILD)/ftrain-$(VERSION).tar.gz HEAD
	@echo "$(BUILD)/ftrain-$(VERSION).tar.gz"
