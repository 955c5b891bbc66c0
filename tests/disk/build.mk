# The disks that tests preload into ftrain. The Makefile includes this.

$(addprefix $(BUILD)/tests/,test_disk_faults test_nfs): | $(BUILD)/tests/disk.so $(BUILD)/tests/nfs.so
$(BUILD)/tests/disk.so $(BUILD)/tests/nfs.so: $(BUILD)/tests/%.so: tests/disk/library/%.c
	$(STAND_IN_LIBRARY)
