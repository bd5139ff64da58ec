"""`newsstand recommend`."""

import click


@click.command("recommend")
@click.argument("user_id")
@click.option("--limit", type=click.IntRange(1, 100), default=20, show_default=True)
@click.option("--json", "as_json", is_flag=True, help="Print the API response.")
def show_feed(user_id: str, limit: int, as_json: bool) -> None:
    """Show a user's feed, with reasons and the skipped duplicates."""
    import msgspec

    from newsstand.data.requests import RankingPolicy
    from service.cli.local_serving import open_loaded_container
    from service.serving.feed_table import print_feed
    from service.serving.queries import FeedQuery
    from workers.jobs.update_users import update_users

    container = open_loaded_container()
    update_users(container.store, container.cache.snapshot.generation, [user_id])
    response = container.recommendations.get_feed(
        FeedQuery(user_id, limit, explain=True, policy=RankingPolicy())
    )
    if as_json:
        click.echo(msgspec.json.encode(response))
    else:
        print_feed(user_id, response, container.store)
