"""Linear algebra: norms, distances, contractions, decompositions and solvers."""
