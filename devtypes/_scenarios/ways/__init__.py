"""The scenarios, one in each file. `table` lists them, and `_core/scenarios.py` describes them to users."""
