# An ftrain with the tests' models, for the tests that run it.
$(BUILD)/tests/ftrain_models: $(BUILD)/obj/cmd/main.o $(BUILD)/obj/tests/ftrain_models.o $(BUILD)/libtests.a $(BUILD)/libftrain.a
	@mkdir -p $(@D)
	$(call show,link)$(CC) $(ALL_CFLAGS) $(LDFLAGS) -o $@ $^ $(LDLIBS)

$(addprefix $(BUILD)/tests/test_,components authoring format_2): | $(BUILD)/tests/ftrain_models
