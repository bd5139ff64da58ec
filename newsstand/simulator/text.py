"""Titles and summaries generated from the templates in `language.toml`."""

import itertools
import random
import re
from collections.abc import Iterator
from importlib.resources import files
from string import Template
from typing import NamedTuple

import msgspec
from msgspec import Struct

_SYNONYM_PATTERN = re.compile(r"\{(.*?)\}")


class Topic(Struct, frozen=True):
    """A topic and the phrases of its stories."""

    name: str
    category: str
    next_topic: str
    """The topic whose click logit increases after a read of this one."""
    tag: str
    actors: list[str]
    actions: list[str]
    angles: list[str]
    details: list[str]


class Language(Struct, frozen=True):
    """The contents of `language.toml`."""

    name_parts: list[list[str]]
    sources: list[str]
    headlines: list[str]
    summaries: list[str]
    topics: list[Topic]


LANGUAGE = msgspec.toml.decode(
    files(__package__).joinpath("language.toml").read_bytes(), type=Language
)
TOPICS = LANGUAGE.topics


class ArticleText(NamedTuple):
    """The generated text fields of one article."""

    title: str
    summary: str
    tags: tuple[str, ...]
    source: str


class TextGenerator:
    """A seeded generator of story texts."""

    def __init__(self, seed: int, synonym_probability: float) -> None:
        self._rng = random.Random(seed)
        self._synonym_probability = synonym_probability
        names = list(dict.fromkeys(map("".join, itertools.product(*LANGUAGE.name_parts))))
        self._rng.shuffle(names)
        # Each topic cycles through all names from a different offset, which delays repeats.
        stride = len(names) // len(TOPICS)
        self._names = [
            itertools.islice(itertools.cycle(names), topic_index * stride, None)
            for topic_index in range(len(TOPICS))
        ]

    def generate_story(self, topic_index: int, count: int) -> Iterator[ArticleText]:
        """Yield `count` near-duplicate texts of a new story: same entities, different wording."""
        phrases, choose = TOPICS[topic_index], self._rng.choice
        name, location = itertools.islice(self._names[topic_index], 2)
        entities = {"name": name, "place": location, "n": str(self._rng.randint(12, 95))}
        story_phrases = {
            "actor": choose(phrases.actors),
            "action": choose(phrases.actions),
            "angle": choose(phrases.angles),
            "detail": choose(phrases.details),
        }
        for source, headline, summary in zip(
            self._rng.sample(LANGUAGE.sources, count),
            itertools.cycle(self._shuffle_templates(LANGUAGE.headlines)),
            itertools.cycle(self._shuffle_templates(LANGUAGE.summaries)),
        ):
            yield ArticleText(
                self._render_sentence(headline, story_phrases, entities),
                self._render_sentence(summary, story_phrases, entities),
                (self._substitute_synonyms(phrases.tag), location),
                source,
            )

    def _shuffle_templates(self, templates: list[str]) -> list[str]:
        return self._rng.sample(templates, len(templates))

    def _render_sentence(
        self, template: str, story_phrases: dict[str, str], entities: dict[str, str]
    ) -> str:
        text = self._substitute_synonyms(
            Template(Template(template).safe_substitute(story_phrases)).substitute(entities)
        )
        return text[0].upper() + text[1:]

    def _substitute_synonyms(self, text: str) -> str:
        def choose_synonym(match: re.Match[str]) -> str:
            words = match[1].split("|")
            use_random_synonym = self._rng.random() < self._synonym_probability
            return self._rng.choice(words) if use_random_synonym else words[0]

        return _SYNONYM_PATTERN.sub(choose_synonym, text)
