"""The audit's cache: what each test and each probed function has found, and which edits can change that."""
