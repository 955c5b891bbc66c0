# Models as the first release shipped them, which must go on compiling, and are never edited. The Makefile includes this.

$(BUILD)/obj/tests/released/%.o: private ALL_CPPFLAGS += -D$(basename $(@F))_kind=released_$(basename $(@F))_kind
