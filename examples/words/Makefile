# `make` builds the program for this machine, and plays it some synthesised words.
LITE2C ?= $(or $(wildcard ../../.venv/bin/lite2c),lite2c)
PYTHON ?= $(or $(wildcard ../../.venv/bin/python),python3)
BUILD ?= build
SAY ?= we nothing you eye ow

.PHONY: run
run: $(BUILD)/listen
	$(PYTHON) speak.py $(SAY) | $<

$(BUILD)/listen: main.c words.onnx Makefile
	$(LITE2C) compile words.onnx -o $(BUILD)/words
	$(CC) -std=c99 -O2 -Wall -Wextra -I$(BUILD)/words main.c $(BUILD)/words/*.c -lm -o $@
