"""`python -m pi_subagents.app.cli`, for callers that know only which Python to run."""

from pi_subagents.app.cli.main import main

main()
