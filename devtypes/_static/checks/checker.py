"""Defines `Checker`, in which the static checks collect their candidate findings for one file."""

import ast

from devtypes._ops import RuleBook
from devtypes._static.checks.evidence import Candidate, Evidence
from devtypes._static.context import Context, paths


class Checker:
    """Collects the candidate findings for one file. It can read the abstract interpreter's state, but run nothing."""

    def __init__(self, ctx: Context, rules: RuleBook) -> None:
        self.ctx, self.state, self.rules = ctx, ctx.state, rules
        self.evidence = Evidence()

    @property
    def serves_several_frameworks(self) -> bool:
        """Return whether a running function tells NumPy arrays from tensors, perhaps by means that are not followed."""
        return any(frame.scope.function in self.evidence.polymorphic for frame in self.ctx.frames)

    def propose(self, candidate: Candidate, node: ast.AST) -> None:
        """Record a candidate finding about the failure at `node`."""
        if not self.ctx.muted and not paths.pairs_unread_tests(self.ctx):
            candidate.path = [frame.called_at for frame in self.ctx.frames if frame.called_at] + [self.ctx.site(node)]
            entry = candidate.entry = self.ctx.entry
            around = entry.scope.function if entry else None
            candidate.assumed = self.ctx.made_up_self or (around is not None and around.owner is not None)
            candidate.repeated, candidate.constructing = self.ctx.repeats > 0, self.ctx.constructing > 0
            candidate.is_declared, candidate.tested = self.ctx.own_is_declared, paths.specially_tested(self.ctx)
            candidate.forked = paths.forks_in_other_files(self.ctx)
            candidate.needs_one_side = any(not test.about_device for test in self.ctx.spreads)
            self.evidence.candidates.append(candidate)
