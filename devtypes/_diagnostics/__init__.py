"""Defines the `Finding` that every engine reports, and the ignore comments, baseline and journal that handle it."""
