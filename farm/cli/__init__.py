"""The `farm` command. Each verb imports what it needs when it runs, so that the others start fast."""


def main() -> None:
    from farm.cli.app import run_app

    run_app()
