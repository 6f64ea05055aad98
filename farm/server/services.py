"""What the API's routes and pages have. Whatever is in the leader's memory, they ask for over the link."""

from farm.coordinator.services import Config, Resources
from farm.server.link import Link
from farm.server.run_watch import RunWatch
from farm.tickets.service import TicketResources


class ApiServices(Resources):
    def __init__(self, config: Config, link: Link) -> None:
        super().__init__(config)
        self.link, self.runs, self.tickets = link, RunWatch(), TicketResources(self)
