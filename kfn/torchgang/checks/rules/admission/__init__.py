"""Never admitted, or never started."""
