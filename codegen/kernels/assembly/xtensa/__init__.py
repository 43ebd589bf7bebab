"""Xtensa, as Espressif's ESP32 and ESP32-S3 have it: little-endian, with register windows."""
