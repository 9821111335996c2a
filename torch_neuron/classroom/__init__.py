"""For teaching: worked solutions, marking, proofs of separability and pictures."""
