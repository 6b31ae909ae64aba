"""The gang's decisions, as pure functions, and the connections that carry them between the pods."""
