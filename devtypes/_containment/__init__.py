"""Keeps code that devtypes runs of its own accord from changing the user's files.

`scratch` is the entry point. It chooses between two methods. `overlay` has Linux itself put every write in a scratch
folder. Where that is not allowed, `redirect` does so for Python's file functions, and `backstop` refuses the rest.
`isolation` also takes the network and other programs away.
"""
