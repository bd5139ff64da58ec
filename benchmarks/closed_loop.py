"""Simulated users against the real feed code: `python -m benchmarks.closed_loop`.

First an experiment of the default against `bow`. Then three simulations with the same seed, each
served by one policy and retrained only on its own recent log, to detect feedback-loop degradation.
All data is simulated: the results test the implementation and predict no real site's lift.
"""

import time
from typing import NamedTuple

from newsstand.data.requests import RankingPolicy
from newsstand.experiments.assignment import ExperimentInput, get_paper_variants
from newsstand.experiments.report import ExperimentReport, compute_report
from newsstand.experiments.tables import build_lift_table
from newsstand.experiments.traffic import count_traffic
from newsstand.settings import Settings
from newsstand.settings.training import LIGHT_PRESET
from newsstand.simulator import Newsroom, NewsroomConfig
from newsstand.simulator.closed_loop import ClosedLoop
from newsstand.timestamps import DAY, HOUR
from newsstand.training.options import TrainingOptions
from newsstand.training.run import train

START_TIME = 1_800_000_000.0
"""The time at which the feed replaces the logging policy, which runs for a week."""
ROUND_SECONDS = 3 * DAY
TRAINING_WINDOW_SECONDS = 2 * ROUND_SECONDS

# Lighter than the defaults, so that eleven training runs take a minute or two.
LIGHT_SETTINGS = Settings().with_overrides(LIGHT_PRESET)
BOW_SETTINGS = LIGHT_SETTINGS.with_overrides(
    {"reader": {"model": "bow", "others": []}, "blend": {"probe_lists": 1}}
)
POLICIES = {
    "default": (RankingPolicy(), LIGHT_SETTINGS),
    "bow": (RankingPolicy("bow", "relevance"), BOW_SETTINGS),
    "trending": (RankingPolicy(ranking="trending"), None),
}


class RoundResult(NamedTuple):
    """The metrics of one retraining interval."""

    ctr: float
    coverage: float
    """The fraction of the articles turning a day old in the round that had an impression."""


def create_simulation(user_count: int, days: float, seed: int) -> tuple[Newsroom, ClosedLoop]:
    """Return a newsroom and its closed loop, after a week of the logging policy."""
    config = NewsroomConfig(
        seed=seed, readers=user_count, days=7 + days, end=START_TIME + days * DAY
    )
    newsroom = Newsroom(config)
    loop = ClosedLoop(newsroom.articles, newsroom.audience())
    loop.run_logging_policy(START_TIME)
    return newsroom, loop


def run_experiment(user_count: int = 1500, days: int = 7, seed: int = 0) -> ExperimentReport:
    """Return the report of a simulated experiment of the default against `bow`."""
    newsroom, loop = create_simulation(user_count, days, seed)
    loop.activate(
        train(loop.build_log(), LIGHT_SETTINGS, TrainingOptions(seed)).generation,
        LIGHT_SETTINGS.feed,
    )
    experiment = ExperimentInput("simulated", get_paper_variants(50)).to_record(START_TIME, seed)
    loop.serve(newsroom.config.end, lambda user_id: experiment.get_variant(user_id).policy)
    return compute_report(experiment, loop.events, START_TIME, newsroom.config.end)


def run_feedback_loop(
    policy_name: str, user_count: int = 400, round_count: int = 5, seed: int = 0
) -> list[RoundResult]:
    """Return each round's metrics for a policy that is retrained on its own log."""
    policy, settings = POLICIES[policy_name]
    newsroom, loop = create_simulation(user_count, round_count * ROUND_SECONDS / DAY, seed)
    starts = [START_TIME + round_index * ROUND_SECONDS for round_index in range(round_count)]
    for start in starts:
        if settings:
            training_result = train(
                loop.build_log(start - TRAINING_WINDOW_SECONDS), settings, TrainingOptions(seed)
            )
            loop.activate(training_result.generation, settings.feed)
        loop.serve(start + ROUND_SECONDS, lambda _: policy)

    events, first_impression_times = loop.events, {}
    for event in events:
        if event.type == "impression" and event.time >= START_TIME:
            for article_id in event.article_ids:
                first_impression_times.setdefault(article_id, event.time)

    def evaluate_round(start: float) -> RoundResult:
        round_events = (event for event in events if start <= event.time < start + ROUND_SECONDS)
        new_articles = newsroom.published(max(start - DAY, START_TIME), start + ROUND_SECONDS - DAY)
        covered_count = sum(
            first_impression_times.get(article.id, float("inf"))
            < article.effective_published_at + DAY
            for article in new_articles
        )
        return RoundResult(
            count_traffic(round_events, start, int(ROUND_SECONDS / HOUR)).total.ctr,
            covered_count / len(new_articles),
        )

    return [evaluate_round(start) for start in starts]


def print_table(rows: list[list[str]]) -> None:
    """Print `rows` as a Markdown table whose header is the first row."""
    for row in rows[0], ["---"] * len(rows[0]), *rows[1:]:
        print(f"| {' | '.join(row)} |")
    print(flush=True)


def main() -> None:
    """Run both simulations and print their tables."""
    print("Simulated: the default against bow, with 95% intervals\n")
    print_table(build_lift_table(run_experiment(), 1))

    print("Simulated: CTR, and the fraction of new articles seen within a day\n")
    results = {policy_name: run_feedback_loop(policy_name) for policy_name in POLICIES}
    rows = [
        [
            "Round",
            *(f"{policy_name} {metric}" for metric in ("CTR", "seen") for policy_name in POLICIES),
        ]
    ]
    for round_index, round_results in enumerate(zip(*results.values(), strict=True), 1):
        ctrs = [f"{result.ctr:.2%}" for result in round_results]
        rows.append(
            [str(round_index), *ctrs, *(f"{result.coverage:.0%}" for result in round_results)]
        )
    print_table(rows)
    print(f"{time.process_time():.0f} CPU seconds")


if __name__ == "__main__":
    main()
