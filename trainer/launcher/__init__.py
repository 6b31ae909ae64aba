"""A pod's life. It is PID 1: it sets the pod up, joins the gang, runs the workers, and says how the run has ended."""
