"""Python source as every engine sees it: a parsed file, a place in it, and edits to it."""
