"""A write that the tracker refuses for good, on a real farm."""

from tests.support.github import TOKEN, GitHub
from tests.support.intake import two_nodes
from tests.support.standin import Answer
from tests.support.ticket_verbs import Desk


class Locked(GitHub):
    def answer(self, request):
        if request.method == "POST" and request.path.endswith("/comments"):
            return Answer(422, {"message": "The issue is locked"})
        return super().answer(request)


def test_a_comment_that_is_refused_reaches_the_next_agent_and_a_person_before_the_ticket_closes(cluster, monkeypatch):
    with Locked() as github:
        monkeypatch.setenv("FARM_GITHUB_TOKEN", TOKEN)
        monkeypatch.setenv("FARM_GITHUB_URL", github.url)
        cluster.start_coordinator()
        cluster.start_workers("w1")
        with Desk(cluster, tracker="github", serverUrl=github.url, repository="team/shop") as desk:
            desk.replies("work", "success", "check")
            desk.add(two_nodes())
            number = github.new_issue("Mend it", labels=["farm"])
            desk.reaches(key := f"{desk.name}-{number}", status="waiting", chores=0)

            question = desk.wait(key, status=3)["question"]

            assert ["The issue is locked" in it for it in desk.prompts] == [False, True]
            assert (question["need"], "The issue is locked" in question["text"]) == ("closing", True)
            assert github.issues[number]["state"] == "open"
            desk.type("ticket", "approve", key)
            desk.ended(key)
            assert github.issues[number]["state"] == "closed"
