"""No real gang."""
