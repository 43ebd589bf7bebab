# `make` builds the program and runs it on an emulated Cortex-M4. It needs lite2c,
# arm-none-eabi-gcc with newlib, and qemu-system-arm.
LITE2C ?= $(or $(wildcard ../../.venv/bin/lite2c),lite2c)
BUILD ?= build
OPTIONS := --name wake --target cortex-m4 --stream 1 --arena instance --weights separate
CFLAGS := -std=c11 -O2 -Wall -Wextra -mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16

.PHONY: run
run: $(BUILD)/wake.elf $(BUILD)/falling/wake_weights.bin
	cd $(BUILD) && qemu-system-arm -machine mps2-an386 -display none -serial none -monitor none \
	    -semihosting-config enable=on,target=native -kernel wake.elf

# The program is built from the first model's C alone. Of the second, it gets only the blob.
$(BUILD)/wake.elf: main.c board.c board.h $(BUILD)/rising/wake_weights.bin
	arm-none-eabi-gcc $(CFLAGS) -I$(BUILD)/rising main.c board.c $(BUILD)/rising/*.c -lm \
	    --specs=rdimon.specs -Wl,--section-start=.vectors=0 -o $@

$(BUILD)/%/wake_weights.bin: %.tflite Makefile
	$(LITE2C) compile $< -o $(@D) $(OPTIONS)
	touch $@
