"""Where evaluation stands."""
