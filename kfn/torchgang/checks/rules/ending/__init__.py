"""Never finishes, or runs again."""
