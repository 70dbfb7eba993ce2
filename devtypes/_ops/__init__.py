"""Reads from stub files the device rules of operations: which devices their arguments and results are on."""

from devtypes._ops.book import RuleBook
from devtypes._ops.model import Condition, Exemption, Parameter, Question, Result, Role, Rule

__all__ = ["Condition", "Exemption", "Parameter", "Question", "Result", "Role", "Rule", "RuleBook"]
