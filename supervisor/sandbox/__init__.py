"""Has the operating system confine a child's commands. Each command starts this anew."""
