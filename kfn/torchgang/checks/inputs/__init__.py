"""From files, directories and kustomizations to objects that know their lines."""
