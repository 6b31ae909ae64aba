"""`torchgang why`: the evidence, and the causes that are tried against it."""
