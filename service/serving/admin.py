"""Changes to rules and experiments. Each reloads this process's cache, so it applies at once."""

from datetime import tzinfo

from indexer.repositories import experiments, rules
from newsstand.data.rules import Rule, RuleInput
from newsstand.experiments.assignment import Experiment, ExperimentInput
from service.cache.serving_cache import ServingCache


class AdminService:
    """Writes rules and experiments."""

    def __init__(self, cache: ServingCache, zone: tzinfo) -> None:
        self._cache, self._zone = cache, zone

    def create_rule(self, rule_input: RuleInput, actor: str) -> Rule:
        """Validate and store a rule, and return it."""
        rule = rules.create_rule(self._cache.store, rule_input, actor, self._zone)
        self._cache.reload_collection(rules.RULES)
        return rule

    def end_rule(self, rule_id: str, actor: str) -> None:
        """End a rule now."""
        rules.end_rule(self._cache.store, rule_id, actor)
        self._cache.reload_collection(rules.RULES)

    def move_top_story(self, rule_id: str, position: int, actor: str) -> None:
        """Put a `top` rule at `position` among the top stories."""
        rules.move_top_story(self._cache.store, rule_id, position, actor)
        self._cache.reload_collection(rules.RULES)

    def start_experiment(self, experiment_input: ExperimentInput, actor: str) -> Experiment:
        """Start an experiment, and return it."""
        experiment = experiments.start_experiment(self._cache.store, experiment_input, actor)
        self._cache.reload_collection(experiments.EXPERIMENTS)
        return experiment

    def stop_experiment(self, name: str, actor: str) -> Experiment:
        """Stop an experiment, and return it with its end time."""
        experiment = experiments.stop_experiment(self._cache.store, name, actor)
        self._cache.reload_collection(experiments.EXPERIMENTS)
        return experiment
