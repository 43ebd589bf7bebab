"""What `targets` and `ops` list, as JSON data."""

from collections.abc import Mapping

from codegen.kernels.backend import Backend
from codegen.kernels.registry import PORTABLE
from codegen.ops import BUILT_IN
from codegen.report.model import FORMAT, Report
from codegen.target import builtin_targets, load_target


def targets_report() -> Report:
    targets = [
        {
            "name": target.name,
            "description": target.description,
            "backends": [*target.backends, PORTABLE],
            "memories": {name: memory.size for name, memory in target.writable.items()},
            "compiler": [target.toolchain.compiler, *target.toolchain.flags],
            "emulator": target.emulator and target.emulator.machine,
        }
        for target in map(load_target, builtin_targets())
    ]
    return {"format": FORMAT, "targets": targets}


def ops_report(backends: Mapping[str, Backend]) -> Report:
    ops = []
    for name, operator in sorted(BUILT_IN.items()):
        if operator.is_internal:
            continue
        kernels = [
            {
                "backend": backend,
                "kernel": kernel.name,
                "types": signature,
                "needs": [rule.statement for rule in kernel.rules],
            }
            for backend in backends
            for signature in operator.signatures
            for kernel in {k.name: k for k in backends[backend].find(name, signature)}.values()
            if not operator.is_view
        ]
        with_code = {kernel["types"] for kernel in kernels}
        ops.append(
            {
                "name": name,
                "types": list(operator.signatures),
                "view": operator.is_view,
                "folded_only": [
                    s for s in operator.signatures if s not in with_code and not operator.is_view
                ],
                "kernels": kernels,
            }
        )
    return {"format": FORMAT, "ops": ops}
