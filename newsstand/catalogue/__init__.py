"""The articles that one process can recommend, held in memory."""

from newsstand.catalogue.catalogue import Catalogue
from newsstand.catalogue.encoding_table import EncodingTable
from newsstand.catalogue.pool import CandidatePool

__all__ = ["CandidatePool", "Catalogue", "EncodingTable"]
