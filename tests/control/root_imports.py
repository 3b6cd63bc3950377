"""An import-linter contract that lists all that the controller, which may run as root, can load.

The stock contracts list what is forbidden, so a new module would pass unnoticed.
"""

import sys

from importlinter import Contract, ContractCheck, fields, output


class OnlyThese(Contract):
    """Everything that `start` imports, however indirectly, is in `allowed` or in the standard library."""

    start = fields.StringField()
    allowed = fields.SetField(subfield=fields.StringField())

    def check(self, graph, verbose):
        reached, waiting, breaches = {self.start}, [self.start], []
        while waiting:
            importer = waiting.pop()
            for module in sorted(_loaded_by(importer, graph) - reached):
                if module in self.allowed:
                    reached.add(module)
                    waiting.append(module)
                elif module not in sys.stdlib_module_names:
                    breaches.append(f"{importer} loads {module}, which is not in the list.")
        return ContractCheck(kept=not breaches, metadata={"breaches": breaches})

    def render_broken_contract(self, check):
        for breach in check.metadata["breaches"]:
            output.print_error(breach)


def _loaded_by(module, graph):
    """What it imports, and its package. The top package imports lazily, so test_process.py checks that."""
    if "." not in module:
        return set()
    return graph.find_modules_directly_imported_by(module) | {module.rpartition(".")[0]}
