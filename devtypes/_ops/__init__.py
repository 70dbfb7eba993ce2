"""The operation rules: what each operation demands of its operands and where its result lives."""

from devtypes._ops.book import RuleBook
from devtypes._ops.model import Condition, Excuse, Parameter, Question, Result, Role, Rule

__all__ = ["Condition", "Excuse", "Parameter", "Question", "Result", "Role", "Rule", "RuleBook"]
