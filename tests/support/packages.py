"""Other people's Pi extensions, as most users have some."""

from pi_subagents.app.demo import toolchain

POPULAR = {
    "pi-mcp-adapter": "2.36.0",
    "pi-web-access": "0.48.0",
    "@aliou/pi-processes": "0.12.0",
    "pi-prompt-template-model": "0.12.2",
    "pi-mermaid": "0.3.0",
}


def popular(*names):
    """The folders of these packages, or of all five."""
    specs = (f"{name}@{version}" for name, version in POPULAR.items())
    fetched = toolchain.packages("popular", "--legacy-peer-deps", *specs)
    return [str(fetched / name) for name in names or POPULAR]


def example(name):
    return str(toolchain.pinned_pi() / toolchain.PI_PACKAGE / "examples/extensions" / name)
