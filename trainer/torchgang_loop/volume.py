"""For copies of the trainer of 0.1, which import these from here."""

from torchgang_runtime.volume import names_in, once, open_replacing, replace_file, write_durably, writing_to

__all__ = ["names_in", "once", "open_replacing", "replace_file", "write_durably", "writing_to"]
