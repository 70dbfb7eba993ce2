"""A project on disk: its files and notebooks, their cached reports, and the applying of fixes."""
