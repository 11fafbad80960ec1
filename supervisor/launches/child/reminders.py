"""What the supervisor itself says to a child."""

ASK_FOR_REPORT = (
    "Your last reply was empty. Finish your task if you have not, and give your report."
)
LOOP_WARNING = (
    "You have made the same calls ten times and got the same results. Try something else, or report"
    " what you have found and what blocks you. If you are waiting for something, put `sleep 30`"
    " before the command. Otherwise you may be stopped."
)
STILL_RUNNING = (
    "A process that you started is still running, and is stopped when you next end your turn. If"
    " you need its result, wait for it now, for example with `sleep 60` between looks. Then give"
    " your report."
)
ASK_FOR_CHECK = "Call subagent_done now, so that your work can be checked."
ALL = (ASK_FOR_CHECK, ASK_FOR_REPORT, LOOP_WARNING, STILL_RUNNING)
