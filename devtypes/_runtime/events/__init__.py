"""Represents device errors, hidden transfers and syncs as events, and raises, logs, counts or records them."""
