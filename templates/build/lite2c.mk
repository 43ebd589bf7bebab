# $(eval $(call lite2c_model,NAME,MODEL,FOLDER,OPTIONS))
#
# Adds the rule that compiles MODEL into FOLDER, and sets NAME_SOURCES and NAME_HEADER. The rule
# runs again when the model or a makefile changes. Needs GNU Make 4.3.

LITE2C ?= lite2c

define lite2c_model
$(1)_SOURCES := $(3)/$(1).c $(3)/$(1)_weights.c
$(1)_SOURCES += $(if $(filter --self-test,$(4)),$(3)/selftest/$(1)_selftest.c)
$(1)_SOURCES += $(if $(filter --monitor,$(4)),$(3)/monitor/$(1)_monitor.c)
$(1)_HEADER := $(3)/$(1).h
lite2c_goal := $$(.DEFAULT_GOAL)

# lite2c leaves an unchanged file's date alone, and make would then run it every time. So it
# would if it watched the compiler's .d files, which each build writes again.
$$($(1)_SOURCES) $$($(1)_HEADER) &: $(2) $$(filter-out %.d,$$(MAKEFILE_LIST))
	$$(LITE2C) compile $(2) --name $(1) -o $(3) $(4)
	touch $$($(1)_SOURCES) $$($(1)_HEADER)

.DEFAULT_GOAL := $$(lite2c_goal)
endef
