"""Running `newsstand` commands in this process."""

from click.testing import CliRunner

from service.cli import main
from tests.support.deployments import settings_to_environment


def run_command(settings, *arguments, **variables):
    result = CliRunner().invoke(main, arguments, env=settings_to_environment(settings) | variables)
    assert isinstance(result.exception, SystemExit | None), result.exception
    return result


def get_doctor_lines(settings, level="problem", **variables):
    result = run_command(settings, "doctor", **variables)
    assert result.exit_code == ("\nproblem " in result.output)
    return "\n".join(line for line in result.output.splitlines() if line.startswith(level))
