"""For copies of the trainer of 0.1, which import these from here."""

from torchgang_runtime.contract import EXIT_STOPPED, EXIT_WRONG_SETTINGS, SettingsError

__all__ = ["EXIT_STOPPED", "EXIT_WRONG_SETTINGS", "SettingsError"]
