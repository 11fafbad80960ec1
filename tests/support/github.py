"""A bare remote, and a stand-in for `gh` that notes how it was called."""

ADDRESS = "https://github.example/owner/project/pull/7"


def publish(place):
    """Returns the remote."""
    place.git("init", "-q", "--bare", remote := place.root / "remote.git")
    place.git("remote", "add", "origin", remote)
    place.git("push", "-qu", "origin", "main")
    place.script(
        "gh-bin/gh",
        f"""cd {place.root}
        if [ "$2" = view ]; then [ -e gh-call ] && echo {ADDRESS}; exit; fi
        if [ -e gh-call ]; then echo "a pull request already exists" >&2; exit 1; fi
        if [ -e gh-fails ]; then echo "Please run: gh auth login" >&2; exit 4; fi
        printf '%s\\0' "$@" > gh-call
        echo Creating a pull request >&2; echo {ADDRESS}""",
    )
    return remote


def with_gh(place):
    """The variables under which it is found."""
    return {"PATH": f"{place.root}/gh-bin:{place.env['PATH']}"}


def arguments(place):
    return (place.root / "gh-call").read_text().split("\0")[:-1]
