"""Times symgrad against its peers. Run it with `make bench`, and see `make bench ARGS=--help`.

A new benchmark is one folder in `workloads`, or one module in `micro`, `programs`, `scientific`,
`pretrained` or `language`, and is found by being there.
"""
