"""Provides the simulator's low-level parts: the torch function mode, reversible patches and torch's private names."""
