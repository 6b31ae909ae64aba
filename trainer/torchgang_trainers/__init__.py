"""Stop, save and resume for Transformers' and Lightning's Trainer, with no edit to the script."""
