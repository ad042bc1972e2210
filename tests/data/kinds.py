"""One table of numbers in every form that the package reads."""

import dask.array as da
import numpy as np
import pandas as pd
import scipy.sparse

from sparclur_pyomo.data.design import Blocks


def _memmap(X, folder):
    np.save(folder / "X.npy", X)
    return np.load(folder / "X.npy", mmap_mode="r")


def _strided(X, folder):
    wide = np.zeros((2 * X.shape[0], 2 * X.shape[1]))
    wide[::-2, ::2] = X
    return wide[::-2, ::2]


def _mixed_frame(X, folder):
    frame = pd.DataFrame(X).add_prefix("x")
    return frame.assign(x0=frame["x0"].astype("Float64"), x2=frame["x2"].astype(object))


def _blocks(X, folder):
    top, middle, bottom = np.array_split(X, 3)
    return Blocks([top, scipy.sparse.csr_array(middle), np.asfortranarray(bottom)])


def _repeated_entries(X, folder):
    half = scipy.sparse.csr_array(X / 2)
    return scipy.sparse.csr_array((half.data.repeat(2), half.indices.repeat(2), 2 * half.indptr), X.shape)


def _chunked(X, bands, strips):
    return da.from_array(X, chunks=(-(-X.shape[0] // bands), -(-X.shape[1] // strips)), name=False)


KINDS = {
    "c": lambda X, _: np.ascontiguousarray(X),
    "fortran": lambda X, _: np.asfortranarray(X),
    "strided": _strided,
    "float32": lambda X, _: X.astype(np.float32),
    "fortran float32": lambda X, _: np.asfortranarray(X, dtype=np.float32),
    "big-endian": lambda X, _: X.astype(">f8"),
    "memmap": _memmap,
    "frame": lambda X, _: pd.DataFrame(X).add_prefix("x"),
    "mixed frame": _mixed_frame,
    "blocks": _blocks,
    "csr": lambda X, _: scipy.sparse.csr_array(X),
    "csc matrix": lambda X, _: scipy.sparse.csc_matrix(X),
    "coo": lambda X, _: scipy.sparse.coo_array(X),
    "repeated entries": _repeated_entries,
    "dask rows": lambda X, _: _chunked(X, 10, 1),
    "dask tiles": lambda X, _: _chunked(X, 3, 3),
    "dask sparse": lambda X, _: _chunked(X, 3, 2).map_blocks(scipy.sparse.csr_array),
}
"""Each takes values that float32 holds exactly, and a folder to write in."""
