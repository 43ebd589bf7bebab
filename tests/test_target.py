import pytest

from codegen.support.errors import Refusal
from codegen.target import builtin_targets, load_target


def load(tmp_path, text, **options):
    path = tmp_path / "board.toml"
    path.write_bytes(text.encode())
    return load_target(str(path), **options)


@pytest.mark.parametrize("name", builtin_targets())
def test_builtin_targets_load(name):
    assert load_target(name.upper()).name == name


@pytest.mark.parametrize(
    ("text", "size"),
    [("4096", 4096), ("8KiB", 8192), ("8 kib", 8192), ("1.5MiB", 1_572_864), ("0x100", 256)],
)
def test_sizes(text, size):
    assert load_target("host", {"ram": text}).memories["ram"].size == size


@pytest.mark.parametrize("text", ["", "8KB", "-1", "0.3", "lots"])
def test_bad_sizes_name_the_key(text):
    with pytest.raises(Refusal, match=r"memories\.ram\.size"):
        load_target("host", {"ram": text})


def test_a_file_changes_only_what_it_names(tmp_path):
    text = '\ufeffextends = "cortex-m4"\r\n\r\n[memories.ram]\r\nsection = ".ccm"\r\n'
    target = load(tmp_path, text, memory_sizes={"RAM": "1KiB"})
    assert (target.name, target.backends) == ("board", ("arm_dsp",))
    assert (target.memories["ram"].section, target.memories["ram"].size) == (".ccm", 1024)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", '"extends"'),
        ('extends = "z80"', "no built-in target 'z80'"),
        ("extends = ", "not valid UTF-8 TOML"),
        ('extends = "host"\ncolour = 1', "colour"),
        ('extends = "host"\n[memories.ram]\nsise = 1', r"memories\.ram\.sise"),
        ('extends = "host"\n[memories.ram]\nsection = \'a"))\'', r"memories\.ram\.section"),
        ('extends = "arc-emsdp"\n[memories.X]\nsize = "8 KB"', r"memories\.x\.size"),
        ('extends = "arc-emsdp"\n[mli]\nrounding = "down"', r"mli\.rounding"),
        ('extends = "arc-emsdp"\ndma = "perhaps"', "dma"),
        ('extends = "cortex-m4"\n[memories.tcm]\nsize = 64', r"memories\.tcm\.section"),
    ],
)
def test_mistakes_name_the_key(tmp_path, text, message):
    with pytest.raises(Refusal, match=message):
        load(tmp_path, text)
