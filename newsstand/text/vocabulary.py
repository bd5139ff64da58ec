"""The vocabulary fitted on a publisher's articles, and bag-of-words matrices over it."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from scipy import sparse

from newsstand.numeric.arrays import ArrayLike, IntArray

# Below this many articles most words occur once, and dropping them would leave nothing.
_MIN_DOCUMENTS_FOR_PRUNING = 200


class Vocabulary:
    """A mapping from words to column indices."""

    def __init__(self, words: Sequence[str]) -> None:
        self.words = list(words)
        self._index = {word: index for index, word in enumerate(words)}

    @classmethod
    def fit(cls, documents: Sequence[Iterable[str]], size: int) -> "Vocabulary":
        """Return the vocabulary of the `size` words with the highest document frequency."""
        counts = Counter(word for document in documents for word in set(document))
        min_count = 2 if len(documents) >= _MIN_DOCUMENTS_FOR_PRUNING else 1
        frequent_words = [word for word, count in counts.items() if count >= min_count]
        return cls(sorted(frequent_words, key=lambda word: (-counts[word], word))[:size])

    def __len__(self) -> int:
        return len(self.words)

    def get_indices(self, document: Iterable[str]) -> IntArray:
        """Return the sorted, distinct indices of the in-vocabulary words of `document`."""
        indices = {self._index[word] for word in document if word in self._index}
        return np.array(sorted(indices), np.int32)


def build_bow_matrix(bags: Sequence[IntArray], size: int) -> ArrayLike:
    """Return the binary bag-of-words CSR matrix x, shape (len(bags), size)."""
    row_offsets = np.cumsum([0, *map(len, bags)], dtype=np.int32)
    indices = np.concatenate([np.empty(0, np.int32), *bags])
    ones = np.ones(len(indices), np.float32)
    return sparse.csr_array((ones, indices, row_offsets), shape=(len(bags), size))
