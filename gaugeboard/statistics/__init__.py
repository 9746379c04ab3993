"""Reductions over per-example gradients, Hessian products, and masked moments."""
