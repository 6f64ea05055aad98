"""Judges a journal by itself, without the engine's state."""

from collections import Counter

from farm.engine import entries


class Audit:
    """Afterwards it knows the run's `ending`, and in `written` the tokens whose writes count."""

    def __init__(self, journal):
        self.steps = {it.id: it for it in journal[0].flow.steps}
        self.mode = {id: it.checkout for id, it in self.steps.items()}
        self.current, self.tokens, self.final, self.judged = {}, set(), {}, Counter()
        self.merging, self.written = set(), set()
        self.own_writes = {id: set() for id in self.steps}
        self.begun, self.taken, self.to_reset, self.asking, self.told = set(), set(), set(), set(), Counter()
        self.halted, self.canceled, self.writer, self.ending = False, False, None, None
        for entry in journal[1:]:
            late = isinstance(entry, entries.ReportRefused | entries.AttemptProgressed)
            assert self.ending is None or late, "something happened after the end"
            self.read(entry)
        if self.ending != "canceled":
            assert (self.ending == "success") == (list(self.final.values()) == ["success"] * len(self.steps))
            assert (self.ending == "step_failed") == any(reason != "success" for reason in self.final.values())

    def read(self, entry):
        match entry:
            case entries.CheckoutPlaced():
                assert not self.in_checkout(), "the checkout moved from under an attempt"
            case entries.AttemptIssued():
                self.issued(entry.step, entry)
            case entries.AttemptStarted(step=id, token=token):
                assert self.current[id] == token
                self.taken.add(token)
            case entries.AttemptLost(step=id, token=token):
                assert self.current.pop(id) == token
                if token in self.taken and id not in self.merging:
                    self.to_reset |= {id} if self.recovery(id) == "reset" else set()
                    self.asking |= {id} if self.recovery(id) == "manual" else set()
            case entries.AttemptFinished():
                self.finished(entry.step, entry)
            case entries.MessageLeft(step=id):
                assert id not in self.final
                self.told[id] += 1
            case entries.PersonAnswered(step=id):
                self.asking.remove(id)
                if not entry.approved:
                    self.end(id, "rejected")
            case entries.StepFailed(step=id):
                self.merging.discard(id)
                self.end(id, entry.reason)
            case entries.CancelRequested():
                self.halted = self.canceled = True
            case entries.BudgetExceeded():
                self.halted = True
            case entries.RunEnded():
                self.ending = entry.reason
                assert not self.current, "it ended with an attempt still out"
                assert self.canceled or not self.merging, "it ended with finished work unmerged"

    def in_checkout(self):
        return [id for id in self.current if self.mode[id] in ("shared", "read")]

    def recovery(self, id):
        return getattr(self.steps[id], "recovery", None)

    def surfaces(self, id):
        return set(getattr(self.steps[id], "surfaces", ()))

    def issued(self, id, entry):
        assert entry.merge == (id in self.merging)
        assert not (self.canceled if entry.merge else self.halted)
        assert entry.token not in self.tokens, "a token was issued twice"
        assert id not in self.current, "two attempts at once"
        assert id not in self.final, "a finished step ran again"
        assert id not in self.asking, "it did not wait for a person"
        assert all(self.final.get(it) == "success" for it in self.steps[id].dependencies), "before its dependencies"
        rivals = self.begun - self.final.keys() - {id}
        assert not any(self.surfaces(id) & self.surfaces(it) for it in rivals), "two steps on one surface"
        if self.mode[id] in ("shared", "read"):
            assert self.halted or self.writer in (None, id), "out of turn"
        if self.mode[id] == "shared":
            assert not self.in_checkout(), "a writer beside another step"
            self.writer = id
        if id in self.to_reset:
            self.to_reset.remove(id)
            self.written -= self.own_writes[id]
            self.own_writes[id] = set()
        self.begun.add(id)
        self.tokens.add(entry.token)
        self.current[id] = entry.token

    def finished(self, id, entry):
        outcome, merged = entry.outcome, id in self.merging
        assert self.current.pop(id) == entry.token == outcome.output, "a stale outcome was accepted"
        succeeded = outcome.reason == "success"
        if merged:
            self.merging.remove(id)
            self.written |= self.own_writes[id] if succeeded else set()
            self.own_writes[id] = set()
        elif self.mode[id] in ("shared", "own"):
            self.own_writes[id].add(entry.token)
            self.written |= {entry.token} if self.mode[id] == "shared" else set()
        if not entry.judged:
            assert outcome.reason in ("rate_limited", "budget_exceeded") or outcome.heard < self.told[id]
            assert entry.retry_at is not None
            return
        assert outcome.reason != "rate_limited"
        self.judged[id] += not merged
        assert (entry.retry_at is None) == (succeeded or self.judged[id] == self.steps[id].max_iterations)
        if succeeded and self.mode[id] == "own":
            self.merging.add(id)
            self.mode[id] = "shared"
        elif entry.retry_at is None:
            self.end(id, outcome.reason)
        elif self.recovery(id) == "reset" and not merged:
            self.to_reset.add(id)

    def end(self, id, reason):
        assert id not in self.final
        self.final[id], self.writer = reason, None if self.writer == id else self.writer
        self.halted |= reason != "success"
