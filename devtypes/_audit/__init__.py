"""The audit: runs every engine on a project, reuses what no edit has changed, and proves fixes by running again."""
