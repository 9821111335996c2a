"""The `demo` command."""


def demo() -> None:
    """Run the lecture's example."""
