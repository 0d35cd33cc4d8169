"""Model families and the engine that runs them."""
