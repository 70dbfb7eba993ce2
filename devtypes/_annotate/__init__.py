"""`devtypes annotate`: writes device tags into a project, from what the analysis proves and what a run saw."""
