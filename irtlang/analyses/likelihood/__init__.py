"""`likelihood`: a model as a JAX function, for samplers and optimisers of the user's choice."""
