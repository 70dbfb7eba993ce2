"""Judges of the simulator that need no GPU. Each yields an entry of `op_db` and, for one case, None or a complaint."""
