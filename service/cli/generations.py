"""`newsstand generations`."""

import click

from service.cli.options import format_local_time, open_app_context


@click.group("generations")
def generations_group() -> None:
    """List, switch and prune trained generations."""


@generations_group.command("list")
def print_generations() -> None:
    """List the generations, newest first. An asterisk marks the active one."""
    registry = open_app_context().model_registry
    active_id, records = registry.get_pointer().generation, registry.list_records()
    for record in records:
        click.echo(
            f"{'*' if record.id == active_id else ' '} {record.id}  {record.status}  "
            f"{record.user_model}  {record.dimensions} dimensions  preset {record.preset}  "
            f"blend {record.blend_version or 'none'}  {format_local_time(record.created_at)}"
        )
    if not records:
        click.echo("There are none yet; run `newsstand train`.")


@generations_group.command("activate")
@click.argument("generation")
def switch_generation(generation: str) -> None:
    """Apply pending changes to a generation, and activate it."""
    from indexer.repositories.audit_log import COMMAND_LINE_ACTOR
    from workers.jobs.activate import activate_generation

    activate_generation(open_app_context(), generation, COMMAND_LINE_ACTOR)
    click.echo(f"Generation {generation} is active.")


@generations_group.command("rollback")
@click.argument("generation", required=False)
def reactivate_previous_generation(generation: str | None) -> None:
    """Reactivate GENERATION, by default the previously active one.

    A second rollback in a row must name its GENERATION, so that repeating the command is safe.
    """
    from indexer.repositories.audit_log import COMMAND_LINE_ACTOR
    from workers.jobs.activate import roll_back_generation

    context = open_app_context()
    registry = context.model_registry
    pointer, target_id = registry.get_pointer(), registry.get_rollback_target()
    if pointer.rolled_back_from and target_id and not generation:
        click.echo(
            f"Generation {pointer.generation} is active, by a rollback from "
            f"{pointer.rolled_back_from}. Nothing has changed.\n"
            f"To go back further, run `newsstand generations rollback {target_id}`."
        )
    else:
        active_id = roll_back_generation(context, generation, COMMAND_LINE_ACTOR)
        click.echo(f"Generation {active_id} is active.")


@generations_group.command("prune")
@click.option("--keep", type=click.IntRange(min=1), help="[default: retention.generations]")
def delete_old_generations(keep: int | None) -> None:
    """Delete unfinished builds, and all but the most recently used generations."""
    from workers.jobs.activate import prune_under_lease

    click.echo(f"Deleted {', '.join(prune_under_lease(open_app_context(), keep)) or 'nothing'}.")
