"""Reads from stub files the device rules of operations: where their operands must be, and where their results are."""

from devtypes._ops.book import RuleBook
from devtypes._ops.model import Condition, Exemption, Parameter, Question, Result, Role, Rule

__all__ = ["Condition", "Exemption", "Parameter", "Question", "Result", "Role", "Rule", "RuleBook"]
