"""The `newsstand` command.

Each command has its own module and is registered in `_COMMANDS`. The modules import slow-loading
libraries inside their command functions, so that `--help` stays fast.
"""

import io
import os
import sys
from typing import Any

import click

from newsstand.errors import NewsstandError
from service.cli import (
    backup,
    beat,
    demo,
    doctor,
    evaluate,
    experiments,
    export,
    generations,
    import_,
    keys,
    kibana,
    newsletter,
    recommend,
    restore,
    serve,
    simulate,
    train,
    worker,
)

# Spin-waiting OpenMP threads make training many times slower on a host with a busy server.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

_COMMANDS = [
    backup.back_up_store,
    beat.start_beat,
    demo.start_demo,
    doctor.check_installation,
    evaluate.evaluate_rankers,
    experiments.experiments_group,
    export.export_records,
    generations.generations_group,
    import_.import_group,
    keys.keys_group,
    kibana.kibana_group,
    newsletter.write_newsletter,
    recommend.show_feed,
    restore.restore_store,
    serve.serve_api,
    simulate.simulate_data,
    train.train_generation,
    worker.start_worker,
]


class ErrorHandlingGroup(click.Group):
    """A command group that prints expected errors as one line, without a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        """Run the subcommand and return its result."""
        if isinstance(sys.stdout, io.TextIOWrapper):
            # The locale's encoding may not cover every character of a title.
            sys.stdout.reconfigure(errors="replace")
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # Click exits silently when a consumer such as `head` closes the pipe.
        except (NewsstandError, OSError) as error:
            raise click.ClickException(str(error)) from error
        except UnicodeEncodeError as error:
            raise click.ClickException(
                f"{error.object[:80]!a} cannot be encoded in this locale; "
                "use UTF-8, with LC_ALL=C.UTF-8"
            ) from error


@click.group(
    cls=ErrorHandlingGroup,
    commands=_COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="newsstand")
def main() -> None:
    """A fresh, personalized news feed without duplicate stories.

    Data and settings are stored in the directory NEWSSTAND_HOME, by default ~/.newsstand.
    """
