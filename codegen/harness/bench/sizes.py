"""Reads what built code takes in memory."""

from pathlib import Path


def image_sizes(image: Path) -> tuple[int, int]:
    """Bytes of flash and of static RAM, in an ELF program or object."""
    from elftools.elf.constants import SH_FLAGS
    from elftools.elf.elffile import ELFFile

    with image.open("rb") as file:
        headers = [section.header for section in ELFFile(file).iter_sections()]
    loaded = [header for header in headers if header.sh_flags & SH_FLAGS.SHF_ALLOC]
    return (
        sum(header.sh_size for header in loaded if header.sh_type != "SHT_NOBITS"),
        sum(header.sh_size for header in loaded if header.sh_flags & SH_FLAGS.SHF_WRITE),
    )
