"""Takes the training state out of a script's objects, stores it, and puts it back. Private."""
