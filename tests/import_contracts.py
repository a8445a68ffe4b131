"""An import-linter contract that forbids cycles between modules. `make lint` runs it.

The built-in `acyclic_siblings` collapses each package into one vertex. So it rejects two packages
whose modules interleave without a cycle, and misses a cycle through a package's `__init__`.
"""

import grimp
import networkx as nx
from importlinter import Contract, ContractCheck, output


class AcyclicModules(Contract):
    """Imports inside functions count, and those under `TYPE_CHECKING` do not."""

    def check(self, graph, verbose):
        # `graph` has the imports under TYPE_CHECKING, since the other contracts hold for those too.
        runtime = grimp.build_graph(
            *self.session_options["root_packages"],
            exclude_type_checking_imports=True,
            cache_dir=None,
        )
        imports = nx.DiGraph(
            {name: runtime.find_modules_directly_imported_by(name) for name in runtime.modules}
        )
        components = [each for each in nx.strongly_connected_components(imports) if len(each) > 1]
        cycles = [nx.find_cycle(imports.subgraph(each), min(each)) for each in components]
        return ContractCheck(kept=not cycles, metadata={"cycles": cycles})

    def render_broken_contract(self, check):
        for cycle in check.metadata["cycles"]:
            for importer, imported in cycle:
                output.print_error(f"{importer} -> {imported}")
            output.new_line()
