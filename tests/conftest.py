import gc
import os
from importlib import import_module
from pkgutil import walk_packages

import pytest
from hypothesis import HealthCheck, Phase, settings

import codegen

pytest.register_assert_rewrite("tests.support")

# Hypothesis draws on the literals of loaded modules, so a seed repeats only if those are the same.
for module in walk_packages(codegen.__path__, "codegen."):
    if module.name != "codegen.__main__":
        import_module(module.name)

# Little here makes reference cycles, so the collector need not look for them as often.
gc.freeze()
gc.set_threshold(50_000)

_COMMON = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
# Most examples build C, so shrinking a failure is left to the thorough profile.
settings.register_profile(
    "quick", max_examples=8, derandomize=True, phases=[Phase.explicit, Phase.generate], **_COMMON
)
settings.register_profile("thorough", max_examples=200, **_COMMON)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def _share_objects(tmp_path_factory):
    """Boards, the model of MLI and the C of each model are built once for each process."""
    os.environ["LITE2C_OBJECTS"] = str(tmp_path_factory.mktemp("objects"))


def pytest_runtest_setup(item):
    for marker in item.iter_markers("vendor"):
        if not os.environ.get(marker.args[0]):
            pytest.skip(f"needs a build of a vendor's library, named by {marker.args[0]}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """CI has every tool and the corpus, though no vendor's library, so other skips are faults."""
    report = yield
    is_required = os.environ.get("LITE2C_FORBID_SKIPS") and not item.get_closest_marker("vendor")
    if report.skipped and is_required:
        report.outcome = "failed"
        report.longrepr = f"This test may not skip here: {report.longrepr[-1]}"
    return report
