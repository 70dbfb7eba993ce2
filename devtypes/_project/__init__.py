"""Handles a project on disk: finds its files and notebooks, caches their reports, and applies fixes."""
