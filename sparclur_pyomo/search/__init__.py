"""What the outer loop and the built-in tree share: the ledger, presolve, node bounds, and the answer."""
