"""A pull request's place in GitHub's own merge queue, which only GraphQL tells."""

from datetime import datetime

from farm.adapters.forges.forge import NotMerged
from farm.adapters.forges.github.api import GitHubApi, Graph
from farm.adapters.trackers.tracker import Refused

_PLACE = """query($owner: String!, $name: String!, $number: Int!) {
  repository(owner: $owner, name: $name) {
    pullRequest(number: $number) {
      id
      isInMergeQueue
      timelineItems(last: 1, itemTypes: [REMOVED_FROM_MERGE_QUEUE_EVENT]) {
        nodes { ... on RemovedFromMergeQueueEvent { createdAt reason beforeCommit { oid } } }
      }
    }
  }
}"""
_ENQUEUE = """mutation($id: ID!, $commit: GitObjectID!) {
  enqueuePullRequest(input: {pullRequestId: $id, expectedHeadOid: $commit}) { clientMutationId }
}"""


class _Commit(Graph):
    oid: str


class Removal(Graph):
    created_at: datetime
    reason: str | None = None
    before_commit: _Commit | None = None  # what the queue tested, which is not the pull request's head


class _Removals(Graph):
    nodes: tuple[Removal, ...]


class Place(Graph):
    id: str
    is_in_merge_queue: bool
    timeline_items: _Removals

    @property
    def last_removal(self) -> Removal | None:
        return next(iter(self.timeline_items.nodes), None)


class _Repository(Graph):
    pull_request: Place


class _Answer(Graph):
    repository: _Repository


def place_of(api: GitHubApi, number: int) -> Place:
    return api.query(_PLACE, _Answer, **api.names, number=number).repository.pull_request


def enqueue(api: GitHubApi, place: Place, commit: str) -> None:
    try:
        api.query(_ENQUEUE, Graph, id=place.id, commit=commit)
    except Refused as refusal:
        raise NotMerged(str(refusal)) from None
