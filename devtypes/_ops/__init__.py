"""The operation rules: what each operation demands of its operands and where its result lives."""

from devtypes._ops.book import RuleBook
from devtypes._ops.model import Excuse, Parameter, Result, Role, Rule

__all__ = ["Excuse", "Parameter", "Result", "Role", "Rule", "RuleBook"]
