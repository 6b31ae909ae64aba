"""`torchgang doctor`: what a cluster lacks, and a short run that proves the rest."""
