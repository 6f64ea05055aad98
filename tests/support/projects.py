"""A person's repository beside a farm, and runs that are submitted from it."""

from tests.support.checkouts import REPOSITORY, shell


class Project:
    def __init__(self, farm, script=REPOSITORY, name="project"):
        self.farm, self.directory = farm, farm.directory / name
        self.shell(script)

    def shell(self, script):
        return shell(self.directory, script).strip()

    def command(self, *arguments, **options):
        return self.farm.command(*arguments, **{"cwd": self.directory, **options})

    def json(self, *arguments, **options):
        return self.farm.json(*arguments, **{"cwd": self.directory, **options})

    def submit(self, flow, *arguments, **options):
        """The flow's file is outside the repository. A lone command stands for a flow of one step."""
        steps = [{"id": "work", "command": flow}] if isinstance(flow, str) else flow
        return self.command("submit", self.farm.write(steps), *arguments, **options)

    def finish(self, flow, *arguments, **options):
        return self.farm.wait(self.submit(flow, *arguments, **options).stdout.strip())

    def printed(self, command, *arguments, **options):
        report = self.finish(command, *arguments, **options)
        assert report.status == "succeeded", report.steps[0].excerpt or report.error
        return report.steps[0].output["stdout_tail"].strip()
