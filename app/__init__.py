"""What a person runs: the command line (`cli/`), the console (`console/`) and the demo (`demo/`).

Start at `cli/main.py`. The files here serve both the command line and the console. All of it
reaches the supervisor through `supervisor/client.py`.
"""
