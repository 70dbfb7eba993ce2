"""Implements the language server, which shows findings and inferred devices in an editor."""
