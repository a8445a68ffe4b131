"""A sparse product and its gradient, by default with a 5-point Laplacian of 90,000 unknowns."""

from scipy import sparse

REQUIRED = 1.0


def problem(rng, side=300, columns=1, hubs=1):
    """With `hubs` above 1, the matrix is a random graph, whose degrees are the more skewed."""
    size = side**2
    if hubs == 1:
        line = sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(side, side))
        matrix = sparse.kronsum(line, line)
    else:
        rows = rng.permutation(size)[(size * rng.random(8 * size) ** hubs).astype(int)]
        coordinates = rows, rng.integers(size, size=rows.size)
        matrix = sparse.coo_array((rng.standard_normal(rows.size), coordinates), (size, size))
    shape = (size, columns) if columns > 1 else size
    return sparse.csr_array(matrix), rng.standard_normal(shape), rng.standard_normal(shape)


def with_symgrad(matrix, dense, cotangent):
    import symgrad as sg

    x, g = (sg.sym.Variable(name, dense.shape, dense.dtype) for name in "xg")
    y = matrix @ x
    function = sg.compile([y, sg.grad(y, x, g)], [x, g])
    return lambda: function(dense, cotangent)


def with_scipy(matrix, dense, cotangent):
    transposed = matrix.T.tocsr()
    return lambda: [matrix @ dense, transposed @ cotangent]


VERSIONS = {("symgrad", ""): with_symgrad, ("numpy", "SciPy's CSR"): with_scipy}
