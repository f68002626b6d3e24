"""The door: the columns' roles, and tables as checked, standardised arrays."""

from meanprocess.causal.studies._labels import FixedEffects
from meanprocess.causal.studies._roles import Names, Specification, as_seed, in_order, joined, names, one_of
from meanprocess.causal.studies._studies import FAMILIES, Studies, usable_rows
from meanprocess.causal.studies._treatment import Dose, Factor, Treatment, combinations, shown
from meanprocess.causal.studies._variables import Population, Study, Variables

__all__ = [
    "FAMILIES",
    "Dose",
    "Factor",
    "FixedEffects",
    "Names",
    "Population",
    "Specification",
    "Studies",
    "Study",
    "Treatment",
    "Variables",
    "as_seed",
    "combinations",
    "in_order",
    "joined",
    "names",
    "one_of",
    "shown",
    "usable_rows",
]
