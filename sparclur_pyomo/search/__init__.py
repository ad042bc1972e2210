"""What the outer loop and the branch and bound share: the ledger, presolve, node bounds, and the answer."""
